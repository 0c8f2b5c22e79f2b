//! Backends that run inside the test.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, Request, Response, Version};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use rustls::ServerConfig;
use tokio::io::AsyncReadExt;
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};
use tokio_rustls::TlsAcceptor;

use super::client::Stream;
use super::{Body, eventually, full, pod_address};

type Handler = Arc<dyn Fn(Request<Incoming>) -> BoxFuture<'static, Response<Body>> + Send + Sync>;

pub fn respond(status: u16, body: impl Into<Bytes>) -> Response<Body> {
    Response::builder().status(status).body(full(body)).unwrap()
}

/// For raw pods: reads one request's head and nothing more. `None` if the peer closes first.
pub async fn read_head(stream: &mut TcpStream) -> Option<String> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.push(stream.read_u8().await.ok()?);
    }
    Some(String::from_utf8_lossy(&head).into_owned())
}

/// The head of a request that reached a pod.
#[derive(Clone, Debug)]
pub struct Seen {
    pub method: String,
    /// Path and query.
    pub target: String,
    /// `Host`, or `:authority`.
    pub host: String,
    pub version: Version,
    pub headers: HeaderMap,
    pub server_name: Option<String>,
}

impl Seen {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    fn of(request: &Request<Incoming>, server_name: Option<String>) -> Self {
        let uri = request.uri();
        let host = request.headers().get("host").map(|h| h.to_str().unwrap());
        let host = uri.authority().map(http::uri::Authority::as_str).or(host);
        Self {
            method: request.method().to_string(),
            target: uri.path_and_query().map_or("", |p| p.as_str()).to_owned(),
            host: host.unwrap_or_default().to_owned(),
            version: request.version(),
            headers: request.headers().clone(),
            server_name,
        }
    }
}

#[derive(Default)]
struct State {
    seen: Mutex<Vec<Seen>>,
    accepted: AtomicUsize,
    open: AtomicUsize,
    released: watch::Sender<bool>,
}

/// A server for HTTP/1.1 and HTTP/2 on an address of its own. Dropping it is a crash.
///
/// Unless it has a handler, it answers by the end of the path:
/// - `/echo` streams the request's body and trailers back;
/// - `/wait` answers with the pod's name once [`Pod::release`] has been called;
/// - anything else reads the body and answers with the pod's name.
pub struct Pod {
    address: SocketAddr,
    state: Arc<State>,
    task: JoinHandle<()>,
}

impl Pod {
    pub fn start(name: &str) -> Self {
        Self::builder().start(name)
    }

