//! Which objects the store is to hold, and whether they can be read.

use crate::model::{Key, Kind};

/// What to do when a kind cannot be listed at all.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Need {
    /// Stay unready.
    Required,
    /// Go on without it if it is not installed. If it is installed and may not be read, stay unready,
    /// because serving would turn routes into 404s or leave them unguarded.
    IfInstalled,
    /// Go on without it.
    Optional,
}

/// Whether a kind can be read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Availability {
    Available,
    NotInstalled,
    Forbidden,
}

/// One kind in one namespace or in all: what a single watch covers.
#[derive(Debug, Clone)]
pub struct Subscription {
    pub kind: Kind,
    pub need: Need,
    pub scope: Scope,
}

#[derive(Debug, Clone)]
pub enum Scope {
    AllExcept(Vec<String>),
    Namespace(String),
    Object(Key),
    /// The EndpointSlices of one Service.
    Service(Key),
}

impl Subscription {
    /// The one namespace that this is confined to, if any.
    pub fn namespace(&self) -> Option<&str> {
        match &self.scope {
            Scope::AllExcept(_) => None,
            Scope::Namespace(name) => Some(name),
            Scope::Object(key) | Scope::Service(key) => Some(key.namespace()),
        }
    }

    pub fn covers(&self, namespace: &str) -> bool {
        match &self.scope {
            Scope::AllExcept(ignored) => !ignored.iter().any(|name| name == namespace),
            _ => self.namespace() == Some(namespace),
        }
    }

    pub fn contains(&self, key: &Key) -> bool {
        self.covers(key.namespace()) && !matches!(&self.scope, Scope::Object(only) if only != key)
    }

    /// The name in logs, checks and metrics.
    pub fn name(&self) -> String {
        let kind = match self.kind {
            Kind::Settings => "settings",
            Kind::HostClaims => "hostclaims",
            Kind::ServicePorts => "serviceports",
            kind => kind.plural(),
        };
        self.namespace().map_or_else(|| kind.into(), |namespace| format!("{kind}/{namespace}"))
    }
}
