//! Attaches RoutePolicies to routes.

use std::sync::Arc;

use super::access::tighten;
use super::lookup::Lookup;
use crate::model::{self, Class, Id, Key, Kind, Tls};
use crate::net::tls::{BackendTls, ClientAuth, HostTls};
use crate::routing::{Access, DontWake, Policy, WaitingPage};
use crate::store::Availability;

pub struct Attached {
    pub policy: Arc<Policy>,
    /// TLS to the backend is asked for and cannot be had. Nothing may go out without it.
    pub unusable: bool,
    pub wake_with: Vec<Key>,
}

/// What policies ask of a route. Their own problems are left for [`review`] to report.
///
/// Access rules follow the name. If the route's own policy has none, those that name a route of another kind with the
/// same name apply, so that changing a route's kind never opens it.
pub fn attach(lookup: &mut Lookup<'_>, route: &Id) -> Option<Attached> {
    let store = lookup.store;
    let mut own = store.policies(route);
    if own.is_empty() && route.0 == Kind::InterceptorRoute {
        // It takes the place of the HTTPScaledObject of its name in every respect.
        own = store.policies(&(Kind::HttpScaledObject, route.1.clone()));
    }
    let mut attached = in_force(lookup, &own);
    if own.iter().any(|(_, policy)| policy.has_access_rules) {
        return attached;
    }
    let of_namesakes = Kind::ROUTES.into_iter().flat_map(|kind| store.policies(&(kind, route.1.clone())));
    for (key, given) in of_namesakes.filter(|(_, policy)| policy.has_access_rules) {
        let mut quiet = Lookup::new(store);
        let Some(guard) = access(&mut quiet, given) else { continue };
        lookup.reads.append(&mut quiet.reads);
        let Attached { policy, .. } = attached.get_or_insert_with(|| Attached {
            policy: Policy { name: key.name().into(), ..Policy::default() }.into(),
            unusable: false,
            wake_with: Vec::new(),
        });
        let access = Arc::make_mut(policy).access.get_or_insert_default();
        tighten(access, &guard);
        let is_certain = quiet.problems.iter().all(|problem| problem.class != Class::Unknown);
        let effect =
            if access.closed && is_certain { "; they cannot be enforced, so every request gets 403" } else { "" };
        let message = format!(
            "the access rules of RoutePolicy {:?} apply, because it targets another kind of route with this name{effect}",
            key.name()
        );
        lookup.report(Class::Warning, "GuardedByName", message);
    }
    attached
}

/// The first of the policies that name a route.
fn in_force(lookup: &mut Lookup<'_>, policies: &[(&Key, &model::Policy)]) -> Option<Attached> {
    let ((key, given), losers) = policies.split_first()?;
    let mut quiet = Lookup::new(lookup.store);
    let mut policy = build(&mut quiet, key, given);
    // A route is closed while a Secret is on its way too, but that passes and is no fault.
    let is_certain = quiet.problems.iter().all(|problem| problem.class != Class::Unknown);
    lookup.reads.append(&mut quiet.reads);

    if let Some((loser, _)) = losers.iter().find(|(_, loser)| loser.has_access_rules) {
        policy.access.get_or_insert_default().closed = true;
        let message = format!(
            "RoutePolicy {:?} has access rules and lost to {:?}, so every request gets 403",
            loser.name(),
            key.name()
        );
        lookup.report(Class::Warning, "Closed", message);
    } else if is_certain && policy.access.as_ref().is_some_and(|access| access.closed) {
        let message =
            format!("the access rules of RoutePolicy {:?} cannot be enforced, so every request gets 403", key.name());
        lookup.report(Class::Warning, "Closed", message);
    }
    let unusable = given.has_backend_tls && policy.backend_tls.is_none();
    if unusable && is_certain {
        let message =
            format!("the backend TLS of RoutePolicy {:?} cannot be set up, so the route answers 503", key.name());
        lookup.report(Class::Warning, "Closed", message);
    }
    Some(Attached { policy: Arc::new(policy), unusable, wake_with: given.wake_with.clone() })
}

