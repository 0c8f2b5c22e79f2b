//! A response's body. It owns its exchange, which is over when the body is.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{Response, StatusCode, Version};
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;

use super::deadline::Bounded;
use super::exchange::{CLIENT_LEFT, Exchange};
use super::read_timeout::ReadTimeout;
use crate::net::{BoxError, Flow};
use crate::upstream::ResponseBody;

pub struct Body {
    source: Source,
    flow: Flow,
    exchange: Option<Box<Exchange>>,
    /// The status on the wire, where that is not the one to record: gRPC errors travel as 200.
    sent_as: Option<StatusCode>,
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

    /// For a 101, whose backend connection goes on as a tunnel.
    pub(super) fn take_backend(&mut self) -> Option<ResponseBody> {
        match std::mem::replace(&mut self.source, Source::Whole(Bytes::new())) {
            Source::Backend(body) => Some(body),
            _ => None,
        }
    }

    /// Hands the exchange to the response's body.
    pub(super) fn conclude(response: &mut Response<Self>, mut exchange: Box<Exchange>) {
        exchange.status = if exchange.cause == "request_body" { CLIENT_LEFT } else { response.status() };
        exchange.forget_request();
        // hyper would answer in the backend's version.
        *response.version_mut() = Version::HTTP_11;
        if let Some(status) = response.body().sent_as {
            *response.status_mut() = status;
        }
        let body = response.body_mut();
        if let Source::Backend(backend) = &mut body.source
            && !exchange.is_internal()
        {
            backend.head_for(&exchange.session.client);
        }
        if !exchange.read_timeout.is_zero()
            && matches!(body.source, Source::Backend(_))
            && let Some(backend) = body.take_backend()
        {
            body.source = Source::Boxed(ReadTimeout::new(backend, exchange.read_timeout).boxed_unsync());
        }
        let deadline = exchange.deadline().filter(|_| !body.is_end_stream());
        body.exchange = Some(exchange);
        if let Some(deadline) = deadline {
            *body = Self::boxed(Bounded::new(std::mem::replace(body, Bytes::new().into()), deadline));
        }
    }

    #[cold]
    pub(super) fn fail(&mut self, status: StatusCode, cause: &'static str, error: BoxError) -> BoxError {
        self.is_over = true;
        if let Some(exchange) = &mut self.exchange {
            (exchange.status, exchange.cause) = (status, cause);
            tracing::debug!(route = exchange.route_key(), cause, %error, "a response was cut short");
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
            Some(Err(error)) => Some(Err(self.fail(StatusCode::BAD_GATEWAY, "backend_closed", error))),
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
            exchange.status = CLIENT_LEFT;
        }
    }
}
