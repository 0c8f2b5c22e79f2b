//! Optional TLS for the gRPC port, from files that may be replaced while it runs.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use arc_swap::ArcSwap;
use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;
use tokio_util::task::AbortOnDropHandle;

use crate::net::BoxError;
use crate::net::tls::{self, Acceptor, ClientAuth, DefaultPair, HostTls, Hosts, Roots, Tls};

#[derive(Debug, Clone)]
pub struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// With this, clients must present a certificate from one of these CAs.
    pub client_ca: Option<PathBuf>,
}

pub struct ServerTls {
    acceptor: Acceptor,
    hosts: Arc<ArcSwap<Hosts>>,
    client_ca: Option<PathBuf>,
    _watch: AbortOnDropHandle<()>,
}

impl ServerTls {
    /// Reads the files. Call it inside the runtime.
    pub fn load(files: TlsFiles) -> Result<Self, BoxError> {
        let tls = Tls::load(tls::Options {
            default_pair: Some(DefaultPair { certificate: files.certificate, key: files.key, required: true }),
            ..tls::Options::default()
        })?;
        let hosts = files.client_ca.as_deref().map(require_clients_of);
        let hosts = Arc::new(ArcSwap::from_pointee(hosts.transpose()?.unwrap_or_default()));
        Ok(Self {
            acceptor: tls.acceptor(hosts.clone())?,
            hosts,
            client_ca: files.client_ca,
            _watch: AbortOnDropHandle::new(tokio::spawn(tls.watch())),
        })
    }

    pub(super) async fn accept(&self, socket: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        // KEDA keeps one connection for hours, so reading the file each time costs nothing.
        match self.client_ca.as_deref().map(require_clients_of) {
            Some(Ok(hosts)) => self.hosts.store(Arc::new(hosts)),
            Some(Err(error)) => tracing::warn!(%error, "keeping the last good client CA"),
            None => {}
        }
        Ok(self.acceptor.accept(socket).await?.0)
    }
}

fn require_clients_of(ca: &Path) -> Result<Hosts, BoxError> {
    let read = || -> Result<Roots, BoxError> { Ok(Roots::from_pem(&fs::read(ca)?)?) };
    let roots = read().map_err(|error| format!("the client CA {}: {error}", ca.display()))?;
    let settings = HostTls { client_auth: Some(ClientAuth::require(roots)), ..HostTls::default() };
    let mut hosts = Hosts::default();
    hosts.insert("*", Arc::new(settings));
    Ok(hosts)
}
