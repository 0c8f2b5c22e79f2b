//! What a request gets while its app has no ready pod.

use std::sync::Arc;
use std::time::Duration;

use super::{Hold, Verdict};
use crate::counts::{Moment, Nap, RouteCounts, Wake, WakeCause, WakeOutcome};
use crate::proxy::error::Error;
use crate::proxy::exchange::Exchange;
use crate::proxy::forward::Outcome;
use crate::proxy::reply;
use crate::proxy::waiting_page::{self, Progress};
use crate::routing::{Overflow, Route, StaticReply};
use crate::telemetry::trace::ColdStartSpan;

/// How often a request for a sleeping app looks for other changes than a pod.
const RECHECK_ASLEEP: Duration = Duration::from_secs(2);

/// What a request does when its app has no ready pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::proxy) enum Asleep {
    Wake,
    /// Answer with the route's static route of this index.
    StaticRoute(usize),
    /// Answer with the policy's `dontWake` entry of this index.
    DontWake(usize),
}

/// One wait for a ready pod, recorded when it drops.
pub(super) struct ColdWait {
    counts: Arc<RouteCounts>,
    began: Moment,
    nap: Nap,
    timed_out: bool,
    /// The request's own, at which it is dropped from outside.
    deadline: Option<Moment>,
    span: Option<ColdStartSpan>,
}

impl Drop for ColdWait {
    fn drop(&mut self) {
        let now = Moment::now();
        let (outcome, ended) = match self.nap.ended() {
            Some(woke) => (WakeOutcome::Ready, woke),
            None if self.timed_out || self.deadline.is_some_and(|deadline| now >= deadline) => {
                (WakeOutcome::Timeout, now)
            }
            None => (WakeOutcome::Cancelled, now),
        };
        self.counts.observe_wait(outcome, self.began, ended);
        if let Some(span) = self.span.take() {
            span.finish(outcome.label());
        }
    }
}

impl Hold<'_> {
    pub(super) fn review_asleep(&mut self, exchange: &mut Exchange, now: Moment) -> Result<Verdict, Error> {
        let route = self.route;
        let answer = |exchange: &mut Exchange, reply: &StaticReply, cause| {
            Ok(Verdict::Over(Outcome::Answered(reply::configured(exchange, reply, cause)?)))
        };
        match (self.asleep, &route.policy) {
            (Asleep::StaticRoute(index), _) => {
                return answer(exchange, &route.static_routes[index].reply, "static_route");
            }
            (Asleep::DontWake(index), Some(policy)) => {
                return answer(exchange, &policy.dont_wake[index].reply, "dont_wake");
            }
            _ => {}
        }
        if let Some(successor) = self.successor(exchange)? {
            return Ok(Verdict::Over(Outcome::Retargeted(successor)));
        }
        let nap = self.target.nap();
        let wake_began = route.counts.demand(now, &nap, || WakeCause::of(&exchange.head));
        let cold_start = route.cold_start.as_deref();
        let has_fallback = cold_start.is_some_and(|cold| cold.fallback.is_some());
        let placeholder = cold_start.and_then(|cold| cold.placeholder.as_ref()).filter(|_| !exchange.is_internal());
        let max_pending = cold_start.and_then(|cold| cold.max_pending).or(exchange.session.options().max_pending);
        let readiness = exchange.timeouts.readiness;

        let holds_first =
            max_pending.is_some() && cold_start.is_some_and(|cold| cold.overflow == Overflow::Placeholder);
        let limit = max_pending.into_iter().chain(self.limits().max_queued).min().unwrap_or(u32::MAX);
        let placed = (placeholder.is_none() || holds_first).then(|| self.take_place(exchange, limit));
        match (placed, placeholder) {
            (Some(Err(error)), None) => return Err(error),
            (None | Some(Err(_)), Some(_)) if has_fallback && now >= wake_began + readiness => {
                return Ok(Verdict::Over(Outcome::FallBack));
            }
            (None | Some(Err(_)), Some(placeholder)) => return answer(exchange, placeholder, "placeholder"),
            _ => {}
        }

        exchange.waited = true;
        let waiting = self.waiting.get_or_insert_default();
        (waiting.refused_since, waiting.refusal) = (None, None);
        waiting.cold.take_if(|cold| cold.nap.ended().is_some());
        let cold = waiting.cold.get_or_insert_with(|| ColdWait {
            counts: Arc::clone(&route.counts),
            began: now,
            nap,
            timed_out: false,
            deadline: exchange.deadline(),
            span: exchange.span.as_ref().map(crate::telemetry::trace::RequestSpan::cold_start),
        });
        let cold_since = *waiting.cold_since.get_or_insert(now);
        let mut next = now + RECHECK_ASLEEP;
        if !readiness.is_zero() {
            if now >= cold_since + readiness {
                cold.timed_out = true;
                return if has_fallback && !exchange.is_internal() {
                    Ok(Verdict::Over(Outcome::FallBack))
                } else {
                    Err(Error::NotReady)
                };
            }
            next = next.min(cold_since + readiness);
        }
        if let Some(page) = route.policy.as_ref().and_then(|policy| policy.waiting_page.as_ref())
            && !exchange.is_internal()
            && waiting_page::is_navigation(&exchange.head.method, &exchange.head.headers)
        {
            if now >= cold_since + page.after {
                let progress = Progress { waited: now.since(wake_began), expected: usual_wake(&route.counts) };
                let page = waiting_page::render(page.template.as_deref(), &exchange.host(), progress);
                return Ok(Verdict::Over(Outcome::Answered(reply::stand_in(exchange, page, "waiting_page"))));
            }
            next = next.min(cold_since + page.after);
        }
        Ok(Verdict::WaitUntil(next))
    }

    /// The route to wait on instead, if nothing would wake the app for this one any more: its new version with
    /// another Service, or the route that has taken its place before the same Service.
    fn successor(&self, exchange: &Exchange) -> Result<Option<Arc<Route>>, Error> {
        let table = exchange.session.options().table.load();
        if table.rivals(self.route).any(|route| std::ptr::eq(Arc::as_ptr(route), self.route)) {
            return Ok(None);
        }
        let has_target =
            |route: &Route| route.target.as_deref().is_some_and(|target| std::ptr::eq(target, self.target));
        let has_name =
            |route: &Route| (&route.id.namespace, &route.id.name) == (&self.route.id.namespace, &self.route.id.name);
        let (host, path) = (exchange.host(), exchange.head.uri.path());
        // The head has been rewritten for the app, so a rule's headers may no longer match it.
        let found = table.find(&host, path, &exchange.head.headers).ok().flatten().map(|found| found.route);
        let route = found
            .filter(|route| has_name(route) || has_target(route))
            .or_else(|| table.find_for_any_headers(&host, path, has_name))
            .or_else(|| table.find_for_any_headers(&host, path, has_target))
            .ok_or(Error::RouteGone)?;
        Ok((!has_target(route) || !Arc::ptr_eq(&route.counts, &self.route.counts)).then(|| Arc::clone(route)))
    }
}

/// The median of the route's last wakes.
fn usual_wake(counts: &RouteCounts) -> Option<Duration> {
    let mut took: Vec<_> = counts.wakes().iter().filter_map(Wake::took).collect();
    took.sort_unstable();
    took.get(took.len() / 2).copied()
}
