//! The objects to look at: each at most once, one job at a time, and never in a tight loop.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::hash::Hash;
use std::time::Duration;

use tokio::time::Instant;

/// The pause after a job. It lets the watch deliver the job's own writes, and it slows us down if
/// another controller keeps undoing them.
const REST: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_mins(5);

/// Why an object is to be looked at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    /// Only its status changed. A failed job writes status too, so this does not cut back-off short.
    Status,
    /// Something changed that may let a failed job succeed.
    Input,
}

enum Phase {
    Queued,
    Running,
    Waiting(Instant),
}

struct State {
    phase: Phase,
    /// What happened since the last job began.
    cause: Option<Cause>,
    failures: u32,
}

pub struct Queue<K> {
    states: HashMap<K, State>,
    queued: VecDeque<K>,
    waiting: BTreeSet<(Instant, K)>,
}

impl<K: Clone + Hash + Ord> Queue<K> {
    pub fn new() -> Self {
        Self { states: HashMap::new(), queued: VecDeque::new(), waiting: BTreeSet::new() }
    }

    pub fn len(&self) -> usize {
        self.states.len()
    }

    pub fn push(&mut self, key: K, cause: Cause) {
        let Some(state) = self.states.get_mut(&key) else {
            let state = State { phase: Phase::Queued, cause: None, failures: 0 };
            self.states.insert(key.clone(), state);
            return self.queued.push_back(key);
        };
        state.cause = state.cause.max(Some(cause));
        let soon = Instant::now() + REST;
        if let Phase::Waiting(until) = state.phase
            && cause == Cause::Input
            && until > soon
        {
            state.phase = Phase::Waiting(soon);
            self.waiting.remove(&(until, key.clone()));
            self.waiting.insert((soon, key));
        }
    }

    /// The next object. The caller must follow with [`Self::finish`] or [`Self::dismiss`].
    pub fn pop(&mut self) -> Option<K> {
        let key = self.queued.pop_front()?;
        let state = self.states.get_mut(&key)?;
        (state.phase, state.cause) = (Phase::Running, None);
        Some(key)
    }

    /// The object needed no job.
    pub fn dismiss(&mut self, key: &K) {
        self.states.remove(key);
    }

    pub fn finish(&mut self, key: K, succeeded: bool) {
        let Some(state) = self.states.get_mut(&key) else {
            return;
        };
        state.failures = if succeeded { 0 } else { state.failures.saturating_add(1) };
        let doublings = match state.cause {
            Some(Cause::Input) => 0,
            _ => state.failures.min(16),
        };
        let until = Instant::now() + LONGEST_BACKOFF.min(REST * (1 << doublings));
        state.phase = Phase::Waiting(until);
        self.waiting.insert((until, key));
    }

    /// Waits for the end of the next pause. Cancel-safe.
    pub async fn tick(&mut self) {
        match self.waiting.first() {
            Some((until, _)) => tokio::time::sleep_until(*until).await,
            None => std::future::pending().await,
        }
        let now = Instant::now();
        while self.waiting.first().is_some_and(|(until, _)| *until <= now)
            && let Some((_, key)) = self.waiting.pop_first()
        {
            match self.states.get_mut(&key) {
                Some(state) if state.cause.is_some() || state.failures > 0 => {
                    state.phase = Phase::Queued;
                    self.queued.push_back(key);
                }
                _ => self.dismiss(&key),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn time_to_next(queue: &mut Queue<u8>) -> Duration {
        let began = Instant::now();
        while queue.pop().is_none() {
            queue.tick().await;
        }
        began.elapsed()
    }

    #[tokio::test(start_paused = true)]
    async fn a_change_during_a_job_gets_one_more_job_after_it() {
        let mut queue = Queue::new();
        queue.push(1, Cause::Input);
        queue.push(1, Cause::Input);
        assert_eq!((queue.pop(), queue.pop()), (Some(1), None));

        queue.push(1, Cause::Status);
        assert_eq!(queue.pop(), None);
        queue.finish(1, true);
        assert_eq!(time_to_next(&mut queue).await, REST);

        queue.finish(1, true);
        queue.tick().await;
        assert_eq!((queue.pop(), queue.len()), (None, 0));
    }

    #[tokio::test(start_paused = true)]
    async fn failures_back_off_to_a_bound_until_an_input_changes() {
        let mut queue = Queue::new();
        queue.push(1, Cause::Input);
        queue.pop();
        let mut pauses = Vec::new();
        for _ in 0..40 {
            queue.finish(1, false);
            queue.push(1, Cause::Status);
            pauses.push(time_to_next(&mut queue).await);
        }
        assert_eq!(pauses[..3], [REST * 2, REST * 4, REST * 8]);
        assert_eq!(pauses[39], LONGEST_BACKOFF);

        queue.finish(1, false);
        queue.push(1, Cause::Input);
        assert_eq!(time_to_next(&mut queue).await, REST);

        queue.push(1, Cause::Input);
        queue.finish(1, false);
        assert_eq!(time_to_next(&mut queue).await, REST);
    }
}
