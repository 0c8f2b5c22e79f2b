//! Groups of settings that several commands take.

use std::net::IpAddr;
use std::path::PathBuf;

pub use super::otel::OtelArgs;
use super::values::{self, List};
use crate::app::Selection;
use crate::model::Key;
use crate::routing::HostPattern;
use crate::source::HostOptions;
use crate::telemetry::log::{self, Encoder, Format, TimeEncoding, Verbosity};

const POD_NAMESPACE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";

#[derive(clap::Args)]
#[command(next_help_heading = "Logs")]
pub struct LogArgs {
    /// debug, info, warn, error, panic, or an integer: 1 is debug, 5 adds libraries [default: info]
    #[arg(long = "zap-log-level", value_name = "LEVEL", value_parser = Verbosity::parse)]
    level: Option<Verbosity>,
    /// The format of a line [default: json for the scaler, else console]
    #[arg(long = "zap-encoder", value_name = "FORMAT", ignore_case = true)]
    encoder: Option<Encoder>,
    /// The format of a line's time
    #[arg(long = "zap-time-encoding", value_name = "FORMAT", ignore_case = true, default_value = "rfc3339")]
    time: TimeEncoding,
    /// Change the defaults: true for console and debug, false for json and info [default: neither]
    #[arg(long = "zap-devel")]
    devel: Option<bool>,
    /// Accepted for compatibility; lines carry no stack trace
    #[arg(long = "zap-stacktrace-level", value_name = "LEVEL", ignore_case = true, default_value = "error")]
    #[arg(value_parser = ["info", "error", "panic"])]
    stacktrace: String,
}

impl LogArgs {
    /// Starts logging, with `default` as the role's encoder.
    pub fn init(&self, default: Encoder) -> std::io::Result<()> {
        let encoder = self.encoder.unwrap_or(match self.devel {
            Some(true) => Encoder::Console,
            Some(false) => Encoder::Json,
            None => default,
        });
        log::init(Format { encoder, time: self.time }, self.verbosity())
    }

    pub fn verbosity(&self) -> Verbosity {
        let devel = self.devel == Some(true);
        self.level.unwrap_or(if devel { Verbosity::Debug } else { Verbosity::Info })
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Routes")]
pub struct ClusterArgs {
    /// The cluster to use [default: KUBECONFIG, else the pod's own cluster, else ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// Namespaces to leave out, comma-separated [default: none]
    #[arg(long, env = "WAKEGATE_IGNORE_NAMESPACES", value_name = "NAMES")]
    #[arg(default_value = "", hide_default_value = true, value_parser = values::namespaces)]
    pub ignore_namespaces: List<String>,
    /// Serve the Ingresses of this class [default: none, and no Ingress is read]
    #[arg(long, env = "WAKEGATE_INGRESS_CLASS", value_name = "NAME")]
    pub ingress_class: Option<String>,
    /// The ConfigMap in which the operator records the ports of adopted Services [default: none, and none is adopted]
    #[arg(long, env = "WAKEGATE_SERVICE_PORTS", value_name = "NAMESPACE/NAME", value_parser = values::key)]
    pub service_ports: Option<Key>,
    #[command(flatten)]
    pub hosts: HostArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Routes")]
pub struct HostArgs {
    /// Hosts that every namespace may use, such as api.example.com, *.example.com or *, comma-separated [default: none]
    #[arg(long, env = "WAKEGATE_SHARED_HOSTS", value_name = "HOSTS")]
    #[arg(default_value = "", hide_default_value = true, value_parser = values::hosts)]
    shared_hosts: List<HostPattern>,
    /// The ConfigMap in which the operator records who owns each host
    /// [default: wakegate-host-claims in the pod's own namespace; for check and explain, in wakegate]
    #[arg(long, env = "WAKEGATE_HOST_CLAIMS", value_name = "NAMESPACE/NAME", value_parser = values::key)]
    host_claims: Option<Key>,
}

impl HostArgs {
    /// The record's default name in a namespace.
    pub fn record_in(namespace: &str) -> Key {
        Key::new(namespace.trim(), "wakegate-host-claims")
    }

    /// The record is in the pod's own namespace, unless a setting names it.
    pub fn options(self) -> HostOptions {
        let usual = || Some(Self::record_in(&std::fs::read_to_string(POD_NAMESPACE).ok()?));
        HostOptions {
            shared: self.shared_hosts,
            needs_claims: self.host_claims.is_some(),
            claims: self.host_claims.or_else(usual),
        }
    }
}

impl ClusterArgs {
    /// The cluster's objects in `namespaces`, or in all if that is empty.
    pub fn selection(self, namespaces: Vec<String>) -> Selection {
        Selection {
            manifests: None,
            kubeconfig: self.kubeconfig,
            namespaces,
            ignored_namespaces: self.ignore_namespaces,
            ingress_class: self.ingress_class,
            hosts: self.hosts.options(),
            service_ports: self.service_ports,
            remote_services: false,
        }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Routes")]
pub struct SourceArgs {
    /// Read objects from this YAML or JSON file or folder, and reload on change [default: use a cluster]
    #[arg(long, env = "WAKEGATE_MANIFESTS", value_name = "PATH")]
    pub manifests: Option<PathBuf>,
    /// Namespaces to watch, comma-separated [default: all]
    #[arg(long, env = "KEDA_HTTP_WATCH_NAMESPACE", value_name = "NAMES")]
    #[arg(default_value = "", hide_default_value = true, value_parser = values::namespaces)]
    pub watch_namespace: List<String>,
    #[command(flatten)]
    pub cluster: ClusterArgs,
}

impl SourceArgs {
    pub fn selection(self) -> Selection {
        Selection { manifests: self.manifests, ..self.cluster.selection(self.watch_namespace) }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Listeners")]
pub struct BindArgs {
    /// The address that listeners bind [default: all interfaces, IPv4 and IPv6]
    #[arg(long, env = "WAKEGATE_BIND_ADDRESS", value_name = "IP", value_parser = values::ip_address)]
    pub bind_address: Option<IpAddr>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Listeners")]
pub struct MetricsArgs {
    /// Serve Prometheus metrics on a port of their own
    #[arg(long, env = "OTEL_PROM_EXPORTER_ENABLED", default_value_t = true)]
    metrics_enabled: bool,
    /// The port for /metrics
    #[arg(long, env = "OTEL_PROM_EXPORTER_PORT", value_name = "PORT", default_value_t = 2223)]
    metrics_port: u16,
}

impl MetricsArgs {
    /// The port, unless it is turned off.
    pub fn port(&self) -> Option<u16> {
        self.metrics_enabled.then_some(self.metrics_port)
    }
}
