//! Why a Service in another cluster cannot be reached.

use std::io;

use rustls::{AlertDescription, CertificateError};
use serde::{Deserialize, Serialize};

/// The message goes into conditions, so it must stay the same for as long as its cause does.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct RemoteFailure {
    pub reason: Reason,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    /// The Secret has been asked for, and will be there in a moment.
    Pending,
    Invalid,
    TooManyImports,
    SecretUnusable,
    CertificateExpired,
    AddressProhibited,
    Unreachable,
    UntrustedPeer,
    CertificateRefused,
    NotAPeer,
    NotExported,
}

/// A failure to open a tunnel.
#[derive(Debug)]
pub enum Setback {
    /// The link has been broken for only a short time, so the caller should wait.
    Brief(RemoteFailure),
    Lasting(RemoteFailure),
}

impl Reason {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "Pending",
            Self::Invalid => "Invalid",
            Self::TooManyImports => "TooManyImports",
            Self::SecretUnusable => "SecretUnusable",
            Self::CertificateExpired => "CertificateExpired",
            Self::AddressProhibited => "AddressProhibited",
            Self::Unreachable => "Unreachable",
            Self::UntrustedPeer => "UntrustedPeer",
            Self::CertificateRefused => "CertificateRefused",
            Self::NotAPeer => "NotAPeer",
            Self::NotExported => "NotExported",
        }
    }

    /// The cause in words that any caller may see. They name no address, Secret or certificate.
    pub fn for_callers(self) -> &'static str {
        match self {
            Self::Invalid | Self::TooManyImports | Self::SecretUnusable | Self::AddressProhibited | Self::NotAPeer => {
                "the link to the app's cluster is wrongly configured"
            }
            Self::CertificateExpired | Self::UntrustedPeer | Self::CertificateRefused => {
                "the link to the app's cluster has a certificate that is not accepted"
            }
            Self::Pending | Self::Unreachable => "the app's cluster cannot be reached",
            Self::NotExported => "the app's cluster does not export it to this one",
        }
    }

    pub fn because(self, message: impl Into<String>) -> RemoteFailure {
        RemoteFailure { reason: self, message: message.into() }
    }
}

impl RemoteFailure {
    /// rustls' own texts are not used for certificates, because they have the present time in them.
    pub(super) fn of_handshake(error: &io::Error) -> Self {
        match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(error)) => Reason::UntrustedPeer.because(match error {
                CertificateError::Expired | CertificateError::ExpiredContext { .. } => {
                    "the peer's certificate has expired".into()
                }
                CertificateError::NotValidYet | CertificateError::NotValidYetContext { .. } => {
                    "the peer's certificate is not valid yet".into()
                }
                CertificateError::UnknownIssuer | CertificateError::BadSignature => {
                    "no authority in the Secret's ca.crt has signed the peer's certificate".into()
                }
                other => format!("the peer's certificate is not accepted: {other}"),
            }),
            Some(rustls::Error::AlertReceived(AlertDescription::NoApplicationProtocol)) => Self::not_a_peer(),
            Some(rustls::Error::AlertReceived(alert)) => Reason::CertificateRefused.because(match alert {
                AlertDescription::UnknownCA => "the peer does not trust the authority of the Secret's tls.crt".into(),
                other => format!("the peer refused the Secret's tls.crt with the TLS alert {other:?}"),
            }),
            Some(other) => Reason::NotAPeer.because(format!("TLS to the peer's address failed: {other}")),
            None => Reason::Unreachable.because("the connection to the peer closed during the TLS handshake"),
        }
    }

    pub(super) fn not_a_peer() -> Self {
        Reason::NotAPeer.because("what answers at the peer's address is not the peer port of a wakegate")
    }
}
