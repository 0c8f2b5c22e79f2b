//! Cluster watches or files, kept in one store of compact values and compiled into routes.
//!
//! `cluster` and `files` decode objects into the `model`. The `feed` applies them to the `store`
//! and says what changed. `compile` rebuilds only the routes that read those objects. Each role
//! drives this through a small front: [`Publisher`], [`ScalerFeed`], [`Reviewer`] or [`Snapshot`].

mod budget;
mod cluster;
mod compile;
mod feed;
mod files;
mod health;
mod index;
mod key;
mod maps;
mod metrics;
mod model;
mod problem;
mod publisher;
mod reviewer;
mod scaler_feed;
mod snapshot;
mod store;
mod subscription;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

pub use cluster::connect;
pub use feed::Seen;
pub use files::Mistake;
pub use health::{Check, Health, State};
pub use key::{Id, Key, Kind};
pub use model::{Endpoint, Scaling};
pub use problem::{Class, Diagnosis, Problem};
pub use publisher::{Outputs, Publisher};
pub use reviewer::Reviewer;
pub use scaler_feed::ScalerFeed;
pub use snapshot::Snapshot;
pub use subscription::{Availability, HostOptions};

/// Where objects come from.
#[derive(Clone)]
pub enum Origin {
    Cluster(kube::Client),
    /// A file or a folder.
    Manifests(PathBuf),
}

#[derive(Clone)]
pub struct Options {
    pub origin: Origin,
    /// Empty means all.
    pub namespaces: Vec<String>,
    pub ignored_namespaces: Vec<String>,
    /// Without it, no Ingress or Secret is read.
    pub ingress_class: Option<String>,
    pub hosts: HostOptions,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use a cluster: {0}")]
    Cluster(String),
    #[error("{}", summary(.0))]
    Manifests(Vec<Mistake>),
    #[error("cannot start a thread for the manifests: {0}")]
    Thread(std::io::Error),
}

/// The first few mistakes, on one line.
fn summary(mistakes: &[Mistake]) -> String {
    const SHOWN: usize = 3;
    let mut parts: Vec<_> = mistakes.iter().take(SHOWN).map(Mistake::to_string).collect();
    if mistakes.len() > SHOWN {
        parts.push(format!("and {} more, which `wakegate check` lists", mistakes.len() - SHOWN));
    }
    parts.join("; ")
}
