//! Merges the RoutePolicies of a route, and attaches the result to it.

use std::sync::Arc;

use super::access::tighten;
use super::lookup::Lookup;
use super::merge::{Merge, is_exported};
use crate::model::{self, Class, Id, Key, Kind, Map, Object, Problem, Section, Service, Tls};
use crate::net::tls::{BackendTls, ClientAuth, HostTls};
use crate::routing::{Access, DontWake, Policy, Route, Timeouts, WaitingPage};
use crate::store::Changes;

#[derive(Clone, Default)]
pub struct Attached {
    pub policy: Arc<Policy>,
    /// TLS to the backend is asked for and cannot be had. Nothing may go out without it.
    pub unusable: bool,
    pub wake_with: Vec<Key>,
    pub timeouts: Option<Timeouts>,
}

/// What each combination of policies compiles to, where one of them has a selector. A selector can reach thousands of
/// routes, which must not have a copy each.
#[derive(Default)]
pub struct Shared(Map<Vec<Key>, (Attached, Vec<Id>, Vec<Problem>)>);

impl Shared {
    /// Forgets everything if anything that policies are made of has changed.
    pub fn expire(&mut self, changes: &Changes) {
        let is_part = |(kind, _): &Id| matches!(kind, Kind::RoutePolicy | Kind::Secret | Kind::ConfigMap);
        if !self.0.is_empty() && (changes.availability || changes.objects.iter().any(is_part)) {
            self.0.clear();
        }
    }

    fn in_force(&mut self, lookup: &mut Lookup<'_>, merge: &Merge<'_>) -> Attached {
        if merge.0.iter().all(|(_, policy)| policy.selector.is_none()) {
            return in_force(lookup, merge);
        }
        let keys = merge.0.iter().map(|(key, _)| (*key).clone()).collect();
        let (attached, reads, problems) = self.0.entry(keys).or_insert_with(|| {
            let mut own = Lookup::new(lookup.store);
            (in_force(&mut own, merge), own.reads, own.problems)
        });
        lookup.reads.extend_from_slice(reads);
        lookup.problems.extend_from_slice(problems);
        attached.clone()
    }
}

/// What policies ask of a route. Their own problems are reported on them.
pub fn attach(lookup: &mut Lookup<'_>, shared: &mut Shared, route: &Id) -> Option<Attached> {
    let merge = Merge::of(lookup.store, route);
    let mut attached = (!merge.0.is_empty()).then(|| shared.in_force(lookup, &merge));
    // A selector's rules are meant for many routes, so they do not show that those of this name are meant to go.
    let has_own_rules = merge
        .0
        .iter()
        .any(|(_, policy)| policy.has_access_rules() && policy.targets.iter().any(|(_, name)| *name == route.1));
    if !has_own_rules && route.0 != Kind::Service {
        guard_by_name(lookup, &merge, route, &mut attached);
    }
    attached
}

