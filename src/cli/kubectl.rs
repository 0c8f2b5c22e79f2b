//! The flags that choose a cluster and a namespace, with kubectl's names.

use std::path::PathBuf;

use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

use super::values;
use crate::app;
use crate::telemetry::log::causes;

#[derive(clap::Args)]
pub struct KubectlArgs {
    /// The app's namespace [default: the context's]
    #[arg(short, long, value_parser = values::namespace)]
    namespace: Option<String>,
    /// The kubeconfig file [default: KUBECONFIG, else ~/.kube/config, else the pod's own cluster]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl KubectlArgs {
    /// The client's default namespace is the one that was chosen.
    pub async fn connect(self) -> app::Result<Client> {
        let failed = |error: &dyn std::error::Error| format!("cannot use a cluster: {}", causes(error));
        let options = KubeConfigOptions { context: self.context, ..KubeConfigOptions::default() };
        let mut config = match self.kubeconfig {
            Some(path) => {
                let file = Kubeconfig::read_from(path).map_err(|error| failed(&error))?;
                Config::from_custom_kubeconfig(file, &options).await.map_err(|error| failed(&error))?
            }
            None if options.context.is_some() => {
                Config::from_kubeconfig(&options).await.map_err(|error| failed(&error))?
            }
            None => Config::infer().await.map_err(|error| failed(&error))?,
        };
        if let Some(namespace) = self.namespace {
            config.default_namespace = namespace;
        }
        Ok(Client::try_from(config).map_err(|error| failed(&error))?)
    }
}
