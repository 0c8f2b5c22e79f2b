//! A stored reply, and the answers made from it.

use std::{
    convert::Infallible,
    ops::Range,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::SystemTime,
};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode, header};
use http_body::{Body, Frame, SizeHint};

use super::{
    budget::CHUNK_OVERHEAD,
    directives::{date, members},
    freshness::Freshness,
    key::Key,
};

/// What an entry takes beside its headers and body, and a header beside its text.
const ENTRY_OVERHEAD: usize = 512;
const HEADER_OVERHEAD: usize = 160;

/// Headers about one exchange, which a copy must not repeat. Hop-by-hop ones never get here.
const NOT_STORED: [&str; 3] = ["content-length", "proxy-authentication-info", "x-keda-http-cold-start"];

#[derive(Debug)]
pub(super) struct Entry {
    pub vary: Box<[HeaderName]>,
    pub variant: Key,
    pub freshness: Freshness,
    pub reply: Reply,
}

impl Entry {
    /// As [`Reply::answer`], with the reply's age.
    pub fn answer(&self, request: &HeaderMap, head_only: bool) -> Response<Stored> {
        let mut response = self.reply.answer(request, head_only);
        response.headers_mut().insert(header::AGE, self.freshness.age().as_secs().into());
        response
    }
}

#[derive(Clone, Debug)]
pub(super) struct Reply {
    pub status: StatusCode,
    pub headers: Box<[(HeaderName, HeaderValue)]>,
    pub chunks: Arc<[Bytes]>,
}

impl Reply {
    /// A reply without its body yet. Values are copied, as the originals pin a connection's read buffer.
    pub fn new(status: StatusCode, headers: &HeaderMap) -> Self {
        let copies = headers
            .iter()
            .filter(|(name, _)| !NOT_STORED.contains(&name.as_str()))
            .filter_map(|(name, value)| Some((name.clone(), HeaderValue::from_bytes(value.as_bytes()).ok()?)));
        let date = (!headers.contains_key(header::DATE)).then(|| httpdate::fmt_http_date(SystemTime::now()));
        let date = date.and_then(|date| Some((header::DATE, HeaderValue::try_from(date).ok()?)));
        Self { status, headers: copies.chain(date).collect(), chunks: Arc::default() }
    }

    pub fn weight(&self) -> usize {
        let headers = self.headers.iter().map(|(name, value)| name.as_str().len() + value.len() + HEADER_OVERHEAD);
        ENTRY_OVERHEAD + headers.chain(self.chunks.iter().map(|chunk| chunk.len() + CHUNK_OVERHEAD)).sum::<usize>()
    }

    pub fn header(&self, wanted: &HeaderName) -> Option<&HeaderValue> {
        self.headers.iter().find_map(|(name, value)| (name == wanted).then_some(value))
    }

    /// The stored headers as a 304 updates them (RFC 9111, section 3.2).
    pub fn updated_headers(&self, update: &HeaderMap) -> HeaderMap {
        // These describe the stored bytes, which a 304 does not change.
        let fixed = |name: &HeaderName| {
            matches!(name.as_str(), "content-encoding" | "content-range" | "content-md5" | "content-digest" | "etag")
        };
        let outdated = |name: &HeaderName| [header::AGE, header::DATE].contains(name) || update.contains_key(name);
        let kept = self.headers.iter().filter(|(name, _)| fixed(name) || !outdated(name)).cloned();
        let new = update.iter().filter(|(name, _)| !fixed(name)).map(|(name, value)| (name.clone(), value.clone()));
        kept.chain(new).collect()
    }

    /// The answer to a GET or HEAD with the `request` headers, heeding its conditions and a single range.
    pub fn answer(&self, request: &HeaderMap, head_only: bool) -> Response<Stored> {
        let mut headers: HeaderMap = self.headers.iter().cloned().collect();
        let length = self.chunks.iter().map(Bytes::len).sum();
        let (mut status, mut range) = (self.status, 0..length);

        if status.is_success() && is_unmodified(request, &headers) {
            (status, range) = (StatusCode::NOT_MODIFIED, 0..0);
            for name in [header::CONTENT_TYPE, header::CONTENT_ENCODING, header::CONTENT_LANGUAGE] {
                headers.remove(name);
            }
        } else if status != StatusCode::NO_CONTENT {
            if status == StatusCode::OK
                && !head_only
                && let Some(part) = wanted_range(request, &headers, length)
                && let Ok(value) = HeaderValue::try_from(format!("bytes {}-{}/{length}", part.start, part.end - 1))
            {
                headers.insert(header::CONTENT_RANGE, value);
                (status, range) = (StatusCode::PARTIAL_CONTENT, part);
            }
            headers.insert(header::CONTENT_LENGTH, range.len().into());
        }

        let remaining = if head_only { 0 } else { range.len() };
        let mut response = Response::new(Stored { chunks: self.chunks.clone(), next: 0, skip: range.start, remaining });
        *response.status_mut() = status;
        *response.headers_mut() = headers;
        response
    }
}

fn is_unmodified(request: &HeaderMap, stored: &HeaderMap) -> bool {
    fn opaque(tag: &[u8]) -> &[u8] {
        tag.strip_prefix(b"W/").unwrap_or(tag)
    }
    if request.contains_key(header::IF_NONE_MATCH) {
        let current = stored.get(header::ETAG).map(|tag| opaque(tag.as_bytes()));
        return members(request, &header::IF_NONE_MATCH).any(|tag| tag == b"*" || Some(opaque(tag)) == current);
    }
    date(request, &header::IF_MODIFIED_SINCE).is_some_and(|since| {
        date(stored, &header::LAST_MODIFIED)
            .or_else(|| date(stored, &header::DATE))
            .is_some_and(|modified| modified <= since)
    })
}

/// One satisfiable range. For any other request the whole body is a correct answer.
fn wanted_range(request: &HeaderMap, stored: &HeaderMap, length: usize) -> Option<Range<usize>> {
    let (first, last) = request.get(header::RANGE)?.to_str().ok()?.strip_prefix("bytes=")?.split_once('-')?;
    if let Some(condition) = request.get(header::IF_RANGE) {
        let matches = [header::ETAG, header::LAST_MODIFIED].iter().any(|name| stored.get(name) == Some(condition));
        if !matches || condition.as_bytes().starts_with(b"W/") {
            return None;
        }
    }
    let range = match (first, last) {
        ("", suffix) => length.saturating_sub(suffix.parse().ok()?)..length,
        (first, "") => first.parse().ok()?..length,
        (first, last) => first.parse().ok()?..last.parse::<usize>().ok()?.saturating_add(1).min(length),
    };
    (!range.is_empty()).then_some(range)
}

/// The body of an answer from the cache.
#[derive(Debug, Default)]
pub struct Stored {
    chunks: Arc<[Bytes]>,
    next: usize,
    skip: usize,
    remaining: usize,
}

impl Body for Stored {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let this = &mut *self;
        while let Some(chunk) = this.chunks.get(this.next).filter(|_| this.remaining > 0) {
            this.next += 1;
            let start = this.skip.min(chunk.len());
            let end = chunk.len().min(start + this.remaining);
            this.skip -= start;
            this.remaining -= end - start;
            if start < end {
                return Poll::Ready(Some(Ok(Frame::data(chunk.slice(start..end)))));
            }
        }
        Poll::Ready(None)
    }

    fn is_end_stream(&self) -> bool {
        self.remaining == 0
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.remaining as u64)
    }
}
