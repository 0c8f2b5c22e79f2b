//! TLS towards clients and backends.
//!
//! [`Tls`] holds what the process was started with: the protocol's limits and the certificate
//! files. [`Hosts`] holds what routes ask for. A rustls configuration is put together from the two
//! for each handshake, which costs little beside the handshake and leaves nothing to invalidate.

mod acceptor;
mod connector;
mod files;
mod host;
mod material;
mod protocol;
mod session;
#[cfg(test)]
mod tests;

use std::{path::PathBuf, sync::Arc, time::Duration};

use arc_swap::ArcSwap;

pub use acceptor::Acceptor;
pub use connector::{Alpn, BackendTls, Connector};
pub use host::{ClientAuth, HostTls, Hosts, Unmet};
pub use material::{Identity, Roots};
pub use protocol::{CipherSuite, Curve, Version, provider};
pub use session::Session;

use files::Files;
use protocol::Protocol;

const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

/// Process-wide TLS settings. Versions, suites and curves apply in both directions.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub min_version: Option<Version>,
    pub max_version: Option<Version>,
    /// Limits TLS 1.2 only, as in Go. Empty allows all.
    pub cipher_suites: Vec<CipherSuite>,
    /// In order of preference. Empty allows all.
    pub curves: Vec<Curve>,
    /// Accept any certificate from a backend, unless its route names a CA.
    pub skip_verify: bool,
    /// Folders of CAs to trust for backends, besides the system's.
    pub ca_dirs: Vec<PathBuf>,
    /// `None` when the TLS listener is off.
    pub default_pair: Option<DefaultPair>,
    /// Folders of certificates to choose from by SNI.
    pub store_dirs: Vec<PathBuf>,
}

/// The certificate for clients that ask for no name, or for one that has no other.
#[derive(Clone, Debug)]
pub struct DefaultPair {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// Whether start-up fails when neither file exists.
    pub required: bool,
}

/// Why TLS cannot start. The text never holds key material.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// The process's TLS state. Cheap to clone.
#[derive(Clone)]
pub struct Tls(Arc<Shared>);

struct Shared {
    options: Options,
    protocol: Protocol,
    files: ArcSwap<Files>,
}

impl Tls {
    /// Checks the options and reads the files that they name.
    pub fn load(options: Options) -> Result<Self, Error> {
        let protocol = Protocol::new(&options)?;
        let files = ArcSwap::from_pointee(Files::load(&options)?);
        Ok(Self(Arc::new(Shared { options, protocol, files })))
    }

    /// The server side, which follows `hosts` as it is swapped.
    pub fn acceptor(&self, hosts: Arc<ArcSwap<Hosts>>) -> Result<Acceptor, Error> {
        Acceptor::new(self.clone(), hosts)
    }

    /// The client side. The system's roots are read when it first needs them.
    pub fn connector(&self) -> Connector {
        Connector::new(self.clone())
    }

    /// Follows changes to the files for ever. It does blocking I/O, so keep it off the workers.
    pub async fn watch(self) {
        let options = &self.0.options;
        if options.default_pair.is_none() && options.store_dirs.is_empty() && options.ca_dirs.is_empty() {
            return std::future::pending().await;
        }
        loop {
            tokio::time::sleep(RELOAD_INTERVAL).await;
            self.reload();
        }
    }

    fn reload(&self) {
        if let Some(files) = self.0.files.load().reload(&self.0.options) {
            self.0.files.store(Arc::new(files));
            tracing::info!("certificate files reloaded");
        }
    }
}

impl std::fmt::Debug for Tls {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Tls").field(&self.0.options).finish()
    }
}
