//! How a request must travel to its backend, and why a connection could not be made.

use std::io;

use super::dialer::TcpError;
use super::remote::Setback;
use super::{Prohibited, RemoteFailure};
use crate::net::tls::{Alpn, BackendTls};

#[derive(Clone, Copy, Debug)]
pub struct Transport<'a> {
    /// The name to verify, and the route's own settings. `None` means no TLS.
    pub tls: Option<(&'a str, Option<&'a BackendTls>)>,
    /// `Either` needs TLS, whose handshake then decides.
    pub versions: Alpn,
    /// For a backend whose addresses a tenant has chosen: that tenant's namespace.
    pub chosen_by: Option<&'a str>,
    /// The backend is in another cluster.
    pub is_remote: bool,
}

/// What a pooled connection must have in common with a request. The name to verify is fixed by the peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Security {
    Plain,
    Tls,
    CustomTls(u64),
}

impl Transport<'_> {
    pub(super) fn security(&self) -> Security {
        match self.tls {
            None => Security::Plain,
            Some((_, None)) => Security::Tls,
            Some((_, Some(custom))) => Security::CustomTls(custom.id()),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum DialError {
    /// It is worth trying again, on this pod or another.
    #[error(transparent)]
    Refused(#[from] io::Error),
    /// The peer is no longer an endpoint.
    #[error("the pod is gone")]
    Gone,
    #[error(transparent)]
    Prohibited(#[from] Prohibited),
    #[error("TLS: {0}")]
    Tls(io::Error),
    #[error("HTTP/2: {0}")]
    NotHttp2(h2::Error),
    /// The backend is in another cluster, and waiting has not helped or would not.
    #[error(transparent)]
    Remote(Box<RemoteFailure>),
}

impl From<TcpError> for DialError {
    fn from(error: TcpError) -> Self {
        match error {
            TcpError::Failed(error) => Self::Refused(error),
            TcpError::Prohibited(why) => Self::Prohibited(why),
        }
    }
}

impl From<Setback> for DialError {
    fn from(setback: Setback) -> Self {
        match setback {
            Setback::Brief(failure) => Self::Refused(io::Error::other(failure)),
            Setback::Lasting(failure) => Self::Remote(failure.into()),
        }
    }
}
