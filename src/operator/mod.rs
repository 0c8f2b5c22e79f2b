//! The operator: adopted Services, ScaledObjects, conditions, Ingress status and Events.
//!
//! Of a route it keeps a few fingerprints, never the object. They only tell when to look:
//! every write is decided on a fresh read, so a lagging watch can cost reads but no wrong write.

mod access;
mod addresses;
mod adoption;
mod autoscaler;
mod backend_scaling;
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
mod options;
mod orphans;
mod outcome;
mod queue;
mod route;
mod scaled_object;
mod service_scaling;
mod status;
mod surroundings;
mod values;
mod workload_scaled_object;
mod workloads;

pub use access::{Access, Refusal};
pub use adoption::{ServiceOptions, give_back_all};
pub use election::{LeaseOptions, LeaseTiming};
pub use options::Options;

use crate::source;
use election::Election;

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
