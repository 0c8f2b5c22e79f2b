//! A client's body on its way to a backend.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use parking_lot::Mutex;

use crate::clock::Moment;
use crate::net::io::Flow;
use crate::net::listen::OpenRequest;
use crate::net::memory::Reservation;

/// How far a backend's connection has got with a body.
#[derive(Debug, Default)]
pub(super) struct Progress {
    /// When it was handed the last of the body.
    pub(super) finished: OnceLock<Moment>,
    /// When it was handed the latest piece. `None` while the client is waited for.
    pub(super) handed: Mutex<Option<Moment>>,
    /// How long it may take to ask for the next piece. Zero is no limit.
    pub(super) timeout: Duration,
}

/// The client's body broke off, or was not valid.
#[derive(Debug, thiserror::Error)]
#[error("the request's body broke off")]
pub struct ClientBodyError;

#[derive(Debug, Default)]
pub struct RequestBody(Option<Box<Streaming>>);

#[derive(Debug)]
struct Streaming {
    source: Incoming,
    /// Removes the trailers that a client may not set.
    screen: fn(&mut HeaderMap),
    /// Taken from the source and not yet sent.
    ahead: VecDeque<Frame<Bytes>>,
    source_end: Option<Result<(), ()>>,
    flow: Flow,
    progress: Arc<Progress>,
    request: OpenRequest,
    memory: Option<Reservation>,
}

impl RequestBody {
    pub fn new(source: Incoming, screen: fn(&mut HeaderMap), request: impl FnOnce() -> OpenRequest) -> Self {
        Self((!source.is_end_stream()).then(|| {
            Box::new(Streaming {
                source,
                screen,
                ahead: VecDeque::new(),
                source_end: None,
                flow: Flow::default(),
                progress: Arc::default(),
                request: request(),
                memory: None,
            })
        }))
    }

    /// Whether the request has no body at all.
    pub fn is_absent(&self) -> bool {
        self.0.is_none()
    }

    pub fn keep_until_sent(&mut self, memory: Reservation) {
        if let Some(body) = &mut self.0 {
            body.memory = Some(memory);
        }
    }

    /// Limits how long the backend may take none of the body. Zero is no limit.
    pub fn set_send_timeout(&mut self, timeout: Duration) {
        if let Some(body) = &mut self.0 {
            body.progress = Arc::new(Progress { timeout, ..Progress::default() });
        }
    }

    pub(super) fn progress(&self) -> Option<Arc<Progress>> {
        self.0.as_ref().map(|body| Arc::clone(&body.progress))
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
            body.progress = Arc::new(Progress { timeout: body.progress.timeout, ..Progress::default() });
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
                Some(Err(_)) => self.source_end = Some(Err(())),
                None => self.source_end = Some(Ok(())),
            }
        }
        // An error stays, so that a body cut short never reads as one that ended.
        Poll::Ready((self.source_end == Some(Err(()))).then_some(Err(ClientBodyError)))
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
        if !body.progress.timeout.is_zero() {
            *body.progress.handed.lock() = polled.is_ready().then(Moment::now);
        }
        let frame = ready!(polled).transpose()?;
        if body.is_over() {
            body.progress.finished.get_or_init(Moment::now);
            body.memory = None;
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
        self.progress.finished.get_or_init(Moment::now);
        if self.source_end != Some(Ok(())) {
            self.request.leave_body_unread();
        }
    }
}
