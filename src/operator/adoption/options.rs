//! The settings for adopted Services.

use std::ops::RangeInclusive;

use crate::model::Key;

#[derive(Clone)]
pub struct ServiceOptions {
    /// The ConfigMap that records which interceptor port belongs to which Service port.
    pub record: Key,
    /// The Service whose endpoints are the interceptors' admin ports.
    pub interceptors: Key,
    pub port_range: RangeInclusive<u16>,
    pub ports_per_namespace: usize,
}
