//! A backend's body on its way to a client. At its end the connection goes back to the pool.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::RecvStream;
use http::Response;
use http::header::CONTENT_LENGTH;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;

use super::http2::OpenStream;
use super::{Lease, Pool, http1};
use crate::net::{BoxError, Client, Shortcut};

#[derive(Debug)]
pub struct ResponseBody {
    source: Source,
    /// Dropped after the source, so that the next in line finds the connection in the pool.
    lease: Option<Lease>,
}

#[derive(Debug)]
enum Source {
    Http1 {
        body: Incoming,
        connection: Option<Box<http1::Connection>>,
        pool: Arc<Pool>,
        shortcut: Option<Box<Shortcut>>,
    },
    Http2 {
        stream: RecvStream,
        remaining: Option<u64>,
        open: OpenStream,
    },
}

impl ResponseBody {
    pub(super) fn http1(
        body: Incoming,
        connection: Box<http1::Connection>,
        lease: Option<Lease>,
        pool: &Arc<Pool>,
    ) -> Self {
        Self {
            source: Source::Http1 { body, connection: Some(connection), pool: Arc::clone(pool), shortcut: None },
            lease,
        }
    }

    pub(super) fn http2(response: Response<RecvStream>, open: OpenStream, lease: Option<Lease>) -> Response<Self> {
        let remaining = response.headers().get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
        response.map(|stream| Self { source: Source::Http2 { stream, remaining, open }, lease })
    }

    /// Says that it goes to this client's connection, and that nothing else will read it.
    pub fn head_for(&mut self, client: &Client) {
        if let Source::Http1 { body, connection: Some(connection), shortcut, .. } = &mut self.source {
            *shortcut = connection.plain_wire().and_then(|wire| client.shortcut_from(wire, body.size_hint().lower()));
        }
    }

    /// For a 101: the connection is no longer HTTP, and the tunnel keeps the place on the pod.
    pub fn into_lease(mut self) -> Option<Lease> {
        self.lease.take()
    }

    fn release(&mut self) {
        match (&mut self.source, self.lease.take()) {
            (Source::Http1 { connection, pool, .. }, Some(lease)) => {
                if let Some(connection) = connection.take() {
                    pool.keep_http1(&lease.peer, connection);
                }
            }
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
            Source::Http1 { body, connection: Some(connection), shortcut, .. } => {
                let polled = connection.poll_frame(body, cx);
                Shortcut::follow(shortcut, cx, &polled, body);
                ready!(polled).transpose()?
            }
            Source::Http1 { body, .. } => ready!(Pin::new(body).poll_frame(cx)).transpose()?,
            Source::Http2 { stream, remaining, .. } => {
                match ready!(stream.poll_data(cx)).transpose().map_err(opaque)? {
                    Some(data) => {
                        // Fails only on a stream that has ended.
                        let _ = stream.flow_control().release_capacity(data.len());
                        *remaining = remaining.map(|remaining| remaining.saturating_sub(data.len() as u64));
                        Some(Frame::data(data))
                    }
                    None => ready!(stream.poll_trailers(cx)).map_err(opaque)?.map(Frame::trailers),
                }
            }
        };
        if frame.as_ref().is_none_or(Frame::is_trailers) || self.is_end_stream() {
            self.release();
        }
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        match &self.source {
            Source::Http1 { body, .. } => body.is_end_stream(),
            Source::Http2 { stream, .. } => stream.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.source {
            Source::Http1 { body, .. } => body.size_hint(),
            Source::Http2 { stream, .. } if stream.is_end_stream() => SizeHint::with_exact(0),
            Source::Http2 { remaining, .. } => remaining.map_or_else(SizeHint::new, SizeHint::with_exact),
        }
    }
}

/// hyper would pass on the backend's own reset code, and `NO_ERROR` would make a cut body look whole.
#[expect(clippy::needless_pass_by_value, reason = "the shape that map_err takes")]
fn opaque(error: h2::Error) -> BoxError {
    error.to_string().into()
}

impl Drop for ResponseBody {
    fn drop(&mut self) {
        // An empty body is never polled.
        if self.lease.is_some() && self.is_end_stream() {
            self.release();
        }
    }
}
