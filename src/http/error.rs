//! Every way in which a request can fail, with its status and its cause.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use http::HeaderValue;

use super::cause::Cause;
use crate::clock::Moment;
use crate::net::BoxError;
use crate::net::io::Stalled;
use crate::telemetry::log::causes;
use crate::upstream::{Fault, Prohibited, Reason, RemoteFailure};
use crate::wake::{Eviction, Refusal};

/// Failures beyond one in this long are logged at debug level, so that an outage cannot flood the log.
const WARNING_INTERVAL: Duration = Duration::from_millis(100);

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
    #[error("the request has passed through this proxy before")]
    Loop,
    #[error("the proxy is starting or stopping")]
    NotServing,
    #[error("the proxy is at its limit of {0}")]
    Overloaded(&'static str),
    #[error(transparent)]
    Evicted(Eviction),
    #[error("the app stopped reading the request: {0}")]
    Stalled(Stalled),
    #[error("too many requests are waiting for this app")]
    TooManyWaiting,
    #[error("the route was removed while the request waited")]
    RouteGone,
    #[error("the route is not valid")]
    UnusableRoute,
    #[error("{0}")]
    NoBackend(Fault),
    #[error("the fallback Service does not exist, or has no address for this port")]
    NoFallback,
    #[error(transparent)]
    Prohibited(#[from] Prohibited),
    #[error("{0}")]
    Misconfigured(&'static str),
    #[error("the app did not become ready in time")]
    NotReady,
    #[error("the app cannot start at the moment")]
    WakeFailed,
    #[error("the app did not accept a connection in time")]
    Unreachable(#[source] Option<BoxError>),
    #[error("the app did not begin its response in time")]
    HeaderTimeout,
    #[error("the request took too long")]
    RequestTimeout,
    #[error("{}", .0.reason.for_callers())]
    Remote(#[source] Box<RemoteFailure>),
    #[error("the connection to the app's cluster ended without a response")]
    TunnelBroken(#[source] BoxError),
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
            Refusal::RouteFull => Self::TooManyWaiting,
            Refusal::ProcessFull => Self::Overloaded("held requests"),
            Refusal::Hopeless => Self::WakeFailed,
            Refusal::NotReady => Self::NotReady,
            Refusal::Unreachable(cause) => Self::Unreachable(cause),
            Refusal::NoBackend(fault) => Self::NoBackend(fault),
        }
    }
}

impl Error {
    /// The status, RFC 9209's error type, and the cause.
    pub(super) fn classify(&self) -> (u16, &'static str, Cause) {
        match self {
            Self::BadRequest(_) => (400, "http_request_error", Cause::BadRequest),
            Self::TooManyFields => (431, "http_request_error", Cause::TooManyFields),
            Self::AmbiguousPath => (400, "http_request_error", Cause::AmbiguousPath),
            Self::ClientBody => (400, "http_request_error", Cause::RequestBody),
            Self::Connect => (405, "http_request_denied", Cause::Connect),
            Self::NoRoute => (404, "destination_not_found", Cause::NoRoute),
            Self::Forbidden(_) => (403, "http_request_denied", Cause::Forbidden),
            Self::Misdirected => (421, "http_request_denied", Cause::Misdirected),
            Self::Redirect(_) => (308, "proxy_internal_response", Cause::Redirect),
            Self::Loop => (508, "proxy_loop_detected", Cause::Loop),
            Self::NoBackend(_) | Self::NoFallback => (503, "destination_not_found", Cause::NoBackend),
            Self::Prohibited(_) => (502, "destination_ip_prohibited", Cause::ProhibitedBackend),
            Self::NotServing | Self::Evicted(Eviction::Shutdown) => (503, "proxy_internal_response", Cause::NotServing),
            Self::Evicted(Eviction::OverShare) => (503, "connection_limit_reached", Cause::Evicted),
            Self::Stalled(_) => (504, "connection_write_timeout", Cause::Stalled),
            Self::Overloaded(_) => (503, "connection_limit_reached", Cause::Overloaded),
            Self::TooManyWaiting => (503, "connection_limit_reached", Cause::TooManyWaiting),
            Self::RouteGone => (503, "destination_not_found", Cause::RouteGone),
            Self::UnusableRoute => (503, "proxy_configuration_error", Cause::UnusableRoute),
            Self::Misconfigured(_) => (500, "proxy_configuration_error", Cause::Misconfigured),
            Self::WakeFailed => (503, "destination_unavailable", Cause::WakeFailed),
            Self::NotReady => (504, "destination_unavailable", Cause::ReadinessTimeout),
            Self::Unreachable(_) => (504, "connection_timeout", Cause::Unreachable),
            Self::HeaderTimeout => (504, "http_response_timeout", Cause::ResponseHeaderTimeout),
            Self::RequestTimeout => (504, "http_response_timeout", Cause::RequestTimeout),
            Self::Remote(failure) if failure.reason == Reason::NotExported => {
                (503, "destination_not_found", Cause::NotExported)
            }
            Self::Remote(_) => (503, "destination_unavailable", Cause::PeerUnavailable),
            Self::Tls(_) => (502, "tls_protocol_error", Cause::BackendTls),
            Self::Broken(_) | Self::TunnelBroken(_) => (502, "connection_terminated", Cause::BackendClosed),
            Self::BadResponse(_) => (502, "http_protocol_error", Cause::BadResponse),
        }
    }

    pub(super) fn log(&self, route: &str) {
        static NEXT_WARNING: AtomicU64 = AtomicU64::new(0);
        let (status, _, cause) = self.classify();
        let cause = cause.label();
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
