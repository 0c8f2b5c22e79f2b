//! One request's state. It moves into the response's body or the tunnel, and is recorded when it drops,
//! so every way of ending is counted once.

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use http::header::{HOST, USER_AGENT};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Request, StatusCode, Uri};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;

use super::headers::Survey;
use super::{Defaults, Session, origin};
use crate::counts::{InFlight, Moment, RouteCounts};
use crate::net::{OpenRequest, Reservation};
use crate::routing::{Route, Timeouts, normalize_host};
use crate::telemetry::log;
use crate::telemetry::trace::RequestSpan;
use crate::upstream::RequestBody;

/// nginx's code for a client that left before its response was complete.
pub(super) const CLIENT_LEFT: StatusCode = match StatusCode::from_u16(499) {
    Ok(status) => status,
    Err(_) => StatusCode::BAD_REQUEST,
};
/// With a fallback, a wait that has no timeout of its own lasts this long.
const FALLBACK_AFTER: Duration = Duration::from_secs(30);

pub(super) struct Exchange {
    pub(super) session: Arc<Session>,
    pub(super) head: Parts,
    pub(super) body: RequestBody,
    pub(super) has_body: bool,
    pub(super) survey: Survey,
    pub(super) began: Moment,
    pub(super) timeouts: Defaults,
    /// The longest pause in the response's body. Zero is no limit.
    pub(super) read_timeout: Duration,
    /// What is recorded at the end.
    pub(super) status: StatusCode,
    /// Why wakegate answered by itself.
    pub(super) cause: &'static str,
    /// It was held while its app had no ready pod.
    pub(super) waited: bool,
    /// The client's side of an upgrade that it asked for.
    pub(super) upgrade: Option<OnUpgrade>,
    pub(super) span: Option<RequestSpan>,
    /// For an HTTP/2 stream, and for forwarding.
    pub(super) memory: [Option<Reservation>; 2],
    /// Where it will be recorded.
    pub(super) counts: Option<Arc<RouteCounts>>,
    in_flight: Option<InFlight>,
    logged: Option<Box<Logged>>,
    /// `None` for a request that wakegate makes by itself, which is left out of the request and error metrics.
    open: Option<OpenRequest>,
}

/// What the access log needs of a head that is gone by the end.
struct Logged {
    client: IpAddr,
    host: String,
    path: String,
    user_agent: String,
}

impl Exchange {
    pub(super) fn begin(session: &Arc<Session>, request: Request<Incoming>) -> Box<Self> {
        let table = session.options().table.load();
        let coming = table.prefetch_host(|| match request.uri().authority() {
            Some(authority) => Some(authority.as_str().as_bytes()),
            None => request.headers().get(HOST).map(HeaderValue::as_bytes),
        });
        let span = session.options().tracer.as_ref().map(|tracer| tracer.start(&request));
        let (head, body) = request.into_parts();
        let mut exchange = Self::internal(session, head);
        exchange.open = Some(session.client.open_request());
        exchange.body = RequestBody::new(body, super::access::strip, || session.client.open_request());
        exchange.has_body = !exchange.body.is_absent();
        exchange.span = span;
        if log::access_enabled() {
            exchange.logged = Some(Box::new(exchange.for_the_log()));
        }
        coming.inspect(|host| host.prefetch_route());
        exchange
    }

    /// A request without a body that no client is waiting for.
    pub(super) fn internal(session: &Arc<Session>, head: Parts) -> Box<Self> {
        Box::new(Self {
            session: Arc::clone(session),
            survey: Survey::of(&head.headers),
            head,
            body: RequestBody::default(),
            has_body: false,
            began: Moment::now(),
            timeouts: **session.proxy.defaults.load(),
            read_timeout: Duration::ZERO,
            status: CLIENT_LEFT,
            cause: "",
            waited: false,
            upgrade: None,
            span: None,
            memory: [None, None],
            counts: None,
            in_flight: None,
            logged: None,
            open: None,
        })
    }

