//! The peer port's side of mutual TLS: its certificate, the authorities that it trusts, and who a peer has proved to be.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use arc_swap::ArcSwap;
use rustls::ServerConfig;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::sign::SingleCertAndKey;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use super::state::RELOAD_INTERVAL;
use super::{Error, Identity, Roots, Tls, material};
use crate::net::digest::{Digest, digest};

const FILES: [&str; 3] = ["tls.crt", "tls.key", "ca.crt"];

pub struct PeerAcceptor {
    tls: Tls,
    folder: PathBuf,
    current: ArcSwap<Material>,
}

/// One good reading of the files.
struct Material {
    config: Arc<ServerConfig>,
    verifier: Arc<dyn ClientCertVerifier>,
    not_after: i64,
    digest: Digest,
}

/// What a peer has proved in its handshake.
pub struct PeerIdentity {
    /// Its certificate's DNS names, in lower case, and its URIs.
    pub names: Box<[Box<str>]>,
    chain: Vec<CertificateDer<'static>>,
    verified_at: UnixTime,
    /// When the first of the two ends' certificates expires.
    not_after: i64,
    /// The files under which it was last verified.
    digest: Digest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Current,
    /// A certificate has expired or the files have changed, so new work needs a new handshake.
    Outdated,
    /// The authority that vouched for the peer is no longer trusted.
    Distrusted,
}

impl PeerAcceptor {
    pub fn load(tls: Tls, folder: PathBuf) -> Result<Self, Error> {
        let current = ArcSwap::from_pointee(Material::parse(&tls, &folder, &read(&folder)?)?);
        Ok(Self { tls, folder, current })
    }

    /// Follows changes to the files for ever. It does blocking I/O, so keep it off the workers.
    pub async fn watch(self: Arc<Self>) {
        let mut last_error = None;
        loop {
            tokio::time::sleep(RELOAD_INTERVAL).await;
            let error = self.reload().err().map(|error| error.to_string());
            if let Some(error) = error.as_ref().filter(|_| error != last_error) {
                tracing::warn!(error, "the peer port keeps its last good certificate and authorities");
            }
            last_error = error;
        }
    }

    fn reload(&self) -> Result<(), Error> {
        let files = read(&self.folder)?;
        if digest(&files) != self.current.load().digest {
            self.current.store(Material::parse(&self.tls, &self.folder, &files)?.into());
            tracing::info!("the peer port's certificate files were reloaded");
        }
        Ok(())
    }

    /// The caller sets the deadline.
    pub async fn accept<IO>(&self, io: IO) -> io::Result<(TlsStream<IO>, PeerIdentity)>
    where
        IO: AsyncRead + AsyncWrite + Unpin,
    {
        let current = self.current.load_full();
        let stream = TlsAcceptor::from(Arc::clone(&current.config)).accept(io).await?;
        let chain = stream.get_ref().1.peer_certificates().unwrap_or_default().to_vec();
        let (names, not_after) = (material::peer_names(&chain), material::expiry(&chain).min(current.not_after));
        Ok((stream, PeerIdentity { names, chain, verified_at: UnixTime::now(), not_after, digest: current.digest }))
    }

    /// Whether a handshake still holds. A change of the files is reported once.
    pub fn review(&self, peer: &mut PeerIdentity) -> Standing {
        let current = self.current.load();
        if std::mem::replace(&mut peer.digest, current.digest) == current.digest {
            let is_expired = peer.not_after < UnixTime::now().as_secs().cast_signed();
            return if is_expired { Standing::Outdated } else { Standing::Current };
        }
        // The time of the handshake counts, so that only a change of trust cuts what is open.
        let is_trusted = |(leaf, rest)| current.verifier.verify_client_cert(leaf, rest, peer.verified_at).is_ok();
        if peer.chain.split_first().is_some_and(is_trusted) { Standing::Outdated } else { Standing::Distrusted }
    }
}

fn read(folder: &Path) -> Result<[Vec<u8>; 3], Error> {
    let [chain, key, authorities] = FILES.map(|name| {
        let path = folder.join(name);
        fs::read(&path).map_err(|error| Error(format!("cannot read {} for the peer port: {error}", path.display())))
    });
    Ok([chain?, key?, authorities?])
}

impl Material {
    fn parse(tls: &Tls, folder: &Path, files @ [chain, key, authorities]: &[Vec<u8>; 3]) -> Result<Self, Error> {
        let in_file =
            |name: &str, error: &dyn std::fmt::Display| Error(format!("{}: {error}", folder.join(name).display()));
        let identity = Identity::from_pem(chain, key).map_err(|error| in_file("tls.crt with tls.key", &error))?;
        let roots = Roots::from_pem(authorities).map_err(|error| in_file("ca.crt", &error))?;
        let protocol = &tls.0.protocol;
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.store().clone(), protocol.provider.clone())
            // Anyone may begin a handshake, and need not learn which authorities are trusted.
            .clear_root_hint_subjects()
            .build()
            .map_err(|error| in_file("ca.crt", &error))?;
        let mut config = ServerConfig::builder_with_provider(protocol.provider.clone())
            .with_protocol_versions(&protocol.versions(None))
            .map_err(|error| Error(error.to_string()))?
            .with_client_cert_verifier(Arc::clone(&verifier))
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(Arc::clone(identity.key()))));
        // A resumed handshake checks no certificate.
        (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(Self { config: Arc::new(config), verifier, not_after: identity.not_after(), digest: digest(files) })
    }
}
