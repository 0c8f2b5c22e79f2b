//! Annotations: wakegate's own, and those that an Ingress brings from other controllers.
//!
//! An Ingress is never served with less protection than its annotations ask for. So each annotation of another
//! controller is honoured, or closes the Ingress, or is harmless to leave out and is reported.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::key::Key;
use crate::api::{duration, values};

pub const SHARE_HOSTS: &str = "wakegate.dev/share-hosts-with";
pub(super) const CLASS: &str = "kubernetes.io/ingress.class";
pub(super) const IS_DEFAULT_CLASS: &str = "ingressclass.kubernetes.io/is-default-class";

/// ingress-nginx's prefix, and the older one that it shares with other controllers.
const NGINX: [&str; 2] = ["nginx.ingress.kubernetes.io", "ingress.kubernetes.io"];
const OTHER_CONTROLLERS: [&str; 11] = [
    "traefik.ingress.kubernetes.io",
    "haproxy.org",
    "haproxy.com",
    "haproxy-ingress.github.io",
    "haproxy.router.openshift.io",
    "nginx.org",
    "nginx.com",
    "alb.ingress.kubernetes.io",
    "konghq.com",
    "projectcontour.io",
    "appprotect.f5.com",
];

/// An annotation with one of these in its name decides who reaches the app, or can do so.
const PROTECTING: [&str; 45] = [
    // Logins.
    "auth",
    "jwt",
    "oidc",
    "client-ca",
    // Addresses and listeners.
    "allowlist",
    "allow-list",
    "whitelist",
    "denylist",
    "deny-list",
    "blacklist",
    "inbound-cidrs",
    "security-group",
    "scheme",
    "entrypoints",
    // Configuration that we cannot look into.
    "snippet",
    "config-backend",
    "config-frontend",
    "middlewares",
    "plugins",
    "policies",
    "route-acl",
    "actions.",
    // Firewalls and rate limits.
    "modsecurity",
    "owasp",
    "waf",
    "app-protect",
    "rate-limit",
    "limit-req",
    "limit-rps",
    "limit-rpm",
    "limit-connections",
    // TLS, towards clients and towards the app.
    "router.tls",
    "tls-minimum",
    "protocols",
    "passthrough",
    "ssl-redirect",
    "redirect-to-https",
    "proxy-ssl-secret",
    "proxy-ssl-verify",
    "secure-",
    "server-ssl",
    "server-ca",
    // Requests that were never to reach the app.
    "permanent-redirect",
    "temporal-redirect",
    "request-redirect",
];

/// The namespaces that may use an object's hosts too. `*` stands for all of them.
pub type SharedWith = Option<Arc<[Box<str>]>>;

pub(super) fn shared_with(annotations: &BTreeMap<String, String>) -> SharedWith {
    Some(list(annotations.get(SHARE_HOSTS)?).map(Into::into).collect())
}

/// Decodes an object's annotations, and keeps those that wakegate reads.
pub(super) fn of_interest<'de, D: Deserializer<'de>>(json: D) -> Result<BTreeMap<String, String>, D::Error> {
    let all = Option::<BTreeMap<String, &RawValue>>::deserialize(json)?.into_iter().flatten();
    let kept = all.filter(|(name, _)| {
        [SHARE_HOSTS, CLASS, IS_DEFAULT_CLASS, super::adoption::WAKE_ONLY].contains(&&**name) || split(name).is_some()
    });
    // The API server reads a null as an empty text.
    kept.map(|(name, value)| Ok((name, serde_json::from_str::<Option<String>>(value.get())?.unwrap_or_default())))
        .collect::<serde_json::Result<_>>()
        .map_err(serde::de::Error::custom)
}

/// The prefix and the rest of an ingress controller's annotation.
fn split(name: &str) -> Option<(&str, &str)> {
    name.split_once('/').filter(|(prefix, _)| NGINX.contains(prefix) || OTHER_CONTROLLERS.contains(prefix))
}

fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c == ',' || c.is_whitespace()).filter(|item| !item.is_empty())
}

/// Which plain requests are redirected to HTTPS.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Redirect {
    #[default]
    None,
    /// Those for the hosts in the Ingress's `spec.tls`.
    TlsHosts,
    All,
}

/// What the annotations of an Ingress ask for.
#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "each stands for an annotation")]
pub struct Annotations {
    /// A client must be in every one of these lists.
    pub allow: Vec<Box<[IpNet]>>,
    pub deny: Vec<IpNet>,
    pub redirect: Redirect,
    /// The Secret whose `ca.crt` verifies clients.
    pub client_ca: Option<Key>,
    pub client_certificate_optional: bool,
    pub backend_https: bool,
    pub backend_http2: bool,
    pub affinity_cookie: Option<Arc<str>>,
    pub read_timeout: Option<Duration>,
    pub send_timeout: Option<Duration>,
    /// ingress-nginx would read every path as a regular expression.
    pub(super) paths_are_expressions: bool,
    /// Those that protect the Ingress and cannot be honoured. With any, every request gets 403.
    pub closing: Vec<String>,
    /// The others that are not honoured.
    pub ignored: Vec<String>,
}

