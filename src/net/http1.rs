//! Serves HTTP/1 on a connection until it closes or goes quiet.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::header::CONNECTION;
use http::{HeaderValue, Request, Response, StatusCode, Version};
use hyper::body::Incoming;
use hyper::server::conn::http1::Builder;
use hyper_util::rt::TokioIo;
use tokio::time::{Instant, Sleep};
use tower::Service;

use super::server::{Handler, or_never};
use super::tap::{State, Tap};
use super::{Client, MAX_HEAD_BYTES, Memory, PARSED_HEAD_FIELDS, Stream, TimerWatch, WIDE_READ};

/// A connection with no request for this long gives its buffers back.
const QUIET_AFTER: Duration = Duration::from_secs(1);
/// hyper yields after each chunk of an upload. Taking a few in a row finds the buffer in the processor's cache.
const CHUNKS_IN_A_ROW: usize = 8;

pub(super) enum End {
    Quiet {
        stream: Stream,
        partial_head: Bytes,
    },
    /// Over, and the client may still be sending.
    Unread(Stream),
    NoRoomForHead(Stream),
    Closed,
}

pub(super) async fn serve<H: Handler>(
    stream: Stream,
    client: &Arc<Client>,
    handler: &H,
    mut timer: Pin<&mut Sleep>,
) -> End {
    let options = &client.seat.shared.options;
    let _memory = options.capacity.memory.charge(Memory::HTTP1);
    let wire = Arc::clone(stream.wire());
    let state = State::new(client);
    let io = Tap::new(stream, &state);
    let mut connection = Builder::new()
        .header_read_timeout(None)
        // The loop below watches for a client that leaves. hyper would take a new buffer to do that, and
        // still not see it while a body or a pipelined request is unread.
        .half_close(cfg!(target_os = "linux"))
        .max_headers(PARSED_HEAD_FIELDS)
        .max_header_size(MAX_HEAD_BYTES as usize)
        .max_buf_size(WIDE_READ)
        .serve_connection(TokioIo::new(io), Adapter { service: RefCell::new(handler.service(client)), state: &state })
        .with_upgrades();

    let tick = QUIET_AFTER.min(or_never(options.header_timeout) / 2);
    timer.as_mut().reset(Instant::now() + tick);
    let (mut seen, mut is_ticking, mut stalled_for) = (client.begun(), true, Duration::ZERO);
    let (mut hang_up, mut ticks) = (None, TimerWatch::default());
    let outcome = poll_fn(|cx| {
        for _ in 0..CHUNKS_IN_A_ROW {
            state.has_read_body.store(false, Relaxed);
            if let Poll::Ready(result) = Pin::new(&mut connection).poll(cx) {
                return Poll::Ready(Some(result));
            } else if !state.has_read_body.load(Relaxed) {
                break;
            }
        }
        if !client.is_busy() {
            hang_up = None;
        } else if (hang_up.is_some() || wire.tcp.poll_read_ready(cx).is_ready())
            && hang_up.get_or_insert_with(|| Box::pin(wire.closed())).as_mut().poll(cx).is_ready()
        {
            return Poll::Ready(Some(Ok(())));
        }
        loop {
            if !is_ticking {
                if client.is_busy() {
                    client.wake_when_quiet(cx.waker());
                    return Poll::Pending;
                }
                is_ticking = true;
                timer.as_mut().reset(Instant::now() + tick);
            }
            ready!(ticks.poll(timer.as_mut(), cx));
            let has_new_requests = std::mem::replace(&mut seen, client.begun()) != client.begun();
            if client.is_busy() {
                (is_ticking, stalled_for) = (false, Duration::ZERO);
                continue;
            } else if has_new_requests {
                stalled_for = Duration::ZERO;
            } else if !state.is_unflushed.load(Relaxed) {
                return Poll::Ready(None);
            } else if stalled_for >= or_never(options.idle_timeout) {
                return Poll::Ready(Some(Ok(())));
            } else {
                stalled_for += tick;
            }
            timer.as_mut().reset(Instant::now() + tick);
        }
    })
    .await;

    let was_cut = client.is_busy() || state.is_unflushed.load(Relaxed);
    // An upgrade has taken the parts.
    let Some(parts) = connection.into_parts() else { return End::Closed };
    let Tap { mut stream, was_refused, .. } = parts.io.into_inner();
    // A client that pipelines has not seen the close coming.
    let may_send_more =
        client.left_unread.load(Relaxed) || !parts.read_buf.is_empty() || client.seat.shared.is_draining.load(Relaxed);
    match outcome {
        _ if was_refused => End::NoRoomForHead(stream),
        None => {
            stream.narrow();
            // Some clients send a line break after a body.
            let partial_head = Bytes::copy_from_slice(parts.read_buf.trim_ascii_start());
            End::Quiet { stream, partial_head }
        }
        Some(Err(error)) if error.is_parse() => End::Unread(stream),
        Some(Ok(())) if !was_cut && may_send_more => End::Unread(stream),
        Some(result) => {
            if state.is_http10.load(Relaxed) && result.is_err() {
                wire.reset_on_close();
            }
            End::Closed
        }
    }
}

/// Calls the service, and ends the connection with the response when the server wants rid of it.
struct Adapter<'s, S> {
    service: RefCell<S>,
    state: &'s State,
}

impl<'s, S, B> hyper::service::Service<Request<Incoming>> for Adapter<'s, S>
where
    S: Service<Request<Incoming>, Response = Response<B>>,
{
    type Response = Response<B>;
    type Error = S::Error;
    type Future = Closing<'s, S::Future>;

    fn call(&self, request: Request<Incoming>) -> Self::Future {
        self.state.is_http10.store(request.version() == Version::HTTP_10, Relaxed);
        Closing { response: self.service.borrow_mut().call(request), state: self.state }
    }
}

pin_project_lite::pin_project! {
    struct Closing<'s, F> {
        #[pin]
        response: F,
        state: &'s State,
    }
}

impl<F: Future<Output = Result<Response<B>, E>>, B, E> Future for Closing<'_, F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let mut response = ready!(this.response.poll(cx))?;
        let seat = &this.state.client.seat;
        // Telling the client beats closing an idle connection, which can race with its next request.
        if (seat.is_surplus || seat.shared.is_draining.load(Relaxed))
            && response.status() != StatusCode::SWITCHING_PROTOCOLS
        {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Poll::Ready(Ok(response))
    }
}
