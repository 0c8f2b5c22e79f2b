//! The cache stage: the look-up before a request is counted, and the fetch after a miss.

use http::{Response, StatusCode};
use http_body_util::Either;

use super::body::Body;
use super::cache::{self, Lookup, Ticket};
use super::cause::Cause;
use super::error::Error;
use super::exchange::Exchange;
use super::filters::matching::Matched;
use super::hold::{Diversion, Waiter};
use super::{forward, response};
use crate::clock::Moment;
use crate::net::tls::Session;

/// `None` if the route has no cache, or the request is for a static route.
pub(super) fn look_up(Exchange { request, session, .. }: &Exchange, matched: &Matched) -> Option<Lookup> {
    let policy = matched.route.policy.as_ref()?.cache.as_ref().filter(|_| matched.static_route.is_none())?;
    let tls = session.client.tls.as_ref();
    let context = cache::Context {
        route: &matched.route,
        host: &request.normalized_host(),
        path: &matched.path,
        client: request.origin.client,
        tls: tls.is_some(),
        client_certificate: tls.is_some_and(Session::has_client_certificate),
        // On a connection that is logged in, the reply is personal although the request carries no credentials.
        must_bypass: request.has_body || request.pinned.is_some(),
    };
    Some(session.proxy.cache.lookup(policy, &context, &request.head))
}

/// Misses first wait for a ready pod, and only then for one another, because one fetch may answer them all.
pub(super) async fn fetch(
    exchange: &mut Exchange,
    waiter: &mut Waiter<'_>,
    mut ticket: Ticket,
) -> Result<Result<Response<Body>, Diversion>, Error> {
    let deadline = exchange.deadline();
    let fetch = async {
        if let Err(diversion) = waiter.until_ready(exchange).await? {
            return Ok(Err(diversion));
        }
        if let Some(fetched_meanwhile) = ticket.join(&mut exchange.request.head).await {
            exchange.record.cause = Some(Cause::Cache);
            return Ok(Err(Diversion::answer(fetched_meanwhile.map(Body::boxed))));
        }
        forward::to_target(exchange, waiter).await
    };
    // The caller's timeout is polled after this one. It would drop the ticket, and the stale copy with it.
    let result = match deadline {
        Some(deadline) => response::within(deadline, fetch).await,
        None => fetch.await,
    };
    match result {
        Ok(Ok(response)) if response.status() != StatusCode::SWITCHING_PROTOCOLS => {
            let backend_status = response.status();
            let response = ticket.finish(response);
            if backend_status.is_server_error() && response.status() != backend_status {
                exchange.record.cause = Some(Cause::Cache);
            }
            Ok(Ok(response.map(|body| match body {
                Either::Left(untouched) => untouched,
                Either::Right(own) => Body::boxed(own),
            })))
        }
        Ok(outcome) => {
            ticket.abandon(&mut exchange.request.head.headers);
            Ok(outcome)
        }
        Err(error) => {
            // A client that has lost its access while it was held gets no copy either.
            let stale = (error.classify().0 >= 500).then(|| ticket.stale_on_error()).flatten();
            let Some(stale) = stale else { return Err(error) };
            error.log(exchange.record.route_key());
            exchange.record.cause = Some(Cause::Cache);
            // The copy's body gets the whole timeout, of which the failure may have left nothing.
            if deadline.is_some() {
                exchange.limits.timeouts.request += Moment::now().since(exchange.record.began);
            }
            Ok(Err(Diversion::answer(stale.map(Body::boxed))))
        }
    }
}
