//! Which objects a command reads, and from where.

use std::path::PathBuf;

use crate::model::Key;
use crate::source::{self, HostOptions, Origin};
use crate::watch;

pub struct Selection {
    /// Read in place of a cluster.
    pub manifests: Option<PathBuf>,
    pub kubeconfig: Option<PathBuf>,
    /// Empty means all.
    pub namespaces: Vec<String>,
    pub ignored_namespaces: Vec<String>,
    pub ingress_class: Option<String>,
    pub hosts: HostOptions,
    pub service_ports: Option<Key>,
    pub remote_services: bool,
}

impl Selection {
    /// Call this on the runtime that will run the watches: the cluster's client spawns a task there.
    pub async fn connect(self) -> Result<source::Options, source::Error> {
        let origin = match &self.manifests {
            Some(path) => Origin::Manifests(path.clone()),
            None => Origin::Cluster(watch::connect(self.kubeconfig.as_deref()).await?),
        };
        Ok(self.read_from(origin))
    }

    pub(super) fn read_from(self, origin: Origin) -> source::Options {
        source::Options {
            origin,
            namespaces: self.namespaces,
            ignored_namespaces: self.ignored_namespaces,
            ingress_class: self.ingress_class,
            hosts: self.hosts,
            service_ports: self.service_ports,
            remote_services: self.remote_services,
        }
    }
}
