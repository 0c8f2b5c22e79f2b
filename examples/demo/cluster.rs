//! A temporary folder of manifests in place of the API server.

use std::{fs, net::SocketAddr, path::Path};

use serde_json::json;
use tempfile::TempDir;

use crate::Result;

pub struct Cluster(TempDir);

impl Cluster {
    pub fn copy_of(folder: &str) -> Result<Self> {
        let copy = tempfile::tempdir()?;
        for entry in fs::read_dir(folder).map_err(|error| format!("{folder}: {error}"))? {
            let entry = entry?;
            if entry.path().is_file() {
                fs::copy(entry.path(), copy.path().join(entry.file_name()))?;
            }
        }
        Ok(Self(copy))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Writes the EndpointSlice of `service`, with one ready pod or none.
    pub fn set_pod(&self, service: &str, pod: Option<SocketAddr>) -> Result {
        let slice = json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {"name": service, "labels": {"kubernetes.io/service-name": service}},
            "addressType": "IPv4",
            "ports": Vec::from_iter(pod.map(|pod| json!({"name": "http", "port": pod.port()}))),
            "endpoints": Vec::from_iter(pod.map(|pod| json!({"addresses": [pod.ip()]}))),
        });
        // Renamed into place, so that wakegate never reads half of it.
        let draft = self.path().join(".draft");
        fs::write(&draft, slice.to_string())?;
        Ok(fs::rename(draft, self.path().join(format!("{service}-pods.json")))?)
    }
}
