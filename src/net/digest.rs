//! SHA-256 digests of lists, by which equal content is recognised.

use ring::digest::{Context, SHA256};

pub type Digest = [u8; 32];

/// Each part goes in with its length, so that no two lists read the same.
pub struct Hasher(Context);

impl Hasher {
    pub fn new() -> Self {
        Self(Context::new(&SHA256))
    }

    pub fn add(&mut self, part: impl AsRef<[u8]>) {
        self.0.update(&part.as_ref().len().to_le_bytes());
        self.0.update(part.as_ref());
    }

    pub fn finish(self) -> Digest {
        let mut digest = Digest::default();
        digest.copy_from_slice(self.0.finish().as_ref());
        digest
    }
}

pub fn digest<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> Digest {
    let mut hasher = Hasher::new();
    for part in parts {
        hasher.add(part);
    }
    hasher.finish()
}
