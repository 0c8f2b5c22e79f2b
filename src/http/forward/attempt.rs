//! One attempt to send a request to one pod.

use std::sync::Arc;
use std::time::Duration;

use http::header::SET_COOKIE;
use http::{Response, StatusCode};

use super::spare_head::SpareHead;
use super::{response_head, transport};
use crate::clock::Moment;
use crate::http::affinity;
use crate::http::body::Body;
use crate::http::error::Error;
use crate::http::exchange::Exchange;
use crate::http::hold::Waiter;
use crate::net::BoxError;
use crate::net::io::promised_receive_buffer;
use crate::net::memory::cost;
use crate::net::tls::Alpn;
use crate::upstream::{Backend, ClientBodyError, Connection, DialError, Failure, Keeper, Lease, Outgoing, Transport};

/// A request that crashes every pod that it meets must not be sent to them all.
const MAX_REPLAYS: u32 = 3;

pub(super) enum Attempt {
    Response(Response<Body>),
    /// No backend has acted on the request, or it is safe to repeat.
    Again,
    /// The same, and it was this pod's fault.
    Refused(Lease, BoxError),
}

/// What one attempt leaves to the next.
#[derive(Default)]
pub(super) struct Tries {
    /// A connection has failed the request, so it takes a new one.
    needs_new_connection: bool,
    replays: u32,
    /// How many responses it has got.
    pub(super) responses: u32,
    /// The head that was sent, if it may have to be sent again.
    pub(super) spare: Option<SpareHead>,
}

