//! Gets a request to a pod, through whatever goes wrong on the way, and never twice unless that is safe.

use std::sync::Arc;
use std::time::Duration;

use http::{Response, StatusCode};

use super::body::Body;
use super::error::Error;
use super::exchange::Exchange;
use super::hold::{DIAL_FOR, Hold};
use super::spare_head::SpareHead;
use super::{headers, retry};
use crate::counts::Moment;
use crate::net::BoxError;
use crate::net::tls::Alpn;
use crate::routing::Route;
use crate::upstream::{AppProtocol, Backend, Choice, DialError, Failure, Lease, Outgoing, Transport};

/// How often a request that has already waited asks again for the memory to be forwarded.
const MEMORY_RECHECK: Duration = Duration::from_millis(20);

pub(super) enum Outcome {
    /// The target's own response.
    Forwarded(Response<Body>),
    /// Something in its place.
    Answered(Response<Body>),
    FallBack,
    /// The request is now this route's.
    Retargeted(Arc<Route>),
}

enum Attempt {
    Response(Response<Body>),
    /// No backend has acted on the request, or it is safe to repeat.
    Again,
    /// The same, through this pod's fault.
    Refused(Lease, BoxError),
}

/// What one attempt leaves to the next.
#[derive(Default)]
struct Tries {
    /// A reused connection has failed it, so it takes a new one. That bounds replays at one.
    needs_new_connection: bool,
    /// Responses that it has got.
    responses: u32,
    /// The head that was sent, if it may have to be sent again.
    spare: Option<SpareHead>,
}

pub(super) async fn to_target(exchange: &mut Exchange, hold: &mut Hold<'_>) -> Result<Outcome, Error> {
    let choice = hold.choice(exchange);
    let (mut now, mut tries, mut refused) = (exchange.began, Tries::default(), None);
    loop {
        let lease = match hold.lease(choice, now, refused.take()) {
            Some(lease) => lease,
            None => match Box::pin(hold.until_lease(exchange, choice)).await? {
                Ok(lease) => lease,
                Err(outcome) => return Ok(outcome),
            },
        };
        let pause = match attempt(exchange, hold, hold.target, lease, &mut tries).await? {
            Attempt::Response(response) => {
                let pause = retry::pause(exchange, hold, response.status(), tries.responses);
                let Some((pause, spare)) = pause.zip(tries.spare.take()) else {
                    return Ok(Outcome::Forwarded(response));
                };
                spare.restore(&mut exchange.head);
                hold.note_acceptance();
                Some(pause)
            }
            Attempt::Again => None,
            Attempt::Refused(lease, refusal) => {
                hold.note_refusal(refusal);
                refused = Some(lease);
                None
            }
        };
        if let Some(pause) = pause {
            Box::pin(tokio::time::sleep(pause)).await;
        }
        now = Moment::now();
        // With many dead pods, one may always be out of suspicion, and the wait that keeps time never comes.
        hold.check_patience(exchange, now)?;
    }
}

/// A fallback is not waited for: nothing would wake it.
pub(super) async fn to_fallback(exchange: &mut Exchange, hold: &mut Hold<'_>) -> Result<Response<Body>, Error> {
    let fallback = hold.route.cold_start.as_ref().and_then(|cold| cold.fallback.as_ref()).ok_or(Error::NotReady)?;
    let choice = Choice { direct: exchange.session.options().direct_pod_routing, per_pod: None };
    let (gives_up, mut tries) = (Moment::now() + DIAL_FOR, Tries::default());
    exchange.cause = "fallback";
    loop {
        let lease = fallback
            .lease_regardless(choice, Moment::now())
            .ok_or(Error::Misconfigured("the fallback Service has no such port"))?;
        match attempt(exchange, hold, fallback, lease, &mut tries).await? {
            Attempt::Response(response) => return Ok(response),
            Attempt::Refused(_, refusal) if Moment::now() >= gives_up && exchange.deadline().is_none() => {
                return Err(Error::Unreachable(Some(refusal)));
            }
            Attempt::Refused(..) | Attempt::Again => {}
        }
    }
}

