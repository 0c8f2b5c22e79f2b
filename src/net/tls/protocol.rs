//! The versions, cipher suites and curves that handshakes may use.

use std::sync::Arc;

use rustls::SupportedProtocolVersion;
use rustls::crypto::{CryptoProvider, ring::kx_group};

use super::names::Named;
use super::{Error, Options, Version};

/// The cryptography behind all TLS in the process.
#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but is small and simple to build")]
pub fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Drops what rustls lacks. That only narrows the user's list, unless nothing is left of it.
fn keep_available<T>(what: &str, asked: impl Iterator<Item = Named<T>>) -> Result<Vec<T>, Error> {
    let (mut kept, mut lacking) = (Vec::new(), Vec::new());
    for (name, available) in asked {
        match available {
            Some(value) => kept.push(value),
            None => lacking.push(name),
        }
    }
    if !lacking.is_empty() {
        let names = lacking.join(", ");
        if kept.is_empty() {
            return Err(Error(format!("none of the TLS {what} is supported: {names}")));
        }
        tracing::warn!(%names, "ignoring TLS {what} that are not supported");
    }
    Ok(kept)
}

/// What every handshake may use.
pub(super) struct Protocol {
    pub provider: Arc<CryptoProvider>,
    min: Version,
    max: Version,
}

impl Protocol {
    pub fn new(options: &Options) -> Result<Self, Error> {
        let mut min = options.min_version.unwrap_or(Version::Tls12);
        let max = options.max_version.unwrap_or(Version::Tls13);
        if min > max {
            return Err(Error(format!("the lowest TLS version ({min}) is above the highest ({max})")));
        }

        let mut provider = provider();
        let suites = options.cipher_suites.iter().map(|suite| (suite.name, suite.available));
        let suites = keep_available("cipher suites", suites)?;
        if !suites.is_empty() {
            provider.cipher_suites.retain(|suite| suite.tls13().is_some() || suites.contains(suite));
        }
        if provider.cipher_suites.iter().all(|suite| suite.tls13().is_some()) {
            if max == Version::Tls12 {
                return Err(Error("the highest TLS version is 1.2, but no cipher suite is for it".into()));
            }
            min = Version::Tls13;
        }

        let curves = options.curves.iter().map(|curve| (curve.name, curve.available));
        provider.kx_groups = keep_available("curves", curves)?;
        if provider.kx_groups.is_empty() {
            provider.kx_groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
        }
        Ok(Self { provider: Arc::new(provider), min, max })
    }

    /// The versions on offer, given a host's own lowest. None, if that is above the highest.
    pub fn versions(&self, lowest: Option<Version>) -> Vec<&'static SupportedProtocolVersion> {
        let allowed = lowest.map_or(self.min, |lowest| lowest.max(self.min))..=self.max;
        [(Version::Tls13, &rustls::version::TLS13), (Version::Tls12, &rustls::version::TLS12)]
            .into_iter()
            .filter_map(|(version, supported)| allowed.contains(&version).then_some(supported))
            .collect()
    }
}
