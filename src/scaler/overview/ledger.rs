//! What is remembered of each app. An app is a key of counts: a route, or a Service.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use super::day::Day;
use super::reason::Reason;
use crate::clock::Moment;
use crate::workload::Requests;

/// In the order in which apps are listed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Waking,
    Awake,
    Asleep,
    /// No interceptor that knows of pods has answered lately.
    #[default]
    Unknown,
}

impl State {
    pub fn label(self) -> &'static str {
        ["waking", "awake", "asleep", "unknown"][self as usize]
    }
}

#[derive(Clone, Default)]
pub struct App {
    pub state: State,
    pub ready_pods: u32,
    /// Set while it is awake.
    pub kept_awake_by: Option<Reason>,
    /// Since this process started.
    pub asleep_seconds: u64,
    pub day: Day,
    /// What its pods would have requested during its latest sleep, if its workload was then found at zero.
    pub spared: Option<Requests>,
    /// When its workload is next to be read, if it is asleep then.
    pub next_appraisal: Moment,
    /// The last sample that listed it.
    pub round: u64,
}

impl App {
    /// Credits the `seconds` that ended at `now` to the state that it had, and moves on to `state`.
    pub fn advance(&mut self, now: i64, seconds: u16, state: State) {
        let was_asleep = self.state == State::Asleep;
        let is_observed = self.state != State::Unknown && state != State::Unknown;
        let seconds = if is_observed { seconds } else { 0 };
        self.day.add(now, seconds, was_asleep);
        if was_asleep {
            self.asleep_seconds += u64::from(seconds);
        }
        if matches!(state, State::Awake | State::Waking) {
            self.next_appraisal = Moment::LONG_AGO;
        }
        self.state = state;
    }

    /// What is not reserved at this moment.
    pub fn unreserved(&self) -> Option<Requests> {
        self.spared.map(|requests| if self.state == State::Asleep { requests } else { Requests::default() })
    }

    /// The same, added up over the last day, in hours.
    pub fn unreserved_hours(&self) -> Option<Requests> {
        Some(self.spared? * (f64::from(self.day.asleep_seconds()) / 3600.0))
    }
}

#[derive(Default)]
pub struct Ledger {
    pub apps: BTreeMap<Arc<str>, Box<App>>,
    pub round: u64,
    /// The time of the last sample, in Unix seconds.
    pub sampled: i64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_observed_sleep_counts() {
        use State::{Asleep, Awake, Unknown, Waking};
        let mut app = App { spared: Some(Requests { cpu: 2.0, ..Requests::default() }), ..App::default() };
        for state in [Asleep, Asleep, Unknown, Unknown, Asleep, Waking, Awake, Awake] {
            app.advance(1, 450, state);
        }
        assert_eq!((app.asleep_seconds, app.day.awake_seconds()), (900, 900));
        assert_eq!(app.unreserved_hours(), Some(Requests { cpu: 0.5, ..Requests::default() }));
        assert_eq!(app.unreserved(), Some(Requests::default()));
    }
}
