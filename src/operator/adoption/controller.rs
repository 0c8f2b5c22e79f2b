//! Follows Services, their slices, RemoteServices, NetworkPolicies, the port record and the interceptors, and runs a job for each
//! Service that any of them puts out of date.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use futures_util::stream::{self, BoxStream, FuturesUnordered, SelectAll, StreamExt};
use k8s_openapi::api::core::v1::{ConfigMap, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use serde_json::json;
use tokio::time::{Interval, MissedTickBehavior};

use super::guard::Guard;
use super::job::{self, Case};
use super::memo::{Answers, Memo};
use super::options::ServiceOptions;
use super::ports::{Data, Ports};
use super::replicas::{News, Replicas};
use super::slice::{Family, Slice, Writer};
use super::slices::Slices;
use super::{path, private, report, service};
use crate::model::{Adoption, Id, Key, Kind};
use crate::operator::client::{Client, Error};
use crate::operator::queue::{Cause, Queue};
use crate::operator::route::Context;
use crate::operator::service_scaling::{self, Surroundings};
use crate::operator::{metrics, outcome};
use crate::source::Reviewer;
use crate::store::Scope;
use crate::watch::{Change, follow};

/// Each job makes one call at a time, so this bounds the load on the API server.
const JOBS: usize = 8;
/// How many first slices may be on their way at once. Beyond that, a Service's job writes it.
const BRIDGES: usize = 64;
/// How often deadlines are looked at.
const TICK: Duration = Duration::from_secs(2);
/// After this many ticks, what no watch tells of is asked again: soon where it may mend a fault, and rarely elsewhere.
const TICKS_TO_REFRESH: u64 = 15;
const TICKS_TO_REFRESH_ALL: u64 = 150;
/// Every interceptor is sent each version of the record, so changes are gathered for this long.
const RECORD_PAUSE: Duration = Duration::from_millis(100);
const RECORD_PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);

enum Input {
    Service(Key, Option<Box<Service>>),
    Slice(Key, Option<Box<EndpointSlice>>),
    Policy(Key, Option<Box<NetworkPolicy>>),
    Record(Option<Box<ConfigMap>>),
    Interceptors(Key, Option<Box<EndpointSlice>>),
    Listed,
}

enum Outcome {
    Job(Box<Case>, Result<(), Error>),
    Bridged(Key),
    Recorded,
}

pub struct Controller<'a> {
    context: &'a Context<'a>,
    record: Key,
    inputs: SelectAll<BoxStream<'static, Input>>,
    /// How many watches have not been listed yet.
    unlisted: usize,
    /// The reviewer has listed the policies and ScaledObjects.
    is_reviewed: bool,
    /// Everything has been listed, and each replica has been asked once.
    is_started: bool,

    /// The Services that ask for wakegate, still have its conditions, or stand for a RemoteService.
    services: HashMap<Key, Rc<Service>>,
    remote_services: HashSet<Key>,
    privates: HashMap<Key, Rc<Service>>,
    slices: Slices,
    guards: BTreeMap<Key, Guard>,
    ports: Ports,
    replicas: Replicas,
    /// Has an entry for every Service that something of wakegate's may be left of.
    memos: HashMap<Key, Memo>,
    /// The Services whose remembered answers are out of date.
    stale: HashSet<Key>,
    /// The Services whose traffic has begun or ceased to pass through wakegate, which concerns those with the same pods.
    rerouted: HashSet<Key>,
    /// The Services that wait for a replica's next answer.
    awaiting: HashSet<Key>,

    queue: Queue<Key>,
    work: FuturesUnordered<LocalBoxFuture<'a, Outcome>>,
    jobs: usize,
    bridging: HashSet<Key>,
    is_recording: bool,
    ticker: Interval,
    ticks: u64,
}

