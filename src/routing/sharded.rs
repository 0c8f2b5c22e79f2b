//! A map that is cheap to clone and to edit afterwards.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::RandomState;

/// An edit copies one shard, so with 100,000 hosts it copies about 400 of them.
const SHARDS: usize = 256;

/// Clones share their shards until one of them edits a shard.
#[derive(Clone, Debug)]
pub(super) struct Sharded<V> {
    /// It is empty until the first key comes.
    shards: Vec<Arc<HashMap<Arc<str>, V>>>,
    hasher: RandomState,
}

impl<V> Default for Sharded<V> {
    fn default() -> Self {
        Self { shards: Vec::new(), hasher: RandomState::default() }
    }
}

impl<V: Clone + Default> Sharded<V> {
    fn shard(&self, key: &str) -> usize {
        usize::from(self.hasher.hash_one(key).to_be_bytes()[0]) % SHARDS
    }

    pub(super) fn is_unused(&self) -> bool {
        self.shards.is_empty()
    }

    pub(super) fn get(&self, key: &str) -> Option<&V> {
        if self.is_unused() { None } else { self.shards[self.shard(key)].get(key) }
    }

    /// Edits the value of `key`, which begins as the default. The key stays only if `edit` returns true.
    pub(super) fn edit(&mut self, key: &Arc<str>, edit: impl FnOnce(&mut V) -> bool) {
        self.shards.resize_with(SHARDS, Arc::default);
        let index = self.shard(key);
        let shard = Arc::make_mut(&mut self.shards[index]);
        if !edit(shard.entry(Arc::clone(key)).or_default()) {
            shard.remove(key);
        }
    }

    pub(super) fn values(&self) -> impl Iterator<Item = &V> {
        self.shards.iter().flat_map(|shard| shard.values())
    }
}
