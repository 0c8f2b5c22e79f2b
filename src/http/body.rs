//! A response's body. It owns its exchange, which is over when the body is.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::StatusCode;
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;

use super::cause::Cause;
use super::exchange::{CLIENT_LEFT, Exchange};
use crate::net::BoxError;
use crate::net::io::{Flow, StallTimer};
use crate::upstream::ResponseBody;
use crate::wake::{Pass, Ticket};

pub struct Body {
    source: Source,
    flow: Flow,
    /// Times a wait for the backend.
    silence: StallTimer,
    pub(super) exchange: Option<Box<Exchange>>,
    /// For a body that wraps the one with the exchange: that exchange's ticket.
    pub(super) inner_ticket: Option<Arc<Ticket>>,
    /// The status on the wire, where that is not the one to record: gRPC errors travel as 200.
    pub(super) sent_as: Option<StatusCode>,
    is_over: bool,
}

enum Source {
    Whole(Bytes),
    Backend(ResponseBody),
    Boxed(UnsyncBoxBody<Bytes, BoxError>),
}

impl Body {
    fn new(source: Source) -> Self {
        Self {
            source,
            flow: Flow::default(),
            silence: StallTimer::default(),
            exchange: None,
            inner_ticket: None,
            sent_as: None,
            is_over: false,
        }
    }

    pub(super) fn boxed(body: impl http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static) -> Self {
        Self::new(Source::Boxed(body.map_err(Into::into).boxed_unsync()))
    }

    pub(super) fn sent_as(mut self, status: StatusCode) -> Self {
        self.sent_as = Some(status);
        self
    }

    /// Ready once the chunks that were taken have been written.
    pub(super) fn poll_written(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.flow.poll_ready(cx)
    }

    /// Takes the body out if it is the backend's, as it came.
    pub(super) fn take_backend(&mut self) -> Option<ResponseBody> {
        match std::mem::replace(&mut self.source, Source::Whole(Bytes::new())) {
            Source::Backend(body) => Some(body),
            other => {
                self.source = other;
                None
            }
        }
    }

    /// Resolves if the body has to end early, because its room is needed for another route.
    pub(super) fn poll_evicted(&mut self, cx: &mut Context<'_>) -> Poll<BoxError> {
        let pass = self.exchange.as_ref().and_then(|exchange| exchange.limits.pass.as_ref());
        let ticket = pass.map(Pass::ticket).or(self.inner_ticket.as_ref());
        let why = ready!(ticket.map_or(Poll::Pending, |ticket| ticket.poll_evicted(cx)));
        Poll::Ready(self.fail(StatusCode::SERVICE_UNAVAILABLE, Cause::Evicted, why.into()))
    }

    /// Resolves if the backend has been silent for too long. Unless the route has a read timeout, only a body of known
    /// length can be late, because any other may be a stream that has nothing to say for now.
    fn poll_too_silent(&mut self, cx: &mut Context<'_>) -> Poll<BoxError> {
        let Some(exchange) = &self.exchange else { return Poll::Pending };
        let by_default = || (self.size_hint().lower() > 0).then(|| exchange.session.options().capacity.stall_timeout);
        let Some(timeout) = exchange.limits.read_timeout.or_else(by_default) else { return Poll::Pending };
        let stalled = ready!(self.silence.poll(cx, timeout, None));
        Poll::Ready(self.fail(StatusCode::GATEWAY_TIMEOUT, Cause::Stalled, stalled.into()))
    }

    #[cold]
    pub(super) fn fail(&mut self, status: StatusCode, cause: Cause, error: BoxError) -> BoxError {
        self.is_over = true;
        if let Some(exchange) = &mut self.exchange {
            let record = &mut exchange.record;
            (record.status, record.cause) = (status, Some(cause));
            tracing::debug!(route = record.route_key(), cause = cause.label(), %error, "a response was cut short");
        }
        error
    }
}

impl From<Bytes> for Body {
    fn from(bytes: Bytes) -> Self {
        Self::new(Source::Whole(bytes))
    }
}

impl From<ResponseBody> for Body {
    fn from(body: ResponseBody) -> Self {
        Self::new(Source::Backend(body))
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        ready!(self.flow.poll_ready(cx));
        let polled = match &mut self.source {
            Source::Whole(bytes) => Poll::Ready((!bytes.is_empty()).then(|| Ok(Frame::data(std::mem::take(bytes))))),
            Source::Backend(body) => Pin::new(body).poll_frame(cx),
            Source::Boxed(body) => Pin::new(body).poll_frame(cx),
        };
        let Poll::Ready(frame) = polled else {
            if let Poll::Ready(error) = self.poll_evicted(cx) {
                return Poll::Ready(Some(Err(error)));
            }
            return self.poll_too_silent(cx).map(|error| Some(Err(error)));
        };
        self.silence.note_progress();
        Poll::Ready(match frame {
            Some(Ok(frame)) if frame.is_data() && !self.is_end_stream() => {
                Some(Ok(frame.map_data(|data| self.flow.lend(data))))
            }
            Some(Err(error)) => Some(Err(self.fail(StatusCode::BAD_GATEWAY, Cause::BackendClosed, error))),
            last => {
                self.is_over = true;
                last
            }
        })
    }

    fn is_end_stream(&self) -> bool {
        match &self.source {
            Source::Whole(bytes) => bytes.is_empty(),
            Source::Backend(body) => body.is_end_stream(),
            Source::Boxed(body) => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.source {
            Source::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Source::Backend(body) => body.size_hint(),
            Source::Boxed(body) => body.size_hint(),
        }
    }
}

impl Drop for Body {
    fn drop(&mut self) {
        // hyper stops polling once it has written as much as `Content-Length` said.
        let is_whole = self.is_over || self.is_end_stream() || self.size_hint().exact() == Some(0);
        if let Some(exchange) = self.exchange.as_mut().filter(|_| !is_whole) {
            let is_evicted = exchange.limits.pass.as_ref().is_some_and(|pass| pass.ticket().is_evicted());
            let record = &mut exchange.record;
            if is_evicted {
                (record.status, record.cause) = (StatusCode::SERVICE_UNAVAILABLE, Some(Cause::Evicted));
            } else {
                record.status = CLIENT_LEFT;
            }
        }
    }
}
