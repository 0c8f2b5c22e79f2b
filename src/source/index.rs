//! A map from a key to several values.

use std::hash::Hash;

use super::maps::Map;

/// A value is listed as many times as it was added, so additions and removals must pair up.
pub struct Index<K, V>(Map<K, Vec<V>>);

impl<K, V> Default for Index<K, V> {
    fn default() -> Self {
        Self(Map::default())
    }
}

impl<K: Clone + Eq + Hash, V: Clone + Eq> Index<K, V> {
    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.0.keys()
    }

    pub fn get(&self, key: &K) -> &[V] {
        self.0.get(key).map_or(&[], Vec::as_slice)
    }

    /// Adds the value, or removes it once.
    pub fn set(&mut self, key: &K, value: &V, present: bool) {
        let values = self.0.entry(key.clone()).or_insert_with(|| Vec::with_capacity(1));
        if present {
            values.push(value.clone());
        } else if let Some(index) = values.iter().position(|known| known == value) {
            values.swap_remove(index);
        }
        if values.is_empty() {
            self.0.swap_remove(key);
        }
    }
}
