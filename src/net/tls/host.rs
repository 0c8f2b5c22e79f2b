//! What routes ask of the handshake for their hosts, and whether a connection has met it.

use std::{collections::HashMap, sync::Arc};

use http::HeaderValue;

use super::{Identity, Roots, Session, Unmet, Version};

/// The server-side settings of a route, or of a host that routes share. The default asks for nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HostTls {
    /// `None` leaves the choice to the certificate files.
    pub certificate: Option<Identity>,
    pub client_auth: Option<ClientAuth>,
    pub min_version: Option<Version>,
    pub disable_http2: bool,
}

/// Which client certificates to ask for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClientAuth {
    /// One for a route; a shared host has each of its routes'.
    pub(super) authorities: Vec<Roots>,
    pub(super) required: bool,
}

impl ClientAuth {
    /// Clients must present a certificate from `roots`.
    pub fn require(roots: Roots) -> Self {
        Self { authorities: vec![roots], required: true }
    }

    /// Clients may present a certificate from `roots`, or none.
    pub fn optional(roots: Roots) -> Self {
        Self { authorities: vec![roots], required: false }
    }

    pub fn is_required(&self) -> bool {
        self.required
    }
}

impl HostTls {
    /// The handshake for a host that serves all of `routes`, oldest first; `None` is a route without settings.
    ///
    /// It lets in whoever any of them would, and [`admit`](Self::admit) then holds each request to its own route's.
    pub fn shared<'a>(routes: impl IntoIterator<Item = Option<&'a Self>>) -> Self {
        let unset = Self::default();
        let mut routes = routes.into_iter().map(|route| route.unwrap_or(&unset));
        let mut host = routes.next().cloned().unwrap_or_default();
        for route in routes {
            host.certificate = host.certificate.or_else(|| route.certificate.clone());
            host.min_version = host.min_version.min(route.min_version);
            host.disable_http2 |= route.disable_http2;
            let required = host.requires_certificate() && route.requires_certificate();
            let mut authorities = host.client_auth.map(|auth| auth.authorities).unwrap_or_default();
            for roots in route.client_auth.iter().flat_map(|auth| &auth.authorities) {
                if !authorities.contains(roots) {
                    authorities.push(roots.clone());
                }
            }
            host.client_auth = (!authorities.is_empty()).then_some(ClientAuth { authorities, required });
        }
        host
    }

    /// Checks a request's connection against a route's settings, and gives the client's identity if
    /// this route's CA vouches for it.
    ///
    /// Only what the handshake established counts. The name that the client asked for plays no part.
    pub fn admit<'a>(&self, session: Option<&'a Session>, http2: bool) -> Result<Option<&'a HeaderValue>, Unmet> {
        if session.is_none() && (self.requires_certificate() || self.min_version.is_some()) {
            return Err(Unmet::Plain);
        }
        if http2 && self.disable_http2 {
            return Err(Unmet::OtherHandshake);
        }
        let Some(session) = session else {
            return Ok(None);
        };
        if self.min_version > Some(session.version()) {
            return Err(Unmet::OtherHandshake);
        }
        let Some(auth) = &self.client_auth else {
            return Ok(None);
        };
        for roots in &auth.authorities {
            if let Some(identity) = session.identity_under(roots)? {
                return Ok(Some(identity));
            }
        }
        if auth.required { Err(Unmet::NoCertificate) } else { Ok(None) }
    }

    fn requires_certificate(&self) -> bool {
        self.client_auth.as_ref().is_some_and(ClientAuth::is_required)
    }
}

/// Handshake settings by the name that a client asks for, with the precedence of routing.
///
/// Only the best match applies, so a default entry shields a host from a wider one's settings.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hosts {
    exact: HashMap<Box<str>, Arc<HostTls>>,
    one_label: HashMap<Box<str>, Arc<HostTls>>,
    any_depth: HashMap<Box<str>, Arc<HostTls>>,
    catch_all: Option<Arc<HostTls>>,
}

impl Hosts {
    /// `host` is a name, `*.suffix` for any number of labels, or `*` or empty for every name.
    pub fn insert(&mut self, host: &str, settings: Arc<HostTls>) {
        let host = normalise(host);
        if host.is_empty() || host == "*" {
            self.catch_all = Some(settings);
        } else if let Some(suffix) = host.strip_prefix("*.") {
            self.any_depth.insert(suffix.into(), settings);
        } else {
            self.exact.insert(host.into(), settings);
        }
    }

    /// As [`insert`](Self::insert), but `*.suffix` stands for one label, as in an Ingress.
    pub fn insert_one_label(&mut self, host: &str, settings: Arc<HostTls>) {
        match normalise(host).strip_prefix("*.") {
            Some(suffix) => drop(self.one_label.insert(suffix.into(), settings)),
            None => self.insert(host, settings),
        }
    }

    pub(super) fn exact(&self, name: &str) -> Option<&Arc<HostTls>> {
        self.exact.get(name)
    }

    /// The settings for a normalized name.
    pub fn find(&self, name: &str) -> Option<&Arc<HostTls>> {
        let mut suffixes = name.match_indices('.').map(|(dot, _)| &name[dot + 1..]);
        self.exact(name)
            .or_else(|| self.one_label.get(name.split_once('.')?.1))
            .or_else(|| suffixes.find_map(|suffix| self.any_depth.get(suffix)))
            .or(self.catch_all.as_ref())
    }
}

pub(super) fn normalise(name: &str) -> String {
    name.trim_end_matches('.').to_ascii_lowercase()
}
