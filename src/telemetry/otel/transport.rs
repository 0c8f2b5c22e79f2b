//! Connections to a collector, over HTTP or gRPC, with or without TLS.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::uri::Scheme;
use http::{Request, Response, Uri};
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use opentelemetry_http::{HttpClient, HttpError as Error};
use parking_lot::Mutex;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tonic::transport::{Channel, Endpoint};
use tower::ServiceExt;

use crate::telemetry::log::causes;

const MAX_REPLY_BYTES: usize = 64 << 10;
/// A connection that makes no progress for this long is closed, so that a collector which has moved is found again.
const DEAD_AFTER: Duration = Duration::from_secs(20);

pub struct TlsOptions {
    /// Trusted in place of the system's roots.
    pub ca_file: Option<PathBuf>,
    /// A client certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    pub crypto: Arc<rustls::crypto::CryptoProvider>,
}

#[derive(Clone, Debug)]
pub struct Http {
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    /// Why the last request got no reply. The OTLP exporter reports every such cause as "network error".
    pub last_error: Arc<Mutex<Option<String>>>,
}

impl Http {
    pub fn new(url: &Uri, tls: &TlsOptions) -> Result<Self, Error> {
        let client = Client::builder(TokioExecutor::new()).build(connector(url, tls, b"http/1.1")?);
        Ok(Self { client, last_error: Arc::default() })
    }
}

#[tonic::async_trait]
impl HttpClient for Http {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, Error> {
        let exchange = async {
            let (head, body) = self.client.request(request.map(Full::new)).await?.into_parts();
            Ok(Response::from_parts(head, Limited::new(body, MAX_REPLY_BYTES).collect().await?.to_bytes()))
        };
        let result: Result<_, Error> = exchange.await;
        *self.last_error.lock() = result.as_ref().err().map(|error| causes(error.as_ref()));
        result
    }
}

/// A channel that connects on first use. Call this inside a runtime.
pub fn grpc(url: &Uri, tls: &TlsOptions) -> Result<Channel, Error> {
    let dialled = url.clone();
    let connector = connector(url, tls, b"h2")?.map_request(move |_: Uri| dialled.clone());
    // The connector does the dialling and the TLS. Given an https URL, tonic would want to do the TLS itself.
    Ok(Endpoint::from_static("http://collector").origin(url.clone()).connect_with_connector_lazy(connector))
}

fn connector(url: &Uri, tls: &TlsOptions, alpn: &[u8]) -> Result<HttpsConnector<HttpConnector>, Error> {
    let is_secure = url.scheme() == Some(&Scheme::HTTPS);
    let mut roots = rustls::RootCertStore::empty();
    if is_secure {
        roots.add_parsable_certificates(match &tls.ca_file {
            Some(path) => certificates(path)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
    }
    let builder = rustls::ClientConfig::builder_with_provider(tls.crypto.clone())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
    let mut config = match &tls.identity {
        Some((chain, key)) if is_secure => {
            let key = PrivateKeyDer::from_pem_file(key).map_err(|error| format!("{}: {error}", key.display()))?;
            builder.with_client_auth_cert(certificates(chain)?, key)?
        }
        _ => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![alpn.into()];

    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(DEAD_AFTER));
    #[cfg(target_os = "linux")]
    tcp.set_tcp_user_timeout(Some(DEAD_AFTER));
    Ok((tcp, config).into())
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => Err(format!("{}: no PEM certificate", path.display())),
        result => result.map_err(|error| format!("{}: {error}", path.display())),
    }
}
