//! Every way a request can fail, and the one place that turns each into a reply, a count and a log line.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use http::header::{ALLOW, CACHE_CONTROL, CONNECTION, CONTENT_TYPE, LOCATION, RETRY_AFTER};
use http::{HeaderValue, Response, StatusCode, Version};
use prometheus::IntCounterVec;

use super::access::Refusal;
use super::body::Body;
use super::exchange::Exchange;
use super::reply;
use crate::counts::Moment;
use crate::net::BoxError;
use crate::telemetry::log::causes;

/// Failures beyond one in this long are logged at debug level, so that an outage cannot flood the log.
const WARNING_INTERVAL: Duration = Duration::from_millis(100);

static FAILURES: LazyLock<IntCounterVec> = LazyLock::new(|| {
    prometheus::register_int_counter_vec!(
        "wakegate_proxy_errors_total",
        "Requests that wakegate itself answered with an error.",
        &["cause"]
    )
    .expect("a valid, unique metric")
});

/// The text goes to the client, so it never holds an address. Sources go only to the log.
#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("the request has {0}")]
    BadRequest(&'static str),
    #[error("the request has too many header fields")]
    TooManyFields,
    #[error("the path can be read in ways that select different routes")]
    AmbiguousPath,
    #[error("the request's body broke off")]
    ClientBody,
    #[error("CONNECT is not supported")]
    Connect,
    #[error("no route matches this host and path")]
    NoRoute,
    #[error("{0}")]
    Forbidden(&'static str),
    #[error("this connection was not made for this host")]
    Misdirected,
    #[error("this route is served over HTTPS")]
    Redirect(HeaderValue),
    #[error("the proxy is starting or stopping")]
    NotServing,
    #[error("the proxy is at its limit of {0}")]
    Overloaded(&'static str),
    #[error("too many requests are waiting for this app")]
    TooManyWaiting,
    #[error("the route was removed while the request waited")]
    RouteGone,
    #[error("the route is not valid")]
    UnusableRoute,
    #[error("{0}")]
    Misconfigured(&'static str),
    #[error("the app did not become ready in time")]
    NotReady,
    #[error("the app did not accept a connection in time")]
    Unreachable(#[source] Option<BoxError>),
    #[error("the app did not begin its response in time")]
    HeaderTimeout,
    #[error("the request took too long")]
    RequestTimeout,
    #[error("TLS to the app failed")]
    Tls(#[source] BoxError),
    #[error("the app closed the connection without a response")]
    Broken(#[source] BoxError),
    #[error("the app's response is not valid HTTP")]
    BadResponse(#[source] BoxError),
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Forbidden(reason) => Self::Forbidden(reason),
            Refusal::Misdirected => Self::Misdirected,
            Refusal::Redirect(location) => Self::Redirect(location),
        }
    }
}

impl Error {
    pub(super) const NO_SUCH_PORT: Self = Self::Misconfigured("the Service has no port of this name");

    /// The status, RFC 9209's error type, and the cause as metrics and logs name it.
    fn classify(&self) -> (u16, &'static str, &'static str) {
        match self {
            Self::BadRequest(_) => (400, "http_request_error", "bad_request"),
            Self::TooManyFields => (431, "http_request_error", "too_many_fields"),
            Self::AmbiguousPath => (400, "http_request_error", "ambiguous_path"),
            Self::ClientBody => (400, "http_request_error", "request_body"),
            Self::Connect => (405, "http_request_denied", "connect"),
            Self::NoRoute => (404, "destination_not_found", "no_route"),
            Self::Forbidden(_) => (403, "http_request_denied", "forbidden"),
            Self::Misdirected => (421, "http_request_denied", "misdirected"),
            Self::Redirect(_) => (308, "proxy_internal_response", "redirect"),
            Self::NotServing => (503, "proxy_internal_response", "not_serving"),
            Self::Overloaded(_) => (503, "connection_limit_reached", "overloaded"),
            Self::TooManyWaiting => (503, "connection_limit_reached", "too_many_waiting"),
            Self::RouteGone => (503, "destination_not_found", "route_gone"),
            Self::UnusableRoute => (503, "proxy_configuration_error", "unusable_route"),
            Self::Misconfigured(_) => (500, "proxy_configuration_error", "misconfigured"),
            Self::NotReady => (504, "destination_unavailable", "readiness_timeout"),
            Self::Unreachable(_) => (504, "connection_timeout", "unreachable"),
            Self::HeaderTimeout => (504, "http_response_timeout", "response_header_timeout"),
            Self::RequestTimeout => (504, "http_response_timeout", "request_timeout"),
            Self::Tls(_) => (502, "tls_protocol_error", "backend_tls"),
            Self::Broken(_) => (502, "connection_terminated", "backend_closed"),
            Self::BadResponse(_) => (502, "http_protocol_error", "bad_response"),
        }
    }

    #[cold]
    pub(super) fn respond(self, exchange: &mut Exchange) -> Response<Body> {
        let (status, kind, cause) = self.classify();
        let status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        if !exchange.is_internal() {
            FAILURES.with_label_values(&[cause]).inc();
        }
        self.log(exchange);

        let mut response = Response::new(Bytes::from(format!("{self}\n")));
        *response.status_mut() = status;
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        let closes = matches!(
            self,
            Self::BadRequest(_) | Self::ClientBody | Self::Connect | Self::Misdirected | Self::Overloaded(_)
        );
        if closes && exchange.head.version != Version::HTTP_2 {
            headers.insert(CONNECTION, HeaderValue::from_static("close"));
        }
        match &self {
            Self::Redirect(location) => headers.insert(LOCATION, location.clone()),
            Self::Connect => {
                headers.insert(ALLOW, HeaderValue::from_static("GET, HEAD, POST, PUT, PATCH, DELETE, OPTIONS"))
            }
            Self::NotServing | Self::Overloaded(_) | Self::TooManyWaiting => {
                headers.insert(RETRY_AFTER, HeaderValue::from_static("1"))
            }
            _ => None,
        };
        reply::own(exchange, response, kind, cause, &self.to_string())
    }

    pub(super) fn log(&self, exchange: &Exchange) {
        static NEXT_WARNING: AtomicU64 = AtomicU64::new(0);
        let ((status, _, cause), route) = (self.classify(), exchange.route_key());
        let sources = || std::error::Error::source(self).map(causes);
        let now = Moment::now();
        if status >= 500
            && NEXT_WARNING
                .fetch_update(Relaxed, Relaxed, |due| (now.0 >= due).then(|| (now + WARNING_INTERVAL).0))
                .is_ok()
        {
            tracing::warn!(route, cause, status, error = sources(), "{self}");
        } else {
            tracing::debug!(route, cause, status, error = sources(), "{self}");
        }
    }
}
