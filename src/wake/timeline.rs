//! Where the time of one wake went.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use prometheus::{HistogramOpts, HistogramVec};

use crate::clock::Moment;
use crate::telemetry::metrics::register;

const BUCKETS: [f64; 14] = [0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0];

pub static PHASE_SECONDS: LazyLock<HistogramVec> = LazyLock::new(|| {
    let help = "The time that wakes took to reach each phase, from the phase before it.";
    let options = HistogramOpts::new("wakegate_wake_phase_seconds", help).buckets(BUCKETS.into());
    let histogram = register(HistogramVec::new(options, &["phase"]));
    for phase in Phase::ALL {
        histogram.with_label_values(&[phase.label()]);
    }
    histogram
});

/// The steps of a wake after its signal, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The workload has left zero, and has made a pod.
    Scaled,
    Scheduled,
    Started,
    Listening,
    Ready,
    FirstReply,
}

impl Phase {
    const ALL: [Self; 6] =
        [Self::Scaled, Self::Scheduled, Self::Started, Self::Listening, Self::Ready, Self::FirstReply];

    pub fn label(self) -> &'static str {
        ["scaled", "scheduled", "started", "listening", "ready", "first_reply"][self as usize]
    }
}

/// When this process saw each phase reached. Zero stands for a phase that it has not seen.
#[derive(Debug, Default)]
pub(super) struct Timeline([AtomicU64; Phase::ALL.len()]);

/// A phase that was reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    pub phase: Phase,
    pub at: Moment,
    /// The time since the last phase that was seen, or since the signal.
    pub took: Duration,
}

impl Step {
    pub(super) fn observe(&self) {
        PHASE_SECONDS.with_label_values(&[self.phase.label()]).observe(self.took.as_secs_f64());
    }
}

impl Timeline {
    /// Returns whether the phase is new. An app listens once its last container does, so that phase can move on.
    pub(super) fn mark(&self, phase: Phase, now: Moment) -> bool {
        let move_on = |at| (at == 0 || phase == Phase::Listening).then_some(now.0);
        self.0[phase as usize].fetch_update(Relaxed, Relaxed, move_on) == Ok(0)
    }

    pub(super) fn steps(&self, signal: Moment) -> impl Iterator<Item = Step> {
        let marks = Phase::ALL.into_iter().map(|phase| (phase, Moment(self.0[phase as usize].load(Relaxed))));
        marks.filter(|(_, at)| at.0 != 0).scan(signal, |before, (phase, at)| {
            // Different threads set the marks, so one may be a little out of order.
            let at = at.max(*before);
            Some(Step { phase, at, took: at.since(std::mem::replace(before, at)) })
        })
    }
}