/// Adds the access rules of the policies that name another kind of object with the route's name, so that changing a
/// route's kind never opens it. A Service that is adopted, imported or exported is left out, because it lives beside its
/// routes and has its own rules.
fn guard_by_name(lookup: &mut Lookup<'_>, own: &Merge<'_>, (own_kind, name): &Id, attached: &mut Option<Attached>) {
    let store = lookup.store;
    for kind in Kind::TARGETS {
        let namesake = (kind, name.clone());
        let policies = store.policies(&namesake).into_iter().filter(|(key, policy)| {
            // An InterceptorRoute also keeps the rules that select the HTTPScaledObject which it replaces.
            let applies = policy.targets.contains(&namesake)
                || (kind, *own_kind) == (Kind::HttpScaledObject, Kind::InterceptorRoute);
            policy.has_access_rules() && applies && own.0.iter().all(|(own, _)| own != key)
        });
        for (key, given) in policies {
            let has_own_rules =
                |service: &Service| service.adoption.is_some() || store.is_imported(name) || is_exported(store, name);
            if kind == Kind::Service && matches!(lookup.get(kind, name), Some(Object::Service(it)) if has_own_rules(it))
            {
                break;
            }
            let mut quiet = Lookup::new(store);
            let Some(guard) = access(&mut quiet, &Merge(vec![(key, given)])) else { continue };
            lookup.reads.append(&mut quiet.reads);
            let policy = Arc::make_mut(&mut attached.get_or_insert_default().policy);
            policy.names = policy.names.iter().cloned().chain([key.name().into()]).collect();
            let access = policy.access.get_or_insert_default();
            tighten(access, &guard);
            let is_closed = access.closed && is_certain(&quiet);
            let effect = if is_closed { "; they cannot be enforced, so every request gets 403" } else { "" };
            let message = format!(
                "the access rules of RoutePolicy {:?} apply, because it targets the {kind} with this name{effect}",
                key.name()
            );
            lookup.report(Class::Warning, "GuardedByName", message);
        }
    }
}

/// A route is closed while a Secret is on its way too, but that passes and is no fault.
fn is_certain(lookup: &Lookup<'_>) -> bool {
    lookup.problems.iter().all(|problem| problem.class != Class::Unknown)
}

fn in_force(lookup: &mut Lookup<'_>, merge: &Merge<'_>) -> Attached {
    let mut quiet = Lookup::new(lookup.store);
    let mut policy = build(&mut quiet, merge);
    let is_certain = is_certain(&quiet);
    lookup.reads.append(&mut quiet.reads);

    let lost = merge.0.iter().find_map(|&(key, given)| {
        let mut lost = merge.lost_by((key, given));
        lost.find(|(section, _)| given.access_sections.contains(section)).map(|lost| (key, lost))
    });
    if let Some((loser, (section, winner))) = lost {
        policy.access.get_or_insert_default().closed = true;
        let message = format!(
            "RoutePolicy {:?} has access rules in {section} and lost that section to {:?}, so every request gets 403",
            loser.name(),
            winner.name()
        );
        lookup.report(Class::Warning, "Closed", message);
    } else if is_certain && policy.access.as_ref().is_some_and(|access| access.closed) {
        let invalid = merge.0.iter().copied().find(|(_, given)| is_unenforceable(given));
        let name = invalid.or(merge.winner(Section::Tls)).map_or("", |(key, _)| key.name());
        let message = format!("the access rules of RoutePolicy {name:?} cannot be enforced, so every request gets 403");
        lookup.report(Class::Warning, "Closed", message);
    }
    let unusable =
        merge.winner(Section::Tls).filter(|(_, given)| given.has_backend_tls && policy.backend_tls.is_none());
    if let Some((key, _)) = unusable.filter(|_| is_certain) {
        let message =
            format!("the backend TLS of RoutePolicy {:?} cannot be set up, so the route answers 503", key.name());
        lookup.report(Class::Warning, "Closed", message);
    }
    Attached {
        policy: Arc::new(policy),
        unusable: unusable.is_some(),
        wake_with: merge.section(Section::WakeWith).map(|given| given.wake_with.clone()).unwrap_or_default(),
        timeouts: merge.section(Section::Timeouts).and_then(|given| given.timeouts),
    }
}

/// Fills in the timeouts that the route does not set itself.
pub fn add_timeouts(route: &mut Route, given: Timeouts) {
    let own = route.timeouts.get_or_insert_default();
    own.request = own.request.or(given.request);
    own.readiness = own.readiness.or(given.readiness);
    own.response_header = own.response_header.or(given.response_header);
}

