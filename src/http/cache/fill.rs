//! Stores a body while it streams to the client.
//!
//! A task reads ahead of the client, up to the largest object, so that a slow client does not delay
//! the requests that wait for the same reply. Past that size it hands the body back.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use tokio::sync::mpsc;

use super::budget::{Budget, CHUNK_OVERHEAD};
use crate::net::BoxError;

/// How many chunks a body may have whatever their size. Beyond it, their overhead counts as size.
const FREE_CHUNKS: usize = 1024;

enum Piece<B: Body> {
    Frame(Result<Frame<Bytes>, B::Error>),
    /// What is left of the body.
    Rest(B),
    End,
}

/// How reading a body ended.
pub(super) enum Filled {
    Whole(Vec<Bytes>),
    /// Too large, with trailers, or there is no room.
    Unstorable,
    /// The backend or the client broke off.
    Interrupted,
}

pub(super) struct Bounds {
    pub budget: Arc<Budget>,
    pub max_size: usize,
    /// From `Content-Length`.
    pub length: Option<usize>,
}

/// The client's side of a body that is being stored.
pub(super) struct Filling<B: Body> {
    /// Bounded by the budget and the largest object.
    pieces: mpsc::UnboundedReceiver<Piece<B>>,
    rest: Option<B>,
    remaining: Option<usize>,
}

/// Calls `done` before the client can see the end of the body, so that its next request finds the copy.
pub(super) fn start<B>(body: B, bounds: Bounds, done: impl FnOnce(Filled) + Send + 'static) -> Filling<B>
where
    B: Body<Data = Bytes, Error: Send> + Send + Unpin + 'static,
{
    let (sender, pieces) = mpsc::unbounded_channel();
    let remaining = bounds.length;
    tokio::spawn(async move {
        let mut body = body;
        let (filled, last) = read_ahead(&mut body, &bounds, &sender).await;
        done(filled);
        let rest = if matches!(last, Some(Ok(_))) { Piece::Rest(body) } else { Piece::End };
        // A client that has left needs nothing more.
        for piece in last.into_iter().map(Piece::Frame).chain([rest]) {
            drop(sender.send(piece));
        }
    });
    Filling { pieces, rest: None, remaining }
}

/// Also gives the frame that ended it, which is not sent yet.
async fn read_ahead<B: Body<Data = Bytes> + Unpin>(
    body: &mut B,
    bounds: &Bounds,
    client: &mpsc::UnboundedSender<Piece<B>>,
) -> (Filled, Option<Result<Frame<Bytes>, B::Error>>) {
    let (mut chunks, mut size) = (Vec::new(), 0);
    loop {
        let next = tokio::select! {
            next = body.frame() => next,
            () = client.closed() => return (Filled::Interrupted, None),
        };
        let frame = match next {
            Some(Ok(frame)) => frame,
            None if bounds.length.is_none_or(|length| length == size) => return (Filled::Whole(chunks), None),
            None | Some(Err(_)) => return (Filled::Interrupted, next),
        };
        size += frame.data_ref().map_or(0, Bytes::len);
        let fits = size + chunks.len().saturating_sub(FREE_CHUNKS) * CHUNK_OVERHEAD <= bounds.max_size;
        let Some(copy) = frame.data_ref().filter(|_| fits).and_then(|data| bounds.budget.copy(data)) else {
            return (Filled::Unstorable, Some(Ok(frame)));
        };
        chunks.push(copy.clone());
        if bounds.length == Some(size) {
            return (Filled::Whole(chunks), Some(Ok(Frame::data(copy))));
        }
        drop(client.send(Piece::Frame(Ok(Frame::data(copy)))));
    }
}

impl<B: Body<Data = Bytes> + Unpin> Body for Filling<B>
where
    B::Error: Into<BoxError>,
{
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let this = &mut *self;
        let next = loop {
            if let Some(rest) = &mut this.rest {
                break ready!(Pin::new(rest).poll_frame(cx));
            }
            match ready!(this.pieces.poll_recv(cx)) {
                Some(Piece::Frame(frame)) => break Some(frame),
                Some(Piece::Rest(rest)) => this.rest = Some(rest),
                Some(Piece::End) => break None,
                None => return Poll::Ready(Some(Err("the reply was abandoned".into()))),
            }
        };
        if let (Some(remaining), Some(Ok(frame))) = (&mut this.remaining, &next) {
            *remaining = remaining.saturating_sub(frame.data_ref().map_or(0, Bytes::len));
        }
        Poll::Ready(next.map(|frame| frame.map_err(Into::into)))
    }

    fn size_hint(&self) -> SizeHint {
        self.remaining.map_or_else(SizeHint::new, |remaining| SizeHint::with_exact(remaining as u64))
    }
}
