//! The body of a request as it comes from the client, in either version of HTTP.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;

use crate::net::h2::Inbox;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ClientBodyError {
    /// It broke off, stalled, or was not valid.
    #[error("the request's body broke off")]
    Broken,
    #[error("the request's body was discarded for want of memory")]
    Discarded,
}

#[derive(Debug)]
pub enum ClientBody {
    Http1(Incoming),
    Http2(Inbox),
}

impl Body for ClientBody {
    type Data = Bytes;
    type Error = ClientBodyError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, ClientBodyError>>> {
        match self.get_mut() {
            Self::Http1(body) => Pin::new(body).poll_frame(cx).map_err(|_| ClientBodyError::Broken),
            Self::Http2(body) => Pin::new(&mut *body)
                .poll_frame(cx)
                .map_err(|_| if body.was_discarded() { ClientBodyError::Discarded } else { ClientBodyError::Broken }),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Http1(body) => body.is_end_stream(),
            Self::Http2(body) => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Http1(body) => body.size_hint(),
            Self::Http2(body) => body.size_hint(),
        }
    }
}
