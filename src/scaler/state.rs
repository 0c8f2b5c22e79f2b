//! What the links, the gRPC calls and the background tasks share.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tonic_health::server::HealthReporter;

use super::{
    announcer::Announcer,
    catalog::Catalog,
    coverage::Coverage,
    demand::Signal,
    keepers::Keepers,
    metrics::METRICS,
    stalls::Stalls,
    tracker::{FLEET, RecordError, ReplicaId, Tracker, Update},
    wanted::Wanted,
};
use crate::model::Key;
use crate::source::ScaledObjects;

#[derive(Debug, Clone)]
pub struct Options {
    /// `None` takes the port from the admin Service's EndpointSlices.
    pub admin_port: Option<u16>,
    /// For interceptors that have no stream.
    pub poll_interval: Duration,
    /// How long an interceptor's last counts stand.
    pub stale_after: Duration,
    /// How long `IsActive` stays true after a request.
    pub activity_memory: Duration,
    /// The Service that our triggers name in `scalerAddress`. `None` takes any address for ours.
    pub own_service: Option<Key>,
    /// How often the deletion cost of pods is brought up to date. `None` leaves pods alone.
    pub deletion_cost_interval: Option<Duration>,
}

pub(super) struct State {
    pub(super) catalog: Catalog,
    pub(super) coverage: Coverage,
    pub(super) tracker: Tracker,
    pub(super) announcer: Announcer,
    pub(super) wanted: Wanted,
    pub(super) stalls: Stalls,
    pub(super) keepers: Keepers,
    stopping: bool,
}

impl State {
    /// What in its policy keeps a route active without traffic, in words that follow "kept awake by".
    pub(super) fn kept_awake_by(&self, key: &str) -> Option<Arc<str>> {
        self.keepers.reason(key, &self.tracker)
    }

    pub(super) fn record(&mut self, replica: ReplicaId, update: Update<'_>) -> Result<(), RecordError> {
        let key = update.key();
        let window = || self.catalog.window(key);
        if let Some(signal) = self.tracker.record(replica, update, window)? {
            self.announcer.signal(key, signal);
            self.wanted.signal(key, signal);
            self.announcer.signal(FLEET, Signal::Served);
            if signal == Signal::Wake {
                METRICS.wakes.inc();
                tracing::debug!(route = key, "waking");
            }
        }
        if let Update::Snapshot(report) | Update::Change(report) = update {
            self.stalls.record(replica, report);
            self.keepers.record(replica, report);
        }
        Ok(())
    }
}

pub struct Scaler {
    pub(super) options: Options,
    pub(super) state: Mutex<State>,
    /// The admin addresses of all interceptors.
    pub(super) replicas: Mutex<Vec<std::net::SocketAddr>>,
    pub(super) scaled_objects: ScaledObjects,
    pub(super) health: HealthReporter,
    /// Notified when the time of the announcer's next message changes.
    pub(super) rescheduled: Notify,
    /// Notified when readiness may have changed.
    pub(super) fleet_changed: Notify,
    /// Notified when a route has begun to want a first pod.
    pub(super) newly_wanted: Notify,
    /// Notified when routes have come, changed or gone.
    pub(super) catalog_changed: Notify,
}

impl Scaler {
    pub fn new(options: Options) -> Arc<Self> {
        LazyLock::force(&METRICS);
        Arc::new(Self {
            state: Mutex::new(State {
                catalog: Catalog::default(),
                coverage: Coverage::default(),
                tracker: Tracker::new(options.stale_after, options.activity_memory),
                announcer: Announcer::default(),
                wanted: Wanted::default(),
                stalls: Stalls::default(),
                keepers: Keepers::default(),
                stopping: false,
            }),
            options,
            replicas: Mutex::default(),
            scaled_objects: ScaledObjects::default(),
            health: HealthReporter::new(),
            rescheduled: Notify::new(),
            fleet_changed: Notify::new(),
            newly_wanted: Notify::new(),
            catalog_changed: Notify::new(),
        })
    }

    /// Whether this replica has answers to give.
    pub fn is_ready(&self) -> bool {
        let state = self.state.lock();
        !state.stopping && state.catalog.synced && state.tracker.fleet_health().fresh > 0
    }

    /// Fails the readiness check from now on. Calls are still answered.
    pub fn begin_shutdown(&self) {
        self.state.lock().stopping = true;
        self.fleet_changed.notify_one();
    }

    pub(super) fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let due = state.announcer.next_due();
        let result = change(&mut state);
        if state.announcer.next_due() != due {
            self.rescheduled.notify_one();
        }
        if state.wanted.has_new() {
            self.newly_wanted.notify_one();
        }
        result
    }
}
