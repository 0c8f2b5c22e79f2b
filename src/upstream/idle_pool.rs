//! One worker's open connections to one peer.

use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;

use super::{http1, http2};

/// Only the removal of the peer takes its lock from another thread.
#[derive(Debug, Default)]
pub(super) struct IdlePool {
    pub(super) connections: Mutex<Connections>,
    /// Held while dialling what may be HTTP/2, where one connection can serve everyone who waits.
    pub(super) dialling: tokio::sync::Mutex<()>,
    /// The peer chose HTTP/1.1 in its last TLS handshake.
    pub(super) chose_http1: AtomicBool,
}

#[derive(Debug, Default)]
pub(super) struct Connections {
    /// These are idle, and the most recently used is last.
    #[expect(clippy::vec_box, reason = "a connection is boxed for its whole life, to move cheaply")]
    pub(super) http1: Vec<Box<http1::Connection>>,
    /// These stay here while they are in use.
    pub(super) http2: Vec<http2::Connection>,
    /// Whether the worker's sweeper knows of this peer.
    pub(super) is_listed: bool,
}

impl IdlePool {
    pub(super) fn clear(&self) {
        let mut connections = self.connections.lock();
        connections.http1.clear();
        connections.http2.clear();
    }
}
