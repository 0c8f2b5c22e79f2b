//! Gives each role the objects that it needs, from a cluster or from files.
//!
//! A [`feed::Feed`] applies the events of the watches or of the manifests to a store, and says what has changed. Each
//! role drives one through a small front: [`Publisher`] for the interceptor, [`ScalerFeed`] for the scaler,
//! [`Reviewer`] for the operator, and [`Snapshot`] for `check` and `explain`.

mod error;
mod feed;
mod metrics;
mod options;
mod publisher;
mod reviewer;
mod scaled_objects;
mod scaler_feed;
mod snapshot;
#[cfg(test)]
mod tests;

pub use error::Error;
pub use feed::Seen;
pub use options::{HostOptions, Options, Origin};
pub use publisher::{Outputs, Publisher, WantedPorts};
pub use reviewer::Reviewer;
pub use scaled_objects::ScaledObjects;
pub use scaler_feed::ScalerFeed;
pub use snapshot::Snapshot;
