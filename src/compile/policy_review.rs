//! Finds the problems of a RoutePolicy itself.

use super::lookup::Lookup;
use super::merge::{Merge, Named, is_exportable};
use super::policy;
use crate::model::{Adoption, Class, Id, Key, Kind, Object, Policy, Section, Service};
use crate::store::Availability;

pub fn review(lookup: &mut Lookup<'_>, key: &Key, given: &Policy) {
    for &(ref error, effect) in &given.errors {
        let effect =
            if given.has_access_rules() { "the policy has access rules, so its routes are closed" } else { effect };
        lookup.report(Class::Rejected, "Invalid", format!("{error}; {effect}"));
    }
    if let Some(emptiness) = &given.emptiness {
        let message = format!("{emptiness}; look for a misspelt field, which the API server drops");
        lookup.report(Class::Rejected, "Empty", message);
    }
    policy::build(lookup, &Merge(vec![(key, given)]));
    for target in &given.targets {
        review_reference(lookup, given, target);
        review_effect(lookup, (key, given), target);
    }
    if given.selector.is_some() {
        // The store notes this policy whenever something that it selects changes, so these need not count as read.
        let mut selected = lookup.store.selected_by(key, given);
        selected.sort();
        if selected.is_empty() {
            let message = "spec.targetSelector: no route, Ingress or adopted Service in this namespace matches";
            lookup.report(Class::Warning, "NothingSelected", message);
        }
        for target in &selected {
            review_effect(lookup, (key, given), target);
        }
    }
    for follower in &given.wake_with {
        review_follower(lookup, follower);
    }
}

fn review_reference(lookup: &mut Lookup<'_>, given: &Policy, target: &Id) {
    let (kind, name) = (target.0, target.1.name());
    let Some(object) = lookup.get(kind, &target.1) else {
        return lookup.report_absent(kind, &target.1, "TargetNotFound");
    };
    if kind == Kind::Ingress && lookup.store.ingress(&target.1).is_none() {
        lookup.report(Class::Unresolved, "TargetNotFound", format!("Ingress {name:?} is of another class"));
    } else if let Object::Service(service) = object {
        review_service(lookup, given, &target.1, service);
    } else if kind == Kind::HttpScaledObject
        && lookup.get(Kind::InterceptorRoute, &target.1).is_some()
        && !given.targets.contains(&(Kind::InterceptorRoute, target.1.clone()))
    {
        let message =
            format!("HTTPScaledObject {name:?} is replaced by the InterceptorRoute of that name; target that instead");
        lookup.report(Class::Unresolved, "TargetNotFound", message);
    }
    if given.sections.contains(&Section::Export) && given.targets.iter().all(|(kind, _)| *kind != Kind::Service) {
        let message = format!("spec.export has no effect on {kind} {name:?}; target its Service instead");
        lookup.report(Class::Rejected, "NotExportable", message);
    }
    if given.scale.is_some() && matches!(kind, Kind::HttpScaledObject | Kind::InterceptorRoute) {
        let message = format!("spec.scale has no effect on {kind} {name:?}, which has scaling settings of its own");
        lookup.report(Class::Warning, "ScaleIgnored", message);
    }
}

fn review_service(lookup: &mut Lookup<'_>, given: &Policy, key: &Key, service: &Service) {
    let (name, exports) = (key.name(), !given.export_to.is_empty());
    let is_carried = service.adoption.is_some() || lookup.store.is_imported(key);
    if exports && !is_exportable(service) {
        let message =
            format!("Service {name:?} is not exported: only a Service that selects pods of this cluster can be");
        lookup.report(Class::Rejected, "NotExportable", message);
    } else if !is_carried && !exports {
        let message = format!("Service {name:?} is not adopted: add wakegate.dev/proxy: \"true\" to its selector");
        lookup.report(Class::Unresolved, "TargetNotAdopted", message);
    } else if !is_carried && given.sections.len() > 1 {
        let message = format!("Service {name:?} is not adopted, so its callers in this cluster pass the policy by");
        lookup.report(Class::Warning, "PeersOnly", message);
    }
    if given.scale.is_some() && lookup.store.is_imported(key) {
        let message = format!("spec.scale has no effect on Service {name:?}, which the cluster that exports it scales");
        lookup.report(Class::Warning, "ScaleIgnored", message);
    }
}

/// Reports what of the policy is not in force for one target.
fn review_effect(lookup: &mut Lookup<'_>, (key, given): Named<'_>, target: &Id) {
    let (store, kind, name) = (lookup.store, target.0, target.1.name());
    for (section, winner) in Merge::of(store, target).lost_by((key, given)) {
        let is_closing = given.access_sections.contains(&section);
        let effect = if is_closing { "; the section has access rules, so that target is closed" } else { "" };
        let message =
            format!("spec.{section} is lost to the older RoutePolicy {:?} for {kind} {name:?}{effect}", winner.name());
        lookup.report(Class::Rejected, "Conflicted", message);
    }
    if given.access_sections.contains(&Section::AllowCidrs)
        && matches!(store.get(kind, &target.1), Some(Object::Service(it)) if it.adoption == Some(Adoption::WakeOnly))
    {
        let message = format!("Service {name:?} is wake-only, so spec.allowCIDRs holds only while it has no ready pod");
        lookup.report(Class::Rejected, "NotEnforced", message);
    }
}

fn review_follower(lookup: &mut Lookup<'_>, follower: &Key) {
    if let Some(service) = follower.name().strip_prefix(crate::wake::SERVICE_MARK) {
        let service = follower.sibling(service);
        if lookup.get(Kind::Service, &service).is_none() {
            lookup.report_absent(Kind::Service, &service, "ServiceNotFound");
        }
    } else if [Kind::InterceptorRoute, Kind::HttpScaledObject]
        .into_iter()
        .all(|kind| lookup.get(kind, follower).is_none())
    {
        let is_hidden =
            lookup.store.availability(Kind::InterceptorRoute, follower.namespace()) == Some(Availability::Forbidden);
        let class = if is_hidden { Class::Unknown } else { Class::Unresolved };
        lookup.report(
            class,
            "RouteNotFound",
            format!("spec.wakeWith: no route named {:?} can be found", follower.name()),
        );
    }
}
