//! Reads the workloads of sleeping apps, to learn what their pods would have requested.

use std::convert::Infallible;
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::sleep;

use super::ledger::{Ledger, State};
use super::sampler::subject;
use crate::clock::Moment;
use crate::model::ScaledObject;
use crate::scaler::Scaler;
use crate::workload::{Api, Error, Requests, requests_at_zero};

/// The rest after each call to the API server.
const SPACING: Duration = Duration::from_millis(100);
const BETWEEN_PASSES: Duration = Duration::from_secs(2);
const REFRESH: Duration = Duration::from_hours(1);
/// For a workload that wants pods though none is ready, or that could not be read.
const RETRY: Duration = Duration::from_mins(5);

pub async fn run(scaler: &Scaler, ledger: &Mutex<Ledger>, api: Api) -> Infallible {
    let (mut last, mut has_told) = (None, false);
    loop {
        let next = next_due(scaler, &mut ledger.lock(), last.take());
        let Some((key, scaled_object)) = next else {
            sleep(BETWEEN_PASSES).await;
            continue;
        };
        let read = Box::pin(requests_at_zero(&api, subject(&key).namespace(), &scaled_object.workload)).await;
        if let Err(error) = &read
            && error.is(403)
            && !std::mem::replace(&mut has_told, true)
        {
            tracing::info!(app = &*key, %error, "cannot read a workload, so its savings are left out");
        }
        if let Some(app) = ledger.lock().apps.get_mut(&key).filter(|app| app.state == State::Asleep) {
            app.next_appraisal = Moment::now() + if matches!(read, Ok(Some(_))) { REFRESH } else { RETRY };
            match read {
                Ok(pod) => app.spared = pod.map(|pod: Requests| pod * f64::from(scaled_object.first_replicas)),
                Err(Error::Refused { code: 403 | 404, .. }) => app.spared = None,
                // The last reading stands through an outage.
                Err(_) => {}
            }
        }
        last = Some(key);
        sleep(SPACING).await;
    }
}

/// The next sleeping app after `last` whose workload should be read.
fn next_due(scaler: &Scaler, ledger: &mut Ledger, last: Option<Arc<str>>) -> Option<(Arc<str>, Arc<ScaledObject>)> {
    let now = Moment::now();
    let rest = ledger.apps.range_mut((last.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
    rest.filter(|(_, app)| app.state == State::Asleep && app.next_appraisal <= now).find_map(|(key, app)| {
        let subject = subject(key);
        // A workload that several apps share is counted under the first of them.
        let found = scaler.scaled_objects.first_naming(&subject).filter(|it| it.subjects.first() == Some(&subject));
        if found.is_none() {
            app.spared = None;
        }
        Some((Arc::clone(key), found?))
    })
}
