//! A route's last wakes: what caused each, and how long it took.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::{Moment, excerpt};

const KEPT_WAKES: usize = 5;
/// KEDA's default cooldown: after this long without demand it has given up, so new demand is a new wake.
const ABANDONED_AFTER: Duration = Duration::from_mins(5);

/// One stretch of time without a ready pod. The backend ends it, whether or not a request is waiting.
#[derive(Clone, Debug, Default)]
pub struct Nap(Arc<OnceLock<Moment>>);

impl Nap {
    pub fn end(&self, now: Moment) {
        self.0.get_or_init(|| now);
    }

    pub fn ended(&self) -> Option<Moment> {
        self.0.get().copied()
    }
}

/// The request that began a wake.
#[derive(Clone, Debug)]
pub struct WakeCause {
    pub method: Box<str>,
    /// Without the query, which may hold secrets.
    pub path: Box<str>,
    pub user_agent: Box<str>,
}

impl WakeCause {
    pub fn of(request: &http::request::Parts) -> Self {
        let user_agent = request.headers.get(http::header::USER_AGENT);
        Self {
            method: excerpt(request.method.as_str().as_bytes()).into(),
            path: excerpt(request.uri.path().as_bytes()).into(),
            user_agent: excerpt(user_agent.map_or(&[], http::HeaderValue::as_bytes)).into(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Wake {
    pub started: Moment,
    pub cause: WakeCause,
    last_demand: Moment,
    nap: Option<Nap>,
}

impl Wake {
    /// `None` while it goes on, or if it was abandoned.
    pub fn took(&self) -> Option<Duration> {
        let ended = self.nap.as_ref()?.ended()?;
        (ended.since(self.last_demand) < ABANDONED_AFTER).then(|| ended.since(self.started))
    }

    /// Whether the app is still being waited for, given whether a request is held now.
    pub fn is_under_way(&self, now: Moment, holding: bool) -> bool {
        self.nap.as_ref().is_some_and(|nap| nap.ended().is_none())
            && (holding || now.since(self.last_demand) < ABANDONED_AFTER)
    }
}

#[derive(Debug, Default)]
pub(super) struct Wakes {
    newest_first: VecDeque<Wake>,
    pub(super) begun: u64,
}

impl Wakes {
    /// Notes demand during `nap`, and returns when the wake that it belongs to began.
    pub(super) fn demand(
        &mut self,
        now: Moment,
        nap: &Nap,
        holding: bool,
        cause: impl FnOnce() -> WakeCause,
    ) -> Moment {
        if let Some(newest) = self.newest_first.front_mut()
            && newest.nap.as_ref().is_some_and(|own| Arc::ptr_eq(&own.0, &nap.0))
        {
            if holding || now.since(newest.last_demand) < ABANDONED_AFTER {
                newest.last_demand = now;
                return newest.started;
            }
            newest.nap = None;
        }
        self.begun += 1;
        self.newest_first.truncate(KEPT_WAKES - 1);
        self.newest_first.reserve_exact(1);
        self.newest_first.push_front(Wake { started: now, cause: cause(), last_demand: now, nap: Some(nap.clone()) });
        now
    }

    pub(super) fn is_under_way(&self, now: Moment, holding: bool) -> bool {
        self.newest_first.front().is_some_and(|wake| wake.is_under_way(now, holding))
    }

    /// A held request was demand until the moment its wait ended.
    pub(super) fn waited_until(&mut self, now: Moment) {
        if let Some(newest) = self.newest_first.front_mut() {
            newest.last_demand = now;
        }
    }

    pub(super) fn newest_first(&self) -> Vec<Wake> {
        self.newest_first.iter().cloned().collect()
    }
}