    pub(super) fn belong_to(&mut self, route: &Route) {
        if let Some(&Timeouts { request, readiness, response_header, read, send }) = route.timeouts.as_deref() {
            self.body.set_send_timeout(send.unwrap_or_default());
            self.read_timeout = read.unwrap_or_default();
            let defaults = self.timeouts;
            self.timeouts.request = request.unwrap_or(defaults.request);
            self.timeouts.readiness = readiness.unwrap_or(defaults.readiness);
            self.timeouts.response_header = response_header.unwrap_or(defaults.response_header);
        }
        self.pass_to(route);
    }

    /// It is recorded under this route from now on, and keeps the timeouts that it came with.
    pub(super) fn pass_to(&mut self, route: &Route) {
        self.counts = Some(Arc::clone(&route.counts));
        if let Some(span) = &mut self.span {
            span.set_route(route.counts.key());
        }
        if route.cold_start.as_ref().is_some_and(|cold| cold.fallback.is_some()) && self.timeouts.readiness.is_zero() {
            self.timeouts.readiness = FALLBACK_AFTER;
        }
    }

    /// From here to its end, the request is demand for the app.
    pub(super) fn count(&mut self, route: &Route, awake: bool) {
        let client =
            || (self.client_address(), self.head.headers.get(USER_AGENT).map_or(&[][..], HeaderValue::as_bytes));
        self.in_flight = Some(route.counts.begin(self.began, awake, client));
    }

    /// Sending it twice does no harm, and nothing of it is used up by the first time.
    pub(super) fn is_replayable(&self) -> bool {
        !self.has_body && self.head.method.is_idempotent()
    }

    pub(super) fn is_internal(&self) -> bool {
        self.open.is_none()
    }

    /// The client's address, seen through the proxies that are trusted.
    pub(super) fn client_address(&self) -> IpAddr {
        origin::client(self.session.client.address, &self.head.headers, &self.session.options().trusted_proxies)
    }

    /// Normalized.
    pub(super) fn host(&self) -> Cow<'_, str> {
        self.head.headers.get(HOST).and_then(|host| host.to_str().ok()).and_then(normalize_host).unwrap_or_default()
    }

    pub(super) fn deadline(&self) -> Option<Moment> {
        (!self.timeouts.request.is_zero()).then(|| self.began + self.timeouts.request)
    }

    pub(super) fn route_key(&self) -> &str {
        self.counts.as_ref().map_or("", |counts| counts.key())
    }

    /// The head points into the connection's read buffer, which a long response should not keep alive.
    pub(super) fn forget_request(&mut self) {
        (self.head.uri, self.head.headers, self.body) = (Uri::default(), HeaderMap::new(), RequestBody::default());
    }

    fn for_the_log(&self) -> Logged {
        let text = |bytes: &[u8]| String::from_utf8_lossy(&bytes[..bytes.len().min(1024)]).into_owned();
        let header = |name| self.head.headers.get(name).map_or(&[][..], HeaderValue::as_bytes);
        Logged {
            client: self.client_address(),
            host: text(self.head.uri.authority().map_or(header(HOST), |authority| authority.host().as_bytes())),
            // Without the query, which may hold secrets.
            path: text(self.head.uri.path().as_bytes()),
            user_agent: text(header(USER_AGENT)),
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        if self.is_internal() {
            return;
        }
        let duration = Moment::now().since(self.began);
        let counts = self.counts.as_ref().unwrap_or(self.session.options().counts.unmatched());
        counts.observe(self.status, &self.head.method, duration);
        if let Some(span) = &mut self.span {
            span.set_status(self.status.as_u16());
        }
        if let Some(logged) = &self.logged {
            tracing::info!(
                target: "access",
                client = %logged.client,
                method = self.head.method.as_str(),
                host = logged.host,
                path = logged.path,
                status = self.status.as_u16(),
                duration_ms = duration.as_micros() as f64 / 1000.0,
                route = self.route_key(),
                cold_start = self.waited,
                cause = Some(self.cause).filter(|cause| !cause.is_empty()),
                user_agent = logged.user_agent,
                "request"
            );
        }
    }
}
