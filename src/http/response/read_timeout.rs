//! Ends a response whose backend has gone silent in the middle of the body.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use tokio::time::{Sleep, sleep};

use crate::net::BoxError;

pub(super) struct ReadTimeout<B> {
    body: B,
    timeout: Duration,
    /// Runs only while the backend is waited for, so that a slow client does not count against it.
    timer: Option<Pin<Box<Sleep>>>,
}

impl<B> ReadTimeout<B> {
    pub(super) fn new(body: B, timeout: Duration) -> Self {
        Self { body, timeout, timer: None }
    }
}

impl<B: Body<Data = Bytes, Error = BoxError> + Unpin> Body for ReadTimeout<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Self { body, timeout, timer } = self.get_mut();
        if let Poll::Ready(frame) = Pin::new(body).poll_frame(cx) {
            *timer = None;
            return Poll::Ready(frame);
        }
        ready!(timer.get_or_insert_with(|| Box::pin(sleep(*timeout))).as_mut().poll(cx));
        Poll::Ready(Some(Err("the backend was silent for longer than the read timeout".into())))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
