//! Finds the cluster.

use std::path::Path;

use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

#[derive(Debug, thiserror::Error)]
#[error("cannot use a cluster: {0}")]
pub struct Error(pub String);

/// A client for `kubeconfig`, else for `KUBECONFIG`, the pod's own cluster or `~/.kube/config`.
pub async fn connect(kubeconfig: Option<&Path>) -> Result<Client, Error> {
    let failed = |error: &dyn std::error::Error| Error(crate::telemetry::log::causes(error));
    let options = KubeConfigOptions::default();
    let mut config = if let Some(path) = kubeconfig {
        let file = Kubeconfig::read_from(path).map_err(|error| failed(&error))?;
        Config::from_custom_kubeconfig(file, &options).await
    } else if std::env::var_os("KUBECONFIG").is_none_or(|paths| paths.is_empty())
        && let Ok(config) = Config::incluster()
    {
        Ok(config)
    } else {
        Config::from_kubeconfig(&options).await
    }
    .map_err(|error| failed(&error))?;
    // Callers retry by themselves, and need to see a failure to report it.
    config.default_retry = false;
    Client::try_from(config).map_err(|error| failed(&error))
}
