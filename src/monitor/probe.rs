//! Runs one of a pod's probes once, as the kubelet would.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONNECTION, HOST, LOCATION, USER_AGENT};
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderName, HeaderValue, Request, StatusCode, Uri, response};
use http_body_util::Empty;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use crate::net::BoxError;
use crate::net::tls::{Alpn, Connector};
use crate::telemetry::log::causes;
use crate::upstream::Egress;
use crate::workload::ProbeAction;

/// Apps know the kubelet's probes by this prefix, and often keep them out of their logs.
const AGENT: HeaderValue = HeaderValue::from_static("kube-probe/wakegate");
const MOST_REDIRECTS: usize = 10;
const LARGEST_HEAD: u32 = 32 << 10;

#[derive(Clone, Debug)]
pub(super) enum Failure {
    /// The port took no connection.
    Closed(String),
    Answer(String),
}

pub(super) struct Prober {
    pub egress: Arc<Egress>,
    pub tls: Connector,
}

impl Prober {
    /// Connects to no host but that of `address`.
    pub(super) async fn run(&self, address: SocketAddr, action: &ProbeAction, limit: Duration) -> Result<(), Failure> {
        let deadline = tokio::time::Instant::now() + limit;
        let connected = tokio::time::timeout_at(deadline, self.connect(address)).await;
        let tcp = connected.unwrap_or_else(|_| Err("the connection timed out".into()));
        let tcp = tcp.map_err(|error| Failure::Closed(error.to_string()))?;
        let answer = async {
            match action {
                ProbeAction::Tcp => Ok(()),
                ProbeAction::Http { is_tls, path, headers } => self.http(tcp, address, *is_tls, path, headers).await,
                ProbeAction::Grpc { service } => grpc(tcp, address, service).await,
            }
        };
        let answer = tokio::time::timeout_at(deadline, Box::pin(answer)).await;
        let answer = answer.unwrap_or_else(|_| Err(format!("no answer within {limit:?}").into()));
        answer.map_err(|error| Failure::Answer(causes(&*error)))
    }

    /// The status of one GET. Redirects are not followed.
    pub(super) async fn status(
        &self,
        address: SocketAddr,
        is_tls: bool,
        path: &PathAndQuery,
    ) -> Result<StatusCode, BoxError> {
        let tcp = self.connect(address).await?;
        Ok(self.get(tcp, address, is_tls, &path.clone().into(), &[]).await?.status)
    }

    async fn get(
        &self,
        tcp: TcpStream,
        address: SocketAddr,
        is_tls: bool,
        target: &Uri,
        headers: &[(String, String)],
    ) -> Result<response::Parts, BoxError> {
        let mut request = Request::get(target).body(Empty::new())?;
        *request.headers_mut() = header_map(address, headers)?;
        if is_tls {
            exchange(self.tls.connect(&address.ip().to_string(), Alpn::Http1, None, tcp).await?, request).await
        } else {
            exchange(tcp, request).await
        }
    }

    async fn connect(&self, address: SocketAddr) -> Result<TcpStream, BoxError> {
        self.egress.check(address)?;
        let tcp = TcpStream::connect(address).await?;
        tcp.set_nodelay(true)?;
        Ok(tcp)
    }

