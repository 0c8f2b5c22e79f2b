//! Logs and counts how a job ended.

use super::client::Error;
use super::metrics;
use crate::model::{Key, Kind};

pub fn record(kind: Kind, key: &Key, result: &Result<(), Error>) {
    let controller = kind.name().to_lowercase();
    let outcome = match result {
        Ok(()) => "success",
        Err(Error::Conflict | Error::Pending) => "requeue",
        Err(error) => {
            tracing::warn!(%kind, object = %key, %error, "cannot reconcile; will retry");
            let errors = metrics::RECONCILE_ERRORS.with_label_values(&[&controller]);
            errors.inc();
            "error"
        }
    };
    let reconciles = metrics::RECONCILES.with_label_values(&[&controller, outcome]);
    reconciles.inc();
}
