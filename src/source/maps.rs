//! Maps and sets for what grows with the number of objects.
//!
//! They keep the order of insertion, so a pass over a whole list walks memory from front to back.

use std::hash::Hash;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub type Map<K, V> = indexmap::IndexMap<K, V, foldhash::fast::RandomState>;
pub type Set<T> = indexmap::IndexSet<T, foldhash::fast::RandomState>;

/// Where the last look-up in a map ended. Lists come sorted by name, so a pass over the routes tends to ask for
/// the same Service again or for the next. Those are in the processor's cache, where a large hash table is not.
#[derive(Default)]
pub struct Bookmark(AtomicUsize);

impl Bookmark {
    pub fn find<'m, K: Eq + Hash, V>(&self, map: &'m Map<K, V>, key: &K) -> Option<&'m V> {
        let last = self.0.load(Relaxed);
        let near = [last + 1, last].into_iter().find(|&place| map.get_index(place).is_some_and(|(it, _)| it == key));
        let place = near.or_else(|| map.get_index_of(key))?;
        self.0.store(place, Relaxed);
        Some(&map[place])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bookmark_changes_no_answer() {
        let (mut map, bookmark): (Map<u8, u8>, _) = ((0..6).map(|key| (key, 10 * key)).collect(), Bookmark::default());
        for removed in 0..6 {
            for key in [0, 1, 1, 2, 9, 4, 3, 5] {
                assert_eq!(bookmark.find(&map, &key), map.get(&key));
            }
            map.swap_remove(&removed);
        }
    }
}
