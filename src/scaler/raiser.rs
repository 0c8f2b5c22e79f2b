//! Raises a wanted workload from zero when KEDA has not done so in time.
//!
//! KEDA remains the one that scales. This makes only the write that KEDA is about to make, and KEDA leaves it
//! standing because the scaler reports the route as active.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::sleep;

use super::demand::Demand;
use super::metrics::METRICS;
use super::state::Scaler;
use crate::clock::Moment;
use crate::model::{Key, ScaledObject, Workload};
use crate::source::ScaledObjects;
use crate::workload::{Api, Error, Scale};

/// A KEDA that is neither down nor throttled needs a tenth of this.
const KEDAS_TURN: Duration = Duration::from_millis(200);
/// While requests are held, the workload is looked at again: a pause may end, or a late poll may undo the write.
const FIRST_RECHECK: Duration = Duration::from_secs(1);
const SLOWEST_RECHECK: Duration = Duration::from_secs(8);
const CALLS_AT_ONCE: usize = 8;
const WARNING_INTERVAL: Duration = Duration::from_mins(1);

struct Raiser<'a> {
    scaler: &'a Scaler,
    api: Api,
    scaled_objects: &'a ScaledObjects,
    calls: Semaphore,
    last_warning: Mutex<Moment>,
}

pub(super) async fn run(scaler: &Scaler, api: Api, scaled_objects: &ScaledObjects) -> Infallible {
    let raiser =
        Raiser { scaler, api, scaled_objects, calls: Semaphore::new(CALLS_AT_ONCE), last_warning: Mutex::default() };
    let mut wakes = FuturesUnordered::new();
    loop {
        wakes.extend(scaler.state.lock().wanted.take_new().into_iter().map(|key| raiser.attend(key)));
        tokio::select! {
            () = scaler.newly_wanted.notified() => {}
            Some(()) = wakes.next() => {}
        }
    }
}

impl Raiser<'_> {
    /// Looks after one route for as long as it waits for a first pod.
    async fn attend(&self, key: Arc<str>) {
        let (namespace, name) = key.split_once('/').unwrap_or_default();
        let (subject, mut pause) = (Key::new(namespace, name), FIRST_RECHECK);
        sleep(KEDAS_TURN).await;
        loop {
            for (scaled_object, workload) in self.scaled_objects.naming(&subject, |it| self.may_raise(it)) {
                if let Err(error) = Box::pin(self.raise(&subject, &scaled_object, &workload)).await {
                    self.note_failure(&scaled_object, &error);
                }
            }
            // The route's next wake must not have to wait out this pause.
            let is_new_wake = self.scaler.state.lock().wanted.restart_of(&key);
            if tokio::time::timeout(pause, is_new_wake.notified()).await.is_ok() {
                pause = FIRST_RECHECK;
                sleep(KEDAS_TURN).await;
                continue;
            }
            pause = SLOWEST_RECHECK.min(2 * pause);
            let state = &mut *self.scaler.state.lock();
            if !state.wanted.renew(&key, state.tracker.demand(&key) == Demand::Held) {
                return;
            }
        }
    }

    /// A trigger that calls another scaler, such as the add-on's during a migration, is not ours.
    fn may_raise(&self, scaled_object: &ScaledObject) -> bool {
        let is_ours = self.scaler.options.own_service.as_ref().is_none_or(|own| {
            scaled_object.scaler_hosts.iter().any(|host| {
                let mut labels = host.split('.');
                labels.next() == Some(own.name()) && labels.next().is_none_or(|label| label == own.namespace())
            })
        });
        is_ours && scaled_object.pause.is_none() && scaled_object.first_replicas > 0
    }

    async fn raise(&self, subject: &Key, key: &Key, workload: &Workload) -> Result<(), Error> {
        let _turn = self.calls.acquire().await;
        let scale = Scale::read(&self.api, key.namespace(), workload).await?;
        if scale.wanted() > 0 {
            return Ok(());
        }
        // The watch may be behind, and a pause must never be overridden.
        let still_holds =
            |it: &ScaledObject| self.may_raise(it) && it.workload == *workload && it.subjects.contains(subject);
        let Some(ScaledObject { first_replicas, .. }) = self.api.scaled_object(key).await?.filter(still_holds) else {
            return Ok(());
        };
        scale.set(&self.api, first_replicas).await?;
        METRICS.raises.with_label_values(&["raised"]).inc();
        tracing::info!(route = %subject, %workload, replicas = first_replicas, "raised a workload from zero ahead of KEDA");
        Ok(())
    }

    fn note_failure(&self, scaled_object: &Key, error: &Error) {
        // A conflict means that KEDA or another replica was quicker. If not, the next look tries again.
        if error.is(409) {
            return;
        }
        METRICS.raises.with_label_values(&["failed"]).inc();
        let (now, mut last) = (Moment::now(), self.last_warning.lock());
        if now >= *last + WARNING_INTERVAL {
            *last = now;
            tracing::warn!(%scaled_object, %error, "cannot raise a workload from zero, so its wake waits for KEDA");
        }
    }
}
