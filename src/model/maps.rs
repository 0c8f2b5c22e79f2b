//! Maps and sets that keep the order of insertion, so that the same objects give the same result in every run.

pub type Map<K, V> = indexmap::IndexMap<K, V, foldhash::fast::RandomState>;
pub type Set<T> = indexmap::IndexSet<T, foldhash::fast::RandomState>;
