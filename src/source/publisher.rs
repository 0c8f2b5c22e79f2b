//! The interceptor's front: keeps the published table, TLS settings and live settings current.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arc_swap::ArcSwap;
use tokio::sync::watch;

use super::error::Error;
use super::feed::Feed;
use super::metrics;
use super::options::{Options, Origin};
use crate::compile::{Compiler, Guards};
use crate::health::Health;
use crate::model::{Assignment, Class, Id, Key, Kind, Object, Problem, Purpose, Set, assignments};
use crate::net::tls::Hosts;
use crate::peer::Import;
use crate::routing::Table;
use crate::store::{Changes, Need, Scope, Subscription};
use crate::upstream::Egress;
use crate::wake::{Registry, WakeSender};

/// What a table that forwards requests needs beside its routes.
const FOR_SERVING: [(Kind, Need); 3] =
    [(Kind::RoutePolicy, Need::IfInstalled), (Kind::Service, Need::Required), (Kind::EndpointSlice, Need::Required)];

/// The ports to listen on, each with the name of the Service port that it stands for.
pub type WantedPorts = BTreeMap<u16, Arc<str>>;

pub struct Outputs {
    pub table: Arc<ArcSwap<Table>>,
    pub counts: Arc<Registry>,
    pub egress: Arc<Egress>,
    pub tls: Arc<ArcSwap<Hosts>>,
    pub ports: watch::Sender<WantedPorts>,
    /// It is set to true after each new table.
    pub published: watch::Sender<bool>,
    pub imports: watch::Sender<Vec<Import>>,
    /// A ConfigMap to follow, and where its data goes. The data is empty while it is missing.
    pub settings: Option<(Key, watch::Sender<BTreeMap<String, String>>)>,
}

pub struct Publisher {
    feed: Feed,
    compiler: Compiler,
    guards: Guards,
    guarded_services: Set<Key>,
    outputs: Outputs,
    health: Health,
    is_from_files: bool,
}

impl Publisher {
    /// Starts the watches on the current runtime, or reads the manifests.
    pub fn start(options: Options, outputs: Outputs, health: Health) -> Result<Self, Error> {
        let mut subscriptions = options.for_routes(&FOR_SERVING);
        if let Some((key, _)) = &outputs.settings {
            subscriptions.push(Subscription {
                kind: Kind::Settings,
                need: Need::Optional,
                scope: Scope::Object(key.clone()),
            });
        }
        let is_from_files = matches!(options.origin, Origin::Manifests(_));
        if options.remote_services || is_from_files {
            subscriptions.extend(options.subscriptions(&[(Kind::RemoteService, Need::IfInstalled)]));
        }
        if let Some(key) = options.service_ports.clone().filter(|_| !is_from_files) {
            let scope = Scope::Object(key);
            subscriptions.push(Subscription { kind: Kind::ServicePorts, need: Need::Required, scope });
        }
        let compiler = Compiler::new(Arc::clone(&outputs.counts), options.hosts.shared.clone(), false);
        let feed = Feed::start(options, Purpose::Routing, subscriptions, &health)?;
        Ok(Self {
            feed,
            compiler,
            guards: Guards::default(),
            guarded_services: Set::default(),
            outputs,
            health,
            is_from_files,
        })
    }

    pub fn announce_wakes_to(&mut self, monitor: WakeSender) {
        self.compiler.announce_wakes_to(monitor);
    }

    /// Never ends.
    pub async fn run(mut self) {
        loop {
            let changes = self.feed.changes(|_| {}).await;
            self.publish(&changes);
        }
    }

