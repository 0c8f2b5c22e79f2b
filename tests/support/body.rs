//! One body type for clients and pods, whole or streamed.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::HeaderMap;
use http_body::Frame;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use tokio::sync::mpsc;

use super::soon;

pub type Body = UnsyncBoxBody<Bytes, io::Error>;

/// A body of known length.
pub fn full(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync()
}

/// Bytes in which any loss, repeat or swap shows.
pub fn noise(length: usize) -> Bytes {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes.into()
}

/// A body that is written piece by piece, and ends when its sender is dropped.
pub fn body_channel() -> (BodySender, Body) {
    let (sender, receiver) = mpsc::channel(1);
    (BodySender(sender), Channel(receiver).boxed_unsync())
}

/// The next piece of data, or `None` at the body's clean end.
pub async fn next_data(body: &mut Incoming) -> Option<Bytes> {
    loop {
        let frame = soon("a piece of the body", body.frame()).await?;
        match frame.expect("the body broke off").into_data() {
            Ok(data) if !data.is_empty() => return Some(data),
            _ => {}
        }
    }
}

pub struct BodySender(mpsc::Sender<io::Result<Frame<Bytes>>>);

impl BodySender {
    /// Sends data, and tells whether the reader is still there.
    pub async fn send(&self, data: impl Into<Bytes>) -> bool {
        self.0.send(Ok(Frame::data(data.into()))).await.is_ok()
    }

    /// Ends the body with trailers.
    pub async fn finish(self, trailers: HeaderMap) {
        let _ = self.0.send(Ok(Frame::trailers(trailers))).await;
    }

    /// Breaks the body off, as a crash would.
    pub async fn abort(self) {
        let _ = self.0.send(Err(io::Error::other("aborted"))).await;
    }

    /// Returns when the reader has gone.
    pub async fn closed(&self) {
        self.0.closed().await;
    }
}

struct Channel(mpsc::Receiver<io::Result<Frame<Bytes>>>);

impl http_body::Body for Channel {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        self.0.poll_recv(cx)
    }
}