async fn attempt(
    exchange: &mut Exchange,
    hold: &mut Hold<'_>,
    backend: &Backend,
    lease: Lease,
    tries: &mut Tries,
) -> Result<Attempt, Error> {
    let transport = transport(exchange, hold.route, backend)?;
    while exchange.memory[1].is_none() {
        let memory = exchange.session.options().capacity.memory;
        exchange.memory[1] = memory.reserve(memory.exchange(transport.versions != Alpn::Http1, exchange.has_body));
        match exchange.memory[1] {
            Some(_) => {}
            None if hold.has_waited() => Box::pin(tokio::time::sleep(MEMORY_RECHECK)).await,
            None => return Err(Error::Overloaded("memory")),
        }
    }
    let is_replayable = exchange.is_replayable();
    // A tunnel never gives its connection back, so it gains little from a used one.
    let may_reuse = !tries.needs_new_connection && exchange.upgrade.is_none();
    let reused = may_reuse.then(|| exchange.session.pool().reuse(&lease, &transport, !is_replayable)).flatten();
    let is_prompt = reused.is_some() && !hold.has_waited() && tries.responses == 0 && hold.route.policy.is_none();
    let connection = match reused {
        Some(connection) => connection,
        None => match Box::pin(exchange.session.pool().dial(&lease, &transport, exchange.timeouts.connect)).await {
            Ok(connection) => connection,
            Err(DialError::Gone) => return Ok(Attempt::Again),
            Err(DialError::Refused(error)) => return Ok(refused(lease, error.into())),
            Err(error @ DialError::Tls(_)) => return Err(Error::Tls(error.into())),
            Err(error @ DialError::NotHttp2(_)) => return Err(Error::BadResponse(error.into())),
        },
    };
    hold.release();
    if transport.versions == Alpn::Either && !connection.is_http2() {
        let memory = exchange.session.options().capacity.memory;
        exchange.memory[1] = Some(memory.charge(memory.exchange(false, exchange.has_body)));
    }

    let was_reused = connection.is_reused();
    let may_retry = hold.route.policy.as_ref().is_some_and(|policy| policy.retry.is_some());
    tries.spare =
        (is_replayable && (was_reused || may_retry)).then(|| SpareHead::of(&exchange.head, exchange.survey.bytes));
    let now = if is_prompt { exchange.began } else { Moment::now() };
    let (request, mut lease) = (Outgoing { head: &mut exchange.head, body: &mut exchange.body }, Some(lease));
    let (route, counts) = (hold.route, exchange.counts.as_deref());
    let prefetch = move || {
        route.prefetch();
        counts.inspect(|counts| counts.prefetch_for_end());
    };
    let (pool, header_timeout) = (exchange.session.pool(), exchange.timeouts.response_header);
    match connection.send(request, &mut lease, pool, now, header_timeout, prefetch).await {
        Ok(mut response) => {
            let status = response.status();
            if status == StatusCode::SWITCHING_PROTOCOLS && exchange.upgrade.is_none() {
                return Err(Error::BadResponse("an upgrade that nobody asked for".into()));
            }
            headers::prepare_response(status, response.headers_mut(), exchange.head.version)?;
            tries.responses += 1;
            Ok(Attempt::Response(response.map(Body::from)))
        }
        Err(Failure::Unsent(request)) => {
            let (head, body) = request.into_parts();
            (exchange.head.uri, exchange.head.headers, exchange.body) = (head.uri, head.headers, body);
            tries.spare = None;
            // One stale connection says nothing about the pod. A second failure does, and slows the loop down.
            Ok(match lease.filter(|_| !was_reused || std::mem::replace(&mut tries.needs_new_connection, true)) {
                Some(lease) => refused(lease, "the connection closed before the request was sent".into()),
                None => Attempt::Again,
            })
        }
        Err(Failure::Broken(error)) => {
            let spare = tries.spare.take().filter(|_| was_reused && !tries.needs_new_connection);
            spare.ok_or(Error::Broken(error))?.restore(&mut exchange.head);
            tries.needs_new_connection = true;
            hold.note_acceptance();
            Ok(Attempt::Again)
        }
        Err(Failure::Tls(error)) => Err(Error::Tls(error)),
        Err(Failure::Malformed(error)) => Err(Error::BadResponse(error)),
        Err(Failure::ClientBody) => Err(Error::ClientBody),
        Err(Failure::TimedOut) => Err(Error::HeaderTimeout),
    }
}

fn refused(lease: Lease, error: BoxError) -> Attempt {
    lease.note_refusal(Moment::now());
    Attempt::Refused(lease, error)
}

fn transport<'b>(exchange: &Exchange, route: &'b Route, backend: &'b Backend) -> Result<Transport<'b>, Error> {
    let (outline, options) = (backend.outline(), exchange.session.options());
    if outline.port_missing {
        return Err(Error::NO_SUCH_PORT);
    }
    let is_target = route.target.as_ref().is_some_and(|target| std::ptr::eq(&raw const **target, backend));
    let policy = route.policy.as_deref().filter(|_| is_target);
    let custom = policy.and_then(|policy| policy.backend_tls.as_deref());
    let is_tls = custom.is_some()
        || policy.is_some_and(|policy| policy.backend_https)
        || (options.tls_to_backends && exchange.session.client.tls.is_some())
        || (options.tls_by_app_protocol && outline.protocol == AppProtocol::Https);
    let versions = match outline.protocol {
        _ if exchange.upgrade.is_some() => Alpn::Http1,
        AppProtocol::H2c => Alpn::Http2,
        _ if policy.is_some_and(|policy| policy.backend_http2) => Alpn::Http2,
        _ if is_tls => Alpn::Either,
        _ => Alpn::Http1,
    };
    Ok(Transport { tls: is_tls.then(|| (&**backend.name(), custom)), versions })
}
