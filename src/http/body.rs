//! A response's body. It owns its exchange, which is over when the body is.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::StatusCode;
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;

use super::cause::Cause;
use super::exchange::{CLIENT_LEFT, Exchange};
use crate::net::BoxError;
use crate::net::io::Flow;
use crate::upstream::ResponseBody;

pub struct Body {
    source: Source,
    flow: Flow,
    pub(super) exchange: Option<Box<Exchange>>,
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
        Self { source, flow: Flow::default(), exchange: None, sent_as: None, is_over: false }
    }

    pub(super) fn boxed(body: impl http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static) -> Self {
        Self::new(Source::Boxed(body.map_err(Into::into).boxed_unsync()))
    }

    pub(super) fn sent_as(mut self, status: StatusCode) -> Self {
        self.sent_as = Some(status);
        self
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
        let frame = match &mut self.source {
            Source::Whole(bytes) => (!bytes.is_empty()).then(|| Ok(Frame::data(std::mem::take(bytes)))),
            Source::Backend(body) => ready!(Pin::new(body).poll_frame(cx)),
            Source::Boxed(body) => ready!(Pin::new(body).poll_frame(cx)),
        };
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
            exchange.record.status = CLIENT_LEFT;
        }
    }
}
