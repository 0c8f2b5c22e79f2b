//! A small, bounded, read-only HTTP/1.1 server.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{Either, ready};
use http::header::{ALLOW, CONTENT_TYPE, VIA};
use http::{HeaderValue, Method, Request, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

use super::reply::{self, Reply};
use super::wire;

/// One more closes the oldest, so clients that stall can never lock a probe out. A scaler's stream is spared, and
/// streams are limited to fewer than this.
const MAX_CONNECTIONS: usize = 64;
/// Also how long a connection may idle: longer than the usual scrape interval.
const HEADER_TIMEOUT: Duration = Duration::from_secs(75);
const MAX_BUFFER_BYTES: usize = 32 << 10;
/// The pause after a failed accept, such as one for want of file descriptors.
const ACCEPT_RETRY: Duration = Duration::from_millis(50);

/// A request's extension that says where it came from.
#[derive(Clone, Copy)]
pub enum Peer {
    /// Both ends of the connection are loopback addresses. A mesh's sidecar connects from loopback too, but to the
    /// pod's own address.
    Loopback,
    Remote(IpAddr),
}

/// Answers on `listener` for as long as the current runtime runs.
pub fn serve<H, F>(listener: std::net::TcpListener, handler: H) -> std::io::Result<()>
where
    H: Fn(Request<Incoming>) -> F + Clone + Send + 'static,
    F: Future<Output = Reply> + Send + 'static,
{
    accept(listener, move |stream, guard| {
        let ends = stream.peer_addr().ok().zip(stream.local_addr().ok());
        let peer = ends.map(|(peer, own)| match (peer.ip().to_canonical(), own.ip().to_canonical()) {
            (peer, own) if peer.is_loopback() && own.is_loopback() => Peer::Loopback,
            (peer, _) => Peer::Remote(peer),
        });
        let handler = handler.clone();
        serve_connection(stream, move |mut request| {
            if let Some(peer) = peer {
                request.extensions_mut().insert(peer);
            }
            let guard = guard.clone();
            handler(request).map(move |reply| spare_stream(reply, &guard))
        })
    })
}

/// Keeps the connection from being evicted for as long as it carries a stream of counts.
fn spare_stream(reply: Reply, connection: &Weak<()>) -> Reply {
    if reply.headers().get(CONTENT_TYPE).is_none_or(|kind| kind != wire::CONTENT_TYPE) {
        return reply;
    }
    let guard = connection.upgrade();
    let hold_guard = move |frame| {
        let _ = &guard;
        frame
    };
    reply.map(|body| body.map_frame(hold_guard).boxed_unsync())
}

/// Runs `serve` on each connection, and bounds their number. A connection is never evicted while the token that
/// comes with it is upgraded.
pub fn accept<F>(
    listener: std::net::TcpListener,
    serve: impl Fn(TcpStream, Weak<()>) -> F + Send + 'static,
) -> std::io::Result<()>
where
    F: Future<Output = ()> + Send + 'static,
{
    let listener = TcpListener::from_std(listener)?;
    tokio::spawn(async move {
        let mut connections = VecDeque::<(JoinHandle<()>, Arc<()>)>::new();
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(ACCEPT_RETRY).await;
                continue;
            };
            // Only latency depends on it.
            let _ = stream.set_nodelay(true);
            connections.retain(|(connection, _)| !connection.is_finished());
            if connections.len() >= MAX_CONNECTIONS
                && let Some(index) = connections.iter().position(|(_, token)| Arc::strong_count(token) == 1)
                && let Some((oldest, _)) = connections.remove(index)
            {
                oldest.abort();
            }
            let token = Arc::new(());
            connections.push_back((tokio::spawn(serve(stream, Arc::downgrade(&token))), token));
            // In a burst, each gets its turn before later ones can push it out.
            tokio::task::yield_now().await;
        }
    });
    Ok(())
}

/// Answers the GET and HEAD requests of one connection.
pub async fn serve_connection<H, F>(io: impl AsyncRead + AsyncWrite + Unpin, handler: H)
where
    H: Fn(Request<Incoming>) -> F,
    F: Future<Output = Reply>,
{
    let service = hyper::service::service_fn(move |request: Request<Incoming>| {
        let reply = match *request.method() {
            _ if came_through_a_route(&request) => {
                Either::Right(ready(reply::text(StatusCode::FORBIDDEN, "this port cannot be the backend of a route\n")))
            }
            Method::GET | Method::HEAD => Either::Left(handler(request)),
            _ => Either::Right(ready(method_not_allowed())),
        };
        reply.map(Ok::<_, Infallible>)
    });
    let served = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .max_buf_size(MAX_BUFFER_BYTES)
        .serve_connection(TokioIo::new(io), service);
    if let Err(error) = served.await {
        tracing::debug!(%error, "an admin connection ended early");
    }
}

/// An interceptor refuses to dial its own ports, but it cannot know those of the other replicas and roles.
fn came_through_a_route(request: &Request<Incoming>) -> bool {
    request.headers().get_all(VIA).iter().any(|hops| hops.as_bytes().windows(10).any(|name| name == b" wakegate-"))
}

fn method_not_allowed() -> Reply {
    let mut reply = reply::text(StatusCode::METHOD_NOT_ALLOWED, "this port is read-only\n");
    reply.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
    reply
}