pub fn build(lookup: &mut Lookup<'_>, merge: &Merge<'_>) -> Policy {
    let entries = merge.section(Section::DontWake).into_iter().flat_map(|given| &given.dont_wake);
    let dont_wake = entries.map(|entry| DontWake {
        user_agent: entry.user_agent.clone(),
        methods: entry.methods.clone(),
        path: entry.path.clone(),
        headers: entry.headers.clone(),
        sources: entry.sources.clone(),
        reply: lookup.reply(&entry.reply),
    });
    let waiting_page = merge.section(Section::WaitingPage).and_then(|given| given.waiting_page.as_ref());
    Policy {
        names: merge.in_force().map(|key| key.name().into()).collect(),
        dont_wake: dont_wake.collect(),
        access: access(lookup, merge),
        backend_tls: merge.section(Section::Tls).and_then(|given| backend_tls(lookup, &given.tls)),
        limits: merge.section(Section::Limits).and_then(|given| given.limits),
        waits_for_kubelet: merge.section(Section::Wake).is_some_and(|given| given.waits_for_kubelet),
        waiting_page: waiting_page.map(|page| WaitingPage {
            after: page.after,
            template: page
                .template
                .as_ref()
                .and_then(|(map, entry)| lookup.files(map, Some(entry))?.get(entry).cloned()),
        }),
        retry: merge.section(Section::Retry).and_then(|given| given.retry.clone()),
        cache: merge.section(Section::Cache).and_then(|given| given.cache.clone()),
        idle_connections_after: merge.section(Section::Idle).and_then(|given| given.idle_connections_after),
        affinity_cookie: merge.section(Section::Affinity).and_then(|given| given.affinity_cookie.clone()),
        sets_timeouts: merge.section(Section::Timeouts).is_some_and(|given| given.timeouts.is_some()),
        scale: merge.section(Section::Scale).and_then(|given| given.scale).map(Box::new),
        awake: merge.section(Section::Awake).map(|given| given.awake.clone()).unwrap_or_default(),
        ask: merge.section(Section::Idle).and_then(|given| given.ask.clone()),
        export_to: merge.section(Section::Export).map(|given| given.export_to.clone()).unwrap_or_default(),
        ..Policy::default()
    }
}

fn is_unenforceable(given: &model::Policy) -> bool {
    given.has_access_rules() && !given.errors.is_empty()
}

fn access(lookup: &mut Lookup<'_>, merge: &Merge<'_>) -> Option<Access> {
    let unset = Tls::default();
    let tls = merge.section(Section::Tls).map_or(&unset, |given| &given.tls);
    let auth = if tls.client_certificate_optional { ClientAuth::optional } else { ClientAuth::require };
    let host = HostTls {
        certificate: tls.certificate.as_ref().and_then(|secret| lookup.identity(secret)),
        client_auth: tls.client_ca.as_ref().and_then(|secret| lookup.roots(secret)).map(auth),
        min_version: tls.min_version,
        disable_http2: tls.disable_http2,
    };
    let lacks_ca = tls.client_ca.is_some() && host.client_auth.is_none();
    let access = Access {
        closed: lacks_ca || merge.0.iter().any(|(_, given)| is_unenforceable(given)),
        allow: merge.section(Section::AllowCidrs).and_then(|given| given.allow.clone()),
        redirect_to_https: tls.redirect,
        tls: (host != HostTls::default()).then(|| host.into()),
        ..Access::default()
    };
    (access.closed || access.allow.is_some() || access.redirect_to_https || access.tls.is_some()).then_some(access)
}

fn backend_tls(lookup: &mut Lookup<'_>, given: &Tls) -> Option<Arc<BackendTls>> {
    let given = given.to_backend.as_ref()?;
    let roots = given.ca.as_ref().and_then(|secret| lookup.roots(secret));
    let client = given.client.as_ref().and_then(|secret| lookup.identity(secret));
    if roots.is_some() != given.ca.is_some() || client.is_some() != given.client.is_some() {
        return None;
    }
    // A bad name is already among the policy's errors.
    BackendTls::new(roots, given.server_name.as_deref(), client).ok().map(Arc::new)
}