pub(super) async fn attempt(
    exchange: &mut Exchange,
    waiter: &mut Waiter<'_>,
    backend: &Backend,
    mut lease: Lease,
    tries: &mut Tries,
) -> Result<Attempt, Error> {
    let transport = transport::choose(exchange, waiter.route, backend)?;
    let memory = exchange.session.options().capacity.memory;
    // Until the response's head shows what is coming, the backend could fill the connection's whole buffer.
    let is_http2 = transport.versions == Alpn::Http2;
    let mut promise = memory.charge_kernel(0);
    if exchange.limits.memory.forwarding.is_none() {
        // The pool charges for a connection, and an HTTP/2 stream's inbox for what it holds.
        let (own, promised) = if is_http2 { (0, 0) } else { (cost::BACKEND, promised_receive_buffer(memory)) };
        let chunks = if is_http2 { cost::STREAM } else { cost::CHUNKS };
        let pass = exchange.limits.pass.as_ref().ok_or(Error::Overloaded("memory"))?;
        if !waiter.hold.until_room(pass, own + chunks + promised).await {
            return Err(Error::Overloaded("memory"));
        }
        exchange.limits.memory.forwarding = Some(memory.charge(chunks));
        promise.resize(promised);
    }
    let reused = if tries.needs_new_connection { None } else { reuse(exchange, &mut lease, &transport)? };
    let connection = match reused {
        Some(connection) => connection,
        None => {
            match Box::pin(exchange.session.pool().dial(&lease, &transport, exchange.limits.timeouts.connect)).await {
                Ok(connection) => connection,
                Err(DialError::Gone) => return Ok(Attempt::Again),
                Err(DialError::Refused(error)) => return Ok(Attempt::Refused(lease, error.into())),
                Err(DialError::Prohibited(reason)) => return Err(reason.into()),
                Err(DialError::Remote(failure)) => return Err(Error::Remote(failure)),
                Err(error @ DialError::Tls(_)) => return Err(Error::Tls(error.into())),
                Err(error @ DialError::NotHttp2(_)) => return Err(Error::BadResponse(error.into())),
            }
        }
    };
    waiter.hold.release();
    promise.resize(connection.receive_buffer_size());

    let cookie = affinity::new_cookie(exchange, waiter.route, backend, &lease);
    let Exchange { request, limits, record, session } = exchange;
    limits.pass.as_ref().inspect(|pass| pass.ticket().note_pod(lease.pod()));
    let (was_reused, policy) = (connection.is_reused(), waiter.route.policy.as_ref());
    tries.spare = request.is_replayable().then(|| SpareHead::of(&request.head, request.survey.bytes));
    // A request that has come this far without a pause needs no second look at the clock.
    let is_prompt = was_reused && !waiter.hold.has_waited() && tries.responses == 0 && policy.is_none();
    let now = if is_prompt { record.began } else { Moment::now() };
    let keeper = request.pinned.clone().map_or_else(|| Keeper::Pool(Arc::clone(session.pool())), Keeper::Client);
    let mut header_timeout = limits.timeouts.response_header;
    // The other cluster has its own limits. Our defaults would also count the wake, which we cannot see.
    if transport.is_remote && backend.outline().is_remote_http {
        let own = waiter.route.timeouts.as_ref();
        header_timeout = own.and_then(|own| own.response_header).map_or(Duration::ZERO, |_| header_timeout);
        request.body.set_send_timeout(own.and_then(|own| own.send).unwrap_or_default());
    }
    let (outgoing, mut lease) = (Outgoing { head: &mut request.head, body: &mut request.body }, Some(lease));
    let was_sent_before = std::mem::replace(&mut record.was_sent, true);
    match connection.send(outgoing, &mut lease, keeper, now, header_timeout).await {
        Ok(mut response) => {
            let status = response.status();
            if status == StatusCode::SWITCHING_PROTOCOLS && request.upgrade.is_none() {
                return Err(Error::BadResponse("an upgrade that nobody asked for".into()));
            }
            response_head::prepare(status, response.headers_mut(), request.head.version)?;
            if let Some(cookie) = cookie {
                response.headers_mut().append(SET_COOKIE, cookie);
            }
            tries.responses += 1;
            Ok(Attempt::Response(response.map(Body::from)))
        }
        Err(Failure::Unsent(unsent)) => {
            let (head, body) = unsent.into_parts();
            (request.head.uri, request.head.headers, request.body) = (head.uri, head.headers, body);
            (tries.spare, record.was_sent) = (None, was_sent_before);
            // One stale connection says nothing about the pod. A second failure does, and slows the loop down.
            Ok(match lease.filter(|_| !was_reused || std::mem::replace(&mut tries.needs_new_connection, true)) {
                Some(lease) => Attempt::Refused(lease, "the connection closed before the request was sent".into()),
                None => Attempt::Again,
            })
        }
        Err(Failure::Broken(error)) => {
            // The connection may only have been stale, or this may be one bad pod among good ones.
            let is_worth_repeating = was_reused || transport.is_remote || backend.has_several_pods();
            let spare = tries.spare.take().filter(|_| is_worth_repeating && tries.replays < MAX_REPLAYS);
            let broken = if transport.is_remote { Error::TunnelBroken } else { Error::Broken };
            spare.ok_or_else(|| broken(error))?.restore(&mut request.head);
            (tries.needs_new_connection, tries.replays) = (true, tries.replays + 1);
            waiter.hold.note_acceptance();
            Ok(Attempt::Again)
        }
        Err(Failure::Tls(error)) => Err(Error::Tls(error)),
        Err(Failure::Malformed(error)) => Err(Error::BadResponse(error)),
        Err(Failure::ClientBody(ClientBodyError::Broken)) => Err(Error::ClientBody),
        Err(Failure::ClientBody(ClientBodyError::Discarded)) => Err(Error::Overloaded("memory")),
        Err(Failure::Stalled(stalled)) => Err(Error::Stalled(stalled)),
        Err(Failure::TimedOut) => Err(Error::HeaderTimeout),
    }
}

/// A connection that is open already, if there is one that this request may use.
fn reuse(exchange: &Exchange, lease: &mut Lease, transport: &Transport<'_>) -> Result<Option<Connection>, Error> {
    let Exchange { request, session, .. } = exchange;
    let connection = match &request.pinned {
        Some(pinned) if transport.versions == Alpn::Http1 => pinned.reuse(lease, transport),
        // A tunnel never gives its connection back, so it gains little from a used one.
        _ if request.upgrade.is_some() => None,
        _ => session.pool().reuse(lease, transport, !request.is_replayable()),
    };
    // Another namespace may have begun to guard the address since the connection was made.
    if let Some((namespace, connection)) = transport.chosen_by.zip(connection.as_ref()) {
        session.options().egress.check_guard(namespace, connection.remote())?;
    }
    Ok(connection)
}
