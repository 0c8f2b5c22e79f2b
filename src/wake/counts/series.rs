//! A route's histograms: made on first use, found without a lock or a hash.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use http::{Method, StatusCode};

/// Upper bounds of the duration buckets.
pub const DURATION_BOUNDS: [Duration; 19] = {
    let millis = [
        5, 10, 25, 50, 75, 100, 250, 500, 750, 1000, 2500, 5000, 7500, 10_000, 15_000, 30_000, 60_000, 120_000, 300_000,
    ];
    let mut bounds = [Duration::ZERO; 19];
    let mut index = 0;
    while index < bounds.len() {
        bounds[index] = Duration::from_millis(millis[index]);
        index += 1;
    }
    bounds
};

/// Past this many series on a route, a new one is filed under its status class and `_OTHER`.
const MAX_SERIES: usize = 48;
const METHODS: [&str; 10] = ["GET", "POST", "HEAD", "PUT", "DELETE", "PATCH", "OPTIONS", "CONNECT", "TRACE", "_OTHER"];
const OTHER_METHOD: u8 = 9;

fn method_index(method: &Method) -> u8 {
    (0..OTHER_METHOD).find(|&index| METHODS[usize::from(index)] == method.as_str()).unwrap_or(OTHER_METHOD)
}

#[derive(Debug, Default)]
pub(super) struct Histogram {
    sum_micros: AtomicU64,
    buckets: [AtomicU64; DURATION_BOUNDS.len() + 1],
}

/// A histogram as read at one time.
#[derive(Clone, Debug)]
pub struct HistogramSnapshot {
    /// Not cumulative. The last is for durations above every bound.
    pub buckets: [u64; DURATION_BOUNDS.len() + 1],
    pub sum: Duration,
}

impl HistogramSnapshot {
    pub fn count(&self) -> u64 {
        self.buckets.iter().sum()
    }
}

impl Histogram {
    pub(super) fn observe(&self, duration: Duration) {
        let bucket = DURATION_BOUNDS.iter().take_while(|bound| duration > **bound).count();
        self.buckets[bucket].fetch_add(1, Relaxed);
        self.sum_micros.fetch_add(u64::try_from(duration.as_micros()).unwrap_or(0), Relaxed);
    }

    pub(super) fn snapshot(&self) -> HistogramSnapshot {
        HistogramSnapshot {
            buckets: std::array::from_fn(|index| self.buckets[index].load(Relaxed)),
            sum: Duration::from_micros(self.sum_micros.load(Relaxed)),
        }
    }
}

/// The requests of one route that share a status and a method.
#[derive(Clone, Debug)]
pub struct RequestSeries {
    pub code: u16,
    pub method: &'static str,
    pub durations: HistogramSnapshot,
}

/// An append-only list, in which a route's commonest series tends to come first.
#[derive(Debug, Default)]
pub(super) struct SeriesList {
    /// Zero until a request claims this series.
    labels: AtomicU32,
    durations: Histogram,
    next: OnceLock<Box<Self>>,
}

/// Never zero, as no status is.
fn pack(code: u16, method: u8) -> u32 {
    u32::from(code) << 16 | u32::from(method)
}

impl SeriesList {
    pub(super) fn observe(&self, status: StatusCode, method: &Method, duration: Duration) {
        let mut labels = pack(status.as_u16(), method_index(method));
        let mut node = self;
        for length in 1.. {
            if node.claim(labels) {
                return node.durations.observe(duration);
            }
            if length == MAX_SERIES {
                labels = pack(status.as_u16() / 100 * 100, OTHER_METHOD);
                if let Some(node) = self.nodes().find(|node| node.labels.load(Relaxed) == labels) {
                    return node.durations.observe(duration);
                }
            }
            node = node.next.get_or_init(Box::default);
        }
    }

    /// Whether this series has these labels, which it takes if it has none.
    fn claim(&self, labels: u32) -> bool {
        let had = self.labels.fetch_update(Relaxed, Relaxed, |had| (had == 0).then_some(labels));
        had.is_ok() || had == Err(labels)
    }

    fn nodes(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |node| node.next.get().map(AsRef::as_ref))
    }

    pub(super) fn snapshots(&self) -> impl Iterator<Item = RequestSeries> {
        self.nodes().filter_map(|node| {
            let [method, _, code @ ..] = node.labels.load(Relaxed).to_le_bytes();
            let (code, method) = (u16::from_le_bytes(code), METHODS[usize::from(method)]);
            (code != 0).then(|| RequestSeries { code, method, durations: node.durations.snapshot() })
        })
    }
}

/// How a request's wait for a ready pod ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WakeOutcome {
    Ready,
    Timeout,
    Cancelled,
}

impl WakeOutcome {
    pub(super) const ALL: [Self; 3] = [Self::Ready, Self::Timeout, Self::Cancelled];

    pub fn label(self) -> &'static str {
        match self {
            Self::Ready => "ready",
            Self::Timeout => "timeout",
            Self::Cancelled => "cancelled",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn series_are_bounded_distinct_and_lose_no_request() {
        let list = SeriesList::default();
        let methods = [Method::GET, Method::POST, Method::from_bytes(b"PURGE").unwrap()];
        for code in 100..1000 {
            for method in &methods {
                list.observe(StatusCode::from_u16(code).unwrap(), method, Duration::from_millis(5));
            }
        }
        let series: Vec<_> = list.snapshots().collect();
        assert!(series.len() <= MAX_SERIES + 9);
        let distinct: std::collections::HashSet<_> = series.iter().map(|one| (one.code, one.method)).collect();
        assert_eq!(distinct.len(), series.len());
        assert_eq!(series.iter().map(|one| one.durations.buckets[0]).sum::<u64>(), 2700);
    }
}