    fn publish(&mut self, changes: &Changes) {
        let applied = self.compiler.apply(&self.feed.store, changes);
        // Access rules come only from these kinds. Without any, a large table is spared the search.
        let store = &self.feed.store;
        if store.count(Kind::RoutePolicy) + store.count(Kind::Ingress) + self.guarded_services.len() > 0 {
            let guarded = applied.table_changed.then(|| self.compiler.guarded_services());
            let are_other =
                guarded.is_some_and(|new| std::mem::replace(&mut self.guarded_services, new) != self.guarded_services);
            if are_other
                || changes.endpoints.iter().any(|key| self.guards.depend_on(store, key, &self.guarded_services))
            {
                self.outputs.egress.guarded.store(Arc::new(self.guards.update(store, &self.guarded_services)));
            }
        }
        // Before the table, so that a new route never meets a handshake made without its settings.
        if let Some(hosts) = applied.hosts {
            self.outputs.tls.store(Arc::new(hosts));
        }
        if applied.table_changed {
            self.outputs.table.store(Arc::new(self.compiler.table.clone()));
            self.outputs.published.send_replace(true);
            metrics::TABLE_UPDATES.inc();
            metrics::ROUTES.set(self.compiler.routed.try_into().unwrap_or(i64::MAX));
        }
        if applied.imports_changed {
            self.outputs.imports.send_replace(self.compiler.imports());
        }
        // After the table, so that no port opens before its route is there.
        let source_of_ports = if self.is_from_files { Kind::Service } else { Kind::ServicePorts };
        if changes.are_first || changes.objects.iter().any(|(kind, _)| *kind == source_of_ports) {
            let wanted = self.wanted_ports();
            self.outputs.ports.send_if_modified(|ports| std::mem::replace(ports, wanted) != *ports);
        }
        if let Some((key, sender)) = &self.outputs.settings
            && (changes.are_first || changes.objects.contains(&(Kind::Settings, key.clone())))
        {
            sender.send_replace(match self.feed.store.get(Kind::Settings, key) {
                Some(Object::Files(data)) => {
                    data.iter().map(|(name, value)| (name.clone(), String::from_utf8_lossy(value).into())).collect()
                }
                _ => BTreeMap::new(),
            });
        }
        for id in applied.touched {
            self.report(&id);
        }
        if changes.are_first {
            tracing::info!(routes = self.compiler.routed, "routing table built");
            self.health.set_synced();
        }
    }

    /// In a cluster the operator assigns the ports. With files, each Service port is served on its own number, or
    /// on its `nodePort` if it has one.
    fn wanted_ports(&self) -> WantedPorts {
        let (store, mut wanted) = (&self.feed.store, WantedPorts::new());
        for (_, record) in store.all(Kind::ServicePorts) {
            if let Object::Files(record) = record {
                wanted.extend(assignments(record).map(|(port, assignment)| (port, assignment.to_string().into())));
            }
        }
        let services =
            self.is_from_files.then(|| store.all(Kind::Service).map(|(key, _)| key).collect::<BTreeSet<_>>());
        for key in services.into_iter().flatten() {
            let service = store
                .service(key)
                .filter(|it| (it.adoption.is_some() && it.obstacle.is_none()) || store.is_imported(key));
            for port in service.into_iter().flat_map(|service| &service.ports) {
                let name: Arc<str> = Assignment { service: key.clone(), port: port.number }.to_string().into();
                let owner = wanted.entry(port.node_port.unwrap_or(port.number)).or_insert_with(|| Arc::clone(&name));
                if *owner != name {
                    let (service, owner) = (&*name, &**owner);
                    tracing::error!(service, owner, "a Service's port is taken; give it a nodePort to listen on");
                }
            }
        }
        wanted
    }

    /// Logs each problem once, and keeps a series for as long as it lasts.
    fn report(&self, id: &Id) {
        let mut problems = self.compiler.problems(id).unwrap_or_default();
        problems.retain(|problem| problem.reason != "Pending");
        let former = self.health.set_problems(id, &problems);
        let (kind, key) = id;
        let labels = |problem: &Problem| [kind.name(), key.namespace(), key.name(), problem.reason];
        for problem in &problems {
            metrics::PROBLEMS.with_label_values(&labels(problem)).set(1);
            let Problem { class, reason, message: problem_text } = problem;
            match class {
                _ if former.contains(problem) => {}
                Class::Rejected if *reason == "Invalid" => {
                    tracing::error!(%kind, object = %key, reason, problem = problem_text, "an object is invalid");
                }
                _ => tracing::warn!(%kind, object = %key, reason, problem = problem_text, "an object has a problem"),
            }
        }
        for solved in former.iter().filter(|former| problems.iter().all(|problem| problem.reason != former.reason)) {
            // Several problems may have shared the series.
            let _ = metrics::PROBLEMS.remove_label_values(&labels(solved));
        }
    }
}
