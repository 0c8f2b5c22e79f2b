//! Requests per second over a sliding window.

use std::collections::VecDeque;
use std::time::Duration;

use crate::clock::{Moment, nanos};

const SECOND: u64 = 1_000_000_000;
/// A window that asks for this many buckets is a mistake.
const TOO_MANY_BUCKETS: u64 = 1_000_000;
/// Buckets are widened to keep a window at about this many, which bounds its memory.
const KEPT_BUCKETS: u64 = 1024;
/// What fits [`Bucket::span_micros`].
const WIDEST_BUCKET: u64 = 3600 * SECOND;
const LONGEST_WINDOW: Duration = Duration::from_hours(366 * 24);

/// A valid window length and granularity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WindowSpec {
    length: u64,
    bucket: u64,
}

impl Default for WindowSpec {
    fn default() -> Self {
        Self { length: 60 * SECOND, bucket: SECOND }
    }
}

impl WindowSpec {
    /// A zero means the default: one minute, by the second.
    pub fn new(window: Duration, granularity: Duration) -> Result<Self, String> {
        if window > LONGEST_WINDOW {
            return Err("a window may last at most a year".into());
        }
        let or = |given: Duration, default| if given.is_zero() { default } else { nanos(given) };
        let length = or(window, Self::default().length);
        let bucket = or(granularity, Self::default().bucket);
        let buckets = length / bucket;
        if buckets >= TOO_MANY_BUCKETS {
            return Err(format!(
                "this window and granularity make {buckets} buckets; use fewer than {TOO_MANY_BUCKETS}"
            ));
        }
        Ok(Self { length, bucket: bucket.clamp(length / KEPT_BUCKETS, length).min(WIDEST_BUCKET) })
    }

    pub fn length(self) -> Duration {
        Duration::from_nanos(self.length)
    }
}

/// Requests that came close together. Knowing the first and the last makes expiry exact.
#[derive(Clone, Copy, Debug)]
struct Bucket {
    last: u64,
    span_micros: u32,
    count: u32,
}

impl Bucket {
    fn first(self) -> u64 {
        self.last.saturating_sub(u64::from(self.span_micros) * 1000)
    }
}

/// Only buckets that hold a request exist, so an idle window owns no memory.
#[derive(Debug, Default)]
pub struct Window {
    spec: WindowSpec,
    buckets: VecDeque<Bucket>,
    newest_opened: u64,
    sum: u64,
    /// When traffic began after the window was last empty.
    resumed: u64,
}

impl Window {
    pub fn new(spec: WindowSpec) -> Self {
        Self { spec, ..Self::default() }
    }

    pub fn spec(&self) -> WindowSpec {
        self.spec
    }

    /// Changes the length and granularity, and keeps the requests seen so far.
    pub fn resize(&mut self, spec: WindowSpec, now: Moment) {
        self.expire(now.0);
        // A longer window knows nothing of what the shorter one dropped, and must not read it as quiet.
        self.resumed = self.resumed.max(now.0.saturating_sub(self.spec.length));
        self.spec = spec;
    }

    pub fn record(&mut self, now: Moment, requests: u32) {
        if requests == 0 {
            return;
        }
        // Another worker may have read the clock later and still got here first.
        let now = self.buckets.back().map_or(now.0, |newest| now.0.max(newest.last));
        let age = now.saturating_sub(self.newest_opened);
        if age < self.spec.bucket
            && let Some(newest) = self.buckets.back_mut()
            && let Some(count) = newest.count.checked_add(requests)
        {
            *newest = Bucket { last: now, span_micros: u32::try_from(age / 1000).unwrap_or(u32::MAX), count };
        } else {
            self.expire(now);
            if self.buckets.is_empty() {
                self.resumed = now;
            }
            self.newest_opened = now;
            self.buckets.push_back(Bucket { last: now, span_micros: 0, count: requests });
        }
        self.sum += u64::from(requests);
    }

    /// The requests in the window as (first, last, how many), oldest first.
    pub fn history(&mut self, now: Moment) -> Vec<(Moment, Moment, u32)> {
        self.expire(now.0);
        self.buckets.iter().map(|bucket| (Moment(bucket.first()), Moment(bucket.last), bucket.count)).collect()
    }

    /// Adds one item of another window's [`Self::history`]. Items may come in any order.
    pub fn backfill(&mut self, (first, last, count): (Moment, Moment, u32), now: Moment) {
        self.expire(now.0);
        let last = last.0.min(now.0);
        let first = first.0.clamp(last.saturating_sub(WIDEST_BUCKET), last);
        if count == 0 || last <= now.0.saturating_sub(self.spec.length) {
            return;
        }
        self.resumed = if self.buckets.is_empty() { first } else { self.resumed.min(first) };
        let place = self.buckets.partition_point(|bucket| bucket.last < last);
        let micros = |nanos: u64| u32::try_from(nanos / 1000).unwrap_or(u32::MAX);
        // Joining a close neighbour keeps many replicas' histories as small as one.
        if let Some(next) = self.buckets.get_mut(place)
            && next.last - last < self.spec.bucket
            && let Some(joined) = next.count.checked_add(count)
        {
            next.count = joined;
            next.span_micros = next.span_micros.max(micros(next.last - first));
        } else {
            self.buckets.insert(place, Bucket { last, span_micros: micros(last - first), count });
        }
        self.sum += u64::from(count);
        self.newest_opened = self.buckets.back().map_or(0, |newest| newest.first());
    }

