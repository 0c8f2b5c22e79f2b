//! One view of all apps, for the status page and the metrics.
//!
//! The `sampler` notes each app's state in the `ledger`, which keeps a few hundred bytes for each. The `appraiser` adds
//! what a sleeping app's pods would have requested. Wakes, clients and rules are not kept: `details` fetches them from
//! the interceptors for the apps that a page shows.

mod appraiser;
mod day;
mod details;
mod exposition;
mod ledger;
mod merge;
mod reason;
mod sampler;
mod status;
mod view;

pub use view::Overview;
