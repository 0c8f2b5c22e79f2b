//! Keeps the routing table in step with the store, and rebuilds only what a change touches.
//!
//! Building an object records which others it read. That record, reversed, says what to rebuild.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::backends::Backends;
use super::lookup::Lookup;
use super::node::{Node, Rare};
use super::ownership::Ownership;
use super::policy;
use super::route::Builder;
use super::tls::HostSettings;
use super::wake_with::WakeGraph;
use crate::model::{Id, Key, Kind, Map, Set};
use crate::net::tls::Hosts;
use crate::peer::Import;
use crate::routing::{HostPattern, Route, RouteKind, Table};
use crate::store::{Changes, Store};
use crate::wake::{App, Registry, RouteCounts, WakeSender};

const COMPILED: [Kind; 5] =
    [Kind::HttpScaledObject, Kind::InterceptorRoute, Kind::Ingress, Kind::RoutePolicy, Kind::RemoteService];

/// The outcome of [`Compiler::apply`].
#[derive(Default)]
pub struct Applied {
    /// Every object whose diagnosis may differ now, deleted ones included.
    pub touched: Set<Id>,
    pub table_changed: bool,
    /// The order of the namespaces that claim some host has changed.
    pub claims_changed: bool,
    /// The RemoteServices, or their Secrets, have changed.
    pub imports_changed: bool,
    /// Set when the TLS settings of hosts may have changed.
    pub hosts: Option<Hosts>,
}

pub struct Compiler {
    pub table: Table,
    counts: Arc<Registry>,
    /// Also report objects whose shadowing a change may have altered, which at first is all of them.
    tracks_rivals: bool,
    pub(super) nodes: Map<Id, Node>,
    /// Pairs of an object that was read and one that read it.
    readers: BTreeSet<(Id, Id)>,
    backends: Backends,
    policies: policy::Shared,
    pub(super) hosts: HostSettings,
    pub ownership: Ownership,
    pub wake: WakeGraph,
    /// How many objects have routes in the table.
    pub routed: usize,
}

impl Compiler {
    pub fn new(counts: Arc<Registry>, shared_hosts: Vec<HostPattern>, tracks_rivals: bool) -> Self {
        Self {
            table: Table::default(),
            counts,
            tracks_rivals,
            nodes: Map::default(),
            readers: BTreeSet::new(),
            backends: Backends::default(),
            policies: policy::Shared::default(),
            hosts: HostSettings::default(),
            ownership: Ownership::new(shared_hosts),
            wake: WakeGraph::default(),
            routed: 0,
        }
    }

    /// Call this before the first table is built.
    pub fn announce_wakes_to(&mut self, monitor: WakeSender) {
        self.backends.monitor = Some(monitor);
    }

    pub fn apply(&mut self, store: &Store, changes: &Changes) -> Applied {
        let imports = self.backends.imports.update(store, changes);
        let mut applied = Applied { imports_changed: !imports.is_empty(), ..Applied::default() };
        if changes.are_first {
            return self.build_all(store, applied);
        }
        // First, because requests may be waiting for these.
        for service in changes.endpoints.iter().chain(&imports) {
            self.backends.refresh(store, service);
        }

        self.policies.expire(changes);
        let mut stale = self.stale(store, changes);
        let former_hosts: Vec<_> =
            stale.iter().filter_map(|id| self.nodes.get(id)).flat_map(Node::named_hosts).cloned().collect();
        applied.claims_changed = self.ownership.update(store, &mut stale, &former_hosts);
        if self.tracks_rivals {
            // Whether an Ingress's backend has pods is part of its diagnosis.
            let readers =
                changes.endpoints.iter().flat_map(|service| self.readers_of((Kind::Service, service.clone())));
            applied.touched.extend(readers.filter(|(kind, _)| *kind == Kind::Ingress));
        }
        let find_rivals = self.tracks_rivals && !changes.availability && !self.nodes.is_empty();
        let mut hosts_changed = false;
        let mut released = Vec::new();
        for id in &stale {
            // Built before the old one goes, so that backends live on.
            let new = self.build(store, id);
            let old = self.nodes.swap_remove(id);
            for node in old.iter().chain(&new) {
                applied.table_changed |= !node.routes.is_empty();
                hosts_changed = hosts_changed || self.hosts.concerns(node);
                if find_rivals {
                    let rivals = node.routes.iter().flat_map(|route| self.table.rivals(route));
                    applied.touched.extend(rivals.map(|route| id_of(route)));
                }
            }
            if let Some(old) = old {
                self.unlink(id, &old, &mut released);
            }
            if let Some(new) = new {
                self.link(id, &new);
                self.nodes.insert(id.clone(), new);
            }
        }
        // Only now, so that counts survive passing from one object to another.
        for counts in released.iter().filter(|counts| !counts.has_routes()) {
            self.counts.remove(counts.key());
        }
        self.wake.settle(&self.counts);
        if hosts_changed {
            applied.hosts = Some(self.hosts.rebuild(&self.nodes, &self.ownership, &mut applied.touched));
        }
        let others = std::mem::replace(&mut applied.touched, stale);
        applied.touched.extend(others);
        applied
    }

