//! Certificates and keys, parsed from PEM.
//!
//! Errors use words of our own: those of the PEM parser can quote its input, which may be a key.

use std::{fmt, sync::Arc};

use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};
use x509_parser::prelude::{FromDer, GeneralName, X509Certificate, X509Version};

use super::Error;
use crate::net::digest::{Digest, digest};

/// A certificate chain with its private key. Cheap to clone, and equal when the chains are.
#[derive(Clone)]
pub struct Identity(Arc<IdentityInner>);

struct IdentityInner {
    key: Arc<CertifiedKey>,
    names: Box<[Box<str>]>,
    not_after: i64,
    digest: Digest,
}

impl Identity {
    /// Parses a chain, leaf first, and the leaf's key.
    pub fn from_pem(chain: &[u8], key: &[u8]) -> Result<Self, Error> {
        let chain = certificates(chain)?;
        let leaf = chain.first().and_then(|leaf| parse(leaf));
        let leaf = leaf.ok_or_else(|| Error("the certificate is not valid X.509".into()))?;
        let names = alternative_names(&leaf)
            .filter_map(|name| match name {
                GeneralName::DNSName(name) => Some(name.trim_end_matches('.').to_ascii_lowercase().into()),
                _ => None,
            })
            .collect();
        let not_after = leaf.validity().not_after.timestamp();
        let digest = digest(&chain);

        let key = PrivateKeyDer::from_pem_slice(without_bom(key)).map_err(|_| {
            let encrypted = key.windows(9).any(|word| word == b"ENCRYPTED");
            Error(
                if encrypted { "the private key is encrypted" } else { "no private key in PEM form was found" }.into(),
            )
        })?;
        let key = rustls::crypto::ring::sign::any_supported_type(&key).map_err(|_| {
            Error("the private key is not RSA of 2048 to 4096 bits, ECDSA P-256 or P-384, or Ed25519".into())
        })?;
        let key = CertifiedKey::new(chain, key);
        key.keys_match().map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => {
                Error("the private key does not belong to the first certificate".into())
            }
            other => Error(format!("the certificate cannot be used: {other}")),
        })?;
        Ok(Self(Arc::new(IdentityInner { key: Arc::new(key), names, not_after, digest })))
    }

    /// The leaf's DNS names, in lower case.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.names.iter().map(AsRef::as_ref)
    }

    /// The names by which a peer port knows its holder.
    pub fn peer_names(&self) -> Box<[Box<str>]> {
        peer_names(&self.0.key.cert)
    }

    /// When the leaf expires, in seconds since 1970.
    pub fn not_after(&self) -> i64 {
        self.0.not_after
    }

    pub(super) fn key(&self) -> &Arc<CertifiedKey> {
        &self.0.key
    }

    pub(super) fn digest(&self) -> &Digest {
        &self.0.digest
    }
}

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        self.digest() == other.digest()
    }
}

impl Eq for Identity {}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Identity").field("names", &self.0.names).finish_non_exhaustive()
    }
}

/// Certificates to trust. Cheap to clone, and equal when the certificates are.
#[derive(Clone)]
pub struct Roots(Arc<RootsInner>);

struct RootsInner {
    store: Arc<RootCertStore>,
    /// Of each certificate, sorted.
    members: Box<[Digest]>,
    digest: Digest,
}

impl Roots {
    /// Parses a bundle of one or more certificates.
    pub fn from_pem(bundle: &[u8]) -> Result<Self, Error> {
        let certificates = certificates(bundle)?;
        let roots = Self::lenient(&certificates);
        if roots.0.store.len() < certificates.len() {
            return Err(Error("a CA certificate is not valid X.509".into()));
        }
        Ok(roots)
    }

    /// Skips what cannot be parsed, as system bundles need.
    pub(super) fn lenient<'a>(certificates: impl IntoIterator<Item = &'a CertificateDer<'static>>) -> Self {
        Self::with_signers(certificates, |_| true)
    }

    /// One that is not a CA is trusted as itself only. webpki would let its key sign for any name.
    pub(super) fn of_files<'a>(certificates: impl IntoIterator<Item = &'a CertificateDer<'static>>) -> Self {
        // Version 1 has no way to say that it is a CA.
        Self::with_signers(certificates, |der| {
            parse(der).is_some_and(|certificate| certificate.is_ca() || certificate.version() == X509Version::V1)
        })
    }

    fn with_signers<'a>(
        certificates: impl IntoIterator<Item = &'a CertificateDer<'static>>,
        may_sign: fn(&[u8]) -> bool,
    ) -> Self {
        let (mut store, mut members) = (RootCertStore::empty(), Vec::new());
        for certificate in certificates {
            if !may_sign(certificate) || store.add(CertificateDer::from(certificate.as_ref())).is_ok() {
                members.push(digest([certificate]));
            }
        }
        members.sort_unstable();
        Self(Arc::new(RootsInner { store: Arc::new(store), digest: digest(&members), members: members.into() }))
    }

    pub(super) fn store(&self) -> &Arc<RootCertStore> {
        &self.0.store
    }

    pub(super) fn contains(&self, certificate: &CertificateDer<'_>) -> bool {
        self.0.members.binary_search(&digest([certificate])).is_ok()
    }

    pub(super) fn digest(&self) -> &Digest {
        &self.0.digest
    }
}

impl PartialEq for Roots {
    fn eq(&self, other: &Self) -> bool {
        self.digest() == other.digest()
    }
}

impl Eq for Roots {}

impl fmt::Debug for Roots {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Roots({} certificates)", self.0.members.len())
    }
}

/// Every certificate in `pem`; at least one.
pub(super) fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, Error> {
    match CertificateDer::pem_slice_iter(without_bom(pem)).collect::<Result<Vec<_>, _>>() {
        Ok(found) if found.is_empty() => Err(Error("no certificate in PEM form was found".into())),
        Ok(found) => Ok(found),
        Err(_) => Err(Error("the certificate's PEM text is damaged or cut short".into())),
    }
}

pub(super) fn parse(der: &[u8]) -> Option<X509Certificate<'_>> {
    X509Certificate::from_der(der).ok().map(|(_, certificate)| certificate)
}

/// When a chain's leaf expires, in seconds since 1970. One that cannot be read has always been expired.
pub fn expiry(chain: &[CertificateDer<'_>]) -> i64 {
    chain.first().and_then(|leaf| parse(leaf)).map_or(0, |leaf| leaf.validity().not_after.timestamp())
}

/// The DNS names of a chain's leaf, in lower case, and its URIs. The common name is none, because an authority's name
/// constraints do not cover it.
pub(super) fn peer_names(chain: &[CertificateDer<'_>]) -> Box<[Box<str>]> {
    let Some(leaf) = chain.first().and_then(|leaf| parse(leaf)) else { return Box::default() };
    let names = alternative_names(&leaf).filter_map(|name| match name {
        GeneralName::DNSName(name) => Some(name.to_ascii_lowercase().into()),
        GeneralName::URI(name) => Some((*name).into()),
        _ => None,
    });
    names.collect()
}

pub(super) fn alternative_names<'a>(certificate: &'a X509Certificate<'a>) -> impl Iterator<Item = &'a GeneralName<'a>> {
    let extension = certificate.subject_alternative_name().ok().flatten();
    extension.into_iter().flat_map(|extension| &extension.value.general_names)
}

fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text)
}
