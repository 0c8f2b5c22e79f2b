//! Keeps an object's routes off the hosts that belong to other namespaces.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, StatusCode};

use super::claims::{claimed_as, claims_of};
use super::lookup::Lookup;
use super::ownership::Ownership;
use crate::model::{Class, Id, SHARE_HOSTS, Set};
use crate::routing::{HostPattern, ReplyBody, Route, Rule, StaticReply, StaticRoute};

/// Returns the hosts that the object names and may not use. Rules keep their places, so that their indexes still
/// match the object's.
pub fn confine(
    lookup: &mut Lookup<'_>,
    ownership: &mut Ownership,
    id: &Id,
    routes: &mut Vec<Route>,
) -> Set<HostPattern> {
    let namespace = id.1.namespace();
    let mut refused = Set::default();
    for (host, claim) in claims_of(lookup.store, id) {
        if !ownership.admits(&host, namespace) {
            if !claim.is_incidental {
                let message = format!(
                    "its rules for the host {host} are ignored, because another namespace claimed that host first; \
                     the owner can share it with the annotation {SHARE_HOSTS}"
                );
                lookup.report(Class::Rejected, "HostClaimed", message);
            }
            refused.insert(host);
        }
    }
    let mut narrowed = Vec::new();
    for route in routes.iter_mut() {
        let mut leaving = Set::default();
        let hosts = route.rules.iter().flat_map(Rule::hosts).filter(|host| !matches!(host, HostPattern::Exact(_)));
        for wide in hosts.map(claimed_as).filter(|wide| !refused.contains(wide)).collect::<Set<_>>() {
            let Some(foreign) = ownership.foreign_hosts(&wide, namespace) else { continue };
            let message = format!("its rules for {wide} do not apply to the hosts under it that other namespaces own");
            lookup.report(Class::Warning, "HostsExcluded", message);
            narrowed.push(excluding(route, &wide, foreign));
            leaving.insert(wide);
        }
        if !refused.is_empty() || !leaving.is_empty() {
            route.rules = rules_for(route, |host| !refused.contains(host) && !leaving.contains(host));
        }
    }
    routes.append(&mut narrowed);
    refused
}

/// The part of a route that serves a wildcard or the catch-all. A request for one of the `foreign` hosts reaches it
/// when the host's owner has no rule for the path. That request gets 404, and its cookies stay with the proxy.
fn excluding(route: &Route, wide: &HostPattern, foreign: Rule) -> Route {
    let body = ReplyBody::Inline(Bytes::from_static(b"no route matches this host and path\n"));
    let reply = StaticReply { status: StatusCode::NOT_FOUND, headers: HeaderMap::new(), body };
    let exclusion = StaticRoute { rules: [foreign].into(), always: true, reply };
    Route {
        rules: rules_for(route, |host| host == wide),
        static_routes: std::iter::once(exclusion).chain(route.static_routes.iter().cloned()).collect(),
        excludes_hosts: true,
        ..route.clone()
    }
}

fn rules_for(route: &Route, keep: impl Fn(&HostPattern) -> bool) -> Arc<[Rule]> {
    route.rules.iter().map(|rule| rule.for_hosts(|host| keep(&claimed_as(host)))).collect()
}
