//! A stream of server-sent events that stops counting while it carries only comments.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::HeaderMap;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http_body::Frame;

use crate::http::body::Body;
use crate::net::BoxError;
use crate::wake::IdleCount;

pub(super) fn is_event_stream(headers: &HeaderMap) -> bool {
    let media_type = headers.get(CONTENT_TYPE).and_then(|value| value.as_bytes().split(|byte| *byte == b';').next());
    media_type.is_some_and(|name| name.trim_ascii().eq_ignore_ascii_case(b"text/event-stream"))
}

/// Where the bytes so far have ended.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    LineStart,
    Comment,
    Field,
    /// The stream is compressed, so any byte may be payload.
    Unknown,
}

pub(super) struct EventStream {
    inner: Body,
    count: IdleCount,
    place: Place,
}

impl EventStream {
    pub fn new(inner: Body, headers: &HeaderMap, count: IdleCount) -> Self {
        let place = if headers.contains_key(CONTENT_ENCODING) { Place::Unknown } else { Place::LineStart };
        Self { inner, count, place }
    }

    /// Returns whether any of the bytes belong to a field of an event.
    fn scan(&mut self, bytes: &[u8]) -> bool {
        bytes.iter().fold(false, |has_payload, byte| {
            self.place = match (self.place, byte) {
                (Place::Unknown, _) => Place::Unknown,
                (_, b'\r' | b'\n') => Place::LineStart,
                (Place::LineStart, b':') | (Place::Comment, _) => Place::Comment,
                _ => Place::Field,
            };
            has_payload || matches!(self.place, Place::Field | Place::Unknown)
        })
    }
}

impl http_body::Body for EventStream {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        match Pin::new(&mut self.inner).poll_frame(cx) {
            Poll::Pending => self.count.poll_asleep(cx).map(|()| None),
            // A pod that is scaled away may simply die. No event is lost, because the stream was idle.
            Poll::Ready(Some(Err(_))) if self.count.is_idle() => Poll::Ready(None),
            Poll::Ready(Some(Ok(frame))) => {
                if frame.data_ref().is_some_and(|data| self.scan(data)) {
                    self.count.note_payload();
                }
                Poll::Ready(Some(Ok(frame)))
            }
            end @ Poll::Ready(_) => end,
        }
    }
}
