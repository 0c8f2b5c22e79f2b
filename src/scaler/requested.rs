//! Wakes the apps that someone has asked for with `wakegate wake`, which annotates their ScaledObjects.

use std::collections::HashSet;
use std::convert::Infallible;
use std::time::Duration;

use super::demand::Signal;
use super::state::Scaler;

const INTERVAL: Duration = Duration::from_millis(250);

/// Signals each such app as a request would. `IsActive` reads the annotations by itself.
pub(super) async fn run(scaler: &Scaler) -> Infallible {
    let mut before = HashSet::new();
    loop {
        let requested = scaler.scaled_objects.requested();
        scaler.update(|state| {
            for key in &requested {
                let signal = match (state.tracker.is_asleep(key), before.contains(key)) {
                    (true, false) => Signal::Wake,
                    (true, true) => Signal::Cold,
                    (false, _) => Signal::Served,
                };
                state.announcer.signal(key, signal);
                state.wanted.signal(key, signal);
            }
        });
        before = requested;
        tokio::time::sleep(INTERVAL).await;
    }
}
