//! Where one signal goes, and whether that works.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use http::{HeaderMap, Uri};
use opentelemetry_http::HttpError as Error;
use prometheus::{IntCounter, IntCounterVec, Opts};
use tokio::runtime::Handle;
use tonic::transport::Channel;

use super::transport::{self, Http, TlsOptions};
use crate::telemetry::metrics::register;

/// How long the end of the process waits for each last export.
pub const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

static FAILURES: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let help = "Exports that the OpenTelemetry collector did not accept.";
    register(IntCounterVec::new(Opts::new("wakegate_otlp_export_failures_total", help), &["signal"]))
});

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    HttpProtobuf,
    Grpc,
}

pub struct CollectorOptions {
    /// `traces` or `metrics`.
    pub signal: &'static str,
    pub protocol: Protocol,
    /// The whole URL for HTTP. gRPC ignores its path.
    pub endpoint: Uri,
    pub headers: HeaderMap,
    pub gzip: bool,
    /// For one export, with its retries.
    pub timeout: Duration,
    pub tls: TlsOptions,
}

pub enum Transport {
    Http(Box<Http>),
    Grpc(Channel),
}

pub struct Collector {
    pub(super) options: CollectorOptions,
    pub(super) transport: Transport,
    runtime: Handle,
    failing: AtomicBool,
    failures: IntCounter,
}

impl Collector {
    /// Reads the certificate files, and starts a thread for the connection. It does not connect yet.
    pub fn new(options: CollectorOptions) -> Result<Self, Error> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let handle = runtime.handle().clone();
        let transport = match options.protocol {
            Protocol::HttpProtobuf => Transport::Http(Box::new(Http::new(&options.endpoint, &options.tls)?)),
            Protocol::Grpc => {
                let _inside = handle.enter();
                Transport::Grpc(transport::grpc(&options.endpoint, &options.tls)?)
            }
        };
        std::thread::Builder::new()
            .name("otlp".into())
            .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
        let failures = FAILURES.with_label_values(&[options.signal]);
        Ok(Self { options, transport, runtime: handle, failing: AtomicBool::new(false), failures })
    }

    /// Blocks until `export` ends or times out, and tells whether it succeeded. An outage is logged once.
    pub(super) fn run(&self, export: impl Future<Output = Result<(), Error>>) -> bool {
        let result = self.runtime.block_on(async { tokio::time::timeout(self.options.timeout, export).await });
        let result = result.unwrap_or_else(|_| Err("no answer in time".into()));
        let (signal, collector) = (self.options.signal, self.options.endpoint.host());
        match (&result, self.failing.swap(result.is_err(), Relaxed)) {
            (Err(error), false) => {
                let cause = match &self.transport {
                    Transport::Http(http) => http.last_error.lock().take(),
                    Transport::Grpc(_) => None,
                };
                let error = cause.unwrap_or_else(|| error.to_string());
                tracing::warn!(signal, collector, error, "OTLP export is failing");
            }
            (Ok(()), true) => tracing::info!(signal, collector, "OTLP export works again"),
            _ => {}
        }
        self.failures.inc_by(result.is_err().into());
        result.is_ok()
    }
}
