//! Sends one response on a client's HTTP/2 stream.

use std::cell::RefCell;
use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures_util::FutureExt;
use h2::server::SendResponse;
use h2::{Reason, SendStream};
use http::header::{CONTENT_LENGTH, DATE};
use http::{HeaderValue, Response};
use http_body::Body as _;

use crate::http::body::Body;
use crate::net::io::{Flow, StallTimer};
use crate::net::listen::OpenRequest;
use crate::net::memory::Memory;

/// Ends early if the client resets the stream.
pub(super) async fn respond(
    mut response: impl Future<Output = Result<Response<Body>, Infallible>> + Unpin,
    mut reply: SendResponse<Bytes>,
    _open: OpenRequest,
    stall_timeout: Duration,
    memory: Memory,
) {
    let answered = poll_fn(|cx| match response.poll_unpin(cx) {
        Poll::Ready(Ok(response)) => Poll::Ready(Some(response)),
        Poll::Pending => reply.poll_reset(cx).map(|_| None),
    });
    let Some(answer) = answered.await else { return };
    drop(response);
    let (mut head, body) = answer.into_parts();
    head.headers.entry(DATE).or_insert_with(date);
    let is_empty = body.is_end_stream();
    if let Some(length) = body.size_hint().exact().filter(|_| !is_empty) {
        head.headers.entry(CONTENT_LENGTH).or_insert_with(|| length.into());
    }
    match reply.send_response(Response::from_parts(head, ()), is_empty) {
        Ok(stream) if !is_empty => {
            let (last_chunk, stall) = Default::default();
            let mut download = Download { body, stream, last_chunk, is_over: false, stall, stall_timeout, memory };
            poll_fn(|cx| download.poll(cx)).await;
        }
        Ok(_) => {}
        Err(_) => reply.send_reset(Reason::INTERNAL_ERROR),
    }
}

/// The value of `Date`, which is formatted once a second.
fn date() -> HeaderValue {
    thread_local!(static LAST: RefCell<(u64, HeaderValue)> = const { RefCell::new((0, HeaderValue::from_static(""))) });
    let now = SystemTime::now();
    let second = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
    LAST.with_borrow_mut(|(formatted, value)| {
        if std::mem::replace(formatted, second) != second
            && let Ok(date) = HeaderValue::try_from(httpdate::fmt_http_date(now))
        {
            *value = date;
        }
        value.clone()
    })
}

/// h2 keeps a chunk until the client's window lets it out, and the next is taken only then.
struct Download {
    body: Body,
    stream: SendStream<Bytes>,
    /// The body tracks all its chunks but the last.
    last_chunk: Flow,
    /// The last frame has been handed to h2. The task lives on until that has gone, so that it can still time out.
    is_over: bool,
    stall: StallTimer,
    stall_timeout: Duration,
    memory: Memory,
}

impl Download {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        loop {
            if self.body.poll_written(cx).is_pending() || self.last_chunk.poll_ready(cx).is_pending() {
                return self.poll_given_up(cx);
            } else if self.is_over {
                return Poll::Ready(());
            }
            self.stall.note_progress();
            let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(cx) else {
                return self.stream.poll_reset(cx).map(drop);
            };
            self.is_over = true;
            let sent = match frame.map(|frame| frame.map(http_body::Frame::into_data)) {
                Some(Ok(Ok(data))) => {
                    self.is_over = self.body.is_end_stream();
                    self.stream.send_data(if self.is_over { self.last_chunk.lend(data) } else { data }, self.is_over)
                }
                Some(Ok(Err(frame))) => self.stream.send_trailers(frame.into_trailers().unwrap_or_default()),
                None => self.stream.send_data(Bytes::new(), true),
                Some(Err(_)) => {
                    self.stream.send_reset(Reason::INTERNAL_ERROR);
                    Ok(())
                }
            };
            if sent.is_err() {
                return Poll::Ready(());
            }
        }
    }

    /// While the client takes nothing, resolves if the stream is reset, is evicted, or has stalled for too long.
    fn poll_given_up(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if !self.is_over && self.stream.poll_reset(cx).is_ready() {
            return Poll::Ready(());
        }
        if self.body.poll_evicted(cx).is_pending() {
            ready!(self.stall.poll(cx, self.stall_timeout, Some(self.memory)));
        }
        self.stream.send_reset(Reason::CANCEL);
        Poll::Ready(())
    }
}
