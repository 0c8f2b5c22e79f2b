//! A copy of a request's head, in case its connection turns out to be closed or a policy retries it.
//!
//! Nearly every request makes one and nearly none uses it, so it is flat: far cheaper than a second header map.

use http::request::Parts;
use http::{HeaderName, HeaderValue, Uri};

/// No name or value can hold it.
const SEPARATOR: u8 = 0;
/// For the separators and the forwarding headers.
const HEADROOM: usize = 256;

pub(super) struct SpareHead {
    uri: Uri,
    fields: Vec<u8>,
}

impl SpareHead {
    pub(super) fn of(head: &Parts, expected_bytes: usize) -> Self {
        let mut fields = Vec::with_capacity(expected_bytes + HEADROOM);
        for (name, value) in &head.headers {
            fields.extend_from_slice(name.as_ref());
            fields.push(SEPARATOR);
            fields.extend_from_slice(value.as_bytes());
            fields.push(SEPARATOR);
        }
        Self { uri: head.uri.clone(), fields }
    }

    pub(super) fn restore(self, head: &mut Parts) {
        let mut parts = self.fields.split(|&byte| byte == SEPARATOR);
        let field =
            || Some((HeaderName::from_bytes(parts.next()?).ok()?, HeaderValue::from_bytes(parts.next()?).ok()?));
        head.headers = std::iter::from_fn(field).collect();
        head.uri = self.uri;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeated_empty_and_non_ascii_fields_come_back() {
        let request = http::Request::get("/a?b").header("a", "1").header("b", "").header("a", &b"\xff"[..]);
        let head = request.body(()).unwrap().into_parts().0;
        let mut restored = http::Request::new(()).into_parts().0;
        SpareHead::of(&head, 0).restore(&mut restored);
        assert_eq!((restored.uri, restored.headers), (head.uri, head.headers));
    }
}
