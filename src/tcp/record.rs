//! How a connection ends, and what metrics and the access log say about it.

use std::io;
use std::net::IpAddr;
use std::sync::LazyLock;

use prometheus::IntCounterVec;

use crate::clock::Moment;
use crate::telemetry::log;
use crate::upstream::{Prohibited, Reason, RemoteFailure};
use crate::wake::{Eviction, Refusal};

static ENDED: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let help = "Raw TCP connections that have ended, by cause.";
    prometheus::register_int_counter_vec!("wakegate_tcp_connections_total", help, &["cause"])
        .expect("a valid, unique metric")
});

/// Why a connection was not relayed to an orderly end. The client sees a reset in every case.
#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("the proxy is full")]
    Overloaded,
    #[error("the port belongs to no Service")]
    NoRoute,
    #[error("{0}")]
    Forbidden(&'static str),
    #[error("the app is asleep, and this client may not wake it")]
    DontWake,
    #[error("{0}")]
    Refused(Refusal),
    #[error(transparent)]
    Prohibited(#[from] Prohibited),
    #[error(transparent)]
    Remote(Box<RemoteFailure>),
    #[error(transparent)]
    Evicted(#[from] Eviction),
    #[error("the client left while it was held")]
    ClientLeft,
    #[error(transparent)]
    Broken(#[from] io::Error),
}

impl Error {
    /// Where HTTP has the same cause, it has the same name.
    fn label(&self) -> &'static str {
        match self {
            Self::Overloaded | Self::Refused(Refusal::ProcessFull) => "overloaded",
            Self::NoRoute => "no_route",
            Self::Forbidden(_) => "forbidden",
            Self::DontWake => "dont_wake",
            Self::Refused(Refusal::RouteFull) => "too_many_waiting",
            Self::Refused(Refusal::NotReady) => "readiness_timeout",
            Self::Refused(Refusal::Unreachable(_)) => "unreachable",
            Self::Refused(Refusal::NoBackend(_)) => "no_backend",
            Self::Refused(Refusal::Hopeless) => "wake_failed",
            Self::Prohibited(_) => "prohibited_backend",
            Self::Remote(failure) if failure.reason == Reason::NotExported => "not_exported",
            Self::Remote(_) => "peer_unavailable",
            Self::Evicted(Eviction::OverShare) => "evicted",
            Self::Evicted(Eviction::Shutdown) => "not_serving",
            Self::ClientLeft => "client_left",
            Self::Broken(error) if error.kind() == io::ErrorKind::TimedOut => "stalled",
            Self::Broken(_) => "reset",
        }
    }
}

pub(super) struct Record<'p> {
    pub port: &'p str,
    pub client: IpAddr,
    pub began: Moment,
    /// It was held while its app had no ready pod.
    pub waited: bool,
    pub from_client: u64,
    pub to_client: u64,
}

impl Record<'_> {
    pub fn finish(&self, error: Option<&Error>) {
        let cause = error.map_or("closed", Error::label);
        ENDED.with_label_values(&[cause]).inc();
        if log::access_enabled() {
            tracing::info!(
                target: "access",
                client = %self.client,
                port = self.port,
                duration_ms = Moment::now().since(self.began).as_micros() as f64 / 1000.0,
                cold_start = self.waited,
                bytes_in = self.from_client,
                bytes_out = self.to_client,
                cause,
                error = error.map(tracing::field::display),
                "connection"
            );
        } else if let Some(error) = error {
            tracing::debug!(client = %self.client, port = self.port, cause, %error, "a connection was reset");
        }
    }
}
