//! The server side of a handshake.

use std::{io, sync::Arc};

use arc_swap::ArcSwap;
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, UnixTime},
    server::{
        ClientHello, NoServerSessionStorage, ProducesTickets, ResolvesServerCert, WebPkiClientVerifier,
        danger::ClientCertVerifier,
    },
    sign::CertifiedKey,
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::{LazyConfigAcceptor, server::TlsStream};

use super::{Error, HostTls, Hosts, Identity, Roots, Session, Tls, host::normalise};

/// Ends TLS from clients. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Acceptor {
    tls: Tls,
    hosts: Arc<ArcSwap<Hosts>>,
    /// Sessions resume from tickets, so the server keeps nothing for them.
    ticketer: Arc<dyn ProducesTickets>,
}

impl Tls {
    /// The server side, which follows `hosts` as it is swapped.
    pub fn acceptor(&self, hosts: Arc<ArcSwap<Hosts>>) -> Result<Acceptor, Error> {
        Acceptor::new(self.clone(), hosts)
    }
}

impl Acceptor {
    pub(super) fn new(tls: Tls, hosts: Arc<ArcSwap<Hosts>>) -> Result<Self, Error> {
        let ticketer = rustls::crypto::ring::Ticketer::new()
            .map_err(|error| Error(format!("cannot make a key for TLS session tickets: {error}")))?;
        Ok(Self { tls, hosts, ticketer })
    }

    /// Runs a handshake with the settings of the host that the client names. The caller sets the deadline.
    pub async fn accept<IO>(&self, io: IO) -> io::Result<(TlsStream<IO>, Session)>
    where
        IO: AsyncRead + AsyncWrite + Unpin,
    {
        let start = LazyConfigAcceptor::new(rustls::server::Acceptor::default(), io).await?;
        let name = normalise(start.client_hello().server_name().unwrap_or_default());
        let (host, certificate) = self.choose(&name);
        let config = self.configure(&host, certificate.as_ref())?;
        let stream = start.into_stream(Arc::new(config)).await?;

        let connection = stream.get_ref().1;
        let chain = connection.peer_certificates().unwrap_or_default();
        let authorities = host.client_auth.as_ref().map_or(&[][..], |auth| &auth.authorities);
        // The handshake has shown that one of them vouches for the chain; with several, not which.
        let vouches = |roots| !chain.is_empty() && (authorities.len() == 1 || self.vouches(roots, chain));
        let verdicts = authorities.iter().map(|roots| (*roots.digest(), vouches(roots))).collect();
        let session = Session::new(connection, verdicts);
        Ok((stream, session))
    }

    fn choose(&self, name: &str) -> (Arc<HostTls>, Option<Identity>) {
        let (hosts, files) = (self.hosts.load(), self.tls.0.files.load());
        let host = hosts.find(name).cloned().unwrap_or_default();
        // A route's wildcard does not displace a certificate that the administrator put in the files.
        let certificate = hosts
            .exact(name)
            .and_then(|host| host.certificate.as_ref())
            .or_else(|| files.find(name))
            .or(host.certificate.as_ref())
            .or(files.default.as_ref())
            .cloned();
        (host, certificate)
    }

    fn configure(&self, host: &HostTls, certificate: Option<&Identity>) -> io::Result<ServerConfig> {
        let protocol = &self.tls.0.protocol;
        let verifier = match &host.client_auth {
            Some(auth) => self.verifier(&auth.authorities, auth.required)?,
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let mut config = ServerConfig::builder_with_provider(protocol.provider.clone())
            .with_protocol_versions(&protocol.versions(host.min_version))
            .map_err(|_| io::Error::other("the host's lowest TLS version is above the highest allowed"))?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(Arc::new(Chosen(certificate.map(|identity| identity.key().clone()))));

        config.session_storage = Arc::new(NoServerSessionStorage {});
        // A resumed handshake checks no certificate, so hosts that ask for one neither issue nor take tickets.
        if host.client_auth.is_none() {
            config.ticketer = self.ticketer.clone();
        } else {
            config.send_tls13_tickets = 0;
        }
        let protocols: [&[u8]; 3] = [b"h2", b"http/1.1", b"http/1.0"];
        config.alpn_protocols = protocols[usize::from(host.disable_http2)..].iter().map(|name| name.to_vec()).collect();
        Ok(config)
    }

    fn verifier(&self, authorities: &[Roots], required: bool) -> io::Result<Arc<dyn ClientCertVerifier>> {
        let store = match authorities {
            [only] => only.store().clone(),
            several => {
                Arc::new(several.iter().flat_map(|roots| roots.store().roots.clone()).collect::<RootCertStore>())
            }
        };
        let builder = WebPkiClientVerifier::builder_with_provider(store, self.tls.0.protocol.provider.clone());
        if required { builder } else { builder.allow_unauthenticated() }.build().map_err(io::Error::other)
    }

    fn vouches(&self, roots: &Roots, chain: &[CertificateDer<'_>]) -> bool {
        let Some((leaf, rest)) = chain.split_first() else {
            return false;
        };
        self.verifier(std::slice::from_ref(roots), true)
            .is_ok_and(|verifier| verifier.verify_client_cert(leaf, rest, UnixTime::now()).is_ok())
    }
}

/// With no certificate, rustls ends the handshake with an alert.
struct Chosen(Option<Arc<CertifiedKey>>);

impl ResolvesServerCert for Chosen {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.clone()
    }
}

impl std::fmt::Debug for Chosen {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Chosen")
    }
}
