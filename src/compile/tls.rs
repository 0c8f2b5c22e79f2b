//! The TLS settings of each host. Only the namespace that owns a host sets them, even if it shares the host.

use std::cmp::Reverse;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::claims::{claimed_as, with_wider};
use super::node::Node;
use super::ownership::Ownership;
use crate::model::{Id, Map, Set};
use crate::net::tls::{HostTls, Hosts, Identity};
use crate::routing::{HostPattern, Rule};

#[derive(Default)]
pub struct HostSettings {
    /// The hosts for which some object has settings.
    configured: HashSet<HostPattern>,
    /// Objects whose settings were not used, with one such host.
    pub refused: HashMap<Id, HostPattern>,
}

struct Claim<'a> {
    id: &'a Id,
    created: i64,
    host: &'a HostPattern,
    certificate: Option<&'a Identity>,
    settings: Option<&'a HostTls>,
}

impl Claim<'_> {
    fn namespace(&self) -> &str {
        self.id.1.namespace()
    }
}

impl HostSettings {
    /// Whether adding or removing this node can change any host's settings.
    pub(super) fn concerns(&self, node: &Node) -> bool {
        claims(node)
            .any(|(host, certificate, settings)| certificate.is_some() || settings.is_some() || self.covers(host))
    }

    /// A host under a configured wildcard needs an entry too, lest it get the wildcard's.
    fn covers(&self, host: &HostPattern) -> bool {
        !self.configured.is_empty() && with_wider(host).any(|host| self.configured.contains(&host))
    }

    /// Works out every host afresh, and adds the objects whose standing may have changed to `touched`.
    pub(super) fn rebuild(&mut self, nodes: &Map<Id, Node>, ownership: &Ownership, touched: &mut Set<Id>) -> Hosts {
        let all = || {
            nodes.iter().flat_map(|(id, node)| {
                let created = node.routes.first().map_or(i64::MAX, |route| route.created);
                claims(node).map(move |(host, certificate, settings)| Claim {
                    id,
                    created,
                    host,
                    certificate,
                    settings,
                })
            })
        };
        let has_settings = |claim: &Claim<'_>| claim.certificate.is_some() || claim.settings.is_some();
        self.configured = all().filter(has_settings).map(|claim| claimed_as(claim.host)).collect();
        let mut by_host: HashMap<HostPattern, Vec<Claim<'_>>> = HashMap::default();
        for claim in all().filter(|claim| self.covers(claim.host)) {
            by_host.entry(claimed_as(claim.host)).or_default().push(claim);
        }
        for claims in by_host.values_mut() {
            claims.sort_by_key(|claim| (claim.created, Reverse((claim.id.1.namespace(), claim.id.1.name()))));
        }

        let mut hosts = Hosts::default();
        let mut refused = HashMap::default();
        for (host, claims) in &by_host {
            // A wildcard that only certificates name has no owner.
            let owner = ownership.owner(host).unwrap_or(claims[0].namespace());
            let (accepted, others): (Vec<_>, Vec<_>) = claims.iter().partition(|claim| claim.namespace() == owner);
            // A wildcard certificate is not refused for serving only its own namespace's hosts.
            let is_refused = |claim: &&Claim<'_>| {
                claim.settings.is_some() || (claim.certificate.is_some() && matches!(host, HostPattern::Exact(_)))
            };
            for claim in others.into_iter().filter(is_refused) {
                let shown = refused.entry(claim.id.clone()).or_insert_with(|| host.clone());
                if host.to_string() < shown.to_string() {
                    *shown = host.clone();
                }
            }
            let mut settings = HostTls::shared(accepted.iter().map(|claim| claim.settings));
            settings.certificate = settings.certificate.or_else(|| {
                let candidates = with_wider(host).filter_map(|host| by_host.get(&host)).flatten();
                let mut own = candidates.filter(|claim| claim.namespace() == owner);
                own.find_map(|claim| claim.certificate.or(claim.settings.and_then(|tls| tls.certificate.as_ref())))
                    .cloned()
            });
            if accepted.iter().all(|claim| matches!(claim.host, HostPattern::OneLabel(_))) {
                hosts.insert_one_label(&host.to_string(), Arc::new(settings));
            } else {
                hosts.insert(&host.to_string(), Arc::new(settings));
            }
        }
        touched.extend(self.refused.keys().chain(refused.keys()).cloned());
        self.refused = refused;
        hosts
    }
}

/// Each host that a node claims, with its Ingress certificate and its policy's settings.
fn claims(node: &Node) -> impl Iterator<Item = (&HostPattern, Option<&Identity>, Option<&HostTls>)> {
    let settings = node.routes.first().and_then(|route| route.policy.as_ref()?.access.as_ref()?.tls.as_deref());
    let listed = node.rare.as_ref().map_or(&[][..], |rare| &rare.hosts);
    // An Ingress lists its claims, because its default backend's catch-all is not one.
    let routes = if listed.is_empty() { &node.routes[..] } else { &[] };
    let of_rules = routes.iter().flat_map(|route| route.rules.iter()).flat_map(Rule::hosts);
    let listed = listed.iter().map(|(host, certificate)| (host, certificate.as_ref()));
    listed.chain(of_rules.map(|host| (host, None))).map(move |(host, certificate)| (host, certificate, settings))
}
