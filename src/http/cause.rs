//! Why a client did not get its app's own, whole response.

use std::sync::LazyLock;

use prometheus::IntCounterVec;

static ERRORS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    prometheus::register_int_counter_vec!(
        "wakegate_proxy_errors_total",
        "Requests that wakegate itself answered with an error.",
        &["cause"]
    )
    .expect("a valid, unique metric")
});

/// Declares each cause with the label that metrics and logs give it.
macro_rules! causes {
    ($($name:ident = $label:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) enum Cause {
            $($name,)*
        }

        impl Cause {
            pub(super) fn label(self) -> &'static str {
                match self {
                    $(Self::$name => $label,)*
                }
            }
        }
    };
}

causes! {
    // Replies that are no errors.
    StaticRoute = "static_route",
    DontWake = "dont_wake",
    Placeholder = "placeholder",
    WaitingPage = "waiting_page",
    Probe = "probe",
    Cache = "cache",
    Fallback = "fallback",
    // What went wrong before there was a request.
    TlsHandshake = "tls_handshake",
    MalformedRequest = "malformed_request",
    SlowRequest = "slow_request",
    // Errors of a request.
    BadRequest = "bad_request",
    TooManyFields = "too_many_fields",
    AmbiguousPath = "ambiguous_path",
    RequestBody = "request_body",
    Connect = "connect",
    NoRoute = "no_route",
    Forbidden = "forbidden",
    Misdirected = "misdirected",
    Redirect = "redirect",
    Loop = "loop",
    NotServing = "not_serving",
    Overloaded = "overloaded",
    Evicted = "evicted",
    Stalled = "stalled",
    TooManyWaiting = "too_many_waiting",
    RouteGone = "route_gone",
    UnusableRoute = "unusable_route",
    NoBackend = "no_backend",
    ProhibitedBackend = "prohibited_backend",
    Misconfigured = "misconfigured",
    WakeFailed = "wake_failed",
    ReadinessTimeout = "readiness_timeout",
    Unreachable = "unreachable",
    ResponseHeaderTimeout = "response_header_timeout",
    RequestTimeout = "request_timeout",
    PeerUnavailable = "peer_unavailable",
    NotExported = "not_exported",
    BackendTls = "backend_tls",
    BackendClosed = "backend_closed",
    BadResponse = "bad_response",
}

impl Cause {
    pub(super) fn count_as_error(self) {
        ERRORS.with_label_values(&[self.label()]).inc();
    }
}
