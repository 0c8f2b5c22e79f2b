//! The client side of a handshake, towards backends.

use std::{
    io,
    sync::{Arc, LazyLock},
};

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, SignatureScheme,
    client::{
        ResolvesClientCert, Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
    sign::CertifiedKey,
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::{Error, Identity, Roots, Tls, material};

/// Read only when a backend's certificate is not from a CA in the files.
static SYSTEM_ROOTS: LazyLock<Roots> =
    LazyLock::new(|| Roots::lenient(&rustls_native_certs::load_native_certs().certs));

/// The protocols to offer a backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Alpn {
    Http1,
    Http2,
    Either,
}

/// A route's own settings for TLS to its backend.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BackendTls {
    roots: Option<Roots>,
    server_name: Option<ServerName<'static>>,
    client: Option<Identity>,
    id: u64,
}

impl BackendTls {
    /// The process's own trust, and no client certificate.
    pub const ANONYMOUS: Self = Self { roots: None, server_name: None, client: None, id: 0 };

    /// `roots` replace the process's trust and are always checked. `client` is the only certificate offered.
    pub fn new(roots: Option<Roots>, server_name: Option<&str>, client: Option<Identity>) -> Result<Self, Error> {
        let digest = crate::net::digest::digest([
            roots.as_ref().map_or(&[][..], |roots| roots.digest()),
            server_name.unwrap_or_default().as_bytes(),
            client.as_ref().map_or(&[][..], |client| client.digest()),
        ]);
        let id = u64::from_le_bytes(std::array::from_fn(|index| digest[index]));
        Ok(Self { roots, server_name: server_name.map(parse_name).transpose()?, client, id })
    }

    pub fn client(&self) -> Option<&Identity> {
        self.client.as_ref()
    }

    /// Equal for equal settings, so that connections made under others are never reused.
    pub fn id(&self) -> u64 {
        self.id
    }
}

fn parse_name(name: &str) -> Result<ServerName<'static>, Error> {
    ServerName::try_from(name.to_owned()).map_err(|_| Error(format!("{name:?} is not a DNS name or an IP address")))
}

/// Starts TLS to backends. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Connector(Tls);

impl Tls {
    /// The client side. The system's roots are read when it first needs them.
    pub fn connector(&self) -> Connector {
        Connector(self.clone())
    }
}

impl Connector {
    /// Runs a handshake with the backend `server_name`, unless `custom` names another. The caller sets the deadline.
    pub async fn connect<IO>(
        &self,
        server_name: &str,
        alpn: Alpn,
        custom: Option<&BackendTls>,
        io: IO,
    ) -> io::Result<TlsStream<IO>>
    where
        IO: AsyncRead + AsyncWrite + Unpin,
    {
        let name = match custom.and_then(|custom| custom.server_name.clone()) {
            Some(name) => name,
            None => parse_name(server_name).map_err(io::Error::other)?,
        };
        let config = self.configure(alpn, custom).map_err(io::Error::other)?;
        TlsConnector::from(Arc::new(config)).connect(name, io).await
    }

    fn configure(&self, alpn: Alpn, custom: Option<&BackendTls>) -> Result<ClientConfig, rustls::Error> {
        let shared = &self.0.0;
        let files = shared.files.load();
        let trust = match custom.and_then(|custom| custom.roots.clone()) {
            Some(roots) => Trust::Only(roots),
            None if shared.options.skip_verify => Trust::Anyone,
            None => Trust::SystemAnd(files.roots.clone()),
        };
        let offer = match custom {
            Some(custom) => Offer::Always(custom.client.clone()),
            None => Offer::FirstAccepted(files.identities().cloned().collect()),
        };
        let provider = &shared.protocol.provider;
        let verifier = Verifier { trust, algorithms: provider.signature_verification_algorithms };
        let mut config = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&shared.protocol.versions(None))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_client_cert_resolver(Arc::new(offer));
        // Connections are pooled, and a pod that has just started knows no earlier session.
        config.resumption = Resumption::disabled();
        config.alpn_protocols = match alpn {
            Alpn::Http1 => vec![b"http/1.1".to_vec()],
            Alpn::Http2 => vec![b"h2".to_vec()],
            Alpn::Either => vec![b"h2".to_vec(), b"http/1.1".to_vec()],
        };
        Ok(config)
    }
}

#[derive(Debug)]
enum Trust {
    Anyone,
    Only(Roots),
    SystemAnd(Roots),
}

#[derive(Debug)]
struct Verifier {
    trust: Trust,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let (Trust::Only(roots) | Trust::SystemAnd(roots)) = &self.trust else {
            return Ok(ServerCertVerified::assertion());
        };
        let parsed = ParsedCertificate::try_from(leaf)?;
        let signed_by = |roots: &Roots| {
            verify_server_cert_signed_by_trust_anchor(&parsed, roots.store(), intermediates, now, self.algorithms.all)
        };
        if roots.contains(leaf) {
            // As Go does. webpki would refuse the usual self-signed certificate, which says that it is a CA.
            check_dates(leaf, now)?;
        } else if let Err(error) = signed_by(roots)
            && (matches!(self.trust, Trust::Only(_)) || signed_by(&SYSTEM_ROOTS).is_err())
        {
            return Err(error);
        }
        verify_server_name(&parsed, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn check_dates(leaf: &CertificateDer<'_>, now: UnixTime) -> Result<(), CertificateError> {
    let leaf = material::parse(leaf).ok_or(CertificateError::BadEncoding)?;
    let now = now.as_secs().cast_signed();
    if now < leaf.validity().not_before.timestamp() {
        Err(CertificateError::NotValidYet)
    } else if now > leaf.validity().not_after.timestamp() {
        Err(CertificateError::Expired)
    } else {
        Ok(())
    }
}

/// The answer to a backend that asks for a client certificate.
#[derive(Debug)]
enum Offer {
    Always(Option<Identity>),
    /// The first serving certificate from an issuer that the backend lists, as Go chooses.
    FirstAccepted(Vec<Identity>),
}

impl ResolvesClientCert for Offer {
    fn resolve(&self, issuers: &[&[u8]], schemes: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        let listed = |der: &CertificateDer<'_>| {
            material::parse(der).is_some_and(|certificate| issuers.contains(&certificate.issuer().as_raw()))
        };
        match self {
            Self::Always(identity) => identity.as_ref().map(Identity::key),
            Self::FirstAccepted(identities) => identities.iter().map(Identity::key).find(|key| {
                key.key.choose_scheme(schemes).is_some() && (issuers.is_empty() || key.cert.iter().any(listed))
            }),
        }
        .cloned()
    }

    fn has_certs(&self) -> bool {
        match self {
            Self::Always(identity) => identity.is_some(),
            Self::FirstAccepted(identities) => !identities.is_empty(),
        }
    }
}
