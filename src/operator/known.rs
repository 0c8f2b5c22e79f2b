//! What the leader knows of the cluster, and which objects that puts out of date.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use super::queue::{Cause, Queue};
use super::route::{self, Context};
use super::scaled_object::Existing;
use super::{ingress, metrics};
use crate::model::{Id, Key, Kind};
use crate::source::{Reviewer, Seen};

pub enum Case {
    Route(route::Case),
    Ingress(ingress::Case),
}

/// An object's latest version. `None` says that it is gone.
pub enum Arrival {
    Route(Option<route::Observed>),
    Ingress(Option<ingress::Observed>),
    ScaledObject(Option<Existing>),
}

impl Arrival {
    pub fn of(seen: &Seen<'_>, scaler_address: &str) -> Option<Self> {
        // JSON too deep to parse counts as gone, which at worst leaves one object alone.
        let object = || serde_json::from_str::<Value>(seen.json?).ok();
        Some(match seen.kind {
            Kind::HttpScaledObject | Kind::InterceptorRoute | Kind::RoutePolicy => {
                Self::Route(object().map(|it| route::Observed::of(seen.kind, &it, scaler_address)))
            }
            Kind::Ingress => Self::Ingress(object().map(|it| ingress::Observed::of(&it))),
            Kind::ScaledObject => Self::ScaledObject(object().map(|it| Existing::of(seen.key, &it))),
            _ => return None,
        })
    }
}

/// The cluster, in fingerprints.
pub struct Known {
    routes: HashMap<Id, (route::Observed, route::Done)>,
    ingresses: HashMap<Key, (ingress::Observed, Option<ingress::Served>)>,
    scaled_objects: HashMap<Key, Existing>,
    /// Each route, with each ScaledObject of another name that points at it.
    other_scalers: BTreeSet<(Id, Key)>,
    addresses: Option<Vec<Value>>,
    pub queue: Queue<Id>,
}

impl Known {
    pub fn new() -> Self {
        Self {
            routes: HashMap::new(),
            ingresses: HashMap::new(),
            scaled_objects: HashMap::new(),
            other_scalers: BTreeSet::new(),
            addresses: None,
            queue: Queue::new(),
        }
    }

    pub fn admit(&mut self, id: Id, arrival: Arrival) {
        match arrival {
            Arrival::Route(observed) => self.admit_route(id, observed),
            Arrival::ScaledObject(existing) => self.admit_scaled_object(&id.1, existing),
            Arrival::Ingress(Some(observed)) => {
                let entry = self.ingresses.entry(id.1.clone());
                entry.or_insert((observed, None)).0 = observed;
                self.queue.push(id, Cause::Input);
            }
            Arrival::Ingress(None) => drop(self.ingresses.remove(&id.1)),
        }
    }

    fn admit_route(&mut self, id: Id, observed: Option<route::Observed>) {
        let (before, done) = self.routes.remove(&id).unzip();
        let not_ready = |it: Option<route::Observed>| i64::from(it.is_some_and(|it| it.is_not_ready));
        let gauge = metrics::NOT_READY.with_label_values(&[id.0.name()]);
        gauge.add(not_ready(observed) - not_ready(before));
        if let Some(observed) = observed {
            self.routes.insert(id.clone(), (observed, done.unwrap_or_default()));
        }
        let same_inputs = before.map(|it| it.inputs) == observed.map(|it| it.inputs);
        let cause = if same_inputs { Cause::Status } else { Cause::Input };
        self.queue.push(id, cause);
    }

    fn admit_scaled_object(&mut self, key: &Key, existing: Option<Existing>) {
        // KEDA writes the status of a busy one all day.
        if self.scaled_objects.get(key) == existing.as_ref() {
            return;
        }
        let mut touched = vec![(Kind::HttpScaledObject, key.clone())];
        for route in self.scaled_objects.remove(key).iter().flat_map(|it| &it.routes) {
            self.other_scalers.remove(&(route.clone(), key.clone()));
            touched.push(route.clone());
        }
        if let Some(existing) = existing {
            let others = existing.routes.iter().filter(|route| route.1 != *key);
            let others = others.map(|route| (route.clone(), key.clone()));
            self.other_scalers.extend(others);
            touched.extend_from_slice(&existing.routes);
            self.scaled_objects.insert(key.clone(), existing);
        }
        self.recheck(touched);
    }

    pub fn recheck(&mut self, ids: Vec<Id>) {
        for id in ids {
            if id.0 == Kind::Ingress || self.routes.contains_key(&id) {
                self.queue.push(id, Cause::Input);
            }
        }
    }

    pub fn publish(&mut self, addresses: Vec<Value>) {
        if self.addresses.as_ref() != Some(&addresses) {
            self.addresses = Some(addresses);
            for key in self.ingresses.keys() {
                self.queue.push((Kind::Ingress, key.clone()), Cause::Input);
            }
        }
    }

    /// The next object in the queue that needs a job.
    pub fn next_case(&mut self, reviewer: &Reviewer, context: &Context<'_>) -> Option<(Id, Case)> {
        loop {
            let id = self.queue.pop()?;
            if let Some(case) = self.case(&id, reviewer) {
                let needs_work = match &case {
                    Case::Route(case) => case.needs_work(context),
                    Case::Ingress(case) => case.needs_work(),
                };
                if needs_work {
                    return Some((id, case));
                }
                self.remember(&id, &case);
            }
            self.queue.dismiss(&id);
        }
    }

    fn case(&self, id: &Id, reviewer: &Reviewer) -> Option<Case> {
        let (kind, key) = id.clone();
        let problems = reviewer.diagnose(kind, &key).map(|it| it.problems);
        if problems.iter().flatten().any(|problem| problem.reason == "Pending") {
            // A Secret is on its way. Saying so would flip the status twice at every start.
            return None;
        }
        if kind == Kind::Ingress {
            let (observed, served) = *self.ingresses.get(&key)?;
            let addresses = self.addresses.clone();
            let case = ingress::Case::new(key, observed, problems, addresses, served);
            return Some(Case::Ingress(case));
        }
        let (observed, done) = *self.routes.get(id)?;
        let first = (id.clone(), Key::new(key.namespace(), ""));
        let others = self.other_scalers.range(first..).take_while(|(route, _)| route == id).map(|(_, other)| other);
        let scalers = others.clone().chain([&key]).filter_map(|scaler| self.scaled_objects.get(scaler));
        let autoscalers = scalers.filter(|it| it.routes.contains(id)).filter_map(|it| it.autoscaler.clone()).collect();
        Some(Case::Route(route::Case {
            kind,
            observed,
            done,
            autoscalers,
            problems: problems?,
            keda: reviewer.availability(Kind::ScaledObject, key.namespace()),
            namesake: self.scaled_objects.get(&key).cloned(),
            other_scaler: others.clone().next().cloned(),
            key,
        }))
    }

    pub fn remember(&mut self, id: &Id, case: &Case) {
        match case {
            Case::Route(case) => {
                if let Some((_, done)) = self.routes.get_mut(id) {
                    *done = case.done;
                }
            }
            Case::Ingress(case) => {
                if let Some((_, served)) = self.ingresses.get_mut(&id.1) {
                    *served = case.served;
                }
            }
        }
    }
}

/// A replica that no longer leads no longer knows.
impl Drop for Known {
    fn drop(&mut self) {
        metrics::NOT_READY.reset();
        metrics::PENDING.set(0);
    }
}
