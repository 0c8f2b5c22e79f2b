//! An OTLP client, over HTTP or gRPC.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HOST, TE, USER_AGENT};
use http::uri::{Authority, Scheme};
use http::{HeaderMap, Request, Uri};
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prometheus::IntCounter;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

type Error = Box<dyn std::error::Error + Send + Sync>;

const MAX_REPLY_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    HttpProtobuf,
    Grpc,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Traces,
    Metrics,
}

impl Signal {
    pub fn name(self) -> &'static str {
        match self {
            Self::Traces => "traces",
            Self::Metrics => "metrics",
        }
    }

    fn grpc_method(self) -> &'static str {
        match self {
            Self::Traces => "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
            Self::Metrics => "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
        }
    }
}

pub struct CollectorOptions {
    pub signal: Signal,
    pub protocol: Protocol,
    /// The whole URL for HTTP; gRPC ignores its path.
    pub endpoint: Uri,
    pub headers: HeaderMap,
    pub timeout: Duration,
    /// Trusted in place of the system's roots.
    pub ca_file: Option<PathBuf>,
    /// A client certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    pub crypto: Arc<rustls::crypto::CryptoProvider>,
}

/// Where one signal goes.
pub struct Collector {
    options: CollectorOptions,
    authority: Authority,
    tls: Option<TlsConnector>,
    failing: AtomicBool,
    failures: IntCounter,
}

static FAILURES: std::sync::LazyLock<prometheus::IntCounterVec> = std::sync::LazyLock::new(|| {
    prometheus::register_int_counter_vec!(
        "wakegate_otlp_export_failures_total",
        "Exports that the OpenTelemetry collector did not accept.",
        &["signal"]
    )
    .expect("the name is valid and registered once")
});

impl Collector {
    /// Reads the certificate files, and connects to nothing yet.
    pub fn new(options: CollectorOptions) -> Result<Self, Error> {
        let secure = options.endpoint.scheme() == Some(&Scheme::HTTPS);
        Ok(Self {
            authority: options.endpoint.authority().ok_or("the endpoint has no host")?.clone(),
            tls: secure.then(|| connector(&options)).transpose()?,
            failing: AtomicBool::new(false),
            failures: FAILURES.with_label_values(&[options.signal.name()]),
            options,
        })
    }

    /// Blocks until `message` is accepted or the timeout passes. An outage is logged once.
    pub(super) fn export(&self, message: &impl prost::Message) -> bool {
        let result = self.send_blocking(message);
        let (signal, collector) = (self.options.signal.name(), self.authority.host());
        match (&result, self.failing.swap(result.is_err(), Relaxed)) {
            (Err(error), false) => {
                tracing::warn!(signal, collector, %error, "OTLP export is failing");
            }
            (Ok(()), true) => tracing::info!(signal, collector, "OTLP export works again"),
            _ => {}
        }
        self.failures.inc_by(result.is_err().into());
        result.is_ok()
    }

    /// Exports are seconds apart, so each has its own runtime and connection and nothing idles.
    fn send_blocking(&self, message: &impl prost::Message) -> Result<(), Error> {
        let request = self.request(message)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let result = runtime.block_on(async { tokio::time::timeout(self.options.timeout, self.send(request)).await });
        // A name look-up that hangs must not outlast the timeout.
        runtime.shutdown_background();
        result.map_err(|_| "no answer in time")?
    }

    fn request(&self, message: &impl prost::Message) -> Result<Request<Full<Bytes>>, Error> {
        let CollectorOptions { endpoint, signal, protocol, headers, .. } = &self.options;
        let mut body = Vec::new();
        let request = match protocol {
            Protocol::HttpProtobuf => Request::post(endpoint.path_and_query().map_or("/", |path| path.as_str()))
                .header(HOST, self.authority.as_str())
                .header(CONTENT_TYPE, "application/x-protobuf"),
            Protocol::Grpc => {
                // The frame's head: not compressed, and the length.
                body.push(0);
                body.extend(u32::try_from(message.encoded_len())?.to_be_bytes());
                let scheme = endpoint.scheme_str().unwrap_or("http");
                Request::post(format!("{scheme}://{}{}", self.authority, signal.grpc_method()))
                    .header(CONTENT_TYPE, "application/grpc")
                    .header(TE, "trailers")
            }
        };
        message.encode(&mut body)?;
        let mut request =
            request.header(USER_AGENT, concat!("wakegate/", env!("CARGO_PKG_VERSION"))).body(Full::from(body))?;
        request.headers_mut().extend(headers.clone());
        Ok(request)
    }

    async fn send(&self, request: Request<Full<Bytes>>) -> Result<(), Error> {
        let host = self.authority.host().trim_matches(['[', ']']);
        let port = self.authority.port_u16().unwrap_or(if self.tls.is_some() { 443 } else { 80 });
        let stream = TcpStream::connect((host, port)).await?;
        stream.set_nodelay(true)?;
        match &self.tls {
            Some(tls) => {
                let stream = tls.connect(ServerName::try_from(host.to_owned())?, stream).await?;
                self.exchange(stream, request).await
            }
            None => self.exchange(stream, request).await,
        }
    }

    async fn exchange(
        &self,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        request: Request<Full<Bytes>>,
    ) -> Result<(), Error> {
        let grpc = self.options.protocol == Protocol::Grpc;
        let response = if grpc {
            let (mut sender, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
            tokio::spawn(connection);
            sender.send_request(request).await?
        } else {
            let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
            tokio::spawn(connection);
            sender.send_request(request).await?
        };
        let (head, body) = response.into_parts();
        if !head.status.is_success() {
            return Err(format!("the collector answered {}", head.status).into());
        }
        let body = Limited::new(body, MAX_REPLY_BYTES).collect().await?;
        let verdict = body.trailers().unwrap_or(&head.headers);
        let field = |name| verdict.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        if grpc && field("grpc-status") != "0" {
            let (status, message) = (field("grpc-status"), field("grpc-message"));
            return Err(format!("the collector answered gRPC status {status} {message}").into());
        }
        Ok(())
    }
}

fn connector(options: &CollectorOptions) -> Result<TlsConnector, Error> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(match &options.ca_file {
        Some(path) => certificates(path)?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    let builder = rustls::ClientConfig::builder_with_provider(options.crypto.clone())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
    let mut config = match &options.identity {
        Some((chain, key)) => {
            let key = PrivateKeyDer::from_pem_file(key).map_err(|error| format!("{}: {error}", key.display()))?;
            builder.with_client_auth_cert(certificates(chain)?, key)?
        }
        None => builder.with_no_client_auth(),
    };
    if options.protocol == Protocol::Grpc {
        config.alpn_protocols = vec![b"h2".into()];
    }
    Ok(Arc::new(config).into())
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => Err(format!("{}: no PEM certificate", path.display())),
        result => result.map_err(|error| format!("{}: {error}", path.display())),
    }
}
