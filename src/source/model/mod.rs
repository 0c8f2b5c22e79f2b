//! Compact values that keep only what routing needs, decoded straight from JSON.

mod annotations;
mod data;
mod fields;
mod ingress;
mod policy;
mod route;
mod scaled_object;
mod scaling;
mod service;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::Arc;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

pub use annotations::{Annotations, Redirect, SHARE_HOSTS, SharedWith};
pub use data::{Files, Secret, Unusable};
pub use fields::{Body, Port, Reply, ServicePort};
pub use ingress::{Ingress, IngressClass};
pub use policy::{Policy, Tls};
pub use route::{Route, RouteSpec};
pub use scaled_object::ScaledObject;
pub use scaling::Scaling;
pub use service::{Endpoint, Service, Slice};

use super::key::{Id, Key, Kind};

pub const BODY_LABEL: &str = "http.keda.sh/response-body";
pub const SERVICE_LABEL: &str = "kubernetes.io/service-name";

pub enum Object {
    Route(Box<Route>),
    Ingress(Box<Ingress>),
    IngressClass(IngressClass),
    Policy(Box<Policy>),
    ScaledObject(Box<ScaledObject>),
    Service(Box<Service>),
    Slice(Box<Slice>),
    Files(Arc<Files>),
    /// A ConfigMap for which its namespace has no room.
    OverBudget,
    Secret(Box<Secret>),
    /// A route, as the scaler sees it.
    Scaling(Box<scaling::Decoded>),
    /// An EndpointSlice, as the scaler sees it.
    Replicas(Box<service::Replicas>),
    /// It exists, and that is all that matters: another class's Ingress, for example.
    Ignored,
}

impl Object {
    /// Takes over the last good parts of the version that this replaces.
    pub fn inherit(&mut self, former: Self) {
        match (self, former) {
            (Self::Route(new), Self::Route(former)) => new.inherit(*former),
            (Self::Ingress(new), Self::Ingress(former)) => new.inherit(*former),
            (Self::Scaling(new), Self::Scaling(former)) => new.inherit(&former),
            (Self::Secret(new), Self::Secret(former)) => new.inherit(*former),
            _ => {}
        }
    }
}

/// A new version of an object.
pub struct Update {
    pub id: Id,
    pub object: Object,
    /// Equal for versions that differ only in what is not kept, such as status.
    pub fingerprint: u64,
    /// Why the object is ignored. Routes and policies carry their own errors instead.
    pub error: Option<String>,
    /// The whole object, for [`Purpose::Reviewing`].
    pub json: Option<Box<str>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Routing,
    Scaling,
    Reviewing,
}

#[derive(Clone)]
pub struct Decoder {
    pub purpose: Purpose,
    pub ingress_class: Option<Arc<str>>,
    hasher: RandomState,
}

impl Decoder {
    pub fn new(purpose: Purpose, ingress_class: Option<&str>) -> Self {
        Self { purpose, ingress_class: ingress_class.map(Into::into), hasher: RandomState::new() }
    }

    /// Never fails: what cannot be decoded becomes that one object's problem.
    pub fn decode(&self, kind: Kind, metadata: &Metadata, json: &str) -> Update {
        let key = metadata.key(kind);
        let (object, fingerprint, error) = match self.object(kind, &key, metadata, json) {
            Ok((object, fingerprint)) => (object, fingerprint, None),
            Err(error) => (Object::Ignored, 0, Some(error)),
        };
        let shown = self.purpose == Purpose::Reviewing && is_shown(kind);
        Update { id: (kind, key), object, fingerprint, error, json: shown.then(|| json.into()) }
    }

    pub fn secret(&self, key: Key, secret: Secret) -> Update {
        let fingerprint = self.hash(&secret);
        Update { id: (Kind::Secret, key), object: Object::Secret(secret.into()), fingerprint, error: None, json: None }
    }

