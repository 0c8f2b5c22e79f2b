//! What an interceptor says of one route, and which of its requests the tracker has yet to count.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    entry::{ENTRY_TTL, Entry},
    replica::Replica,
};
use crate::{admin::wire::Report, clock::Moment, wake::Window};

/// Requests that are spread over a whole window go into this many buckets.
const SLICES: u32 = 60;
/// Requests that are no older than this count as having come just now.
const JUST_NOW: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy)]
pub enum Update<'a> {
    /// From a stream, before `synced`.
    Snapshot(&'a Report),
    /// From a stream, after `synced`.
    Change(&'a Report),
    Poll(Polled<'a>),
}

/// One entry of `/queue`.
#[derive(Debug, Clone, Copy)]
pub struct Polled<'a> {
    pub key: &'a str,
    pub concurrency: u32,
    pub total: Option<u64>,
    /// Used only where there is no total.
    pub rate: f64,
}

/// Requests that came between two ages.
#[derive(Debug, Clone, Copy)]
pub(super) struct Batch {
    oldest: Duration,
    newest: Duration,
    count: u32,
}

impl Batch {
    fn new(oldest: Duration, newest: Duration, count: u64) -> Self {
        Self { oldest: oldest.max(newest), newest, count: u32::try_from(count).unwrap_or(u32::MAX) }
    }

    /// Spreads the requests evenly, so that what piled up during an outage is no spike.
    pub fn add_to(self, window: &mut Window) {
        let (now, length) = (Moment::now(), window.spec().length());
        // Only `record` keeps a long window's buckets few, however many polls it spans.
        let brief = self.oldest <= JUST_NOW || (self.oldest <= length / SLICES && window.rate(now) > 0.0);
        if brief && self.newest.is_zero() {
            return window.record(now, self.count);
        }
        let Some(inside) = self.oldest.min(length).checked_sub(self.newest) else {
            return;
        };
        let whole = self.oldest.saturating_sub(self.newest);
        let count = if inside < whole { share(self.count, inside, whole) } else { self.count };
        let slices = share(SLICES, inside, length).min(count).max(1);
        let at = |slice: u32| {
            let age = (self.newest + inside * slice / slices).as_nanos();
            Moment(now.0.saturating_sub(u64::try_from(age).unwrap_or(u64::MAX)))
        };
        for slice in 0..slices {
            let requests = count / slices + u32::from(slice < count % slices);
            window.backfill((at(slice + 1), at(slice), requests), now);
        }
    }
}

/// `count` times `part` over `whole`, rounded up.
fn share(count: u32, part: Duration, whole: Duration) -> u32 {
    let share = (u128::from(count) * part.as_nanos()).div_ceil(whole.as_nanos().max(1));
    u32::try_from(share).unwrap_or(count)
}

/// Requests that the tracker hears of for the first time.
#[derive(Debug, Default)]
pub(super) struct Arrivals {
    /// Newest first.
    pub batches: Vec<Batch>,
    /// How long ago the last one came.
    pub latest: Option<Duration>,
    /// There were requests, but nothing tells when.
    pub undated: bool,
}

impl<'a> Update<'a> {
    pub fn key(&self) -> &'a str {
        match *self {
            Self::Snapshot(report) | Self::Change(report) => &report.key,
            Self::Poll(polled) => polled.key,
        }
    }

    pub(super) fn fill(&self, entry: &mut Entry) {
        match *self {
            Self::Snapshot(report) | Self::Change(report) => {
                entry.in_flight = report.in_flight;
                entry.total = report.total;
                entry.kept = report.kept;
                entry.cold = report.cold;
                entry.awake = report.awake;
                entry.pods = report.pods;
            }
            Self::Poll(polled) => {
                entry.in_flight = polled.concurrency;
                entry.total = polled.total.unwrap_or(0);
                entry.own_rate = polled.total.map_or(polled.rate, |_| 0.0);
            }
        }
    }

    /// Compares with `before`, the same process's last entry for this route.
    pub(super) fn arrivals(&self, before: Option<&Entry>, from: &Replica, now: Instant) -> Arrivals {
        match *self {
            // A peer that lists a route twice must not be able to grow its window without bound.
            Self::Snapshot(_) if before.is_some_and(|entry| entry.round == from.round) => Arrivals::default(),
            Self::Snapshot(report) => from_history(report, before, from),
            Self::Change(report) => Arrivals::over(Duration::ZERO, report.added),
            Self::Poll(polled) => from_poll(&polled, before, from, now),
        }
    }
}

impl Arrivals {
    /// `count` requests within the last `span`.
    fn over(span: Duration, count: u64) -> Self {
        if count == 0 {
            return Self::default();
        }
        Self { batches: vec![Batch::new(span, Duration::ZERO, count)], latest: Some(Duration::ZERO), undated: false }
    }
}

fn from_history(report: &Report, before: Option<&Entry>, from: &Replica) -> Arrivals {
    let mut unseen = before.and_then(|entry| report.total.checked_sub(entry.total)).unwrap_or(report.total);
    // A total that has been pruned stood for requests that are all older than this.
    let horizon = from.heard.map_or(Duration::MAX, |_| ENTRY_TTL);
    let mut batches = Vec::new();
    for &(oldest, newest, count) in &report.history {
        let [oldest, newest] = [oldest, newest].map(Duration::from_millis);
        let count = count.min(unseen);
        if count > 0 && newest < horizon {
            unseen -= count;
            batches.push(Batch::new(oldest, newest, count));
        }
    }
    let newest = batches.first().map(|batch| batch.newest);
    Arrivals { latest: report.idle_ms.map(Duration::from_millis).or(newest), batches, undated: false }
}

fn from_poll(polled: &Polled<'_>, before: Option<&Entry>, from: &Replica, now: Instant) -> Arrivals {
    let gap = from.heard.map(|heard| now - heard);
    let gap = gap.filter(|gap| *gap < ENTRY_TTL);
    let Some(total) = polled.total else {
        // Without a total, a request shows only as a rate that has risen.
        let risen = polled.rate > before.map_or(0.0, |entry| entry.own_rate);
        return Arrivals { latest: risen.then_some(Duration::ZERO), ..Arrivals::default() };
    };
    match gap {
        // A total that fell belongs to a new process, so all of it is new.
        Some(gap) => {
            let added = before.and_then(|entry| total.checked_sub(entry.total));
            Arrivals::over(gap, added.unwrap_or(total))
        }
        // Enough to make the route active, and no spike if the pod is older than it looks.
        None if from.newcomer => Arrivals::over(Duration::ZERO, total.min(1)),
        None => Arrivals { undated: total > 0, ..Arrivals::default() },
    }
}
