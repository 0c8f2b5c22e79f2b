//! The last stage: the result becomes a response, whose body or tunnel takes over the exchange.

mod deadline;
mod event_stream;
mod tunnel;
mod websocket;

use std::sync::Arc;

use bytes::Bytes;
use http::{Response, StatusCode, Version};
use http_body::Body as _;

use self::deadline::Bounded;
pub(super) use self::deadline::within;
use self::event_stream::{EventStream, is_event_stream};
use super::body::Body;
use super::cause::Cause;
use super::error::Error;
use super::exchange::{CLIENT_LEFT, Exchange};
use super::reply;

pub(super) fn conclude(result: Result<Response<Body>, Error>, mut exchange: Box<Exchange>) -> Response<Body> {
    let mut response = result.unwrap_or_else(|error| reply::error(&mut exchange, &error));
    exchange.record.or_unmatched(exchange.session.options().counts.unmatched());
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        tunnel::open(&mut response, exchange);
        return response;
    }
    let record = &mut exchange.record;
    record.status = if record.cause == Some(Cause::RequestBody) { CLIENT_LEFT } else { response.status() };
    exchange.request.forget();
    // hyper would otherwise answer in the backend's version.
    *response.version_mut() = Version::HTTP_11;
    if let Some(status) = response.body().sent_as {
        *response.status_mut() = status;
    }

    if exchange.limits.idle_rule.is_some()
        && is_event_stream(response.headers())
        && let Some(count) = exchange.take_idle_count()
    {
        let inner = std::mem::replace(response.body_mut(), Bytes::new().into());
        *response.body_mut() = Body::boxed(EventStream::new(inner, response.headers(), count));
    }
    let body = response.body_mut();
    // Over HTTP/1, hyper may stop polling a body whose client does not read it.
    if let Some(pass) = exchange.limits.pass.as_ref().filter(|_| exchange.request.head.version != Version::HTTP_2)
        && exchange.record.cause.is_none()
    {
        pass.ticket().abort_on_eviction(&exchange.session.client.socket);
    }
    let deadline = exchange.deadline().filter(|_| !body.is_end_stream());
    let ticket = deadline.and(exchange.limits.pass.as_ref()).map(|pass| Arc::clone(pass.ticket()));
    body.exchange = Some(exchange);
    if let Some(deadline) = deadline {
        *body = Body::boxed(Bounded::new(std::mem::replace(body, Bytes::new().into()), deadline));
        body.inner_ticket = ticket;
    }
    response
}
