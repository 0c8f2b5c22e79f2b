//! What a connection is served with.

use std::convert::Infallible;
use std::time::Duration;

use http::{Request, Response};

use crate::clock::or_never;
use crate::http::body::Body;
use crate::net::memory::Memory;
use crate::upstream::ClientBody;

pub struct Settings {
    /// For a TLS handshake, and for the head of a request. Zero is no limit.
    pub header_timeout: Duration,
    /// Zero is no limit.
    pub idle_timeout: Duration,
    /// For a response that its client does not read. Zero is no limit.
    pub stall_timeout: Duration,
    pub memory: Memory,
}

impl Settings {
    pub(super) fn header_timeout(&self) -> Duration {
        or_never(self.header_timeout)
    }

    pub(super) fn idle_timeout(&self) -> Duration {
        or_never(self.idle_timeout)
    }
}

/// A service for the requests of one connection. It must open each of them on the connection's `Client`.
pub trait HttpService:
    tower::Service<Request<ClientBody>, Response = Response<Body>, Error = Infallible, Future: Send + 'static>
    + Clone
    + Send
    + Sync
    + 'static
{
}

impl<S> HttpService for S where
    S: tower::Service<Request<ClientBody>, Response = Response<Body>, Error = Infallible, Future: Send + 'static>
        + Clone
        + Send
        + Sync
        + 'static
{
}