impl<'a> Controller<'a> {
    /// Dropping it stops every watch and write.
    pub fn start(context: &'a Context<'a>, options: &ServiceOptions, scopes: &[Scope]) -> Self {
        fn input<K: 'static>(
            changes: BoxStream<'static, Change<K>>,
            wrap: fn(Key, Option<Box<K>>) -> Input,
        ) -> BoxStream<'static, Input> {
            let inputs = changes.map(move |change| match change {
                Change::Object(key, object) => wrap(key, object),
                Change::Listed => Input::Listed,
            });
            inputs.boxed()
        }
        let client = &context.client.0;
        let inputs = stream::select_all([
            input(follow(client, scopes, ""), Input::Service),
            input(follow(client, scopes, ""), Input::Slice),
            input(follow(client, scopes, ""), Input::Policy),
            input(follow(client, &[Scope::Object(options.record.clone())], ""), |_, record| Input::Record(record)),
            input(follow(client, &[Scope::Service(options.interceptors.clone())], ""), Input::Interceptors),
        ]);
        let mut ticker = tokio::time::interval(TICK);
        ticker.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self {
            context,
            record: options.record.clone(),
            unlisted: inputs.len(),
            inputs,
            is_reviewed: false,
            is_started: false,
            services: HashMap::new(),
            remote_services: HashSet::new(),
            privates: HashMap::new(),
            slices: Slices::default(),
            guards: BTreeMap::new(),
            ports: Ports::new(options.clone()),
            replicas: Replicas::new(),
            memos: HashMap::new(),
            stale: HashSet::new(),
            rerouted: HashSet::new(),
            awaiting: HashSet::new(),
            queue: Queue::new(),
            work: FuturesUnordered::new(),
            jobs: 0,
            bridging: HashSet::new(),
            is_recording: false,
            ticker,
            ticks: 0,
        }
    }

    pub fn pending(&self) -> usize {
        self.queue.len()
    }

    /// Takes note of what the reviewer has just seen change, and of the objects whose diagnosis that `touched`.
    pub fn notice(&mut self, reviewer: &Reviewer, touched: &[Id]) {
        self.is_reviewed = true;
        self.look_at(touched.iter().filter(|id| id.0 == Kind::Service).map(|id| id.1.clone()));
        for (_, key) in touched.iter().filter(|id| id.0 == Kind::RemoteService) {
            if reviewer.store().remote_service(key).is_some() {
                self.remote_services.insert(key.clone());
            } else {
                self.remote_services.remove(key);
            }
            self.track(key.clone());
        }
        // The first jobs look at every Service anyway.
        if self.is_started {
            self.look_at(reviewer.changed().flat_map(|id| service_scaling::affected(reviewer.store(), id)));
        }
    }

    fn ask_again(&mut self, service: Key) {
        if self.memos.contains_key(&service) {
            self.stale.insert(service.clone());
            self.queue.push(service, Cause::Input);
        }
    }

    /// Starts the work that is due.
    pub fn dispatch(&mut self, reviewer: &Reviewer) {
        self.is_started = self.is_started || (self.unlisted == 0 && self.is_reviewed && self.replicas.are_all_asked());
        if !self.is_started {
            return;
        }
        for service in std::mem::take(&mut self.rerouted) {
            let affected = service_scaling::affected(reviewer.store(), &(Kind::Service, service.clone()));
            affected.into_iter().filter(|other| *other != service).for_each(|other| self.ask_again(other));
        }
        if self.ports.needs_review && !self.is_recording {
            self.review_ports();
        }
        while self.jobs < JOBS
            && let Some(key) = self.queue.pop()
        {
            let Some(mut case) = self.case(&key, reviewer) else {
                self.queue.dismiss(&key);
                continue;
            };
            let context = self.context;
            self.jobs += 1;
            self.work.push(Box::pin(async move {
                let result = Box::pin(case.run(context)).await;
                Outcome::Job(case, result)
            }));
        }
        self.replicas.hurry(!self.awaiting.is_empty());
    }

    /// Waits for one thing to happen, and takes note of it. Cancel-safe.
    pub async fn step(&mut self) {
        tokio::select! {
            Some(input) = self.inputs.next() => self.admit(input),
            Some(outcome) = self.work.next() => self.finish(outcome),
            News { concerns_all, mut imports } = self.replicas.next() => {
                if concerns_all {
                    imports.extend(self.memos.keys().cloned());
                } else {
                    imports.extend(self.awaiting.iter().cloned());
                }
                self.look_at(imports);
            }
            _ = self.ticker.tick() => self.tick(),
            () = self.queue.tick() => {}
        }
    }

    fn admit(&mut self, input: Input) {
        match input {
            Input::Listed => self.unlisted -= 1,
            Input::Service(key, service) => self.admit_service(key, service.map(Rc::from)),
            Input::Slice(key, object) => {
                let slice = object.and_then(|object| Slice::of(key.clone(), *object)).map(Rc::new);
                for slice in self.slices.set(&key, slice.clone()).into_iter().chain(slice) {
                    match &slice.writer {
                        Writer::Wakegate(_) => self.track(slice.service.clone()),
                        Writer::Private(owner) => self.look_at([owner.clone()]),
                        Writer::Other => self.look_at([slice.service.clone()]),
                    }
                }
            }
            Input::Policy(key, policy) => {
                let guard = policy.and_then(|policy| Guard::of(*policy));
                if self.guards.get(&key) != guard.as_ref() {
                    let neighbours = self.memos.keys().filter(|service| service.namespace() == key.namespace());
                    self.look_at(neighbours.cloned().collect::<Vec<_>>());
                    match guard {
                        Some(guard) => self.guards.insert(key, guard),
                        None => self.guards.remove(&key),
                    };
                }
            }
            Input::Record(record) => self.ports.observe(
                record.map(|it| (it.metadata.resource_version.unwrap_or_default(), it.data.unwrap_or_default())),
            ),
            Input::Interceptors(key, object) => {
                self.replicas.observe(key.clone(), object.and_then(|object| Slice::of(key, *object)));
                self.look_at(self.memos.keys().cloned().collect::<Vec<_>>());
            }
        }
    }

    fn admit_service(&mut self, key: Key, service: Option<Rc<Service>>) {
        if let Some(before) = self.privates.remove(&key) {
            self.look_at(private::owner(&key, &before));
        }
        let before = self.services.remove(&key);
        if before.as_deref().is_some_and(report::is_carried) != service.as_deref().is_some_and(report::is_carried) {
            self.rerouted.insert(key.clone());
        }
        if let Some(service) = service {
            if let Some(owner) = private::owner(&key, &service) {
                self.privates.insert(key.clone(), service);
                self.track(owner);
            } else if service::adoption(&service).is_some()
                || report::is_marked(&service)
                || service::is_imported(&service)
            {
                let has_line = |service: &Service| service::adoption(service) == Some(Adoption::Proxy);
                if has_line(&service) && !before.as_deref().is_some_and(has_line) {
                    self.bridge(&key, &service);
                }
                self.services.insert(key.clone(), service);
                self.memos.entry(key.clone()).or_default();
            }
        }
        self.look_at([key]);
    }

    /// Leads a Service that has just gained the line to the pods that it had, before anything else is done for it.
    /// Kubernetes is emptying the Service's own slices at this very moment.
    fn bridge(&mut self, key: &Key, service: &Rc<Service>) {
        let had = self.slices.theirs_lately(key);
        let wanted: Vec<_> = Family::all_of(service).into_iter().flat_map(|it| path::to_pods(it, &had)).collect();
        if self.unlisted > 0
            || wanted.is_empty()
            || !self.slices.ours(key).is_empty()
            || self.bridging.len() >= BRIDGES
            || !self.bridging.insert(key.clone())
        {
            return;
        }
        let (client, key, service) = (&self.context.client, key.clone(), Rc::clone(service));
        self.work.push(Box::pin(async move {
            // The job that follows tries again, and reports a failure that lasts.
            let _ = job::write_slices(client, &key, &service, &wanted, &[]).await;
            Outcome::Bridged(key)
        }));
    }

    fn track(&mut self, service: Key) {
        self.memos.entry(service.clone()).or_default();
        self.queue.push(service, Cause::Input);
    }

    fn look_at(&mut self, services: impl IntoIterator<Item = Key>) {
        for service in services.into_iter().filter(|service| self.memos.contains_key(service)) {
            self.queue.push(service, Cause::Input);
        }
    }

    fn tick(&mut self) {
        self.ticks += 1;
        self.ports.needs_review = true;
        let (mut not_ready, mut imports_not_ready) = (0, 0);
        for (service, memo) in &self.memos {
            not_ready += i64::from(memo.is_ready == Some(false));
            imports_not_ready += i64::from(memo.is_import_ready == Some(false));
            let period = if memo.needs_refresh() { TICKS_TO_REFRESH } else { TICKS_TO_REFRESH_ALL };
            if self.ticks.is_multiple_of(period) {
                self.stale.insert(service.clone());
            } else if !memo.has_deadline() {
                continue;
            }
            self.queue.push(service.clone(), Cause::Status);
        }
        metrics::NOT_READY.with_label_values(&[Kind::Service.name()]).set(not_ready);
        metrics::NOT_READY.with_label_values(&[Kind::RemoteService.name()]).set(imports_not_ready);
    }

    /// `None` if there is nothing to do, or not yet.
    fn case(&mut self, key: &Key, reviewer: &Reviewer) -> Option<Box<Case>> {
        let mut memo = self.memos.get(key).filter(|_| !self.bridging.contains(key))?.clone();
        if self.stale.remove(key) {
            memo.answers = Answers::default();
        }
        let has_remote_service = self.remote_services.contains(key);
        memo.is_import_ready = memo.is_import_ready.filter(|_| has_remote_service);
        let names = private::names(key);
        let guards = self.guards.range(key.sibling("")..).take_while(|(it, _)| it.namespace() == key.namespace());
        let mut guards: Vec<_> = guards.map(|(_, guard)| guard.clone()).collect();
        if !guards.is_empty() && crate::compile::restricts_addresses(reviewer.store(), key) {
            guards.clear();
        }
        let private_slices = |name| {
            let mut slices = self.slices.theirs(name);
            slices.retain(|slice| matches!(&slice.writer, Writer::Private(owner) if owner == key));
            slices
        };
        Some(Box::new(Case {
            key: key.clone(),
            service: self.services.get(key).cloned(),
            has_remote_service,
            privates: names.each_ref().map(|name| self.privates.get(name).cloned()),
            private_slices: names.each_ref().map(private_slices),
            our_slices: self.slices.ours(key),
            former_slices: self.slices.theirs_lately(key),
            has_ready_pod: self.slices.theirs(key).iter().any(|slice| slice.content.has_ready()),
            allotment: self.ports.allotment(key),
            replicas: self.replicas.list(),
            guards,
            surroundings: Surroundings::of(reviewer.store(), key),
            memo,
            wanted_ports: self.ports.wanted(key),
            is_finished: false,
        }))
    }

    fn finish(&mut self, outcome: Outcome) {
        match outcome {
            Outcome::Recorded => self.is_recording = false,
            Outcome::Bridged(key) => {
                self.bridging.remove(&key);
                self.look_at([key]);
            }
            Outcome::Job(case, result) => {
                let Case { key, memo, wanted_ports, is_finished, .. } = *case;
                self.jobs -= 1;
                outcome::record(Kind::Service, &key, &result);
                self.ports.want(&key, wanted_ports);
                self.awaiting.remove(&key);
                if memo.awaits_replicas() {
                    self.awaiting.insert(key.clone());
                }
                // The watches may have brought something new meanwhile, or not yet the job's own deletions.
                let has_remains = self.services.contains_key(&key)
                    || self.remote_services.contains(&key)
                    || !self.slices.ours(&key).is_empty()
                    || private::names(&key).iter().any(|name| self.privates.contains_key(name));
                if is_finished && !has_remains {
                    self.memos.remove(&key);
                    self.stale.remove(&key);
                } else {
                    self.memos.insert(key.clone(), memo);
                }
                self.queue.finish(key, result.is_ok());
            }
        }
    }

    fn review_ports(&mut self) {
        let is_adopted = |key: &Key| {
            self.services.get(key).is_some_and(|it| service::adoption(it).is_some() || service::is_imported(it))
        };
        let leads_to = |key: &Key, port: u16| {
            let ours = self.slices.ours(key);
            let mut ports = ours.iter().filter(|it| it.content.is_to_interceptors).flat_map(|it| &it.content.ports);
            ports.any(|it| it.port == Some(port.into()))
        };
        let review = self.ports.review(jiff::Timestamp::now(), is_adopted, leads_to);
        self.look_at(review.changed);
        if let Some((version, data)) = review.write {
            self.is_recording = true;
            self.work.push(Box::pin(record(&self.context.client, self.record.clone(), version, data)));
        }
    }
}

/// Writes the port record, and then waits until the next write is due. The ports count once the watch brings them.
async fn record(client: &Client, key: Key, version: Option<String>, data: Data) -> Outcome {
    let metadata = json!({"name": key.name(), "resourceVersion": version});
    let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
    let written = match version {
        Some(_) => client.replace(Kind::ConfigMap, &key, &object).await,
        None => client.create(Kind::ConfigMap, &key, &object).await,
    };
    let pause = match written {
        Ok(()) | Err(Error::Conflict) => RECORD_PAUSE,
        Err(error) => {
            tracing::warn!(config_map = %key, %error, "cannot record the ports of Services; will retry");
            RECORD_PAUSE_AFTER_FAILURE
        }
    };
    tokio::time::sleep(pause).await;
    Outcome::Recorded
}
