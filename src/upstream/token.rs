//! Names a pod to a client without giving its address away.

use std::fmt;
use std::num::{NonZeroU64, ParseIntError};
use std::str::FromStr;
use std::sync::Arc;

use super::backend::{Backend, State};
use super::peer::{Address, Lease, Peer};
use crate::net::digest::digest;

/// A digest of a pod's address and its Service's secret. Every replica works out the same one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PodToken(NonZeroU64);

/// Unlike a hash map's hash, it is the same in every process and every release.
pub fn short_digest(text: &str) -> u64 {
    digest([text]).first_chunk().copied().map_or(0, u64::from_be_bytes)
}

impl fmt::Display for PodToken {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:016x}", self.0)
    }
}

impl FromStr for PodToken {
    type Err = Option<ParseIntError>;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        NonZeroU64::new(u64::from_str_radix(text, 16)?).map(Self).ok_or(None)
    }
}

impl State {
    fn token_of(&self, peer: &Peer) -> Option<PodToken> {
        let Address::Pod(address) = peer.address else { return None };
        let work_out =
            || NonZeroU64::new(short_digest(&format!("{} {address}", self.secret))).unwrap_or(NonZeroU64::MIN);
        Some(PodToken(*peer.token.get_or_init(work_out)))
    }

    pub(super) fn pod(&self, token: PodToken) -> Option<&Arc<Peer>> {
        self.pods.iter().find(|peer| self.token_of(peer) == Some(token))
    }
}

impl Backend {
    pub fn has_pod(&self, token: PodToken) -> bool {
        self.state.load().pod(token).is_some()
    }

    /// `None` for a lease on the Service's own address.
    pub fn token_of(&self, lease: &Lease) -> Option<PodToken> {
        self.state.load().token_of(&lease.peer)
    }
}
