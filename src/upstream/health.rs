//! Leaves out a pod that accepts connections and then fails its requests, or never answers them.
//!
//! Such a pod still gets one request every few seconds, and is taken back as soon as it answers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::clock::Moment;

/// Requests in a row that a pod must break off. One on a new connection counts as this many, since it cannot be the
/// usual race with the close of an idle connection.
const FAILURES_TO_LEAVE_OUT: u32 = 3;
/// A pod hangs if it has owed an answer for this long, while the other pods have given this many each.
const HANGS_AFTER: Duration = Duration::from_secs(2);
const ANSWERS_OF_OTHERS: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_secs(3);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub(super) struct Health {
    /// The answers of all the backend's pods. It wraps around.
    all_answers: Arc<AtomicU32>,
    /// When the pod got the first request since its last answer, or zero. Also the value of `all_answers` then.
    silent_since: AtomicU64,
    answers_before_silence: AtomicU32,
    failures: AtomicU32,
    /// When it was last sent a request or failed one, and how many it has been sent while it was left out.
    last_tried: AtomicU64,
    trials: AtomicU32,
    answered_with_error: AtomicBool,
}

impl Health {
    pub(super) fn new(all_answers: &Arc<AtomicU32>) -> Self {
        let (silent_since, answers_before_silence, failures, last_tried, trials, answered_with_error) =
            Default::default();
        let all_answers = Arc::clone(all_answers);
        Self { all_answers, silent_since, answers_before_silence, failures, last_tried, trials, answered_with_error }
    }

    /// `pods` is how many the backend has. A lone pod is never left out.
    pub(super) fn is_left_out(&self, now: Moment, pods: usize) -> bool {
        self.is_troubled(now, pods) && {
            let pause = FIRST_PAUSE.saturating_mul(1 << self.trials.load(Relaxed).min(4)).min(LONGEST_PAUSE);
            now < Moment(self.last_tried.load(Relaxed)) + pause
        }
    }

    pub(super) fn is_troubled(&self, now: Moment, pods: usize) -> bool {
        let silent_since = Moment(self.silent_since.load(Relaxed));
        let answers = || self.all_answers.load(Relaxed).wrapping_sub(self.answers_before_silence.load(Relaxed));
        let hangs = || {
            silent_since != Moment::LONG_AGO
                && now >= silent_since + HANGS_AFTER
                && answers() as usize >= ANSWERS_OF_OTHERS as usize * (pods - 1)
        };
        pods > 1 && (self.failures.load(Relaxed) >= FAILURES_TO_LEAVE_OUT || hangs())
    }

    /// A quick error leaves a pod with few requests in flight, which must not make it look like the best choice.
    pub(super) fn answered_with_error(&self) -> bool {
        self.answered_with_error.load(Relaxed) || self.failures.load(Relaxed) > 0
    }

    pub(super) fn note_chosen(&self, now: Moment, pods: usize) {
        if self.is_troubled(now, pods) {
            self.trials.fetch_add(1, Relaxed);
        }
        self.last_tried.store(now.0, Relaxed);
    }

    pub(super) fn note_sent(&self, now: Moment) {
        if self.silent_since.load(Relaxed) == 0 {
            self.answers_before_silence.store(self.all_answers.load(Relaxed), Relaxed);
            self.silent_since.store(now.0, Relaxed);
        }
    }

    pub(super) fn note_answer(&self, is_error: bool) {
        self.all_answers.fetch_add(1, Relaxed);
        self.answered_with_error.store(is_error, Relaxed);
        self.reset();
    }

    pub(super) fn note_failure(&self, now: Moment, on_new_connection: bool) {
        let weight = if on_new_connection { FAILURES_TO_LEAVE_OUT } else { 1 };
        self.failures.store(self.failures.load(Relaxed).saturating_add(weight), Relaxed);
        self.last_tried.store(now.0, Relaxed);
    }

    pub(super) fn reset(&self) {
        self.silent_since.store(0, Relaxed);
        self.failures.store(0, Relaxed);
        self.trials.store(0, Relaxed);
    }
}
