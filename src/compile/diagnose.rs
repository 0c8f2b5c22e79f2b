//! An object's problems: those found while building it, and those that depend on its rivals.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::compiler::Compiler;
use super::node::Node;
use crate::model::{Class, Diagnosis, Id, Problem};
use crate::routing::{PathKind, Route, RouteKind};

const MOST_OF_A_REASON: usize = 10;

impl Compiler {
    pub fn ids(&self) -> impl Iterator<Item = &Id> {
        self.nodes.keys()
    }

    /// The problems that are known without a search of the table. `None` if there is no such object.
    pub fn problems(&self, id: &Id) -> Option<Vec<Problem>> {
        let mut problems = self.nodes.get(id)?.problems().to_vec();
        if let Some(host) = self.hosts.refused.get(id) {
            let message = format!("its TLS settings are not used for {host}, which another namespace owns");
            problems.push(Class::Warning.because("HostClaimed", message));
        }
        Some(problems)
    }

    /// Whether the object names this host and may not use it.
    pub fn is_refused(&self, id: &Id, host: &str) -> bool {
        let rare = self.nodes.get(id).and_then(|node| node.rare.as_ref());
        rare.is_some_and(|rare| rare.refused_hosts.iter().any(|pattern| pattern.matches(host)))
    }

    pub fn diagnose(&self, id: &Id) -> Option<Diagnosis> {
        let mut problems = self.problems(id)?;
        let node = self.nodes.get(id)?;
        problems.extend(self.shadowing(node));
        problems.extend(never_woken(node));
        Some(Diagnosis { problems })
    }

    fn shadowing(&self, node: &Node) -> Vec<Problem> {
        let rules = || node.routes.iter().flat_map(|route| (0..route.rules.len()).map(move |index| (route, index)));
        // A rule has no hosts if they are another namespace's, or are served by another part of its route.
        let rules = || rules().filter(|(route, index)| !route.rules[*index].hosts().is_empty());
        let shadowed: Vec<_> =
            rules().filter_map(|(route, index)| Some((route, index, self.table.shadowed_by(route, index)?))).collect();
        if let Some((route, _, taker)) = shadowed.iter().find(|(route, _, taker)| taker.id != route.id)
            && shadowed.len() == rules().count()
        {
            let message = format!("no request can reach it: {} comes first", describe(taker, route));
            return vec![Class::Rejected.because("Shadowed", message)];
        }
        let each = shadowed.into_iter().take(MOST_OF_A_REASON).map(|(route, index, taker)| {
            let message =
                format!("no request can reach {}: {} comes first", rule_name(route, index), describe(taker, route));
            Class::Warning.because("RuleShadowed", message)
        });
        each.collect()
    }
}

fn never_woken(node: &Node) -> impl Iterator<Item = Problem> {
    let unscaled = node.rare.iter().flat_map(|rare| &rare.unscaled);
    let names: BTreeSet<_> = unscaled.filter(|(_, backend)| !backend.is_ready()).map(|(key, _)| key.name()).collect();
    names.into_iter().take(MOST_OF_A_REASON).map(|name| {
        let message = format!(
            "Service {name:?} has no ready pod and nothing wakes it: no ScaledObject has a trigger with service: {name}"
        );
        Class::Warning.because("NoScaledObject", message)
    })
}

/// Names `taker` only to a route in its own namespace.
fn describe(taker: &Arc<Route>, to: &Route) -> String {
    if taker.id == to.id {
        "another of its own rules".into()
    } else if taker.id.namespace == to.id.namespace {
        format!("{} {:?}", taker.id.kind.as_str(), taker.id.name)
    } else {
        "a route in another namespace".into()
    }
}

fn rule_name(route: &Route, index: usize) -> String {
    let rule = &route.rules[index];
    match (route.id.kind, rule.hosts(), rule.paths()) {
        (RouteKind::Ingress, _, [path]) if path.kind() == PathKind::LastResort => "spec.defaultBackend".into(),
        (RouteKind::Ingress, [host], [path]) => format!("{host}{path}"),
        _ => format!("spec.rules[{index}]"),
    }
}
