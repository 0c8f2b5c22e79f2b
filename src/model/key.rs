//! How objects are named.

use std::fmt;
use std::sync::Arc;

use crate::wake::service_key;

/// The kinds of object that a feed can carry.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Kind {
    HttpScaledObject,
    InterceptorRoute,
    Ingress,
    RoutePolicy,
    RemoteService,
    IngressClass,
    Service,
    EndpointSlice,
    /// A ConfigMap that is labelled as holding response bodies.
    ConfigMap,
    /// The one ConfigMap that holds live settings.
    Settings,
    Secret,
    ScaledObject,
    /// The ConfigMap in which the operator records who owns each host.
    HostClaims,
    /// The ConfigMap in which the operator records the interceptors' port for each port of an adopted Service.
    ServicePorts,
}

impl Kind {
    pub const ALL: [Self; 14] = [
        Self::HttpScaledObject,
        Self::InterceptorRoute,
        Self::Ingress,
        Self::RoutePolicy,
        Self::RemoteService,
        Self::IngressClass,
        Self::Service,
        Self::EndpointSlice,
        Self::ConfigMap,
        Self::Settings,
        Self::Secret,
        Self::ScaledObject,
        Self::HostClaims,
        Self::ServicePorts,
    ];
    /// The kinds whose objects become routes.
    pub const ROUTES: [Self; 3] = [Self::HttpScaledObject, Self::InterceptorRoute, Self::Ingress];
    /// The kinds that a policy can target.
    pub const TARGETS: [Self; 4] = [Self::HttpScaledObject, Self::InterceptorRoute, Self::Ingress, Self::Service];

    const fn names(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::HttpScaledObject => ("http.keda.sh/v1alpha1", "HTTPScaledObject", "httpscaledobjects"),
            Self::InterceptorRoute => ("http.keda.sh/v1beta1", "InterceptorRoute", "interceptorroutes"),
            Self::Ingress => ("networking.k8s.io/v1", "Ingress", "ingresses"),
            Self::RoutePolicy => ("wakegate.dev/v1alpha1", "RoutePolicy", "routepolicies"),
            Self::RemoteService => ("wakegate.dev/v1alpha1", "RemoteService", "remoteservices"),
            Self::IngressClass => ("networking.k8s.io/v1", "IngressClass", "ingressclasses"),
            Self::Service => ("v1", "Service", "services"),
            Self::EndpointSlice => ("discovery.k8s.io/v1", "EndpointSlice", "endpointslices"),
            Self::ConfigMap | Self::Settings | Self::HostClaims | Self::ServicePorts => {
                ("v1", "ConfigMap", "configmaps")
            }
            Self::Secret => ("v1", "Secret", "secrets"),
            Self::ScaledObject => ("keda.sh/v1alpha1", "ScaledObject", "scaledobjects"),
        }
    }

    /// The value of `apiVersion`.
    pub const fn api_version(self) -> &'static str {
        self.names().0
    }

    /// The value of `kind`.
    pub const fn name(self) -> &'static str {
        self.names().1
    }

    /// The name in URLs and RBAC rules.
    pub const fn plural(self) -> &'static str {
        self.names().2
    }

    pub fn is_namespaced(self) -> bool {
        self != Self::IngressClass
    }

    /// Whether objects of this kind become routes.
    pub fn is_route(self) -> bool {
        Self::ROUTES.contains(&self)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// `namespace/name`, in one shared allocation.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key(Arc<str>);

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self([namespace, "/", name].concat().into())
    }

    pub fn namespace(&self) -> &str {
        self.parts().0
    }

    pub fn name(&self) -> &str {
        self.parts().1
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Another object in the same namespace. References never leave it.
    pub fn sibling(&self, name: &str) -> Self {
        if name == self.name() { self.clone() } else { Self::new(self.namespace(), name) }
    }

    /// Sorts before every other key, to begin a range.
    pub fn least() -> Self {
        Self(Arc::default())
    }

    fn parts(&self) -> (&str, &str) {
        self.0.split_once('/').unwrap_or_default()
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// How a trigger names a Service. It is also the key of the Service's counts.
pub fn service_subject(service: &Key) -> Key {
    Key(service_key(service.namespace(), service.name()).into())
}

/// Names one object.
pub type Id = (Kind, Key);
