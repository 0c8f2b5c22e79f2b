//! What metrics, the trace and the access log say about a request. It is written when it drops.

use std::net::IpAddr;
use std::sync::Arc;

use http::header::HOST;
use http::{HeaderValue, Method, StatusCode};

use super::Inbound;
use crate::clock::Moment;
use crate::http::cause::Cause;
use crate::http::proxy::Session;
use crate::net::listen::OpenRequest;
use crate::telemetry::log;
use crate::telemetry::trace::RequestSpan;
use crate::wake::{InFlight, RouteCounts};

/// nginx's code for a client that left before its response was complete.
pub const CLIENT_LEFT: StatusCode = match StatusCode::from_u16(499) {
    Ok(status) => status,
    Err(_) => StatusCode::BAD_REQUEST,
};

pub struct Record {
    pub began: Moment,
    pub status: StatusCode,
    pub cause: Option<Cause>,
    /// It was held while its app had no ready pod.
    pub waited: bool,
    /// A pod may have seen it.
    pub was_sent: bool,
    pub span: Option<RequestSpan>,
    /// While this is set, the request is demand for its app.
    pub in_flight: Option<InFlight>,
    counts: Option<Arc<RouteCounts>>,
    /// `None` for a request that wakegate makes by itself, which is left out of metrics and logs.
    client: Option<ClientRequest>,
}

struct ClientRequest {
    method: Method,
    logged: Option<Box<Logged>>,
    _open: OpenRequest,
}

/// What the access log needs of a head that is gone by the end.
struct Logged {
    client: IpAddr,
    host: String,
    path: String,
    user_agent: String,
}

impl Record {
    pub(super) fn new() -> Self {
        Self {
            began: Moment::now(),
            status: CLIENT_LEFT,
            cause: None,
            waited: false,
            was_sent: false,
            span: None,
            in_flight: None,
            counts: None,
            client: None,
        }
    }

    /// Makes it the record of a client's request.
    pub(super) fn open(&mut self, request: &Inbound, session: &Session, span: Option<RequestSpan>) {
        self.span = span;
        self.client = Some(ClientRequest {
            method: request.head.method.clone(),
            logged: log::access_enabled().then(|| Box::new(Logged::of(request))),
            _open: session.client.open_request(),
        });
    }

    pub(super) fn set_route(&mut self, counts: &Arc<RouteCounts>) {
        self.counts = Some(Arc::clone(counts));
        if let Some(span) = &mut self.span {
            span.set_route(counts.key());
        }
    }

    /// A request that has come to its end without a route is recorded with the other unmatched ones.
    pub fn or_unmatched(&mut self, unmatched: &Arc<RouteCounts>) {
        self.counts.get_or_insert_with(|| Arc::clone(unmatched));
    }

    pub fn is_internal(&self) -> bool {
        self.client.is_none()
    }

    pub fn route_key(&self) -> &str {
        self.counts.as_ref().map_or("", |counts| counts.key())
    }
}

impl Logged {
    fn of(request: &Inbound) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(&bytes[..bytes.len().min(1024)]).into_owned();
        let head = &request.head;
        let host = head.uri.authority().map(|authority| authority.host().as_bytes());
        Self {
            client: request.origin.client,
            host: text(host.or(head.headers.get(HOST).map(HeaderValue::as_bytes)).unwrap_or_default()),
            // The query is left out, because it may hold secrets.
            path: text(head.uri.path().as_bytes()),
            user_agent: text(request.user_agent()),
        }
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        let Some(ClientRequest { method, logged, .. }) = &self.client else { return };
        let duration = Moment::now().since(self.began);
        if let Some(counts) = &self.counts {
            counts.observe(self.status, method, duration);
        }
        if let Some(span) = &mut self.span {
            span.set_status(self.status.as_u16());
        }
        if let Some(logged) = logged {
            tracing::info!(
                target: "access",
                client = %logged.client,
                method = method.as_str(),
                host = logged.host,
                path = logged.path,
                status = self.status.as_u16(),
                duration_ms = duration.as_micros() as f64 / 1000.0,
                route = self.route_key(),
                cold_start = self.waited,
                cause = self.cause.map(Cause::label),
                user_agent = logged.user_agent,
                "request"
            );
        }
    }
}