    /// Builds the first table. Filling each map in one go is much quicker than applying the objects one by one.
    fn build_all(&mut self, store: &Store, mut applied: Applied) -> Applied {
        let count = COMPILED.into_iter().map(|kind| store.count(kind)).sum();
        (applied.table_changed, applied.claims_changed) = (true, true);
        self.ownership.start(store, compiled(store));
        let (mut built, mut hosts_changed) = (Vec::with_capacity(count), false);
        for id in compiled(store) {
            let node = self.build(store, &id);
            if self.tracks_rivals || node.as_ref().is_some_and(|node| !node.problems().is_empty()) {
                applied.touched.insert(id.clone());
            }
            if let Some(node) = node {
                hosts_changed = hosts_changed || self.hosts.concerns(&node);
                self.enrol(&node);
                built.push((id, node));
            }
        }
        self.nodes = built.into_iter().collect();
        self.readers = self.nodes.iter().flat_map(|(id, node)| node.readings(id)).collect();
        self.table = Table::of(self.nodes.values().flat_map(|node| &node.routes));
        self.wake.settle(&self.counts);
        applied.hosts = hosts_changed.then(|| self.hosts.rebuild(&self.nodes, &self.ownership, &mut applied.touched));
        applied
    }

    pub fn imports(&self) -> Vec<Import> {
        self.backends.imports.all()
    }

    /// The Services behind routes that have access rules.
    pub fn guarded_services(&self) -> Set<Key> {
        let guarded = self.nodes.values().flat_map(|node| &node.routes).filter(|route| route.is_guarded());
        let apps = guarded.flat_map(|route| route.target.iter());
        apps.map(|app| Key::new(app.backend().namespace(), app.backend().service())).collect()
    }

    /// The objects to build again.
    fn stale(&self, store: &Store, changes: &Changes) -> Set<Id> {
        let mut stale = Set::default();
        if changes.availability {
            stale.extend(compiled(store));
        }
        for id in &changes.objects {
            stale.extend(self.readers_of(id.clone()));
            let is_served = || store.served(&id.1).is_some() || self.nodes.contains_key(id);
            if COMPILED.contains(&id.0) || (id.0 == Kind::Service && is_served()) {
                stale.insert(id.clone());
            }
        }
        stale
    }

    fn readers_of(&self, id: Id) -> impl Iterator<Item = Id> {
        let readers = self.readers.range((id.clone(), (Kind::ALL[0], Key::least()))..);
        readers.take_while(move |(read, _)| *read == id).map(|(_, reader)| reader.clone())
    }

    fn build(&mut self, store: &Store, id: &Id) -> Option<Node> {
        let mut builder = Builder {
            lookup: Lookup::new(store),
            backends: &mut self.backends,
            counts: &self.counts,
            ownership: &mut self.ownership,
            policies: &mut self.policies,
            rare: Rare::default(),
        };
        let routes = builder.build(id)?;
        let Builder { lookup: Lookup { mut reads, problems, .. }, rare, .. } = builder;
        reads.sort_unstable();
        reads.dedup();
        let is_common = problems.is_empty()
            && rare.hosts.is_empty()
            && rare.wake_with.is_empty()
            && rare.woken_by.is_none()
            && rare.refused_hosts.is_empty()
            && rare.unscaled.is_empty();
        let rare = (!is_common).then(|| Box::new(Rare { problems, ..rare }));
        Some(Node { routes: routes.into_iter().map(Arc::new).collect(), reads: reads.into(), rare })
    }

    fn link(&mut self, id: &Id, node: &Node) {
        self.readers.extend(node.readings(id));
        for route in &node.routes {
            self.table.insert(route);
        }
        self.enrol(node);
    }

    fn enrol(&mut self, node: &Node) {
        for route in &node.routes {
            route.counts.add_route();
            objecting_target(route).inspect(|app| app.add_objection_to_early_pods());
        }
        self.wake.set(node, true);
        self.routed += usize::from(!node.routes.is_empty());
    }

    fn unlink(&mut self, id: &Id, node: &Node, released: &mut Vec<Arc<RouteCounts>>) {
        for reading in node.readings(id) {
            self.readers.remove(&reading);
        }
        for route in &node.routes {
            self.table.remove(route);
            self.backends.note_release();
            route.counts.remove_route();
            objecting_target(route).inspect(|app| app.remove_objection_to_early_pods());
            released.push(Arc::clone(&route.counts));
        }
        self.wake.set(node, false);
        self.routed -= usize::from(!node.routes.is_empty());
    }
}

/// The route's app, if the route's policy is against using its pods early.
fn objecting_target(route: &Route) -> Option<&App> {
    route.target.as_deref().filter(|_| route.policy.as_ref().is_some_and(|policy| policy.waits_for_kubelet))
}

fn compiled(store: &Store) -> impl Iterator<Item = Id> {
    let served = store.all(Kind::Service).filter(|(key, _)| store.served(key).is_some());
    let others = COMPILED.into_iter().flat_map(|kind| store.all(kind).map(move |(key, _)| (kind, key.clone())));
    others.chain(served.map(|(key, _)| (Kind::Service, key.clone())))
}

/// The object that a route came from.
pub fn id_of(route: &Route) -> Id {
    let kind = match route.id.kind {
        RouteKind::InterceptorRoute => Kind::InterceptorRoute,
        RouteKind::HttpScaledObject => Kind::HttpScaledObject,
        RouteKind::Ingress => Kind::Ingress,
        RouteKind::Service => Kind::Service,
    };
    (kind, Key::new(&route.id.namespace, &route.id.name))
}

/// The key by which a ScaledObject's trigger names a route's counts.
pub fn subject_of(route: &Route) -> Key {
    let (namespace, name) = route.counts.key().split_once('/').unwrap_or_default();
    Key::new(namespace, name)
}
