//! A client's body on its way to a backend.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};

use super::client_body::{ClientBody, ClientBodyError};
use crate::clock::Moment;
use crate::net::io::{Flow, StallTimer};
use crate::net::listen::OpenRequest;

/// When the last of a body was handed to a backend's connection.
pub(super) type SentAt = Arc<OnceLock<Moment>>;

#[derive(Debug, Default)]
pub struct RequestBody(Option<Box<Streaming>>);

#[derive(Debug)]
struct Streaming {
    source: ClientBody,
    /// Removes the trailers that a client may not set.
    screen: fn(&mut HeaderMap),
    /// Taken from the source and not yet sent.
    ahead: VecDeque<Frame<Bytes>>,
    source_end: Option<Result<(), ClientBodyError>>,
    flow: Flow,
    sent: SentAt,
    request: OpenRequest,
    /// How long the client may send nothing of a body whose length it has stated. Zero is no limit.
    stall_timeout: Duration,
    stall: StallTimer,
    /// How long the backend may take nothing. Zero is no limit.
    send_timeout: Duration,
}

impl RequestBody {
    pub fn new(
        source: ClientBody,
        screen: fn(&mut HeaderMap),
        stall_timeout: Duration,
        request: impl FnOnce() -> OpenRequest,
    ) -> Self {
        Self((!source.is_end_stream()).then(|| {
            Box::new(Streaming {
                source,
                screen,
                ahead: VecDeque::new(),
                source_end: None,
                flow: Flow::default(),
                sent: SentAt::default(),
                request: request(),
                stall_timeout,
                stall: StallTimer::default(),
                send_timeout: stall_timeout,
            })
        }))
    }

    /// Whether the request has no body at all.
    pub fn is_absent(&self) -> bool {
        self.0.is_none()
    }

    /// Whether what had arrived of it was thrown away for want of memory.
    pub fn was_discarded(&self) -> bool {
        self.0.as_ref().is_some_and(|body| matches!(&body.source, ClientBody::Http2(inbox) if inbox.was_discarded()))
    }

    /// Limits how long the backend may take none of the body. Zero is no limit.
    pub fn set_send_timeout(&mut self, timeout: Duration) {
        if let Some(body) = &mut self.0 {
            body.send_timeout = timeout;
        }
    }

    pub(super) fn send_timeout(&self) -> Duration {
        self.0.as_ref().map_or(Duration::ZERO, |body| body.send_timeout)
    }

    pub(super) fn sent_at(&self) -> Option<SentAt> {
        self.0.as_ref().map(|body| Arc::clone(&body.sent))
    }

    /// Ready once the chunks that were taken have been written.
    pub(super) fn poll_written(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.0.as_ref().map_or(Poll::Ready(()), |body| body.flow.poll_ready(cx))
    }

    /// Takes in one more piece before there is anywhere to send it. Gives its size, or `None` at the end.
    pub fn poll_read_ahead(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<usize>, ClientBodyError>> {
        let Some(body) = &mut self.0 else { return Poll::Ready(Ok(None)) };
        let frame = ready!(body.poll_source(cx)).transpose()?;
        Poll::Ready(Ok(frame.map(|frame| {
            // A copy, so that a few bytes do not keep a whole read buffer.
            let frame = frame.map_data(|data| Bytes::copy_from_slice(&data));
            let size = frame.data_ref().map_or(0, Bytes::len) + 2 * size_of::<Frame<Bytes>>();
            body.ahead.push_back(frame);
            size
        })))
    }

    /// Returns what a backend was sent and refused.
    pub(super) fn put_back(&mut self, frames: Vec<Frame<Bytes>>) {
        if let Some(body) = &mut self.0 {
            body.sent = SentAt::default();
            frames.into_iter().rev().for_each(|frame| body.ahead.push_front(frame));
        }
    }
}

impl Streaming {
    fn poll_source(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, ClientBodyError>>> {
        if self.source_end.is_none() {
            match ready!(Pin::new(&mut self.source).poll_frame(cx)) {
                Some(Ok(mut frame)) => {
                    if let Some(trailers) = frame.trailers_mut() {
                        (self.screen)(trailers);
                    }
                    if frame.is_trailers() || self.source.is_end_stream() {
                        self.source_end = Some(Ok(()));
                    }
                    return Poll::Ready(Some(Ok(frame)));
                }
                Some(Err(error)) => self.source_end = Some(Err(error)),
                None => self.source_end = Some(Ok(())),
            }
        }
        // An error stays, so that a body cut short never reads as one that ended.
        Poll::Ready(self.source_end.and_then(Result::err).map(Err))
    }

    fn is_over(&self) -> bool {
        self.ahead.is_empty() && self.source_end == Some(Ok(()))
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = ClientBodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, ClientBodyError>>> {
        let Some(body) = &mut self.0 else { return Poll::Ready(None) };
        ready!(body.flow.poll_ready(cx));
        let polled = match body.ahead.pop_front() {
            Some(frame) => Poll::Ready(Some(Ok(frame))),
            None => body.poll_source(cx),
        };
        // A body of unknown length may be a stream that has nothing to say for now.
        if polled.is_ready() {
            body.stall.note_progress();
        } else if body.source.size_hint().lower() > 0 {
            ready!(body.stall.poll(cx, body.stall_timeout, None));
            body.source_end = Some(Err(ClientBodyError::Broken));
            return Poll::Ready(Some(Err(ClientBodyError::Broken)));
        }
        let frame = ready!(polled).transpose()?;
        if body.is_over() {
            body.sent.get_or_init(Moment::now);
            return Poll::Ready(frame.map(Ok));
        }
        Poll::Ready(frame.map(|frame| Ok(frame.map_data(|data| body.flow.lend(data)))))
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(|body| body.is_over())
    }

    fn size_hint(&self) -> SizeHint {
        let Some(body) = &self.0 else { return SizeHint::with_exact(0) };
        let ahead: usize = body.ahead.iter().filter_map(Frame::data_ref).map(Bytes::len).sum();
        body.source.size_hint().exact().map_or_else(SizeHint::new, |rest| SizeHint::with_exact(rest + ahead as u64))
    }
}

impl Drop for Streaming {
    fn drop(&mut self) {
        self.sent.get_or_init(Moment::now);
        if self.source_end != Some(Ok(())) {
            self.request.leave_body_unread();
        }
    }
}