    async fn http(
        &self,
        mut tcp: TcpStream,
        mut address: SocketAddr,
        mut is_tls: bool,
        path: &str,
        headers: &[(String, String)],
    ) -> Result<(), BoxError> {
        let mut target: Uri = if path.starts_with('/') { path.parse()? } else { format!("/{path}").parse()? };
        for _ in 0..MOST_REDIRECTS {
            let head = self.get(tcp, address, is_tls, &target, headers).await?;
            let is_redirect = matches!(head.status.as_u16(), 301..=303 | 307 | 308);
            let Some(location) = head.headers.get(LOCATION).filter(|_| is_redirect) else {
                let has_passed = (200..400).contains(&head.status.as_u16());
                return if has_passed { Ok(()) } else { Err(format!("GET {target} answered {}", head.status).into()) };
            };
            let next = resolve(&target, is_tls, location.to_str()?)?;
            if let Some(host) = next.host() {
                // The kubelet does not follow a redirect to another host, and counts it as a pass.
                if host.trim_matches(['[', ']']).parse::<IpAddr>() != Ok(address.ip()) {
                    return Ok(());
                }
                is_tls = next.scheme_str() == Some("https");
                address.set_port(next.port_u16().unwrap_or(if is_tls { 443 } else { 80 }));
            }
            target = next.path_and_query().map_or("/", |target| target.as_str()).parse()?;
            tcp = self.connect(address).await?;
        }
        Err(format!("GET {path} redirects too often").into())
    }
}

/// Where a `Location` leads from `base`, which is a path.
fn resolve(base: &Uri, is_tls: bool, location: &str) -> Result<Uri, http::uri::InvalidUri> {
    if location.starts_with("//") {
        format!("{}:{location}", if is_tls { "https" } else { "http" }).parse()
    } else if ["/", "http://", "https://"].iter().any(|start| location.starts_with(start)) {
        location.parse()
    } else {
        let folder = base.path().rsplit_once('/').unwrap_or_default().0;
        format!("{folder}/{}", location.trim_start_matches("./")).parse()
    }
}

/// A header of the probe's replaces the default one. An empty `Accept` or `User-Agent` removes it.
fn header_map(address: SocketAddr, given: &[(String, String)]) -> Result<HeaderMap, BoxError> {
    let mut headers = HeaderMap::new();
    for (name, value) in given {
        headers.try_append(HeaderName::try_from(name)?, value.try_into()?)?;
    }
    let [any, close] = ["*/*", "close"].map(HeaderValue::from_static);
    for (name, default) in
        [(HOST, address.to_string().try_into()?), (USER_AGENT, AGENT), (ACCEPT, any), (CONNECTION, close)]
    {
        if headers.try_entry(&name)?.or_try_insert(default)?.is_empty() {
            headers.remove(name);
        }
    }
    Ok(headers)
}

async fn exchange(
    io: impl AsyncRead + AsyncWrite + Unpin,
    request: Request<Empty<Bytes>>,
) -> Result<response::Parts, BoxError> {
    let mut builder = http1::Builder::new();
    builder.title_case_headers(true).max_buf_size(LARGEST_HEAD as usize);
    let (mut sender, connection) = builder.handshake(TokioIo::new(io)).await?;
    Ok(while_driving(connection, sender.send_request(request)).await?.into_parts().0)
}

async fn grpc(tcp: TcpStream, address: SocketAddr, service: &str) -> Result<(), BoxError> {
    let mut builder = http2::Builder::new(TokioExecutor::new());
    builder.max_header_list_size(LARGEST_HEAD).initial_stream_window_size(LARGEST_HEAD);
    let (mut sender, connection) = builder.handshake(TokioIo::new(tcp)).await?;
    let channel = tower::service_fn(move |request: Request<tonic::body::Body>| sender.send_request(request));
    let mut client =
        HealthClient::with_origin(channel, format!("http://{address}").parse()?).max_decoding_message_size(1024);
    let answer = while_driving(connection, client.check(HealthCheckRequest { service: service.into() })).await;
    match answer.map_err(|status| format!("the gRPC health check failed with {:?}", status.code()))?.get_ref().status()
    {
        ServingStatus::Serving => Ok(()),
        other => Err(format!("the gRPC health check answered {}", other.as_str_name()).into()),
    }
}

/// Awaits a call on a connection that no task runs. If the connection ends first, the call reports that.
async fn while_driving<T>(connection: impl Future, call: impl Future<Output = T>) -> T {
    let drive = async {
        connection.await;
        std::future::pending().await
    };
    tokio::select! {
        result = call => result,
        never = drive => never,
    }
}