    /// Requests per second. Above zero exactly while the window holds a request.
    pub fn rate(&mut self, now: Moment) -> f64 {
        self.expire(now.0);
        let Some(oldest) = self.buckets.front() else {
            return 0.0;
        };
        let mut requests = self.sum as f64;
        let start = now.0.saturating_sub(self.spec.length);
        if oldest.first() <= start && oldest.first() < oldest.last {
            // Its first request has left and its last has not; take the rest as evenly spread.
            let left = (start - oldest.first()) as f64 / (oldest.last - oldest.first()) as f64;
            requests -= 1.0 + left * f64::from(oldest.count.saturating_sub(2));
        }
        let span = now.0.saturating_sub(self.resumed).max(SECOND).min(self.spec.length);
        requests * SECOND as f64 / span as f64
    }

    /// The rate in each of `slots` equal parts of the window, oldest first; empty while the window is.
    pub(super) fn profile(&mut self, now: Moment, slots: usize) -> Vec<f64> {
        self.expire(now.0);
        if self.buckets.is_empty() || slots == 0 {
            return Vec::new();
        }
        let width = (self.spec.length / slots as u64).max(1);
        let start = now.0.saturating_sub(self.spec.length);
        let requests_within = |from: u64, to: u64| -> f64 {
            let overlapping = self.buckets.iter().filter(|bucket| bucket.last > from && bucket.first() <= to);
            let share = |bucket: &Bucket| match bucket.last - bucket.first() {
                0 => 1.0,
                span => (bucket.last.min(to) - bucket.first().max(from)) as f64 / span as f64,
            };
            overlapping.fold(0.0, |sum, bucket| sum + share(bucket) * f64::from(bucket.count))
        };
        (0..slots as u64)
            .map(|slot| {
                requests_within(start + slot * width, start + (slot + 1) * width) * SECOND as f64 / width as f64
            })
            .collect()
    }

    fn expire(&mut self, now: u64) {
        let start = now.saturating_sub(self.spec.length);
        while let Some(expired) = self.buckets.pop_front_if(|oldest| oldest.last <= start) {
            self.sum -= u64::from(expired.count);
        }
        if self.buckets.is_empty() {
            self.buckets.shrink_to_fit();
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn at(millis: u64) -> Moment {
        Moment(1 << 60) + Duration::from_millis(millis)
    }

    fn window(length_millis: u64, granularity_millis: u64) -> Window {
        let (length, granularity) = (Duration::from_millis(length_millis), Duration::from_millis(granularity_millis));
        Window::new(WindowSpec::new(length, granularity).unwrap())
    }

    #[test]
    fn the_rate_is_per_second_at_any_granularity() {
        for granularity in [100, 500, 1000, 2000, 30_000] {
            let mut window = window(60_000, granularity);
            for millis in (0..=200_000).step_by(50) {
                window.record(at(millis), 1);
            }
            let rate = window.rate(at(200_000));
            assert!((rate - 20.0).abs() < 0.05, "{rate} at {granularity} ms");
        }
    }

    #[test]
    fn one_request_after_a_long_quiet_is_seen_and_is_no_spike() {
        let mut window = window(3_600_000, 1000);
        window.record(at(2_400_000), 1);
        assert!((window.rate(at(2_400_001)) - 1.0).abs() < 1e-9);
        assert!(window.rate(at(5_999_999)) > 0.0);
        assert!(window.rate(at(6_000_000)) <= 0.0);
    }

    #[test]
    fn a_longer_window_does_not_dip() {
        let mut window = window(10_000, 1000);
        for millis in (0..=100_000).step_by(100) {
            window.record(at(millis), 1);
        }
        window.resize(WindowSpec::default(), at(100_000));
        assert!((window.rate(at(100_000)) - 10.0).abs() < 1.0);
    }

    #[test]
    fn absurd_windows_are_refused_and_fine_ones_stay_small() {
        assert!(WindowSpec::new(Duration::from_hours(1), Duration::from_millis(1)).is_err());
        assert!(WindowSpec::new(Duration::MAX, Duration::MAX).is_err());
        assert_eq!(WindowSpec::new(Duration::ZERO, Duration::ZERO), Ok(WindowSpec::default()));
        let mut window = window(100_000, 1);
        for millis in 0..200_000 {
            window.record(at(millis), 1);
        }
        assert!(window.buckets.len() <= 1025);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn agrees_with_a_plain_list_of_times(
            length in 200u64..20_000,
            granularity in 20u64..3000,
            steps in prop::collection::vec((prop_oneof![8 => 0u64..300, 1 => 0u64..30_000], any::<bool>()), 1..200),
        ) {
            let mut window = window(length, granularity);
            let (mut times, mut now, mut resumed) = (Vec::<u64>::new(), 100_000, 0);
            for (gap, is_request) in steps {
                now += gap;
                let after = |times: &[u64], start: u64| times.iter().filter(|&&time| time > start).count() as f64;
                if is_request {
                    if after(&times, now - length) == 0.0 {
                        resumed = now;
                    }
                    times.push(now);
                    window.record(at(now), 1);
                }
                let rate = window.rate(at(now));
                prop_assert_eq!(rate > 0.0, after(&times, now - length) > 0.0);
                // Only the one bucket that straddles the window's start is estimated.
                let counted = rate * (now - resumed).max(1000).min(length) as f64 / 1000.0;
                prop_assert!(counted >= after(&times, now - length + granularity) - 1e-6);
                prop_assert!(counted <= after(&times, now - length - granularity) + 1e-6);
            }
        }
    }
}
