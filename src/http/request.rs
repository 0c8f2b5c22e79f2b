//! A request's path, from top to bottom:
//!
//! ```text
//! admit -> normalize -> match -> access -> static reply -> cache -> count -> hold -> send -> response
//! ```

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use http::{HeaderValue, Response};

use super::body::Body;
use super::cache::{self, Lookup, Refresh, Ticket};
use super::cause::Cause;
use super::error::Error;
use super::exchange::Exchange;
use super::filters::{access, admit, count, forwarded, matching, normalize, static_reply, via};
use super::headers::COLD_START;
use super::hold::{Asleep, Diversion, Waiter};
use super::proxy::Session;
use super::{cached, forward, response};
use crate::routing::Route;
use crate::wake;

pub(super) async fn handle(exchange: &mut Exchange) -> Result<Response<Body>, Error> {
    admit::admit(exchange)?;
    normalize::normalize(&mut exchange.request, &exchange.session)?;
    let Some(matched) = matching::find(exchange)? else { return static_reply::unmatched(exchange) };
    via::refuse_loop(&exchange.request, &matched.route)?;
    access::check(&mut exchange.request, &exchange.session, &matched.route)?;
    if let Some(reply) = static_reply::always(&matched) {
        return static_reply::configured(exchange, reply, Cause::StaticRoute);
    }
    let is_awake = matched.route.target.as_ref().ok_or(Error::UnusableRoute)?.is_ready();
    let asleep = Asleep::of(&exchange.request, &matched);
    let ticket = match cached::look_up(exchange, &matched) {
        None => None,
        Some(Lookup::Miss(ticket)) => Some(ticket),
        Some(Lookup::Hit(copy, stale)) => {
            if let Some(stale) = stale.filter(|_| asleep == Asleep::Wake || is_awake) {
                refresh(exchange, *stale, matched.route, asleep);
            }
            exchange.record.cause = Some(Cause::Cache);
            return Ok(copy.map(Body::boxed));
        }
    };
    if asleep == Asleep::Wake {
        count::count(exchange, &matched.route, is_awake);
    }
    forwarded::prepare(exchange, &matched.route);
    match exchange.deadline() {
        None => hold_and_send(exchange, matched.route, asleep, ticket).await,
        Some(deadline) => response::within(deadline, hold_and_send(exchange, matched.route, asleep, ticket)).await,
    }
}

/// Holds the request for as long as its app needs, and sends it.
async fn hold_and_send(
    exchange: &mut Exchange,
    mut route: Arc<Route>,
    asleep: Asleep,
    mut ticket: Option<Ticket>,
) -> Result<Response<Body>, Error> {
    loop {
        let admitted = admit::enter(exchange, &route);
        let mut waiter = Waiter::new(exchange, &route, asleep)?;
        let sent = match ticket.take() {
            None => unless_evicted(&admitted, pin!(forward::to_target(exchange, &mut waiter))).await?,
            Some(ticket) => unless_evicted(&admitted, Box::pin(cached::fetch(exchange, &mut waiter, ticket))).await?,
        };
        match sent {
            Ok(mut response) => {
                if exchange.session.options().cold_start_header {
                    // Only the other cluster knows whether an imported app had to wake.
                    let was_held_there = || route.target.as_ref().is_some_and(|app| app.backend().outline().is_remote);
                    let is_told = response.headers().get(COLD_START).is_some_and(|told| told == "true");
                    let was_held = exchange.record.waited || (is_told && was_held_there());
                    let was_held = HeaderValue::from_static(if was_held { "true" } else { "false" });
                    response.headers_mut().insert(COLD_START, was_held);
                }
                return Ok(response);
            }
            Err(Diversion::Answered(response)) => return Ok(*response),
            Err(Diversion::Fallback) => {
                return unless_evicted(&admitted, Box::pin(forward::to_fallback(exchange, &mut waiter))).await;
            }
            Err(Diversion::OtherRoute(successor)) => {
                drop(waiter);
                exchange.pass_to(&successor);
                if !Arc::ptr_eq(&successor.counts, &route.counts) {
                    count::count(exchange, &successor, false);
                }
                route = successor;
            }
        }
    }
}

/// The process may need the request's room for another route, or be about to end.
fn unless_evicted<T>(
    admitted: &wake::Ticket,
    mut work: impl Future<Output = Result<T, Error>> + Unpin,
) -> impl Future<Output = Result<T, Error>> {
    poll_fn(move |cx| match work.poll_unpin(cx) {
        Poll::Pending => admitted.poll_evicted(cx).map(|why| Err(Error::Evicted(why))),
        done @ Poll::Ready(_) => done,
    })
}

/// Replaces a stale copy in the background. It wakes the app for that, like any request.
fn refresh(original: &Exchange, stale: Refresh, route: Arc<Route>, asleep: Asleep) {
    let session: &Arc<Session> = &original.session;
    let mut exchange = Exchange::internal(session, original.request.with_head(stale.head));
    exchange.belong_to(&route);
    // No client waits for it, and a wake may take longer than a client would.
    exchange.limits.timeouts.request = Duration::ZERO;
    if asleep == Asleep::Wake {
        count::count(&mut exchange, &route, route.target.as_ref().is_some_and(|target| target.is_ready()));
    }
    forwarded::prepare(&mut exchange, &route);
    let response = async move {
        let result = hold_and_send(&mut exchange, route, asleep, Some(stale.ticket)).await;
        response::conclude(result, exchange)
    };
    // A drain does not wait for it beyond its timeout, and loses nothing if it is cut.
    tokio::spawn(cache::drain(response));
}
