//! Builds the routes of one object.

use std::sync::Arc;

use super::backends::Backends;
use super::claims::claimed_as;
use super::lookup::Lookup;
use super::merge::{is_exported, scale_of};
use super::node::Rare;
use super::ownership::Ownership;
use super::{annotations, confine, imports, policy, policy_review};
use crate::model::{self, Class, Id, Ingress, Key, Kind, Object, RouteSpec, ServicePort, service_subject};
use crate::routing::{ColdStart, HostPattern, Route, RouteId, RouteKind, StaticRoute, Timeouts};
use crate::store::Availability;
use crate::wake::{App, Registry};

pub struct Builder<'a> {
    pub lookup: Lookup<'a>,
    pub backends: &'a mut Backends,
    pub counts: &'a Registry,
    pub ownership: &'a mut Ownership,
    pub policies: &'a mut policy::Shared,
    pub rare: Rare,
}

impl Builder<'_> {
    /// `None` if there is no such object, or it is not ours.
    pub fn build(&mut self, id: &Id) -> Option<Vec<Route>> {
        let (store, (kind, key)) = (self.lookup.store, id);
        let mut routes = match store.get(*kind, key)? {
            Object::Route(_) if *kind == Kind::HttpScaledObject && store.get(Kind::InterceptorRoute, key).is_some() => {
                self.lookup.report(
                    Class::Rejected,
                    "Replaced",
                    "the InterceptorRoute of the same name is used instead",
                );
                return Some(Vec::new());
            }
            Object::Route(route) => vec![self.route(id, route)],
            Object::Ingress(_) => self.ingress(key, store.ingress(key)?),
            Object::Service(_) => self.service(key, store.served(key)?),
            Object::Remote(given) => {
                imports::review(&mut self.lookup, key, given);
                return Some(Vec::new());
            }
            Object::Policy(given) => {
                policy_review::review(&mut self.lookup, key, given);
                return Some(Vec::new());
            }
            _ => return None,
        };
        let mut timeouts = None;
        if let Some(attached) = policy::attach(&mut self.lookup, self.policies, id) {
            timeouts = attached.timeouts;
            self.rare.wake_with = attached.wake_with;
            for route in &mut routes {
                route.policy = Some(Arc::clone(&attached.policy));
                route.target.take_if(|_| attached.unusable);
            }
        }
        if let Some(ingress) = store.ingress(key).filter(|_| *kind == Kind::Ingress) {
            annotations::apply(&mut self.lookup, ingress, &mut routes);
        }
        if let Some(timeouts) = timeouts {
            for route in &mut routes {
                policy::add_timeouts(route, timeouts);
            }
        }
        let refused = confine::confine(&mut self.lookup, self.ownership, id, &mut routes);
        // A wildcard certificate still serves the namespace's own hosts.
        self.rare.hosts.retain(|(host, certificate)| {
            !refused.contains(&claimed_as(host)) || (certificate.is_some() && !matches!(host, HostPattern::Exact(_)))
        });
        self.rare.refused_hosts = refused.into_iter().collect();
        Some(routes)
    }

    fn route(&mut self, (kind, key): &Id, given: &model::Route) -> Route {
        let RouteSpec { rules, target, extras } = &given.spec;
        if let Some(error) = &given.error {
            let effect = if target.is_some() { "the last good version stays in use" } else { "the route answers 503" };
            self.lookup.report(Class::Rejected, "Invalid", format!("{error}; {effect}"));
        } else if rules.is_empty() {
            self.lookup.report(Class::Warning, "NoRules", "spec.rules: with no rules, the route matches no request");
        }
        self.lookup.check_scaled_objects(key);
        let counts = self.counts.counts(key.as_str());
        let window = extras.as_ref().and_then(|extras| extras.window);
        counts.configure(window.unwrap_or_default(), window.is_some());
        let kind =
            if *kind == Kind::InterceptorRoute { RouteKind::InterceptorRoute } else { RouteKind::HttpScaledObject };
        let exported = target.as_ref().map(|it| &it.service).filter(|service| is_exported(self.lookup.store, service));
        self.rare.woken_by = exported.map(service_subject);
        let target = target.as_ref().map(|target| self.backend(target));
        let mut route = Route::new(route_id(kind, key), given.created, Arc::clone(rules), target, counts);
        let Some(extras) = extras else {
            return route;
        };
        if extras.both_metrics {
            self.lookup.report(
                Class::Warning,
                "BothMetrics",
                "spec.scalingMetric: set one metric; with both, only requestRate counts",
            );
        }
        route.timeouts = (extras.timeouts != Timeouts::default()).then(|| extras.timeouts.into());
        route.cold_start = extras.cold_start.as_ref().map(|given| {
            Box::new(ColdStart {
                fallback: given.fallback.as_ref().map(|fallback| self.backend(fallback)),
                placeholder: given.placeholder.as_ref().map(|reply| self.lookup.reply(reply)),
                max_pending: given.max_pending,
                overflow: given.overflow,
            })
        });
        let static_routes = extras.static_routes.iter().map(|given| StaticRoute {
            rules: given.rules.clone(),
            always: given.always,
            reply: self.lookup.reply(&given.reply),
        });
        route.static_routes = static_routes.collect();
        route
    }

    fn ingress(&mut self, key: &Key, given: &Ingress) -> Vec<Route> {
        if let Some(excess) = &given.excess {
            let effect = if given.is_stub { "its hosts answer 503" } else { "the last good version stays in use" };
            self.lookup.report(Class::Rejected, "Invalid", format!("{excess}; {effect}"));
        }
        for error in &given.errors {
            self.lookup.report(Class::Rejected, "Invalid", error);
        }
        for (secret, hosts) in &given.certificates {
            let identity = self.lookup.identity(secret);
            self.rare.hosts.extend(hosts.iter().map(|host| (host.clone(), identity.clone())));
        }
        self.rare.hosts.extend(given.hosts.iter().map(|host| (host.clone(), None)));
        self.rare.hosts.shrink_to_fit();
        let id = route_id(RouteKind::Ingress, key);
        let routes = given.backends.iter().map(|(target, rules)| {
            let counts = target.as_ref().map_or_else(
                || Arc::clone(self.counts.unmatched()),
                |target| self.counts.counts(service_subject(&target.service).as_str()),
            );
            Route::new(
                id.clone(),
                given.created,
                rules.clone(),
                target.as_ref().map(|target| self.backend(target)),
                counts,
            )
        });
        let routes: Vec<Route> = routes.collect();
        let has_scale = scale_of(self.lookup.store, &(Kind::Ingress, key.clone())).is_some();
        for (route, (target, _)) in routes.iter().zip(&given.backends) {
            if let (Some(backend), Some(ServicePort { service, .. })) = (&route.target, target) {
                self.check_waking(service, backend, has_scale);
            }
        }
        routes
    }

    /// Notes a backend of an Ingress that nothing would wake. That is a problem only while it has no pods.
    fn check_waking(&mut self, service: &Key, backend: &Arc<App>, has_scale: bool) {
        let (store, subject) = (self.lookup.store, service_subject(service));
        self.lookup.check_scaled_objects(&subject);
        // The operator writes the ScaledObject for these, and says on the Service if it cannot.
        let is_generated = has_scale || store.private_service(service).is_some();
        if !is_generated
            && store.lacks_scaled_object(&subject)
            && store.get(Kind::Service, service).is_some()
            && store.availability(Kind::EndpointSlice, service.namespace()) == Some(Availability::Available)
        {
            self.rare.unscaled.push((service.clone(), Arc::clone(backend)));
        }
    }

    fn backend(&mut self, target: &ServicePort) -> Arc<App> {
        self.lookup.check_service(target);
        self.backends.get(self.lookup.store, target)
    }
}

pub(super) fn route_id(kind: RouteKind, key: &Key) -> RouteId {
    RouteId { namespace: key.namespace().into(), name: key.name().into(), kind }
}
