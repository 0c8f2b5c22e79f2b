//! Serves HTTP/2 on a connection.

use std::cell::RefCell;
use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use hyper::body::Incoming;
use hyper::server::conn::http2::Builder;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::time::{Instant, sleep};

use super::server::{or_never, pin_in_place};
use super::{BoxError, Client, MAX_HEAD_BYTES, Memory, Stream, outbox};

const MAX_STREAMS: u32 = 256;
/// Streams reset by the client before they were accepted. Beyond this it is a flood, and gets a GOAWAY.
const MAX_EARLY_RESETS: usize = 2 * MAX_STREAMS as usize;
/// How long after its GOAWAY a connection without requests may take to close.
pub(super) const GOAWAY_GRACE: Duration = Duration::from_secs(10);

pub(super) enum End {
    /// The client may not have read everything yet, and still sends frames as it does.
    Orderly,
    Broken,
}

pub(super) async fn serve<S, B>(stream: &mut Stream, client: &Arc<Client>, service: S) -> End
where
    S: tower::Service<Request<Incoming>, Response = Response<B>, Error = Infallible, Future: Send + 'static>,
    B: Body<Data = Bytes, Error = BoxError> + Send + 'static,
{
    client.is_http2.store(true, Relaxed);
    let shared = &client.seat.shared;
    let memory = shared.options.capacity.memory;
    let _memory = memory.charge(Memory::HTTP2);
    let service = RefCell::new(service);
    let mut connection = pin!(
        Builder::new(TokioExecutor::new())
            .max_concurrent_streams(MAX_STREAMS)
            .max_header_list_size(MAX_HEAD_BYTES)
            .max_pending_accept_reset_streams(MAX_EARLY_RESETS)
            .initial_stream_window_size(memory.stream_window())
            // Room for every stream, so that the unread bodies of held requests never stall the others.
            .initial_connection_window_size(MAX_STREAMS * memory.stream_window())
            .serve_connection(
                TokioIo::new(stream),
                // Boxed, as hyper and tokio would otherwise copy the whole future several times.
                hyper::service::service_fn(move |request| pin_in_place(|| service.borrow_mut().call(request)))
            )
    );
    let idle = pin!(shared.drain.run_until_cancelled(async {
        // Until its first request a connection has only the header timeout, as it already takes memory.
        sleep(if client.is_surplus() {
            Duration::from_secs(1)
        } else {
            or_never(shared.options.header_timeout).min(or_never(shared.options.idle_timeout))
        })
        .await;
        if client.begun() > 0 && !client.is_surplus() {
            quiet_for(client, or_never(shared.options.idle_timeout)).await;
        }
    }));
    let end = |result: hyper::Result<()>| if result.is_ok() { End::Orderly } else { End::Broken };
    tokio::select! {
        biased;
        result = gather_responses(connection.as_mut(), client) => return end(result),
        _ = idle => connection.as_mut().graceful_shutdown(),
    }
    tokio::select! {
        result = connection => end(result),
        () = quiet_for(client, GOAWAY_GRACE) => End::Broken,
    }
}

/// Runs the connection. When some of its responses are ready and others are not, a busy worker first takes one more
/// look at its sockets. Requests that came together then mostly leave in one write, and the next come together again.
fn gather_responses<F: Future>(mut connection: Pin<&mut F>, client: &Client) -> impl Future<Output = F::Output> {
    let (mut ended, mut has_waited) = (client.ended(), false);
    poll_fn(move |cx| {
        let has_responses = std::mem::replace(&mut ended, client.ended()) != client.ended();
        has_waited = !has_waited && has_responses && client.is_busy() && outbox::is_busy();
        // tokio wakes a task that yields after it has polled for events.
        if has_waited && pin!(tokio::task::yield_now()).poll(cx).is_pending() {
            return Poll::Pending;
        }
        connection.as_mut().poll(cx)
    })
}

/// Resolves once no request has been open for `length`, or at most a quarter longer.
async fn quiet_for(client: &Client, length: Duration) {
    let (mut seen, mut since, mut was_busy) = (client.begun(), Instant::now(), client.is_busy());
    while since.elapsed() < length {
        sleep(length / 8).await;
        if was_busy || client.is_busy() || client.begun() != seen {
            (seen, since, was_busy) = (client.begun(), Instant::now(), client.is_busy());
        }
    }
}
