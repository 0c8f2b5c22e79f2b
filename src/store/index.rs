//! A map from a key to several values.

use std::hash::Hash;

use smallvec::SmallVec;

use crate::model::Map;

/// A value is listed as many times as it was added, so additions and removals must pair up.
pub struct Index<K, V> {
    lists: Map<K, SmallVec<[V; 1]>>,
}

impl<K, V> Default for Index<K, V> {
    fn default() -> Self {
        Self { lists: Map::default() }
    }
}

impl<K: Clone + Eq + Hash, V: Clone + Eq> Index<K, V> {
    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.lists.keys()
    }

    pub fn get(&self, key: &K) -> &[V] {
        self.lists.get(key).map_or(&[], SmallVec::as_slice)
    }

    /// Adds the value, or removes it once.
    pub fn set(&mut self, key: &K, value: &V, present: bool) {
        let values = self.lists.entry(key.clone()).or_default();
        if present {
            values.push(value.clone());
        } else if let Some(index) = values.iter().position(|known| known == value) {
            values.swap_remove(index);
        }
        if values.is_empty() {
            self.lists.swap_remove(key);
        }
    }
}
