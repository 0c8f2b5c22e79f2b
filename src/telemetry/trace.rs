//! The spans of a proxied request, and W3C trace context in its headers.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::header::{HOST, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Version};
use opentelemetry::propagation::{Extractor, Injector, TextMapPropagator};
use opentelemetry::trace::{Span as _, SpanBuilder, SpanKind, Status, TraceContextExt};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{SdkTracer, Span};

/// Request text in an attribute is cut here, which bounds the export queue's memory.
const MAX_ATTRIBUTE_BYTES: usize = 256;
const TRACESTATE: &str = "tracestate";
/// The length that the W3C asks every hop to pass on. A longer state stays out of our spans.
const MAX_TRACESTATE_BYTES: usize = 512;

/// Starts spans. It exists only while tracing is on.
#[derive(Clone, Debug)]
pub struct Tracer(Arc<SdkTracer>);

impl Tracer {
    pub(super) fn new(tracer: SdkTracer) -> Self {
        Self(Arc::new(tracer))
    }

    /// Starts the span of `request`, as a child of its `traceparent` if that is valid.
    pub fn start<B>(&self, request: &Request<B>) -> RequestSpan {
        let parent = TraceContextPropagator::new().extract_with_context(&Context::new(), &Incoming(request.headers()));
        let method = known_method(request.method());
        let mut span = SpanBuilder::from_name(method.unwrap_or("HTTP"))
            .with_kind(SpanKind::Server)
            .start_with_context(&*self.0, &parent);
        if span.is_recording() {
            describe(&mut span, request, method.unwrap_or("_OTHER"));
        }
        RequestSpan(Box::new((span, self.clone())))
    }
}

/// The span of one request, which ends when this is dropped.
#[derive(Debug)]
pub struct RequestSpan(Box<(Span, Tracer)>);

impl RequestSpan {
    /// Names the route, as `namespace/name`.
    pub fn set_route(&mut self, key: &str) {
        let (span, _) = &mut *self.0;
        if span.is_recording() {
            span.set_attribute(KeyValue::new("wakegate.route", key.to_owned()));
        }
    }

    /// Records the status that the client got.
    pub fn set_status(&mut self, status: u16) {
        let (span, _) = &mut *self.0;
        span.set_attribute(KeyValue::new("http.response.status_code", i64::from(status)));
        if status >= 500 {
            span.set_status(Status::error(""));
        }
    }

    /// Notes that something has just happened.
    pub fn add_event(&mut self, name: &'static str) {
        self.0.0.add_event(name, Vec::new());
    }

    /// Makes this span the parent of whatever the backend records.
    pub fn inject(&self, headers: &mut HeaderMap) {
        TraceContextPropagator::new().inject_context(&self.context(), &mut Outgoing(headers));
    }

    /// Starts the child span for a wait on a ready pod.
    pub fn cold_start(&self) -> ColdStartSpan {
        let (_, tracer) = &*self.0;
        let span = SpanBuilder::from_name("cold start").start_with_context(&*tracer.0, &self.context());
        ColdStartSpan { span: Box::new(span), outcome: "cancelled" }
    }

    fn context(&self) -> Context {
        let (span, _) = &*self.0;
        Context::new().with_remote_span_context(span.span_context().clone())
    }
}

/// The wait for a ready pod. Dropped unfinished, its outcome is `cancelled`.
#[derive(Debug)]
pub struct ColdStartSpan {
    span: Box<Span>,
    outcome: &'static str,
}

impl ColdStartSpan {
    /// Notes a phase of the wake, which was reached `ago`.
    pub fn add_phase(&mut self, phase: &'static str, ago: Duration) {
        self.span.add_event_with_timestamp(phase, SystemTime::now() - ago, Vec::new());
    }

    pub fn set_stall(&mut self, reason: String) {
        self.span.set_attribute(KeyValue::new("wakegate.cold_start.stall", reason));
    }

    /// Ends the wait.
    pub fn finish(mut self, outcome: &'static str) {
        self.outcome = outcome;
    }
}

impl Drop for ColdStartSpan {
    fn drop(&mut self) {
        self.span.set_attribute(KeyValue::new("wakegate.cold_start.outcome", self.outcome));
    }
}

fn known_method(method: &Method) -> Option<&'static str> {
    ["GET", "POST", "PUT", "DELETE", "HEAD", "OPTIONS", "PATCH", "CONNECT", "TRACE"]
        .into_iter()
        .find(|known| *known == method.as_str())
}

/// Adds the attributes of the HTTP semantic conventions. The query is left out: it often holds secrets.
fn describe<B>(span: &mut Span, request: &Request<B>, method: &'static str) {
    let version = match request.version() {
        Version::HTTP_10 => "1.0",
        Version::HTTP_2 => "2",
        _ => "1.1",
    };
    span.set_attribute(KeyValue::new("http.request.method", method));
    span.set_attribute(KeyValue::new("network.protocol.version", version));
    let header = |name| request.headers().get(name)?.to_str().ok();
    let host = header(HOST).and_then(|host| host.parse::<http::uri::Authority>().ok());
    for (key, value) in [
        ("url.path", Some(request.uri().path())),
        ("server.address", request.uri().authority().or(host.as_ref()).map(http::uri::Authority::host)),
        ("user_agent.original", header(USER_AGENT)),
    ] {
        if let Some(value) = value {
            let cut = &value[..value.floor_char_boundary(MAX_ATTRIBUTE_BYTES)];
            span.set_attribute(KeyValue::new(key, cut.to_owned()));
        }
    }
}

struct Incoming<'a>(&'a HeaderMap);

impl Extractor for Incoming<'_> {
    fn get(&self, key: &str) -> Option<&str> {
        let value = self.0.get(key)?.to_str().ok()?;
        (value.len() <= MAX_TRACESTATE_BYTES).then_some(value)
    }

    fn keys(&self) -> Vec<&str> {
        self.0.keys().map(HeaderName::as_str).collect()
    }
}

struct Outgoing<'a>(&'a mut HeaderMap);

impl Injector for Outgoing<'_> {
    fn set(&mut self, key: &str, value: String) {
        // We add nothing to the state, so the client's own goes on as it came.
        if key == TRACESTATE {
            return;
        }
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(key), HeaderValue::try_from(value)) {
            // A map that is full keeps the client's context.
            let _ = self.0.try_insert(name, value);
        }
    }
}
