//! Which objects a role reads, and from where.

use std::path::PathBuf;

use crate::model::{Key, Kind};
use crate::routing::HostPattern;
use crate::store::{Need, Scope, Subscription};

/// Where objects come from.
#[derive(Clone)]
pub enum Origin {
    Cluster(kube::Client),
    /// A file or a folder.
    Manifests(PathBuf),
}

impl Origin {
    pub fn client(&self) -> Option<kube::Client> {
        match self {
            Self::Cluster(client) => Some(client.clone()),
            Self::Manifests(_) => None,
        }
    }
}

#[derive(Clone)]
pub struct Options {
    pub origin: Origin,
    /// Empty means all.
    pub namespaces: Vec<String>,
    pub ignored_namespaces: Vec<String>,
    /// Without it, no Ingress is read, and no Secret that an Ingress or a policy names.
    pub ingress_class: Option<String>,
    pub hosts: HostOptions,
    /// The ConfigMap that records the ports of adopted Services. Without it, no Service in a cluster is adopted.
    pub service_ports: Option<Key>,
    /// Whether the Secrets of RemoteServices are read.
    pub remote_services: bool,
}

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

impl Options {
    /// Everything that routes are built from, and the kinds in `more`, whose need depends on the role.
    pub(super) fn for_routes(&self, more: &[(Kind, Need)]) -> Vec<Subscription> {
        let mut kinds = vec![
            (Kind::HttpScaledObject, Need::IfInstalled),
            (Kind::InterceptorRoute, Need::IfInstalled),
            (Kind::ConfigMap, Need::Optional),
        ];
        kinds.extend(more);
        if self.ingress_class.is_some() {
            kinds.extend([(Kind::Ingress, Need::Required), (Kind::IngressClass, Need::Optional)]);
        }
        if self.ingress_class.is_some() || self.remote_services {
            kinds.push((Kind::Secret, Need::Optional));
        }
        let mut all = self.subscriptions(&kinds);
        if let Some(key) = self.hosts.claims.clone() {
            let need = if self.hosts.needs_claims { Need::Required } else { Need::Optional };
            all.push(Subscription { kind: Kind::HostClaims, need, scope: Scope::Object(key) });
        }
        all
    }

    /// The namespaces that are watched, with one scope for each watch.
    pub fn scopes(&self) -> Vec<Scope> {
        let ignored = &self.ignored_namespaces;
        if self.namespaces.is_empty() {
            return vec![Scope::AllExcept(ignored.clone())];
        }
        let mut namespaces: Vec<_> = self.namespaces.iter().filter(|name| !ignored.contains(name)).collect();
        namespaces.sort();
        namespaces.dedup();
        namespaces.into_iter().cloned().map(Scope::Namespace).collect()
    }

    /// Subscriptions to these kinds in the namespaces that are watched.
    pub(super) fn subscriptions(&self, kinds: &[(Kind, Need)]) -> Vec<Subscription> {
        let mut all = Vec::new();
        for &(kind, need) in kinds {
            let scopes = if kind.is_namespaced() { self.scopes() } else { vec![Scope::AllExcept(Vec::new())] };
            all.extend(scopes.into_iter().map(|scope| Subscription { kind, need, scope }));
        }
        all
    }
}