/// Finds a policy's own problems.
pub fn review(lookup: &mut Lookup<'_>, key: &Key, given: &model::Policy) {
    for &(ref error, effect) in &given.errors {
        let effect =
            if given.has_access_rules { "the policy has access rules, so its routes are closed" } else { effect };
        lookup.report(Class::Rejected, "Invalid", format!("{error}; {effect}"));
    }
    if let Some(emptiness) = given.emptiness {
        let message = format!("{emptiness}; look for a misspelt field, which the API server drops");
        lookup.report(Class::Rejected, "Empty", message);
    }
    build(lookup, key, given);
    for target in &given.targets {
        review_target(lookup, key, given, target);
    }
    for follower in &given.wake_with {
        review_follower(lookup, follower);
    }
}

fn review_target(lookup: &mut Lookup<'_>, key: &Key, given: &model::Policy, target: &Id) {
    let (kind, name) = (target.0, target.1.name());
    if lookup.get(kind, &target.1).is_none() {
        lookup.report_absent(kind, &target.1, "TargetNotFound");
    } else if kind == Kind::Ingress && lookup.store.ingress(&target.1).is_none() {
        lookup.report(Class::Unresolved, "TargetNotFound", format!("Ingress {name:?} is of another class"));
    } else if kind == Kind::HttpScaledObject && lookup.get(Kind::InterceptorRoute, &target.1).is_some() {
        let also_named = given.targets.contains(&(Kind::InterceptorRoute, target.1.clone()));
        if !also_named {
            let message = format!(
                "HTTPScaledObject {name:?} is replaced by the InterceptorRoute of that name; target that instead"
            );
            lookup.report(Class::Unresolved, "TargetNotFound", message);
        }
    }
    if let Some((winner, _)) = lookup.store.policies(target).first().filter(|(winner, _)| *winner != key) {
        let effect = if given.has_access_rules { "; this one has access rules, so that route is closed" } else { "" };
        let message = format!("RoutePolicy {:?} also targets {kind} {name:?} and comes first{effect}", winner.name());
        lookup.report(Class::Rejected, "Conflicted", message);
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

fn build(lookup: &mut Lookup<'_>, key: &Key, given: &model::Policy) -> Policy {
    let dont_wake = given.dont_wake.iter().map(|entry| DontWake {
        user_agent: entry.user_agent.clone(),
        methods: entry.methods.clone(),
        path: entry.path.clone(),
        headers: entry.headers.clone(),
        sources: entry.sources.clone(),
        reply: lookup.reply(&entry.reply),
    });
    Policy {
        name: key.name().into(),
        dont_wake: dont_wake.collect(),
        access: access(lookup, given),
        backend_tls: backend_tls(lookup, &given.tls),
        limits: given.limits,
        waits_for_kubelet: given.waits_for_kubelet,
        waiting_page: given.waiting_page.as_ref().map(|page| WaitingPage {
            after: page.after,
            template: page
                .template
                .as_ref()
                .and_then(|(map, entry)| lookup.files(map, Some(entry))?.get(entry).cloned()),
        }),
        retry: given.retry.clone(),
        cache: given.cache.clone(),
        ..Policy::default()
    }
}

fn access(lookup: &mut Lookup<'_>, given: &model::Policy) -> Option<Access> {
    let tls = &given.tls;
    let auth = if tls.client_certificate_optional { ClientAuth::optional } else { ClientAuth::require };
    let host = HostTls {
        certificate: tls.certificate.as_ref().and_then(|secret| lookup.identity(secret)),
        client_auth: tls.client_ca.as_ref().and_then(|secret| lookup.roots(secret)).map(auth),
        min_version: tls.min_version,
        disable_http2: tls.disable_http2,
    };
    let lacks_ca = tls.client_ca.is_some() && host.client_auth.is_none();
    let access = Access {
        closed: lacks_ca || (given.has_access_rules && !given.errors.is_empty()),
        allow: given.allow.clone(),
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
