//! Which objects a feed carries.

use super::Options;
use super::key::{Key, Kind};

/// What to do when a kind cannot be listed at all.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Need {
    /// Stay unready.
    Required,
    /// Go on without it if it is not installed. Being forbidden is a mistake that would turn
    /// live routes into 404s, so that keeps the role unready.
    IfInstalled,
    /// Go on without it.
    Optional,
}

/// What a table that forwards requests needs beside its routes.
pub const BACKENDS: [(Kind, Need); 2] = [(Kind::Service, Need::Required), (Kind::EndpointSlice, Need::Required)];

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
    /// Everything that routes are built from, apart from Services and their slices, whose need
    /// depends on the role.
    pub fn for_routes(options: &Options, backends: &[(Kind, Need)]) -> Vec<Self> {
        let mut kinds = vec![
            (Kind::HttpScaledObject, Need::IfInstalled),
            (Kind::InterceptorRoute, Need::Optional),
            (Kind::RoutePolicy, Need::Optional),
            (Kind::ConfigMap, Need::Optional),
        ];
        kinds.extend(backends);
        if options.ingress_class.is_some() {
            kinds.extend([
                (Kind::Ingress, Need::Required),
                (Kind::IngressClass, Need::Optional),
                (Kind::Secret, Need::Optional),
            ]);
        }
        Self::each(&kinds, options)
    }

    /// Subscriptions to these kinds in the namespaces that the options name.
    pub fn each(kinds: &[(Kind, Need)], options: &Options) -> Vec<Self> {
        let ignored = &options.ignored_namespaces;
        let mut namespaces: Vec<_> = options.namespaces.iter().filter(|name| !ignored.contains(name)).collect();
        namespaces.sort();
        namespaces.dedup();
        let mut all = Vec::new();
        for &(kind, need) in kinds {
            let mut add = |scope| all.push(Self { kind, need, scope });
            if !kind.is_namespaced() {
                add(Scope::AllExcept(Vec::new()));
            } else if options.namespaces.is_empty() {
                add(Scope::AllExcept(ignored.clone()));
            } else {
                for &name in &namespaces {
                    add(Scope::Namespace(name.clone()));
                }
            }
        }
        all
    }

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
        let kind = if self.kind == Kind::Settings { "settings" } else { self.kind.plural() };
        self.namespace().map_or_else(|| kind.into(), |namespace| format!("{kind}/{namespace}"))
    }
}
