//! Ends a request's wait, or its response's body, at the request's deadline.
//!
//! The body's timer is a task of its own, because hyper does not poll a body whose client has stopped reading.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::task::AtomicWaker;
use http::StatusCode;
use http_body::{Frame, SizeHint};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::clock::Moment;
use crate::http::body::Body;
use crate::http::cause::Cause;
use crate::http::error::Error;
use crate::net::BoxError;

/// Boxed, so that a request without a deadline keeps no room for the timer.
pub fn within<T>(
    deadline: Moment,
    work: impl Future<Output = Result<T, Error>>,
) -> Pin<Box<impl Future<Output = Result<T, Error>>>> {
    Box::pin(tokio::time::timeout_at(deadline.instant(), work).map(|ended| ended.unwrap_or(Err(Error::RequestTimeout))))
}

pub(super) struct Bounded {
    shared: Arc<Shared>,
    _timer: AbortOnDropHandle<()>,
}

struct Shared {
    /// `None` past the deadline.
    body: Mutex<Option<Body>>,
    reader: AtomicWaker,
}

impl Bounded {
    pub(super) fn new(body: Body, deadline: Moment) -> Self {
        let shared = Arc::new(Shared { body: Mutex::new(Some(body)), reader: AtomicWaker::new() });
        let watched = Arc::downgrade(&shared);
        let timer = tokio::spawn(async move {
            tokio::time::sleep_until(deadline.instant()).await;
            let Some(shared) = watched.upgrade() else { return };
            if let Some(mut body) = shared.body.lock().take() {
                body.fail(StatusCode::GATEWAY_TIMEOUT, Cause::RequestTimeout, Error::RequestTimeout.into());
            }
            shared.reader.wake();
        });
        Self { shared, _timer: AbortOnDropHandle::new(timer) }
    }
}

impl http_body::Body for Bounded {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        self.shared.reader.register(cx.waker());
        match &mut *self.shared.body.lock() {
            Some(body) => Pin::new(body).poll_frame(cx),
            None => Poll::Ready(Some(Err(Error::RequestTimeout.into()))),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.shared.body.lock().as_ref().is_some_and(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.shared.body.lock().as_ref().map(Body::size_hint).unwrap_or_default()
    }
}