    fn object(&self, kind: Kind, key: &Key, metadata: &Metadata, json: &str) -> Result<(Object, u64), String> {
        #[derive(Deserialize)]
        struct Parts<'a> {
            #[serde(borrow)]
            spec: Option<&'a RawValue>,
        }
        let spec = serde_json::from_str::<Parts>(json).ok().and_then(|parts| parts.spec).map_or("{}", RawValue::get);
        let (created, uid) = (metadata.created(), self.hash(&metadata.uid));
        let of_spec = |object| (object, self.hash(&(spec, created, uid, &metadata.annotations)));
        let scaling = self.purpose == Purpose::Scaling;
        Ok(match kind {
            Kind::HttpScaledObject | Kind::InterceptorRoute if scaling => {
                of_spec(Object::Scaling(scaling::Decoded::new(kind, spec).into()))
            }
            Kind::HttpScaledObject | Kind::InterceptorRoute => of_spec(Object::Route(
                Route::decode(kind, key, (created, uid), annotations::shared_with(&metadata.annotations), spec).into(),
            )),
            Kind::RoutePolicy => of_spec(Object::Policy(Policy::decode(key, created, spec).into())),
            Kind::Ingress => {
                let ingress = Ingress::decode(key, metadata, uid, spec, self.ingress_class.as_deref())?;
                of_spec(ingress.map_or(Object::Ignored, |ingress| Object::Ingress(ingress.into())))
            }
            Kind::IngressClass => of_spec(Object::IngressClass(IngressClass::decode(metadata, spec)?)),
            Kind::Service => self.hashed(Service::decode(spec)?, Object::Service),
            Kind::EndpointSlice if scaling => self.hashed(service::Replicas::decode(json)?, Object::Replicas),
            Kind::EndpointSlice => match metadata.service_name() {
                Some(service) => self.hashed(Slice::decode(key.sibling(service), json)?, Object::Slice),
                None => (Object::Ignored, 0),
            },
            Kind::ConfigMap if metadata.labels.as_ref().and_then(|labels| labels.body.as_deref()) != Some("true") => {
                (Object::Ignored, 0)
            }
            Kind::ConfigMap | Kind::Settings | Kind::HostClaims => self.hashed(data::files(json)?, Object::Files),
            Kind::Secret => self.hashed(Secret::decode(json.as_bytes()), Object::Secret),
            Kind::ScaledObject => self.hashed(ScaledObject::decode(key, json), Object::ScaledObject),
        })
    }

    fn hashed<T: Hash, Held: From<T>>(&self, value: T, wrap: fn(Held) -> Object) -> (Object, u64) {
        let fingerprint = self.hash(&value);
        (wrap(value.into()), fingerprint)
    }

    fn hash(&self, value: &impl Hash) -> u64 {
        self.hasher.hash_one(value)
    }
}

/// Whether the operator is shown whole objects of this kind.
pub fn is_shown(kind: Kind) -> bool {
    kind.is_route() || matches!(kind, Kind::RoutePolicy | Kind::ScaledObject)
}

/// The few fields of an object's metadata that are used.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    name: String,
    namespace: String,
    uid: String,
    pub resource_version: String,
    creation_timestamp: Option<jiff::Timestamp>,
    labels: Option<Labels>,
    /// Only those that wakegate reads, so that gaining another is not a change.
    #[serde(deserialize_with = "annotations::of_interest")]
    annotations: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Labels {
    #[serde(rename = "kubernetes.io/service-name")]
    service: Option<String>,
    #[serde(rename = "http.keda.sh/response-body")]
    body: Option<String>,
}

impl Metadata {
    pub fn of(json: &str) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Head {
            metadata: Metadata,
        }
        Ok(serde_json::from_str::<Head>(json)?.metadata)
    }

    pub fn key(&self, kind: Kind) -> Key {
        let namespace = match self.namespace.as_str() {
            _ if !kind.is_namespaced() => "",
            "" => "default",
            namespace => namespace,
        };
        Key::new(namespace, &self.name)
    }

    pub fn service_name(&self) -> Option<&str> {
        self.labels.as_ref()?.service.as_deref()
    }

    /// In Unix seconds. A manifest without one would be created last.
    fn created(&self) -> i64 {
        self.creation_timestamp.map_or(i64::MAX, jiff::Timestamp::as_second)
    }
}

/// Decodes `json`, which is the field `root`. An error names the field at fault.
fn parse<T: DeserializeOwned>(root: &str, json: &str) -> Result<T, String> {
    // Tracking the path allocates for every field, so it waits for a failure.
    serde_json::from_str(json).or_else(|_| {
        let value: serde_json::Value = serde_json::from_str(json).map_err(|error| format!("{root}: {error}"))?;
        serde_path_to_error::deserialize(value).map_err(|error| {
            let path = format!("{root}.{}", error.path());
            format!("{}: {}", path.trim_matches('.'), error.inner())
        })
    })
}
