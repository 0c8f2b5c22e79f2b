//! An object of any kind, and a new version of one.

use std::sync::Arc;

use super::data::{Files, Secret};
use super::ingress::{Ingress, IngressClass};
use super::key::Id;
use super::labels::Labels;
use super::policy::Policy;
use super::remote_service::RemoteService;
use super::route::Route;
use super::scaled_object::ScaledObject;
use super::scaling;
use super::service::{self, Service, Slice};

#[expect(clippy::enum_variant_names, reason = "ScaledObject is the name of the kind")]
pub enum Object {
    Route(Box<Route>),
    Ingress(Box<Ingress>),
    IngressClass(IngressClass),
    Policy(Box<Policy>),
    Remote(Box<RemoteService>),
    ScaledObject(Arc<ScaledObject>),
    Service(Box<Service>),
    Slice(Box<Slice>),
    Files(Arc<Files>),
    /// A ConfigMap for which its namespace has no room.
    OverBudget,
    Secret(Box<Secret>),
    /// A route, as the scaler sees it.
    Scaling(Box<scaling::Decoded>),
    /// An adopted Service, as the scaler sees it.
    ServiceScaling(scaling::ServiceScaling),
    /// An EndpointSlice, as the scaler sees it.
    Replicas(Box<service::Replicas>),
    /// It exists, and that is all that matters: another class's Ingress, for example.
    Ignored,
}

impl Object {
    /// Its labels, if it is of a kind that a policy can select.
    pub fn labels(&self) -> Option<&Labels> {
        match self {
            Self::Route(route) => Some(&route.labels),
            Self::Ingress(ingress) => Some(&ingress.labels),
            Self::Service(service) => Some(&service.labels),
            _ => None,
        }
    }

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
    /// The whole object, which only the operator is given.
    pub json: Option<Box<str>>,
}
