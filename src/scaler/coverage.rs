//! Which adopted Services have traffic that the interceptors do not see. Their counts cannot show that they are idle.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::model::{Adoption, ServiceScaling};

/// Longer than the interceptors go on reporting a Service that has been given back.
const GIVING_BACK: Duration = Duration::from_mins(2);

#[derive(Clone, Copy)]
enum State {
    /// With the time at which that began, if this process saw it.
    Scaled(Option<Instant>),
    Unscaled(Adoption),
    GivenBack(Instant),
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    /// The counts tell the truth.
    Complete,
    /// They have only just begun to, so an app that has pods is taken to have had a request.
    Young,
    /// They tell the truth only while the app has no ready pod.
    WhileAsleep,
    Incomplete,
}

/// By the key of the Service's counts.
#[derive(Default)]
pub struct Coverage(HashMap<Box<str>, State>);

impl Coverage {
    /// `None` says that the Service is not adopted, or is gone.
    pub fn set(&mut self, key: &str, scaling: Option<ServiceScaling>, is_first_listing: bool) {
        let state = match (scaling, self.0.get(key)) {
            (None, None | Some(State::GivenBack(_))) => return,
            (None, Some(_)) => State::GivenBack(Instant::now()),
            (Some(ServiceScaling { adoption, is_scaled: false }), _) => State::Unscaled(adoption),
            (Some(_), Some(State::Scaled(_))) => return,
            (Some(_), _) => State::Scaled((!is_first_listing).then(Instant::now)),
        };
        self.0.insert(key.into(), state);
    }

    /// `memory` is how long a request keeps an app active.
    pub fn verdict(&self, key: &str, memory: Duration) -> Verdict {
        match self.0.get(key) {
            Some(State::Scaled(Some(since))) if since.elapsed() < memory => Verdict::Young,
            Some(State::Unscaled(Adoption::WakeOnly)) => Verdict::WhileAsleep,
            Some(State::Unscaled(Adoption::Proxy)) => Verdict::Incomplete,
            Some(State::GivenBack(at)) if at.elapsed() < GIVING_BACK => Verdict::Incomplete,
            _ => Verdict::Complete,
        }
    }

    pub fn prune(&mut self) {
        self.0.retain(|_, state| !matches!(state, State::GivenBack(at) if at.elapsed() >= GIVING_BACK));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn counts_are_trusted_a_while_after_each_change_of_hands() {
        let (mut coverage, memory) = (Coverage::default(), Duration::from_secs(40));
        let proxy = |is_scaled| Some(ServiceScaling { adoption: Adoption::Proxy, is_scaled });
        coverage.set("a", proxy(true), true);
        assert_eq!(coverage.verdict("a", memory), Verdict::Complete);
        coverage.set("a", proxy(false), false);
        for (change, at_first, wait) in
            [(proxy(true), Verdict::Young, memory), (None, Verdict::Incomplete, GIVING_BACK)]
        {
            coverage.set("a", change, false);
            assert_eq!(coverage.verdict("a", memory), at_first);
            tokio::time::advance(wait).await;
            assert_eq!(coverage.verdict("a", memory), Verdict::Complete);
        }
        coverage.prune();
        assert!(coverage.0.is_empty());
    }
}
