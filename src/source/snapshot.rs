//! The front for `check` and `explain`: one table, built once.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::error::Error;
use super::feed::Feed;
use super::options::{Options, Origin};
use crate::compile::Compiler;
use crate::health::{Check, Health, State};
use crate::manifests::{Loaded, Loader, Mistake};
use crate::model::{Decoder, Diagnosis, Id, Key, Kind, Purpose};
use crate::routing::{Route, RouteKind, Table};
use crate::store::{Changes, Need, Store, Subscription};
use crate::wake::Registry;
use crate::{compile, manifests, watch};

pub struct Snapshot {
    store: Store,
    compiler: Compiler,
    /// Objects that the API server would refuse. They are not in the table.
    pub mistakes: Vec<Mistake>,
    /// The file of each object that was read from one.
    pub files: BTreeMap<Id, PathBuf>,
    /// Kinds that could not be read, and so may hide a route or a policy.
    pub skipped: Vec<Check>,
}

impl Snapshot {
    /// Reads the origin once.
    pub async fn take(options: &Options) -> Result<Self, Error> {
        if let Origin::Manifests(path) = &options.origin {
            let snapshot = Self::of_files(std::slice::from_ref(path), options);
            return if snapshot.mistakes.is_empty() {
                Ok(snapshot)
            } else {
                Err(manifests::Error::Mistakes(snapshot.mistakes).into())
            };
        }
        let health = Health::default();
        let mut feed = Feed::start(options.clone(), Purpose::Routing, subscriptions(options), &health)?;
        // The watches retry for ever, but someone is waiting for this answer.
        let changes = loop {
            if let Ok(changes) = tokio::time::timeout(Duration::from_millis(500), feed.changes(|_| {})).await {
                break changes;
            }
            if let Some(Check { name, state: State::Syncing(Some(cause)) }) =
                health.checks().into_iter().find(|check| matches!(check.state, State::Syncing(Some(_))))
            {
                return Err(watch::Error(format!("listing {name}: {cause}")).into());
            }
        };
        // Few clusters import Services, so RemoteServices are missed only where a Service belongs to one.
        let imports = feed.store.all(Kind::Service).any(|(key, _)| feed.store.is_imported(key));
        let is_missed = |check: &Check| imports || !check.name.starts_with(Kind::RemoteService.plural());
        let skipped = health.checks().into_iter().filter(|it| matches!(it.state, State::Skipped(_)) && is_missed(it));
        let skipped = skipped.collect();
        Ok(Self { skipped, ..Self::compile(feed.store, &changes, options) })
    }

    /// Reads `paths` in place of the options' origin, and goes on past mistakes.
    pub fn of_files(paths: &[PathBuf], options: &Options) -> Self {
        let loader = loader(options);
        let mut files = BTreeMap::new();
        let Loaded { updates, mistakes } = loader.load(paths, |id, file| _ = files.insert(id.clone(), file.into()));
        let (store, changes) = Feed::once(loader, updates);
        Self { mistakes, files, ..Self::compile(store, &changes, options) }
    }

    /// Compiles one file's bytes, with every kind enabled.
    #[cfg(any(test, fuzzing))]
    pub fn of_bytes(bytes: &[u8]) -> Self {
        let file = PathBuf::from("-");
        let options = Options {
            origin: Origin::Manifests(file.clone()),
            namespaces: Vec::new(),
            ignored_namespaces: Vec::new(),
            ingress_class: Some("wakegate".into()),
            hosts: super::options::HostOptions::default(),
            service_ports: None,
            remote_services: true,
        };
        let loader = loader(&options);
        let Loaded { updates, mistakes } = loader.load_bytes(&file, bytes);
        let (store, changes) = Feed::once(loader, updates);
        Self { mistakes, ..Self::compile(store, &changes, &options) }
    }

    fn compile(store: Store, changes: &Changes, options: &Options) -> Self {
        let mut compiler = Compiler::new(Arc::new(Registry::new(false)), options.hosts.shared.clone(), false);
        compiler.apply(&store, changes);
        Self { store, compiler, mistakes: Vec::new(), files: BTreeMap::new(), skipped: Vec::new() }
    }

    pub fn table(&self) -> &Table {
        &self.compiler.table
    }

    /// Every route object and policy, in order.
    pub fn ids(&self) -> Vec<&(Kind, Key)> {
        let mut ids: Vec<_> = self.compiler.ids().collect();
        ids.sort();
        ids
    }

    /// The objects that name `host` in a rule which is not used as written, because it is for another namespace's
    /// host or has a regular expression.
    pub fn ids_with_unused_rules(&self, host: &str) -> Vec<&Id> {
        let has_expression = |(kind, key): &Id| {
            let ingress = self.store.ingress(key).filter(|_| *kind == Kind::Ingress);
            let mut hosts = ingress.into_iter().flat_map(|it| &it.expressions).flat_map(|(_, rule)| rule.hosts());
            hosts.any(|pattern| pattern.matches(host))
        };
        self.ids().into_iter().filter(|id| has_expression(id) || self.compiler.is_refused(id, host)).collect()
    }

    /// The object that a route came from, then the policies in force on it.
    pub fn ids_behind(route: &Route) -> Vec<(Kind, Key)> {
        let id = compile::id_of(route);
        let names = route.policy.iter().flat_map(|policy| &policy.names);
        let policies = names.map(|name| (Kind::RoutePolicy, id.1.sibling(name)));
        [id.clone()].into_iter().chain(policies).collect()
    }

    /// The keys of the counts that activity on this route keeps active.
    pub fn wake_with(&self, route: &Route) -> Vec<Arc<str>> {
        self.compiler.wake.followers(route.counts.key())
    }

    /// Whether it is known that no ScaledObject acts on this route's requests.
    pub fn lacks_scaled_object(&self, route: &Route) -> bool {
        let subject = compile::subject_of(route);
        let has_scale =
            route.id.kind == RouteKind::Ingress && route.policy.as_ref().is_some_and(|it| it.scale.is_some());
        // Files seldom hold the ScaledObject that the operator writes.
        let is_generated = !self.files.is_empty()
            && (has_scale
                || (route.port.is_some() && self.store.private_service(&compile::id_of(route).1).is_some())
                || self.store.get(Kind::HttpScaledObject, &subject).is_some());
        !is_generated && self.store.lacks_scaled_object(&subject)
    }

    /// Whether callers in this cluster reach the route's Service through wakegate. They pass by one that is only exported.
    pub fn carries(&self, route: &Route) -> bool {
        let (_, key) = compile::id_of(route);
        self.store.is_imported(&key) || self.store.service(&key).is_some_and(|service| service.adoption.is_some())
    }

    pub fn diagnose(&self, id: &(Kind, Key)) -> Diagnosis {
        self.compiler.diagnose(id).unwrap_or_default()
    }
}

fn loader(options: &Options) -> Loader {
    let decoder = Decoder::new(Purpose::Routing, options.ingress_class.as_deref());
    Loader { subscriptions: subscriptions(options), decoder }
}

/// Someone who may not read policies or ScaledObjects still gets an answer, with a note that says so.
fn subscriptions(options: &Options) -> Vec<Subscription> {
    let more = [
        (Kind::RoutePolicy, Need::Optional),
        (Kind::ScaledObject, Need::Optional),
        (Kind::RemoteService, Need::Optional),
        (Kind::Service, Need::Required),
        (Kind::EndpointSlice, Need::Required),
    ];
    options.for_routes(&more)
}
