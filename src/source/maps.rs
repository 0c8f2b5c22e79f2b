//! Maps and sets for what grows with the number of objects.
//!
//! They keep the order of insertion, so a pass over a whole list walks memory from front to back.

pub type Map<K, V> = indexmap::IndexMap<K, V, foldhash::fast::RandomState>;
pub type Set<T> = indexmap::IndexSet<T, foldhash::fast::RandomState>;
