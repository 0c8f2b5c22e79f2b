//! What a finished handshake established.

use std::{fmt::Write, sync::Arc};

use http::HeaderValue;
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use rustls::{
    ProtocolVersion, ServerConnection,
    pki_types::{CertificateDer, UnixTime},
};
use x509_parser::{
    objects::{oid_registry, oid2abbrev},
    prelude::{GeneralName, X509Certificate},
};

use super::{Roots, Version, material};
use crate::net::digest::Digest;

/// Why a connection does not meet a route's settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unmet {
    /// It was made for another name or under earlier settings. A new one may do.
    OtherHandshake,
    /// The client was asked for a certificate, and gave none that this route trusts.
    NoCertificate,
    /// It is not TLS.
    Plain,
}

/// The facts of one client connection that outlive its handshake. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Session {
    version: Version,
    /// Present if the client was asked for a certificate.
    auth: Option<Arc<Auth>>,
}

#[derive(Debug)]
struct Auth {
    /// The CAs that were asked for, and whether each vouches for the client.
    authorities: Vec<(Digest, bool)>,
    client: Option<Client>,
}

#[derive(Debug)]
struct Client {
    identity: HeaderValue,
    not_after: i64,
}

impl Session {
    pub(super) fn new(connection: &ServerConnection, authorities: Vec<(Digest, bool)>) -> Self {
        let version = match connection.protocol_version() {
            Some(ProtocolVersion::TLSv1_3) => Version::Tls13,
            _ => Version::Tls12,
        };
        let client = connection.peer_certificates().and_then(<[_]>::first).and_then(Client::new);
        Self { version, auth: (!authorities.is_empty()).then(|| Arc::new(Auth { authorities, client })) }
    }

    /// Whether the client presented a certificate, whichever route trusts it.
    pub fn has_client_certificate(&self) -> bool {
        self.auth.as_ref().is_some_and(|auth| auth.client.is_some())
    }

    pub(super) fn version(&self) -> Version {
        self.version
    }

    /// The client's identity, if `roots` vouch for it.
    pub(super) fn identity_under(&self, roots: &Roots) -> Result<Option<&HeaderValue>, Unmet> {
        let auth = self.auth.as_ref().ok_or(Unmet::OtherHandshake)?;
        let asked = auth.authorities.iter().find(|(digest, _)| digest == roots.digest());
        let (_, vouches) = asked.ok_or(Unmet::OtherHandshake)?;
        match auth.client.as_ref().filter(|_| *vouches) {
            // A connection can outlast a short-lived certificate.
            Some(client) if client.not_after < UnixTime::now().as_secs().cast_signed() => Err(Unmet::OtherHandshake),
            client => Ok(client.map(|client| &client.identity)),
        }
    }
}

/// What could end a value early, or pass for another field.
const SEPARATORS: &AsciiSet = &CONTROLS.add(b'%').add(b'"').add(b'\\').add(b';').add(b',').add(b'=').add(b'+');

impl Client {
    /// Describes the leaf in the form of Envoy's `x-forwarded-client-cert`.
    fn new(der: &CertificateDer<'_>) -> Option<Self> {
        let certificate = material::parse(der)?;
        let mut text = String::from("Hash=");
        for byte in ring::digest::digest(&ring::digest::SHA256, der).as_ref() {
            write!(text, "{byte:02x}").ok()?;
        }
        write!(text, ";Subject=\"{}\"", subject(&certificate)).ok()?;
        for name in material::alternative_names(&certificate) {
            let (field, value) = match name {
                GeneralName::URI(value) => ("URI", value),
                GeneralName::DNSName(value) => ("DNS", value),
                GeneralName::RFC822Name(value) => ("Email", value),
                _ => continue,
            };
            write!(text, ";{field}={}", percent_encode(value.as_bytes(), SEPARATORS)).ok()?;
        }
        Some(Self { identity: text.try_into().ok()?, not_after: certificate.validity().not_after.timestamp() })
    }
}

/// The subject in the order of RFC 4514, most specific first.
fn subject(certificate: &X509Certificate<'_>) -> String {
    let mut parts: Vec<_> = certificate
        .subject()
        .iter_attributes()
        .map(|attribute| {
            let kind = attribute.attr_type();
            let kind = oid2abbrev(kind, oid_registry()).map_or_else(|_| kind.to_id_string(), str::to_owned);
            format!("{kind}={}", percent_encode(attribute.as_slice(), SEPARATORS))
        })
        .collect();
    parts.reverse();
    parts.join(",")
}