    /// A pod that answers with `handler`.
    pub fn serve<F>(handler: impl Fn(Request<Incoming>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Response<Body>> + Send + 'static,
    {
        Self::builder().serve(handler)
    }

    /// A pod that hands each connection to `handler`.
    pub fn raw<F>(handler: impl Fn(TcpStream) -> F + Send + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        Self::builder().raw(handler)
    }

    pub fn builder() -> PodBuilder {
        PodBuilder::default()
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn requests(&self) -> Vec<Seen> {
        self.state.seen.lock().clone()
    }

    pub fn last_request(&self) -> Seen {
        let last = self.state.seen.lock().last().cloned();
        last.expect("a request reached the pod")
    }

    /// Waits until at least `count` requests have arrived.
    pub async fn wait_requests(&self, count: usize) {
        let what = format!("{count} requests at the pod");
        eventually(&what, async || self.state.seen.lock().len() >= count).await;
    }

    /// Connections accepted so far.
    pub fn connections(&self) -> usize {
        self.state.accepted.load(Ordering::SeqCst)
    }

    pub fn open_connections(&self) -> usize {
        self.state.open.load(Ordering::SeqCst)
    }

    /// Lets requests to `/wait` finish, now and from now on.
    pub fn release(&self) {
        self.state.released.send_replace(true);
    }

    /// Crashes, and returns once the port refuses connections.
    pub async fn kill(mut self) {
        self.task.abort();
        let _ = (&mut self.task).await;
    }
}

impl Drop for Pod {
    fn drop(&mut self) {
        self.task.abort();
    }
}

#[derive(Default)]
pub struct PodBuilder {
    address: Option<SocketAddr>,
    tls: Option<Arc<ServerConfig>>,
    max_streams: Option<u32>,
    forgetful: bool,
    state: Arc<State>,
}

impl PodBuilder {
    /// Listens here, for instance on a [`pod_address`] that is already in a slice.
    pub fn at(mut self, address: SocketAddr) -> Self {
        self.address = Some(address);
        self
    }

    pub fn tls(mut self, config: Arc<ServerConfig>) -> Self {
        self.tls = Some(config);
        self
    }

    /// The limit on concurrent HTTP/2 streams.
    pub fn max_streams(mut self, streams: u32) -> Self {
        self.max_streams = Some(streams);
        self
    }

    /// Keeps no record of requests, for long runs.
    pub fn forgetful(mut self) -> Self {
        self.forgetful = true;
        self
    }

    pub fn start(self, name: &str) -> Pod {
        let name = Bytes::from(name.to_owned());
        let released = self.state.released.subscribe();
        self.serve(move |request| answer(request, name.clone(), released.clone()))
    }

    pub fn serve<F>(self, handler: impl Fn(Request<Incoming>) -> F + Send + Sync + 'static) -> Pod
    where
        F: Future<Output = Response<Body>> + Send + 'static,
    {
        let server = Arc::new(Server {
            handler: Arc::new(move |request| Box::pin(handler(request))),
            tls: self.tls.clone().map(TlsAcceptor::from),
            max_streams: self.max_streams,
            record: (!self.forgetful).then(|| self.state.clone()),
        });
        self.raw(move |stream| server.clone().connection(stream))
    }

    pub fn raw<F>(self, handler: impl Fn(TcpStream) -> F + Send + 'static) -> Pod
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.listen(Box::new(move |stream| Box::pin(handler(stream))))
    }

    fn listen(self, handler: Box<dyn Fn(TcpStream) -> BoxFuture<'static, ()> + Send>) -> Pod {
        let address = self.address.unwrap_or_else(pod_address);
        let socket = match address {
            SocketAddr::V4(_) => TcpSocket::new_v4(),
            SocketAddr::V6(_) => TcpSocket::new_v6(),
        };
        let socket = socket.unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(address).expect("bind the pod's address");
        let listener = socket.listen(4096).unwrap();
        let address = listener.local_addr().unwrap();
        let state = self.state.clone();
        let task = tokio::spawn(async move {
            // Owned by this task, so that aborting it closes every connection.
            let mut connections = JoinSet::new();
            loop {
                let (stream, _) = listener.accept().await.expect("accept");
                while connections.try_join_next().is_some() {}
                let _ = stream.set_nodelay(true);
                state.accepted.fetch_add(1, Ordering::SeqCst);
                state.open.fetch_add(1, Ordering::SeqCst);
                let (connection, state) = (handler(stream), state.clone());
                connections.spawn(async move {
                    connection.await;
                    state.open.fetch_sub(1, Ordering::SeqCst);
                });
            }
        });
        Pod { address, state: self.state, task }
    }
}

struct Server {
    handler: Handler,
    tls: Option<TlsAcceptor>,
    max_streams: Option<u32>,
    record: Option<Arc<State>>,
}

impl Server {
    async fn connection(self: Arc<Self>, stream: TcpStream) {
        let (stream, http2, server_name): (Box<dyn Stream>, _, _) = if let Some(tls) = &self.tls {
            let Ok(stream) = tls.accept(stream).await else {
                return;
            };
            let session = stream.get_ref().1;
            let http2 = session.alpn_protocol() == Some(b"h2");
            let server_name = session.server_name().map(str::to_owned);
            (Box::new(stream), http2, server_name)
        } else {
            let mut start = [0; 4];
            let _ = stream.peek(&mut start).await;
            (Box::new(stream), &start == b"PRI ", None)
        };
        let max_streams = self.max_streams.unwrap_or(1000);
        let service = service_fn(move |request| {
            if let Some(state) = &self.record {
                let seen = Seen::of(&request, server_name.clone());
                state.seen.lock().push(seen);
            }
            let response = (self.handler)(request);
            async move { Ok::<_, io::Error>(response.await) }
        });
        // A pod takes larger heads than the proxy, so that any refusal is the proxy's.
        let io = TokioIo::new(stream);
        let _ = if http2 {
            http2::Builder::new(TokioExecutor::new())
                .max_concurrent_streams(max_streams)
                .max_header_list_size(1 << 20)
                .serve_connection(io, service)
                .await
        } else {
            http1::Builder::new().max_headers(512).serve_connection(io, service).with_upgrades().await
        };
    }
}

async fn answer(request: Request<Incoming>, name: Bytes, mut released: watch::Receiver<bool>) -> Response<Body> {
    let (head, body) = request.into_parts();
    if head.uri.path().ends_with("/echo") {
        return Response::new(body.map_err(io::Error::other).boxed_unsync());
    }
    if body.collect().await.is_err() {
        return respond(400, "the request's body broke off");
    }
    if head.uri.path().ends_with("/wait") {
        let _ = released.wait_for(|released| *released).await;
    }
    respond(200, name)
}
