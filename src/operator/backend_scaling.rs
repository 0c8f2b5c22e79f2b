//! Scales the backends of Ingresses whose policy has a `scale`, unless they are adopted and so have a job already.
//!
//! It also withdraws any ScaledObject of ours that is no longer wanted, whatever it was written for.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use tokio::time::{Interval, MissedTickBehavior};

use super::client::Error;
use super::events::Event;
use super::queue::{Cause, Queue};
use super::route::Context;
use super::service_scaling::{self, Traffic};
use super::surroundings::{Surroundings, backend_wishes, services_of};
use super::values::fingerprint;
use super::workload_scaled_object::withdraw;
use crate::model::{Id, Key, Kind, Object};
use crate::store::Store;

/// Workloads, HPAs and the Services beside a backend are not followed, so they are looked at this often.
const INTERVAL: Duration = Duration::from_secs(30);

pub struct Backends {
    /// The backends that each Ingress wants scaled.
    wanted: HashMap<Key, Vec<Key>>,
    /// For each backend that is scaled, the fingerprint of what its last job knew.
    settled: HashMap<Key, u64>,
    queue: Queue<Key>,
    timer: Interval,
}

pub struct Job {
    around: Surroundings,
    is_wanted: bool,
}

impl Backends {
    pub fn new() -> Self {
        let mut timer = tokio::time::interval_at(tokio::time::Instant::now() + INTERVAL, INTERVAL);
        timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self { wanted: HashMap::new(), settled: HashMap::new(), queue: Queue::new(), timer }
    }

    pub fn pending(&self) -> usize {
        self.queue.len()
    }

    /// `changed` are the objects whose diagnosis may have changed. An Ingress is among them after any change of its
    /// policies, its backends or their ScaledObjects.
    pub fn notice(&mut self, store: &Store, changed: &[Id]) {
        for (_, ingress) in changed.iter().filter(|(kind, _)| *kind == Kind::Ingress) {
            let now: Vec<_> = backend_wishes(store, [ingress]).into_keys().collect();
            for service in self.wanted.remove(ingress).iter().flatten().chain(&now) {
                self.queue.push(service.clone(), Cause::Input);
            }
            if !now.is_empty() {
                self.wanted.insert(ingress.clone(), now);
            }
        }
    }

    /// Waits for the end of a pause. Returns whether it is time for [`Self::sweep`]. Cancel-safe.
    pub async fn tick(&mut self) -> bool {
        tokio::select! {
            () = self.queue.tick() => false,
            _ = self.timer.tick() => true,
        }
    }

    pub fn sweep(&mut self, store: &Store) {
        let generated = store.all(Kind::ScaledObject).filter_map(|(_, object)| match object {
            Object::ScaledObject(it) if it.generated.is_some() => Some(it),
            _ => None,
        });
        let services = generated.flat_map(|it| services_of(it)).chain(self.wanted.values().flatten().cloned());
        for service in services.collect::<HashSet<_>>() {
            self.queue.push(service, Cause::Input);
        }
    }

    /// The next Service in the queue that needs a job.
    pub fn next_job(&mut self, store: &Store) -> Option<Job> {
        loop {
            let key = self.queue.pop()?;
            let settled = self.settled.remove(&key);
            if store.service(&key).is_some_and(|service| service.adoption.is_none()) {
                let around = Surroundings::of(store, &key);
                let is_wanted = self.wanted.values().flatten().any(|wanted| *wanted == key);
                let job = Job { around, is_wanted };
                if is_wanted && settled == Some(job.fingerprint()) {
                    self.settled.insert(key.clone(), job.fingerprint());
                } else if is_wanted || (job.around.hidden.is_none() && job.ours().next().is_some()) {
                    return Some(job);
                }
            }
            self.queue.dismiss(&key);
        }
    }

    pub fn finish(&mut self, job: &Job, result: &Result<bool, Error>) {
        let key = &job.around.key;
        match result {
            Ok(true) => drop(self.settled.insert(key.clone(), job.fingerprint())),
            Ok(false) | Err(Error::Conflict) => {}
            Err(error) => tracing::warn!(service = %key, %error, "cannot scale an Ingress's backend; will retry"),
        }
        self.queue.finish(key.clone(), result.is_ok());
    }
}

impl Job {
    /// Hands itself back, with whether the backend is now scaled.
    pub async fn run(self, context: &Context<'_>) -> (Self, Result<bool, Error>) {
        let result = self.settle(context).await;
        (self, result)
    }

    async fn settle(&self, context: &Context<'_>) -> Result<bool, Error> {
        let (client, key) = (&context.client, &self.around.key);
        if !self.is_wanted {
            for ours in self.ours() {
                withdraw(client, ours).await?;
            }
            return Ok(false);
        }
        let Some(service) = client.get(Kind::Service, key).await? else { return Ok(false) };
        let scaled = service_scaling::settle(context, &service, Traffic::Proxied, &self.around).await?;
        // The Service is not ours, so it gets no condition.
        let event = Event {
            is_warning: scaled.is_warning,
            reason: scaled.reason,
            message: &scaled.message,
            occasion: &service["metadata"]["resourceVersion"],
        };
        context.recorder.record(client, (Kind::Service, key), &service, event).await;
        Ok(!scaled.is_warning)
    }

    fn ours(&self) -> impl Iterator<Item = &Key> {
        self.around.naming().filter(|(_, it)| it.generated.is_some()).map(|(key, _)| key)
    }

    fn fingerprint(&self) -> u64 {
        fingerprint(&self.around)
    }
}
