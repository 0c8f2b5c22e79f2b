//! TLS towards clients and backends.
//!
//! [`Tls`] holds what the process was started with: the protocol's limits and the certificate
//! files. [`Hosts`] holds what routes ask for. A rustls configuration is put together from the two
//! for each handshake, which costs little beside the handshake and leaves nothing to invalidate.

mod acceptor;
mod connector;
mod error;
mod files;
mod host;
mod material;
mod names;
mod options;
mod peer;
mod protocol;
mod session;
mod state;
#[cfg(test)]
mod tests;

pub use acceptor::Acceptor;
pub use connector::{Alpn, BackendTls, Connector};
pub use error::Error;
pub use host::{ClientAuth, HostTls, Hosts};
pub use material::{Identity, Roots, expiry};
pub use names::{CipherSuite, Curve, Version};
pub use options::{DefaultPair, Options};
pub use peer::{PeerAcceptor, PeerIdentity, Standing};
pub use protocol::provider;
pub use session::{Session, Unmet};
pub use state::Tls;