/// Why an annotation is not honoured.
enum Unmet {
    Unsupported,
    BadValue(&'static str),
}

impl Annotations {
    /// `None` if the Ingress has no annotation of another controller.
    pub(super) fn read(key: &Key, all: &BTreeMap<String, String>) -> Option<Box<Self>> {
        let mut read = None::<Box<Self>>;
        for (name, value) in all {
            // Charts render a value that is not set as an empty one.
            let (Some((prefix, short)), false) = (split(name), value.trim().is_empty()) else { continue };
            let (read, value) = (read.get_or_insert_default(), value.trim());
            let sibling = |short: &str| all.get(&format!("{prefix}/{short}")).map_or("", |value| value.trim());
            let outcome =
                if NGINX.contains(&prefix) { read.honour(key, short, value, sibling) } else { Err(Unmet::Unsupported) };
            let protects = PROTECTING.iter().any(|word| short.contains(word));
            let (closes, entry) = match outcome {
                Ok(()) => continue,
                Err(Unmet::Unsupported) => (protects && value != "off" && flag(value) != Some(false), name.clone()),
                Err(Unmet::BadValue(expected)) => (protects, format!("{name} (expected {expected})")),
            };
            if closes { &mut read.closing } else { &mut read.ignored }.push(entry);
        }
        read
    }

    fn honour<'a>(
        &mut self,
        key: &Key,
        name: &str,
        value: &str,
        sibling: impl Fn(&str) -> &'a str,
    ) -> Result<(), Unmet> {
        let is_on = || flag(value).ok_or(Unmet::BadValue("true or false"));
        match name {
            "allowlist-source-range" | "whitelist-source-range" => self.allow.push(networks(value)?.into()),
            "denylist-source-range" => self.deny.extend(networks(value)?),
            "ssl-redirect" if is_on()? => self.redirect = self.redirect.max(Redirect::TlsHosts),
            "force-ssl-redirect" if is_on()? => self.redirect = Redirect::All,
            "ssl-redirect" | "force-ssl-redirect" => {}
            "auth-tls-secret" if sibling("auth-tls-verify-client") == "off" => {}
            "auth-tls-secret" => {
                let (namespace, secret) = value.split_once('/').unwrap_or((key.namespace(), value));
                if namespace != key.namespace() || !values::is_name(secret) || self.client_ca.is_some() {
                    return Err(Unmet::BadValue("one Secret in the Ingress's own namespace"));
                }
                self.client_ca = Some(key.sibling(secret));
                self.client_certificate_optional = sibling("auth-tls-verify-client") == "optional";
            }
            "auth-tls-verify-client" => match value {
                "on" | "optional" if sibling("auth-tls-secret").is_empty() => {
                    return Err(Unmet::BadValue("auth-tls-secret beside it"));
                }
                "on" | "optional" | "off" => {}
                _ => return Err(Unmet::BadValue("on, optional or off")),
            },
            "backend-protocol" => {
                (self.backend_https, self.backend_http2) = match value.to_ascii_uppercase().as_str() {
                    "HTTP" => (false, false),
                    "HTTPS" => (true, false),
                    "GRPC" => (false, true),
                    "GRPCS" => (true, true),
                    _ => return Err(Unmet::BadValue("HTTP, HTTPS, GRPC or GRPCS")),
                };
            }
            "affinity" if value == "cookie" => {
                let name = Some(sibling("session-cookie-name")).filter(|name| values::is_cookie_name(name));
                self.affinity_cookie = Some(name.unwrap_or("INGRESSCOOKIE").into());
            }
            "session-cookie-name" if !values::is_cookie_name(value) => return Err(Unmet::BadValue("a cookie's name")),
            "session-cookie-name" | "affinity-mode" if sibling("affinity") == "cookie" && value != "balanced" => {}
            "proxy-read-timeout" => self.read_timeout = Some(seconds(value)?),
            "proxy-send-timeout" => self.send_timeout = Some(seconds(value)?),
            _ => {
                self.paths_are_expressions |=
                    name == "rewrite-target" || (name == "use-regex" && flag(value) == Some(true));
                return Err(Unmet::Unsupported);
            }
        }
        Ok(())
    }
}

/// Reads a boolean as Go does.
fn flag(value: &str) -> Option<bool> {
    match value.to_ascii_lowercase().as_str() {
        "1" | "t" | "true" => Some(true),
        "0" | "f" | "false" => Some(false),
        _ => None,
    }
}

fn networks(value: &str) -> Result<Vec<IpNet>, Unmet> {
    let networks: Option<Vec<_>> = list(value).map(values::network).collect();
    networks.filter(|networks| networks.len() <= 1024).ok_or(Unmet::BadValue("up to 1024 networks such as 10.0.0.0/8"))
}

fn seconds(value: &str) -> Result<Duration, Unmet> {
    let bare = || duration::parse(&format!("{value}s"));
    let parsed = if value.ends_with(|c: char| c.is_ascii_digit()) { bare() } else { duration::parse(value) };
    parsed.map_err(|_| Unmet::BadValue("a number of seconds"))
}
