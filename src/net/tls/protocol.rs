//! Versions, cipher suites and curves, by the names that Go gives them.

use std::{fmt, str::FromStr, sync::Arc};

use rustls::{
    SupportedCipherSuite, SupportedProtocolVersion,
    crypto::{
        CryptoProvider, SupportedKxGroup,
        ring::{cipher_suite as suite, kx_group},
    },
};

use super::{Error, Options};

/// The cryptography behind all TLS in the process.
#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but is small and simple to build")]
pub fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// A version of TLS.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Version {
    Tls12,
    Tls13,
}

impl FromStr for Version {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.trim() {
            "1.2" => Ok(Self::Tls12),
            "1.3" => Ok(Self::Tls13),
            _ => Err(Error("expected 1.2 or 1.3".into())),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Tls12 => "1.2",
            Self::Tls13 => "1.3",
        })
    }
}

/// A name from Go's list of secure suites. rustls lacks those with CBC.
#[derive(Clone, Copy, Debug)]
pub struct CipherSuite {
    name: &'static str,
    available: Option<SupportedCipherSuite>,
}

impl FromStr for CipherSuite {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        macro_rules! named {
            ($name:ident) => {
                (stringify!($name), Some(suite::$name))
            };
        }
        let known = [
            ("TLS_AES_128_GCM_SHA256", Some(suite::TLS13_AES_128_GCM_SHA256)),
            ("TLS_AES_256_GCM_SHA384", Some(suite::TLS13_AES_256_GCM_SHA384)),
            ("TLS_CHACHA20_POLY1305_SHA256", Some(suite::TLS13_CHACHA20_POLY1305_SHA256)),
            named!(TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256),
            named!(TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384),
            named!(TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256),
            named!(TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256),
            named!(TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384),
            named!(TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256),
            ("TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA", None),
            ("TLS_ECDHE_ECDSA_WITH_AES_256_CBC_SHA", None),
            ("TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA", None),
            ("TLS_ECDHE_RSA_WITH_AES_256_CBC_SHA", None),
        ];
        let (name, available) = look_up(&known, text)?;
        Ok(Self { name, available })
    }
}

/// A key exchange group by one of Go's names. ring lacks P-521 and ML-KEM.
#[derive(Clone, Copy, Debug)]
pub struct Curve {
    name: &'static str,
    available: Option<&'static dyn SupportedKxGroup>,
}

impl FromStr for Curve {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let known = [
            ("X25519", Some(kx_group::X25519)),
            ("CurveP256", Some(kx_group::SECP256R1)),
            ("P-256", Some(kx_group::SECP256R1)),
            ("CurveP384", Some(kx_group::SECP384R1)),
            ("P-384", Some(kx_group::SECP384R1)),
            ("CurveP521", None),
            ("P-521", None),
            ("X25519MLKEM768", None),
        ];
        let (name, available) = look_up(&known, text)?;
        Ok(Self { name, available })
    }
}

type Named<T> = (&'static str, Option<T>);

fn look_up<T: Copy>(known: &[Named<T>], text: &str) -> Result<Named<T>, Error> {
    let found = known.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
    found.copied().ok_or_else(|| {
        let usable: Vec<_> = known.iter().filter_map(|(name, value)| value.map(|_| *name)).collect();
        Error(format!("expected any of {}", usable.join(", ")))
    })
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
