//! Small helpers for the JSON of objects.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;

/// A hash that is the same in every run of one build.
pub fn fingerprint(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// The items of a list that may be missing.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// A string that may be missing.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The present, as Kubernetes writes it.
pub fn timestamp() -> String {
    format!("{:.0}", jiff::Timestamp::now())
}
