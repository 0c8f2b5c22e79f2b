//! A client's connection from start to end: the handshake, the choice of protocol, and the quiet between requests.

use std::fmt::Display;
use std::future::poll_fn;
use std::io::{
    self,
    ErrorKind::{ConnectionReset, UnexpectedEof},
};
use std::net::IpAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWriteExt, ReadBuf};
use tokio::time::{Instant, Sleep, sleep, timeout};

use super::settings::{HttpService, Settings};
use super::{http1, http2};
use crate::http::cause::Cause;
use crate::net::io::Stream;
use crate::net::listen::{Accepted, Client};
use crate::net::memory::Memory;
use crate::net::tls::Acceptor;
use crate::telemetry::log;

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
/// How long a connection over the limit may take to collect its 503.
const SURPLUS_LIFETIME: Duration = Duration::from_secs(2);
/// How long a new connection may take over its first request when the server is draining or short of room.
const FIRST_REQUEST_GRACE: Duration = Duration::from_secs(1);
const LINGER: Duration = Duration::from_secs(2);
const HEADER_TIMEOUT_REPLY: &[u8] = b"HTTP/1.1 408 Request Timeout\r\nConnection: close\r\nContent-Length: 0\r\n\
    Proxy-Status: wakegate; error=http_request_error; details=\"the request's head came too slowly\"\r\n\r\n";
const NO_ROOM_REPLY: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nContent-Length: 0\r\n\
    Retry-After: 1\r\nProxy-Status: wakegate; error=connection_limit_reached; details=\"no memory for a large head\"\r\n\r\n";

pub async fn serve<S: HttpService>(
    Accepted { socket, address, permit }: Accepted,
    tls: Option<Acceptor>,
    settings: &Settings,
    make_service: impl FnOnce(&Arc<Client>) -> S,
) {
    let mut lifetime = permit.is_surplus().then(|| Box::pin(sleep(SURPLUS_LIFETIME)));
    let mut served = pin!(async move {
        let (stream, session) = match tls {
            None => (Stream::plain(socket, settings.memory), None),
            Some(tls) => match Box::pin(timeout(settings.header_timeout(), tls.accept(socket))).await {
                Ok(Ok((stream, session))) => (Stream::tls(stream, settings.memory), Some(session)),
                // A load balancer's TCP probe connects and closes, and that is no failure.
                Ok(Err(error)) if matches!(error.kind(), UnexpectedEof | ConnectionReset) => return,
                Ok(Err(error)) => return note_failure(address, Cause::TlsHandshake, &error),
                Err(late) => return note_failure(address, Cause::TlsHandshake, &late),
            },
        };
        let client = Arc::new(Client::new(address, session, &stream.socket().share(), permit));
        converse(stream, &client, &make_service(&client), settings).await;
    });
    poll_fn(|cx| match lifetime.as_mut().map(|lifetime| lifetime.as_mut().poll(cx)) {
        Some(Poll::Ready(())) => Poll::Ready(()),
        _ => served.as_mut().poll(cx),
    })
    .await;
}

/// Between bursts of HTTP/1 requests the connection is taken back from hyper, and then holds no buffer.
async fn converse(mut stream: Stream, client: &Arc<Client>, service: &impl HttpService, settings: &Settings) {
    let mut quiet_since = Instant::now();
    let mut timer = pin!(sleep(settings.idle_timeout()));
    let mut head = Bytes::new();
    let mut head_began = None;
    loop {
        let deadline =
            head_began.map_or(quiet_since + settings.idle_timeout(), |began| began + settings.header_timeout());
        timer.as_mut().reset(deadline);
        let room_for_head = settings.memory.charge(head.len());
        let arrival = next_bytes(&mut stream, client, settings.memory, timer.as_mut(), head.is_empty()).await;
        drop(room_for_head);
        match arrival {
            Arrival::Bytes(bytes) => head = if head.is_empty() { bytes } else { [head, bytes].concat().into() },
            Arrival::Late if head_began.is_some() => {
                note_failure(client.address, Cause::SlowRequest, &"the head came too slowly");
                return Box::pin(refuse(stream, HEADER_TIMEOUT_REPLY)).await;
            }
            Arrival::Late | Arrival::Closed => return Box::pin(close(stream)).await,
        }
        let began = *head_began.get_or_insert_with(Instant::now);
        let requests_before = client.begun();
        if requests_before == 0 && head.starts_with(HTTP2_PREFACE) {
            stream.unread(head);
            return Box::pin(converse_in_http2(stream.without_read_limit(), client, service, settings)).await;
        } else if requests_before == 0 && HTTP2_PREFACE.starts_with(&head) {
            continue;
        }
        stream.unread(head);
        (stream, head) = match http1::serve(stream, client, service, settings, timer.as_mut()).await {
            http1::End::Quiet { stream, partial_head } => (stream, partial_head),
            http1::End::Unread(stream) => return Box::pin(linger(stream, LINGER)).await,
            http1::End::NoRoomForHead(stream) => {
                note_failure(client.address, Cause::Overloaded, &"no memory for a large head");
                return Box::pin(refuse(stream, NO_ROOM_REPLY)).await;
            }
            http1::End::Malformed(stream, error) => {
                note_failure(client.address, Cause::MalformedRequest, &error);
                return Box::pin(linger(stream, LINGER)).await;
            }
            http1::End::Closed => return,
        };
        if client.begun() != requests_before {
            quiet_since = Instant::now();
        }
        head_began = (!head.is_empty()).then_some(if client.begun() == requests_before { began } else { quiet_since });
    }
}

