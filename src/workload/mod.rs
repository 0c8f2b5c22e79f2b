//! Reads the workloads and pods behind apps, on demand, and says why one has no ready pod.
//!
//! Nothing here is cached or watched cluster-wide, so memory follows the apps that are waking, and not the cluster.

mod api;
mod diagnosis;
mod inspector;
mod pod;
mod pods;
mod requests;
mod scale;

pub use api::{Api, Error, path};
pub use diagnosis::{stall_of_all, stall_of_pod};
pub use inspector::Inspector;
pub use pod::{Container, Pod, ProbeAction};
pub use pods::{Pods, follow_pods, list_pods};
pub use requests::{Requests, requests_at_zero};
pub use scale::Scale;
