//! Turns an object's JSON into what one role keeps of it.

use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::data::{self, Secret};
use super::ingress::{Ingress, IngressClass};
use super::key::{Key, Kind};
use super::metadata::{BODY_LABEL, Metadata};
use super::object::{Object, Update};
use super::policy::Policy;
use super::remote_service::RemoteService;
use super::route::Route;
use super::scaled_object::ScaledObject;
use super::scaling;
use super::service::{self, Service, Slice};

/// The role that objects are decoded for: the interceptor, the scaler or the operator.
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
        let of_spec = |object| (object, self.hash(&(spec, created, uid, &metadata.annotations, metadata.labels())));
        let scaling = self.purpose == Purpose::Scaling;
        Ok(match kind {
            Kind::HttpScaledObject | Kind::InterceptorRoute if scaling => {
                let mut decoded = scaling::Decoded::new(kind, spec);
                decoded.is_stalled = scaling::holds(json, scaling::WAKE_STALLED);
                let fingerprint = self.hash(&(spec, uid, decoded.is_stalled));
                (Object::Scaling(decoded.into()), fingerprint)
            }
            Kind::HttpScaledObject | Kind::InterceptorRoute => {
                of_spec(Object::Route(Route::decode(kind, key, metadata, uid, spec).into()))
            }
            Kind::RoutePolicy => of_spec(Object::Policy(Policy::decode(key, created, spec).into())),
            Kind::RemoteService => of_spec(Object::Remote(RemoteService::decode(key, created, spec).into())),
            Kind::Ingress => {
                let ingress = Ingress::decode(key, metadata, uid, spec, self.ingress_class.as_deref())?;
                of_spec(ingress.map_or(Object::Ignored, |ingress| Object::Ingress(ingress.into())))
            }
            Kind::IngressClass => of_spec(Object::IngressClass(IngressClass::decode(metadata, spec)?)),
            Kind::Service if scaling => match Service::decode(spec, metadata)?.adoption {
                Some(adoption) => {
                    let is_scaled = scaling::holds(json, "Scaled");
                    self.hashed(scaling::ServiceScaling { adoption, is_scaled }, Object::ServiceScaling)
                }
                None => (Object::Ignored, 0),
            },
            Kind::Service => self.hashed(Service::decode(spec, metadata)?, Object::Service),
            Kind::EndpointSlice if scaling => self.hashed(service::Replicas::decode(json)?, Object::Replicas),
            Kind::EndpointSlice => match metadata.service_name() {
                Some(service) => self.hashed(Slice::decode(key.sibling(service), json)?, Object::Slice),
                None => (Object::Ignored, 0),
            },
            Kind::ConfigMap if metadata.label(BODY_LABEL) != Some("true") => (Object::Ignored, 0),
            Kind::ConfigMap | Kind::Settings | Kind::HostClaims | Kind::ServicePorts => {
                self.hashed(data::files(json)?, Object::Files)
            }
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
