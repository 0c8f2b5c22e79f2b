//! A backend's body on its way to a client. At its end the connection goes back to the pool.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::Response;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;

use super::http2::OpenStream;
use super::{Lease, Pinned, Pool, http1};
use crate::net::BoxError;
use crate::net::h2::Inbox;

/// Who gets an HTTP/1 connection once its response has ended.
#[derive(Debug)]
pub enum Keeper {
    Pool(Arc<Pool>),
    Client(Arc<Pinned>),
}

#[derive(Debug)]
pub struct ResponseBody {
    source: Source,
    /// Dropped after the source, so that the next in line finds the connection in the pool.
    lease: Option<Lease>,
}

#[derive(Debug)]
enum Source {
    Http1 { body: Incoming, connection: Option<Box<http1::Connection>>, keeper: Keeper },
    Http2 { body: Inbox, open: OpenStream },
}

impl ResponseBody {
    pub(super) fn http1(
        body: Incoming,
        connection: Box<http1::Connection>,
        lease: Option<Lease>,
        keeper: Keeper,
    ) -> Self {
        Self { source: Source::Http1 { body, connection: Some(connection), keeper }, lease }
    }

    pub(super) fn http2(response: Response<Inbox>, open: OpenStream, lease: Option<Lease>) -> Response<Self> {
        response.map(|body| Self { source: Source::Http2 { body, open }, lease })
    }

    /// For a 101: the connection is no longer HTTP, and the tunnel keeps the place on the pod.
    pub fn into_lease(mut self) -> Option<Lease> {
        self.lease.take()
    }

    fn release(&mut self) {
        match (&mut self.source, self.lease.take()) {
            (Source::Http1 { connection, keeper, .. }, Some(lease)) => match (connection.take(), keeper) {
                (Some(connection), Keeper::Pool(pool)) => pool.keep_http1(&lease.peer, connection),
                (Some(connection), Keeper::Client(pinned)) => pinned.keep(&lease.peer, connection),
                (None, _) => {}
            },
            (Source::Http2 { open, .. }, _) => open.let_upload_finish(),
            (Source::Http1 { .. }, None) => {}
        }
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let frame = match &mut self.source {
            Source::Http1 { body, connection: Some(connection), .. } => {
                ready!(connection.poll_frame(body, cx)).transpose()?
            }
            Source::Http1 { body, .. } => ready!(Pin::new(body).poll_frame(cx)).transpose()?,
            Source::Http2 { body, .. } => ready!(Pin::new(body).poll_frame(cx)).transpose()?,
        };
        if frame.as_ref().is_none_or(Frame::is_trailers) || self.is_end_stream() {
            self.release();
        }
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        match &self.source {
            Source::Http1 { body, .. } => body.is_end_stream(),
            Source::Http2 { body, .. } => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.source {
            Source::Http1 { body, .. } => body.size_hint(),
            Source::Http2 { body, .. } => body.size_hint(),
        }
    }
}

impl Drop for ResponseBody {
    fn drop(&mut self) {
        // An empty body is never polled.
        if self.lease.is_some() && self.is_end_stream() {
            self.release();
        }
    }
}
