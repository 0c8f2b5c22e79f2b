//! ConfigMaps and Secrets.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use serde::Deserialize;

use super::json::parse;
use crate::net::digest;
use crate::net::tls::{Identity, Roots};

/// A ConfigMap's `data` and `binaryData`.
pub type Files = BTreeMap<String, Bytes>;

pub(super) fn files(json: &str) -> Result<Files, String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct ConfigMap {
        data: Option<BTreeMap<String, String>>,
        binary_data: Option<BTreeMap<String, String>>,
    }
    let map: ConfigMap = parse("", json)?;
    let binary = map.binary_data.into_iter().flatten().map(|(name, text)| match base64(&text) {
        Some(bytes) => Ok((name, bytes.into())),
        None => Err(format!("binaryData.{name}: expected base64")),
    });
    binary.chain(map.data.into_iter().flatten().map(|(name, text)| Ok((name, text.into())))).collect()
}

/// Line breaks are allowed, as `base64` writes them and Kubernetes accepts them.
fn base64(text: &str) -> Option<Vec<u8>> {
    STANDARD.decode(text.replace(['\r', '\n'], "")).ok()
}

/// The TLS material in a Secret. Nothing else in it is kept.
pub struct Secret {
    /// From `tls.crt` and `tls.key`.
    pub identity: Result<Identity, Unusable>,
    /// The last good identity, while the present one is broken.
    pub former_identity: Option<Identity>,
    /// From `ca.crt`. A broken one has no stand-in: withdrawn trust stays withdrawn.
    pub roots: Result<Roots, Unusable>,
    /// It has `ca.crl`, a list of revoked certificates.
    pub has_revocations: bool,
    digest: Option<digest::Digest>,
}

#[derive(Clone, Hash)]
pub enum Unusable {
    Missing,
    Forbidden,
    /// Fetching it keeps failing.
    Unreadable,
    /// The cause never quotes the Secret.
    Broken(String),
}

impl Hash for Secret {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.digest, self.identity.as_ref().err()).hash(state);
    }
}

impl Secret {
    pub fn unusable(why: Unusable) -> Self {
        Self {
            identity: Err(why.clone()),
            former_identity: None,
            roots: Err(why),
            has_revocations: false,
            digest: None,
        }
    }

    pub fn decode(json: &[u8]) -> Self {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Wire {
            data: Option<BTreeMap<String, String>>,
            string_data: Option<BTreeMap<String, String>>,
        }
        let Ok(wire) = serde_json::from_slice::<Wire>(json) else {
            return Self::unusable(Unusable::Broken("its data is not a map of text".into()));
        };
        let (data, string_data) = (wire.data.unwrap_or_default(), wire.string_data.unwrap_or_default());
        let mut digest = digest::Hasher::new();
        let mut entry = |name: &str| {
            let bytes = match (string_data.get(name), data.get(name)) {
                (Some(text), _) => Ok(text.as_bytes().to_vec()),
                (None, Some(text)) => base64(text).ok_or_else(|| format!("{name} is not base64")),
                (None, None) => Err(format!("it has no {name}")),
            };
            digest.add(name);
            digest.add(bytes.as_deref().unwrap_or_else(|cause| cause.as_bytes()));
            bytes
        };
        let (chain, key, bundle) = (entry("tls.crt"), entry("tls.key"), entry("ca.crt"));
        let has_revocations = entry("ca.crl").is_ok();
        let identity = chain.and_then(|chain| Identity::from_pem(&chain, &key?).map_err(|error| error.to_string()));
        let roots = bundle.and_then(|bundle| Roots::from_pem(&bundle).map_err(|error| format!("ca.crt: {error}")));
        Self {
            identity: identity.map_err(Unusable::Broken),
            former_identity: None,
            roots: roots.map_err(Unusable::Broken),
            has_revocations,
            digest: Some(digest.finish()),
        }
    }

    pub(super) fn inherit(&mut self, former: Self) {
        match self.identity {
            Err(Unusable::Forbidden | Unusable::Unreadable) => *self = former,
            Err(Unusable::Broken(_)) => self.former_identity = former.identity.ok().or(former.former_identity),
            Ok(_) | Err(Unusable::Missing) => {}
        }
    }
}