/// Counts and logs a failure that left no request to record.
#[cold]
fn note_failure(client: IpAddr, cause: Cause, error: &dyn Display) {
    cause.count_as_error();
    let cause = cause.label();
    if log::access_enabled() {
        tracing::info!(target: "access", %client, cause, %error, "no request could be read");
    } else {
        tracing::debug!(%client, cause, %error, "no request could be read");
    }
}

async fn converse_in_http2(mut stream: Stream, client: &Arc<Client>, service: &impl HttpService, settings: &Settings) {
    let patience = match http2::serve(&mut stream, client, service, settings).await {
        http2::End::Orderly => http2::GOAWAY_GRACE,
        http2::End::Broken => LINGER,
    };
    linger(stream, patience).await;
}

enum Arrival {
    Bytes(Bytes),
    Late,
    Closed,
}

async fn next_bytes(
    stream: &mut Stream,
    client: &Client,
    memory: Memory,
    mut deadline: Pin<&mut Sleep>,
    is_idle: bool,
) -> Arrival {
    let mut drain = pin!(client.drain().cancelled());
    let mut may_drain = is_idle;
    // A new connection has a moment for its first bytes. Any other has been quiet for that long when it comes here.
    let mut unwanted = pin!(async {
        if client.begun() == 0 || !is_idle {
            sleep(FIRST_REQUEST_GRACE).await;
        }
        memory.wants_idle_closed().await;
    });
    poll_fn(|cx| {
        if deadline.is_elapsed() {
            return Poll::Ready(Arrival::Late);
        }
        if let Poll::Ready(read) = poll_piece(stream, cx, Bytes::copy_from_slice) {
            return Poll::Ready(read.ok().filter(|bytes| !bytes.is_empty()).map_or(Arrival::Closed, Arrival::Bytes));
        }
        if unwanted.as_mut().poll(cx).is_ready() {
            return Poll::Ready(Arrival::Late);
        }
        if may_drain && drain.as_mut().poll(cx).is_ready() {
            may_drain = false;
            let grace = if client.begun() == 0 { FIRST_REQUEST_GRACE } else { Duration::ZERO };
            deadline.as_mut().reset(Instant::now() + grace);
        }
        deadline.as_mut().poll(cx).map(|()| Arrival::Late)
    })
    .await
}

/// Reads onto the stack, so that waiting takes no buffer.
fn poll_piece<T>(stream: &mut Stream, cx: &mut Context<'_>, take: impl FnOnce(&[u8]) -> T) -> Poll<io::Result<T>> {
    let mut space = [std::mem::MaybeUninit::uninit(); 4096];
    let mut piece = ReadBuf::uninit(&mut space);
    ready!(Pin::new(stream).poll_read(cx, &mut piece))?;
    Poll::Ready(Ok(take(piece.filled())))
}

async fn close(mut stream: Stream) {
    let _ = timeout(LINGER, stream.shutdown()).await;
}

async fn refuse(mut stream: Stream, reply: &[u8]) {
    let _ = timeout(LINGER, stream.write_all(reply)).await;
    linger(stream, LINGER).await;
}

/// Closing with bytes unread sends a reset, which can destroy a reply or a GOAWAY before the client has read it.
async fn linger(mut stream: Stream, patience: Duration) {
    let _ = timeout(patience, async {
        let _ = stream.shutdown().await;
        while poll_fn(|cx| poll_piece(&mut stream, cx, <[u8]>::len)).await.is_ok_and(|read| read > 0) {}
    })
    .await;
}
