//! `wakegate give-back`, which the chart runs before it is uninstalled.

use std::path::PathBuf;
use std::time::Duration;

use super::shared::LogArgs;
use super::values::{self, List};
use crate::app::{self, Selection};
use crate::source::HostOptions;
use crate::telemetry::log::Encoder;

/// Take wakegate's line and annotation out of every Service, and wait until the operator has let go of them
#[derive(clap::Args)]
pub struct Args {
    /// Namespaces to give back, comma-separated [default: all]
    #[arg(long, env = "KEDA_HTTP_OPERATOR_WATCH_NAMESPACE", value_name = "NAMES")]
    #[arg(default_value = "", hide_default_value = true, value_parser = values::namespaces)]
    namespaces: List<String>,
    /// Namespaces to leave out, comma-separated [default: none]
    #[arg(long, env = "WAKEGATE_IGNORE_NAMESPACES", value_name = "NAMES")]
    #[arg(default_value = "", hide_default_value = true, value_parser = values::namespaces)]
    ignore_namespaces: List<String>,
    /// How long to wait
    #[arg(long, value_name = "DURATION", default_value = "4m", value_parser = values::positive_duration)]
    timeout: Duration,
    /// The cluster to use [default: KUBECONFIG, else the pod's own cluster, else ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    #[command(flatten)]
    log: LogArgs,
}

pub fn run(args: Args) -> app::Result {
    args.log.init(Encoder::Console)?;
    let selection = Selection {
        manifests: None,
        kubeconfig: args.kubeconfig,
        namespaces: args.namespaces,
        ignored_namespaces: args.ignore_namespaces,
        ingress_class: None,
        hosts: HostOptions::default(),
        service_ports: None,
        remote_services: false,
    };
    app::operator::give_back(selection, args.timeout)
}
