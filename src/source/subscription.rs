//! Which objects a feed carries.

use super::Options;
use super::key::{Key, Kind};
use crate::routing::HostPattern;

/// The settings of host ownership.
#[derive(Clone, Default)]
pub struct HostOptions {
    /// Hosts that every namespace may use.
    pub shared: Vec<HostPattern>,
    /// The ConfigMap that records who owns each host.
    pub claims: Option<Key>,
    /// A setting named that ConfigMap, so the role does not start until it may read it.
    pub needs_claims: bool,
}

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

/// What a table that forwards requests needs beside its routes.
pub const FOR_SERVING: [(Kind, Need); 3] =
    [(Kind::RoutePolicy, Need::IfInstalled), (Kind::Service, Need::Required), (Kind::EndpointSlice, Need::Required)];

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
    /// Everything that routes are built from, and the kinds in `more`, whose need depends on the role.
    pub fn for_routes(options: &Options, more: &[(Kind, Need)]) -> Vec<Self> {
        let mut kinds = vec![
            (Kind::HttpScaledObject, Need::IfInstalled),
            (Kind::InterceptorRoute, Need::IfInstalled),
            (Kind::ConfigMap, Need::Optional),
        ];
        kinds.extend(more);
        if options.ingress_class.is_some() {
            kinds.extend([
                (Kind::Ingress, Need::Required),
                (Kind::IngressClass, Need::Optional),
                (Kind::Secret, Need::Optional),
            ]);
        }
        let mut all = Self::each(&kinds, options);
        if let Some(key) = options.hosts.claims.clone() {
            let need = if options.hosts.needs_claims { Need::Required } else { Need::Optional };
            all.push(Self { kind: Kind::HostClaims, need, scope: Scope::Object(key) });
        }
        all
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
        let kind = match self.kind {
            Kind::Settings => "settings",
            Kind::HostClaims => "hostclaims",
            kind => kind.plural(),
        };
        self.namespace().map_or_else(|| kind.into(), |namespace| format!("{kind}/{namespace}"))
    }
}
