//! Reloads the manifests when they change.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use prometheus::IntGauge;
use tokio::sync::mpsc;

use super::load::{Error, Loaded, Loader};
use super::walk;
use crate::health::Reporter;
use crate::model::Update;
use crate::store::Event;
use crate::telemetry::metrics::register;

/// Polling sees every way of replacing a file, a ConfigMap volume's swap of links included.
const POLL: Duration = Duration::from_millis(25);
/// How long a file that was emptied in place is taken to be waiting for its new contents.
const REWRITE_TIME: Duration = Duration::from_secs(30);

static MANIFEST_ERRORS: LazyLock<IntGauge> = LazyLock::new(|| {
    register(IntGauge::new("wakegate_manifest_errors", "Mistakes that keep the manifests from being reloaded."))
});

/// Loads the manifests, then reloads them on a thread of their own until `events` closes.
pub fn follow(
    path: PathBuf,
    loader: Loader,
    events: mpsc::Sender<Event>,
    reporter: Reporter,
) -> Result<Vec<Update>, Error> {
    let paths = [path];
    let mut in_use = walk::stamps(&paths);
    let first = loader.load(&paths, |_, _| {}).into_result()?;
    MANIFEST_ERRORS.set(0);
    reporter.live();

    let reload = move || {
        let (mut previous, mut changed) = (in_use.clone(), Instant::now());
        while !events.is_closed() {
            let began = Instant::now();
            let current = walk::stamps(&paths);
            let pause = POLL.max(began.elapsed() * 100).min(Duration::from_secs(1));
            // Files are read only once they have stopped changing, so that half a file is not taken for the whole.
            if current != previous {
                changed = began;
            } else if current != in_use
                && (changed.elapsed() > REWRITE_TIME || !walk::is_any_truncated(&in_use, &current))
            {
                let outcome = loader.load(&paths, |_, _| {});
                if walk::stamps(&paths) == current {
                    in_use.clone_from(&current);
                    deliver(outcome, &events, &reporter);
                }
            }
            previous = current;
            std::thread::sleep(pause);
        }
    };
    std::thread::Builder::new().name("manifests".into()).spawn(reload).map_err(Error::Thread)?;
    Ok(first)
}

fn deliver(loaded: Loaded, events: &mpsc::Sender<Event>, reporter: &Reporter) {
    MANIFEST_ERRORS.set(loaded.mistakes.len().try_into().unwrap_or(i64::MAX));
    match loaded.into_result() {
        Ok(updates) => {
            tracing::info!(objects = updates.len(), "manifests reloaded");
            reporter.live();
            let _ = events.blocking_send(Event::Replaced(updates));
        }
        Err(error) => {
            tracing::error!(%error, "manifests not reloaded");
            reporter.failed(&error.to_string(), Duration::ZERO);
        }
    }
}
