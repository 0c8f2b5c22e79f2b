//! TLS versions, cipher suites and curves, by the names that Go gives them.

use std::{fmt, str::FromStr};

use rustls::{
    SupportedCipherSuite,
    crypto::{
        SupportedKxGroup,
        ring::{cipher_suite as suite, kx_group},
    },
};

use super::Error;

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
    pub(super) name: &'static str,
    pub(super) available: Option<SupportedCipherSuite>,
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
    pub(super) name: &'static str,
    pub(super) available: Option<&'static dyn SupportedKxGroup>,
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

pub(super) type Named<T> = (&'static str, Option<T>);

fn look_up<T: Copy>(known: &[Named<T>], text: &str) -> Result<Named<T>, Error> {
    let found = known.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
    found.copied().ok_or_else(|| {
        let usable: Vec<_> = known.iter().filter_map(|(name, value)| value.map(|_| *name)).collect();
        Error(format!("expected any of {}", usable.join(", ")))
    })
}
