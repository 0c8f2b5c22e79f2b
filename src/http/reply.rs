//! The form of the replies that wakegate makes by itself.

use bytes::Bytes;
use http::header::{ALLOW, CACHE_CONTROL, CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, LOCATION, RETRY_AFTER};
use http::{HeaderName, HeaderValue, Method, Response, StatusCode, Version};

use super::body::Body;
use super::cause::Cause;
use super::error::Error;
use super::exchange::Exchange;

const PROXY_STATUS: HeaderName = HeaderName::from_static("proxy-status");
const GRPC_STATUS: HeaderName = HeaderName::from_static("grpc-status");
const GRPC_MESSAGE: HeaderName = HeaderName::from_static("grpc-message");

/// The one place where an error becomes a reply, a count and a log line.
#[cold]
pub(super) fn error(exchange: &mut Exchange, error: &Error) -> Response<Body> {
    let (status, kind, cause) = error.classify();
    if !exchange.record.is_internal() {
        cause.count_as_error();
    }
    error.log(exchange.record.route_key());

    let mut response = Response::new(Bytes::from(format!("{error}\n")));
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    let closes = matches!(
        error,
        Error::BadRequest(_)
            | Error::ClientBody
            | Error::Connect
            | Error::Misdirected
            | Error::Overloaded(_)
            | Error::Evicted(_)
    );
    if closes && exchange.request.head.version != Version::HTTP_2 {
        headers.insert(CONNECTION, HeaderValue::from_static("close"));
    }
    match error {
        Error::Redirect(location) => headers.insert(LOCATION, location.clone()),
        Error::Connect => {
            headers.insert(ALLOW, HeaderValue::from_static("GET, HEAD, POST, PUT, PATCH, DELETE, OPTIONS"))
        }
        // A request that a pod may have acted on is not invited to come again.
        Error::NotServing | Error::Overloaded(_) | Error::TooManyWaiting | Error::Evicted(_)
            if !exchange.record.was_sent =>
        {
            headers.insert(RETRY_AFTER, HeaderValue::from_static("1"))
        }
        _ => None,
    };
    sign(exchange, response, kind, cause, &error.to_string())
}

/// A reply in the app's place that is no error.
pub(super) fn stand_in(exchange: &mut Exchange, response: Response<Bytes>, cause: Cause) -> Response<Body> {
    sign(exchange, response, "proxy_internal_response", cause, cause.label())
}

/// Adds `Proxy-Status` (RFC 9209) to a reply, and puts it in the form that the caller can read.
fn sign(exchange: &mut Exchange, response: Response<Bytes>, kind: &str, cause: Cause, details: &str) -> Response<Body> {
    let (mut head, mut body) = response.into_parts();
    exchange.record.cause = Some(cause);
    if let Ok(value) = HeaderValue::try_from(format!("wakegate; error={kind}; details={details:?}")) {
        head.headers.append(PROXY_STATUS, value);
    }
    if exchange.request.survey.is_grpc && !head.headers.contains_key(GRPC_STATUS) {
        head.headers.insert(GRPC_STATUS, grpc_status(head.status, exchange.record.was_sent).into());
        head.headers.extend(HeaderValue::try_from(details).map(|details| (GRPC_MESSAGE, details)));
        head.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
        return Response::from_parts(head, Body::from(Bytes::new()).sent_as(StatusCode::OK));
    }
    if matches!(head.status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED) {
        body.clear();
    } else if exchange.request.head.method == Method::HEAD {
        head.headers.insert(CONTENT_LENGTH, std::mem::take(&mut body).len().into());
    }
    Response::from_parts(head, body.into())
}

fn grpc_status(status: StatusCode, was_sent: bool) -> u16 {
    const DEADLINE_EXCEEDED: u16 = 4;
    const PERMISSION_DENIED: u16 = 7;
    const UNIMPLEMENTED: u16 = 12;
    const INTERNAL: u16 = 13;
    const UNAVAILABLE: u16 = 14;
    const UNAUTHENTICATED: u16 = 16;
    match status.as_u16() {
        400 | 500 | 508 => INTERNAL,
        401 => UNAUTHENTICATED,
        403 => PERMISSION_DENIED,
        404 | 405 => UNIMPLEMENTED,
        504 if was_sent => DEADLINE_EXCEEDED,
        // This tells the caller to try again. It fits a call that no pod has seen, and even a placeholder of 200.
        _ => UNAVAILABLE,
    }
}
