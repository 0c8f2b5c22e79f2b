//! A backend connection that belongs to one client connection.
//!
//! NTLM and Negotiate log in the connection and not the request, so such a connection must never serve another client.

use std::sync::Arc;

use parking_lot::Mutex;

use super::http1::{self, Standing};
use super::peer::{Lease, Peer};
use super::transport::Security;

/// The connection closes when this is dropped.
#[derive(Debug, Default)]
pub struct Pinned(Mutex<Option<(Arc<Peer>, Box<http1::Connection>)>>);

impl Pinned {
    pub(super) fn keep(&self, peer: &Arc<Peer>, connection: Box<http1::Connection>) {
        *self.0.lock() = Some((Arc::clone(peer), connection));
    }

    /// Takes the connection if it leads to the same backend as `lease`, and moves the lease to the connection's pod.
    pub(super) fn take(&self, lease: &mut Lease, security: Security) -> Option<Box<http1::Connection>> {
        let (peer, mut connection) = self.0.lock().take()?;
        let is_usable = peer.is_sibling_of(&lease.peer) && !peer.is_retired() && connection.security == security;
        if !is_usable || connection.standing() != Standing::Ready || !connection.is_silent() {
            return None;
        }
        // The login exists only on this pod, so the request goes there even if the pod is at its limit.
        *lease = peer.lease(u32::MAX)?;
        Some(connection)
    }
}
