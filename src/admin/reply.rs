//! The answers of the admin, metrics and probe ports.

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use http::header::{CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, Response, StatusCode};
use http_body::{Body, Frame};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{Full, StreamBody};

const CHUNK_BYTES: usize = 16 << 10;

pub type Reply = Response<UnsyncBoxBody<Bytes, Infallible>>;

pub fn text(status: StatusCode, body: impl Into<Bytes>) -> Reply {
    let mut reply = whole("text/plain; charset=utf-8", body);
    *reply.status_mut() = status;
    reply
}

pub fn not_found() -> Reply {
    text(StatusCode::NOT_FOUND, "not found\n")
}

pub fn whole(content_type: &'static str, body: impl Into<Bytes>) -> Reply {
    ok(content_type, Full::new(body.into()))
}

/// Sends each item as it comes.
pub fn stream(content_type: &'static str, items: impl Stream<Item = Bytes> + Send + 'static) -> Reply {
    ok(content_type, StreamBody::new(items.map(|item| Ok(Frame::data(item)))))
}

/// Sends a long answer as the client takes it, and lets other tasks run between its chunks.
pub fn chunks(content_type: &'static str, chunks: impl Stream<Item = Bytes> + Send + 'static) -> Reply {
    let paced = chunks.then(|chunk| async {
        tokio::task::yield_now().await;
        chunk
    });
    stream(content_type, paced)
}

/// JSON in chunks: `head`, then each item as `write` puts it, with commas between, then `tail`.
pub fn json_items<T: Send + 'static>(
    head: Vec<u8>,
    items: Vec<T>,
    tail: &'static str,
    write: impl Fn(&mut Vec<u8>, T) -> serde_json::Result<()> + Send + 'static,
) -> Reply {
    let mut items = items.into_iter();
    let mut next = Some(head);
    let parts = std::iter::from_fn(move || {
        let mut chunk = next.take()?;
        while let Some(item) = items.next() {
            // An answer that stops short does not parse, so it cannot pass for a whole one.
            write(&mut chunk, item).ok()?;
            if items.len() > 0 {
                chunk.push(b',');
            }
            if chunk.len() >= CHUNK_BYTES {
                next = Some(Vec::new());
                return Some(chunk.into());
            }
        }
        chunk.extend(tail.as_bytes());
        Some(chunk.into())
    });
    chunks("application/json", futures_util::stream::iter(parts))
}

fn ok(content_type: &'static str, body: impl Body<Data = Bytes, Error = Infallible> + Send + 'static) -> Reply {
    let mut reply = Response::new(UnsyncBoxBody::new(body));
    let headers = reply.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    reply
}
