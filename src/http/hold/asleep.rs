//! What a request gets while its app has no ready pod.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

use http::Response;

use super::waiting_page::{self, Progress};
use crate::clock::Moment;
use crate::http::body::Body;
use crate::http::cause::Cause;
use crate::http::error::Error;
use crate::http::exchange::{Exchange, Inbound};
use crate::http::filters::matching::Matched;
use crate::http::filters::static_reply;
use crate::http::reply;
use crate::routing::{Overflow, Route};
use crate::wake::{Hold, Refusal, WakeCause};

/// What happens to a request in place of being sent to its route's app.
pub enum Diversion {
    Answered(Box<Response<Body>>),
    Fallback,
    /// The request belongs to this route from now on.
    OtherRoute(Arc<Route>),
}

impl Diversion {
    pub fn answer(response: Response<Body>) -> Self {
        Self::Answered(Box::new(response))
    }
}

/// What a request does when its app has no ready pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Asleep {
    Wake,
    /// Answer with the route's static route of this index.
    StaticRoute(usize),
    /// Answer with the policy's `dontWake` entry of this index.
    DontWake(usize),
}

impl Asleep {
    pub fn of(Inbound { head, origin, .. }: &Inbound, matched: &Matched) -> Self {
        let dont_wake = || {
            let mut entries = matched.route.policy.as_ref()?.dont_wake.iter();
            entries.position(|entry| entry.matches(&head.method, &matched.path, &head.headers, origin.client))
        };
        matched.static_route.map(Self::StaticRoute).or_else(|| dont_wake().map(Self::DontWake)).unwrap_or(Self::Wake)
    }

    /// The reply to a request that must not wake the app.
    pub(super) fn answer(self, exchange: &mut Exchange, route: &Route) -> Result<Option<Response<Body>>, Error> {
        let (reply, cause) = match (self, &route.policy) {
            (Self::StaticRoute(index), _) => (&route.static_routes[index].reply, Cause::StaticRoute),
            (Self::DontWake(index), Some(policy)) => (&policy.dont_wake[index].reply, Cause::DontWake),
            _ => return Ok(None),
        };
        static_reply::configured(exchange, reply, cause).map(Some)
    }
}

pub(super) fn max_pending(exchange: &Exchange, route: &Route) -> Option<u32> {
    route.cold_start.as_ref().and_then(|cold| cold.max_pending).or(exchange.session.options().max_pending)
}

/// Asks for a wake if the app needs one. Then either holds the request until the moment that is returned, or ends
/// its wait with the route's placeholder, fallback or waiting page.
pub(super) fn review(
    exchange: &mut Exchange,
    route: &Route,
    hold: &mut Hold<'_>,
    asleep: Asleep,
    now: Moment,
) -> Result<ControlFlow<Diversion, Moment>, Error> {
    let request = &exchange.request;
    // The query is left out, because it may hold secrets.
    let cause = || WakeCause::new(request.head.method.as_str(), request.head.uri.path(), request.user_agent());
    let wake_began = (asleep == Asleep::Wake).then(|| hold.demand(now, cause)).flatten();

    // These replies are for clients. A refresh of the cache has no use for them.
    let cold_start = route.cold_start.as_deref().filter(|_| !exchange.record.is_internal());
    let has_fallback = cold_start.is_some_and(|cold| cold.fallback.is_some());
    let placeholder = cold_start.and_then(|cold| cold.placeholder.as_ref()).zip(wake_began);
    let holds_first =
        cold_start.is_some_and(|cold| cold.overflow == Overflow::Placeholder) && max_pending(exchange, route).is_some();
    let reviewed = match exchange.limits.pass.as_ref().filter(|_| placeholder.is_none() || holds_first) {
        Some(pass) => hold.review(pass, now, exchange.record.span.as_ref()),
        None => Err(Refusal::RouteFull),
    };
    exchange.record.waited |= hold.asleep_since().is_some();

    match (reviewed, placeholder) {
        (Ok(next), _) => Ok(offer_waiting_page(exchange, route, hold, wake_began, now, next)),
        (Err(Refusal::RouteFull | Refusal::ProcessFull), Some((placeholder, wake_began))) => {
            if has_fallback && now >= wake_began + exchange.limits.timeouts.readiness {
                return Ok(Break(Diversion::Fallback));
            }
            Ok(Break(Diversion::answer(static_reply::configured(exchange, placeholder, Cause::Placeholder)?)))
        }
        (Err(Refusal::NotReady | Refusal::Hopeless | Refusal::NoBackend(_)), _) if has_fallback => {
            Ok(Break(Diversion::Fallback))
        }
        (Err(refusal), _) => Err(refusal.into()),
    }
}

/// A browser that has been held for long enough gets the policy's waiting page.
fn offer_waiting_page(
    exchange: &mut Exchange,
    route: &Route,
    hold: &Hold<'_>,
    wake_began: Option<Moment>,
    now: Moment,
    next: Moment,
) -> ControlFlow<Diversion, Moment> {
    let (page, head) = (route.policy.as_ref().and_then(|policy| policy.waiting_page.as_ref()), &exchange.request.head);
    let (Some(page), Some(wake_began), Some(since)) = (page, wake_began, hold.asleep_since()) else {
        return Continue(next);
    };
    if exchange.record.is_internal() || !waiting_page::is_navigation(&head.method, &head.headers) {
        return Continue(next);
    } else if now < since + page.after {
        return Continue(next.min(since + page.after));
    }
    let progress = Progress { waited: now.since(wake_began), expected: hold.app().usual_wake() };
    let page = waiting_page::render(page.template.as_deref(), &exchange.request.normalized_host(), progress);
    Break(Diversion::answer(reply::stand_in(exchange, page, Cause::WaitingPage)))
}
