//! The scaler's background work: following the cluster, sending activations, and updating health.

use std::{convert::Infallible, sync::Arc, time::Duration};

use tokio::time::Instant;
use tonic_health::ServingStatus;

use super::{Scaler, deletion_cost, fleet::Fleet, metrics::METRICS, raiser, reporter, requested};
use crate::source::{self, ScalerFeed};
use crate::workload::Api;

/// How often replicas are checked for having turned stale.
const HEALTH_INTERVAL: Duration = Duration::from_millis(500);
const PRUNE_INTERVAL: Duration = Duration::from_mins(1);

/// Runs until it is dropped.
pub async fn run(scaler: &Arc<Scaler>, feed: ScalerFeed) -> Infallible {
    tokio::select! {
        never = follow(scaler, feed) => never,
        never = announce(scaler) => never,
        never = maintain(scaler) => never,
    }
}

/// Does the scaler's writing to the cluster until it is dropped. With manifests, there is none to do.
pub async fn act(scaler: &Scaler, source: source::Options) -> Result<Infallible, source::Error> {
    let Some(api) = source.origin.client().map(Api) else { return std::future::pending().await };
    let namespaces = source.namespaces.clone();
    tokio::select! {
        failed = scaler.scaled_objects.follow(source) => failed,
        never = raiser::run(scaler, api.clone(), &scaler.scaled_objects) => Ok(never),
        never = deletion_cost::run(scaler, api.clone(), &namespaces) => Ok(never),
        never = requested::run(scaler) => Ok(never),
        never = reporter::run(scaler, api) => Ok(never),
    }
}

async fn follow(scaler: &Arc<Scaler>, mut feed: ScalerFeed) -> Infallible {
    let mut fleet = Fleet::new(scaler.clone());
    loop {
        let update = feed.next().await;
        // Routes first, so that history from the interceptors lands in windows of the right size.
        scaler.update(|state| {
            for (kind, key, scaling) in update.routes {
                state.catalog.set(kind, key.as_str(), scaling);
                let window = state.catalog.window(key.as_str());
                state.tracker.resize(key.as_str(), window);
                state.stalls.stored.remove(&(kind, key));
            }
            for (key, scaling) in update.services {
                let key = crate::wake::service_key(key.namespace(), key.name());
                state.coverage.set(&key, scaling, !state.catalog.synced);
            }
            state.stalls.stored.extend(update.stalled);
            state.catalog.synced = true;
        });
        scaler.catalog_changed.notify_waiters();
        if let Some(endpoints) = update.interceptors {
            fleet.set(&endpoints);
        }
    }
}

async fn announce(scaler: &Scaler) -> Infallible {
    loop {
        let due = {
            let state = &mut *scaler.state.lock();
            state.announcer.send_due(|key| state.tracker.demand(key));
            state.announcer.next_due()
        };
        let rescheduled = scaler.rescheduled.notified();
        match due {
            Some(due) => drop(tokio::time::timeout_at(due, rescheduled).await),
            None => rescheduled.await,
        }
    }
}

async fn maintain(scaler: &Scaler) -> Infallible {
    let (mut was_ready, mut pruned) = (None, Instant::now());
    scaler.health.set_service_status("liveness", ServingStatus::Serving).await;
    loop {
        METRICS.set_fleet_health(scaler.state.lock().tracker.fleet_health());
        let ready = scaler.is_ready();
        if was_ready.replace(ready) != Some(ready) {
            let status = if ready { ServingStatus::Serving } else { ServingStatus::NotServing };
            scaler.health.set_service_status("readiness", status).await;
        }
        if pruned.elapsed() >= PRUNE_INTERVAL {
            pruned = Instant::now();
            let state = &mut *scaler.state.lock();
            state.tracker.prune();
            state.coverage.prune();
            state.keepers.prune(&state.tracker);
        }
        let _ = tokio::time::timeout(HEALTH_INTERVAL, scaler.fleet_changed.notified()).await;
    }
}
