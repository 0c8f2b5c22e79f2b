//! KEDA's gRPC service, and the tracker of replicas' counts.
//!
//! A link to each interceptor feeds the tracker, whose signals drive the announcer. The calls read
//! the tracker and the catalog of targets. All of it is behind one lock that is never held across
//! an await.

mod announcer;
mod catalog;
mod fleet;
mod link;
mod metrics;
mod proto;
mod server;
mod service;
mod tls;
mod tracker;
mod trigger;
pub mod wire;

use std::{
    convert::Infallible,
    sync::{Arc, LazyLock},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};
use tonic_health::{ServingStatus, server::HealthReporter};

use crate::source::ScalerFeed;
use announcer::{Announcer, Signal};
use catalog::Catalog;
use fleet::Fleet;
use metrics::METRICS;
pub use server::Server;
pub use tls::{ServerTls, TlsFiles};
use tracker::{FLEET, Refusal, ReplicaId, Tracker, Update};

/// How often replicas are checked for having turned stale.
const CENSUS_INTERVAL: Duration = Duration::from_millis(500);
const PRUNE_INTERVAL: Duration = Duration::from_mins(1);

type Failure = crate::net::BoxError;

#[derive(Debug, Clone, Copy)]
pub struct Options {
    /// `None` takes the port from the admin Service's EndpointSlices.
    pub admin_port: Option<u16>,
    /// For interceptors that have no stream.
    pub poll_interval: Duration,
    /// How long an interceptor's last counts stand.
    pub stale_after: Duration,
    /// How long `IsActive` stays true after a request.
    pub activity_memory: Duration,
}

struct State {
    catalog: Catalog,
    tracker: Tracker,
    announcer: Announcer,
    stopping: bool,
}

impl State {
    fn record(&mut self, replica: ReplicaId, update: Update<'_>) -> Result<(), Refusal> {
        let key = update.key();
        let window = || self.catalog.window(key);
        if let Some(signal) = self.tracker.record(replica, update, window)? {
            self.announcer.signal(key, signal);
            self.announcer.signal(FLEET, Signal::Served);
            if signal == Signal::Wake {
                METRICS.wakes.inc();
                tracing::debug!(route = key, "waking");
            }
        }
        Ok(())
    }
}

pub struct Scaler {
    options: Options,
    state: Mutex<State>,
    health: HealthReporter,
    /// The announcer's next message is due at another time.
    rescheduled: Notify,
    /// Readiness may have changed.
    fleet_changed: Notify,
}

impl Scaler {
    pub fn new(options: Options) -> Arc<Self> {
        LazyLock::force(&METRICS);
        Arc::new(Self {
            options,
            state: Mutex::new(State {
                catalog: Catalog::default(),
                tracker: Tracker::new(options.stale_after, options.activity_memory),
                announcer: Announcer::default(),
                stopping: false,
            }),
            health: HealthReporter::new(),
            rescheduled: Notify::new(),
            fleet_changed: Notify::new(),
        })
    }

    /// Follows the routes and the interceptors, and sends activations, until dropped.
    pub async fn run(self: Arc<Self>, feed: ScalerFeed) -> Infallible {
        tokio::select! {
            never = self.follow(feed) => never,
            never = self.announce() => never,
            never = self.keep_house() => never,
        }
    }

    /// Whether this replica has answers to give.
    pub fn is_ready(&self) -> bool {
        let state = self.state.lock();
        !state.stopping && state.catalog.synced && state.tracker.census().fresh > 0
    }

    /// Turns unready for good, and goes on answering.
    pub fn begin_shutdown(&self) {
        self.state.lock().stopping = true;
        self.fleet_changed.notify_one();
    }

    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let due = state.announcer.next_due();
        let result = change(&mut state);
        if state.announcer.next_due() != due {
            self.rescheduled.notify_one();
        }
        result
    }

    async fn follow(self: &Arc<Self>, mut feed: ScalerFeed) -> Infallible {
        let mut fleet = Fleet::new(self.clone());
        loop {
            let update = feed.next().await;
            // Routes first, so that history from the interceptors lands in windows of the right size.
            self.update(|state| {
                for (kind, key, scaling) in update.routes {
                    state.catalog.set(kind, key.as_str(), scaling);
                    let window = state.catalog.window(key.as_str());
                    state.tracker.resize(key.as_str(), window);
                }
                state.catalog.synced = true;
            });
            if let Some(endpoints) = update.interceptors {
                fleet.set(&endpoints);
            }
        }
    }

    async fn announce(&self) -> Infallible {
        loop {
            let due = {
                let state = &mut *self.state.lock();
                state.announcer.send_due(|key| state.tracker.demand(key));
                state.announcer.next_due()
            };
            let rescheduled = self.rescheduled.notified();
            match due {
                Some(due) => drop(tokio::time::timeout_at(due, rescheduled).await),
                None => rescheduled.await,
            }
        }
    }

    async fn keep_house(&self) -> Infallible {
        let (mut was_ready, mut pruned) = (None, Instant::now());
        (self.health).set_service_status("liveness", ServingStatus::Serving).await;
        loop {
            METRICS.set_census(self.state.lock().tracker.census());
            let ready = self.is_ready();
            if was_ready.replace(ready) != Some(ready) {
                let status = if ready { ServingStatus::Serving } else { ServingStatus::NotServing };
                self.health.set_service_status("readiness", status).await;
            }
            if pruned.elapsed() >= PRUNE_INTERVAL {
                pruned = Instant::now();
                self.state.lock().tracker.prune();
            }
            let _ = tokio::time::timeout(CENSUS_INTERVAL, self.fleet_changed.notified()).await;
        }
    }
}
