//! The operator: ScaledObjects for HTTPScaledObjects, conditions, Ingress status and Events.
//!
//! It keeps a few fingerprints of each object, never the object. They only tell when to look:
//! every write is decided on a fresh read, so a lagging watch can cost reads but no wrong write.

mod access;
mod addresses;
mod autoscaler;
mod claims;
mod client;
mod conditions;
mod controller;
mod election;
mod events;
mod ingress;
mod known;
mod managed_fields;
mod metrics;
mod queue;
mod route;
mod scaled_object;
mod status;

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;

pub use access::{Access, Refusal};
pub use election::{LeaseOptions, LeaseTiming};

use crate::source::{self, Key};
use election::Election;

pub struct Options {
    pub source: source::Options,
    /// The Service whose address goes into each Ingress's status.
    pub publish_service: Option<Key>,
    /// Where KEDA reaches the scaler, as `host:port`.
    pub scaler_address: String,
    /// `None` acts without an election.
    pub lease: Option<LeaseOptions>,
}

/// Acts, whenever this replica leads, until `stop` ends.
pub async fn run(client: kube::Client, options: Options, stop: impl Future<Output = ()>) -> Result<(), source::Error> {
    metrics::register();
    let mut election = options.lease.as_ref().map(|lease| Election::new(client.clone(), lease));
    let work = async {
        let Some(election) = &mut election else {
            return controller::run(&client, &options).await;
        };
        loop {
            let since = election.win().await;
            // Biased, so that a process that was frozen past its deadline stops before it acts.
            tokio::select! {
                biased;
                () = election.keep(since) => {}
                result = controller::run(&client, &options) => return result,
            }
        }
    };
    let result = tokio::select! {
        result = Box::pin(work) => result,
        () = stop => Ok(()),
    };
    if let Some(election) = election {
        election.resign().await;
    }
    result
}

/// The same in every run of one build.
fn fingerprint(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// The items of a list that may be missing.
fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// A string that may be missing.
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The present, as Kubernetes writes it.
fn timestamp() -> String {
    format!("{:.0}", jiff::Timestamp::now())
}
