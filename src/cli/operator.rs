//! `wakegate operator`, with the flags and variables of the add-on's operator.

use std::net::{IpAddr, Ipv4Addr};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use super::shared::{BindArgs, ClusterArgs, LogArgs};
use super::values::{self, List};
use crate::app::{self, operator::Address};
use crate::model::Key;
use crate::operator::{LeaseTiming, ServiceOptions};
use crate::telemetry::log::Encoder;

const PLAIN_METRICS_PORT: u16 = 8080;
const SECURE_METRICS_PORT: u16 = 8443;

/// Adopt Services, write ScaledObjects, and keep the status of routes, policies and Ingresses
#[derive(clap::Args)]
pub struct Args {
    /// The name of the scaler's Service
    #[arg(long, env = "KEDA_HTTP_OPERATOR_EXTERNAL_SCALER_SERVICE", value_name = "NAME")]
    operator_external_scaler_service: String,
    /// The gRPC port of that Service
    #[arg(long, env = "KEDA_HTTP_OPERATOR_EXTERNAL_SCALER_PORT", value_name = "PORT")]
    #[arg(default_value_t = 8091)]
    operator_external_scaler_port: u16,
    /// The namespace of that Service [default: the pod's own, else the kubeconfig's]
    #[arg(long, env = "KEDA_HTTP_OPERATOR_NAMESPACE", value_name = "NAME", value_parser = values::namespace)]
    operator_namespace: Option<String>,
    /// Namespaces to watch, comma-separated [default: all]
    #[arg(long, env = "KEDA_HTTP_OPERATOR_WATCH_NAMESPACE", value_name = "NAMES")]
    #[arg(default_value = "", hide_default_value = true, value_parser = values::namespaces)]
    operator_watch_namespace: List<String>,
    /// The Service whose address goes into each Ingress's status [default: none]
    #[arg(long, env = "WAKEGATE_PUBLISH_SERVICE", value_name = "NAMESPACE/NAME", value_parser = service)]
    publish_service: Option<Key>,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    services: ServiceArgs,
    #[command(flatten)]
    election: ElectionArgs,
    #[command(flatten)]
    listeners: ListenerArgs,
    #[command(flatten)]
    bind: BindArgs,
    #[command(flatten)]
    log: LogArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Adopted Services")]
struct ServiceArgs {
    /// The Service whose endpoints are the interceptors' admin ports [default: none; needed with --service-ports]
    #[arg(long, env = "WAKEGATE_INTERCEPTOR_SERVICE", value_name = "NAMESPACE/NAME", value_parser = service)]
    interceptor_service: Option<Key>,
    /// The interceptor ports that Services are given
    #[arg(long, env = "WAKEGATE_SERVICE_PORT_RANGE", value_name = "FIRST-LAST")]
    #[arg(default_value = "20000-23999", value_parser = port_range)]
    service_port_range: RangeInclusive<u16>,
    /// The most ports of that range that one namespace may have
    #[arg(long, env = "WAKEGATE_SERVICE_PORTS_PER_NAMESPACE", value_name = "COUNT")]
    #[arg(default_value = "250", value_parser = values::positive_count)]
    service_ports_per_namespace: usize,
}

impl ServiceArgs {
    fn options(self, record: Option<Key>) -> Result<Option<ServiceOptions>, &'static str> {
        let Some(record) = record else { return Ok(None) };
        Ok(Some(ServiceOptions {
            record,
            interceptors: self
                .interceptor_service
                .ok_or("WAKEGATE_SERVICE_PORTS needs WAKEGATE_INTERCEPTOR_SERVICE")?,
            port_range: self.service_port_range,
            ports_per_namespace: self.service_ports_per_namespace,
        }))
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Leader election")]
struct ElectionArgs {
    /// Act only while holding the Lease, so that several replicas can run
    #[arg(long, default_value_t = false)]
    leader_elect: bool,
    /// How long other replicas wait for a leader that has gone quiet
    #[arg(long = "operator-leader-election-lease-duration", value_name = "DURATION")]
    #[arg(env = "KEDA_HTTP_OPERATOR_LEADER_ELECTION_LEASE_DURATION")]
    #[arg(default_value = "15s", value_parser = values::positive_duration)]
    lease_duration: Duration,
    /// How long the leader acts after its last renewal
    #[arg(long = "operator-leader-election-renew-deadline", value_name = "DURATION")]
    #[arg(env = "KEDA_HTTP_OPERATOR_LEADER_ELECTION_RENEW_DEADLINE")]
    #[arg(default_value = "10s", value_parser = values::positive_duration)]
    renew_deadline: Duration,
    /// The pause between attempts to take or renew the Lease
    #[arg(long = "operator-leader-election-retry-period", value_name = "DURATION")]
    #[arg(env = "KEDA_HTTP_OPERATOR_LEADER_ELECTION_RETRY_PERIOD")]
    #[arg(default_value = "2s", value_parser = values::positive_duration)]
    retry_period: Duration,
}

impl ElectionArgs {
    fn timing(&self) -> Result<Option<LeaseTiming>, String> {
        let (duration, renew_deadline, retry_period) = (self.lease_duration, self.renew_deadline, self.retry_period);
        if duration <= renew_deadline || renew_deadline <= retry_period {
            return Err(format!(
                "KEDA_HTTP_OPERATOR_LEADER_ELECTION_LEASE_DURATION ({duration:?}), _RENEW_DEADLINE \
                 ({renew_deadline:?}) and _RETRY_PERIOD ({retry_period:?}): expected each to be longer than the next"
            ));
        }
        Ok(self.leader_elect.then_some(LeaseTiming { duration, renew_deadline, retry_period }))
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Listeners")]
struct ListenerArgs {
    /// Where /healthz and /readyz are served; 0 for nowhere
    #[arg(long, value_name = "ADDRESS", default_value = ":8081", value_parser = listener)]
    health_probe_bind_address: Listener,
    /// Where /metrics is served; 0 for nowhere
    #[arg(long, value_name = "ADDRESS", default_value = ":8080", value_parser = listener)]
    metrics_bind_address: Listener,
    /// Serve metrics over HTTPS, and on port 8443 in place of 8080
    #[arg(long, default_value_t = false)]
    metrics_secure: bool,
    /// Ask for a bearer token that may get the non-resource URL /metrics
    #[arg(long, default_value_t = false)]
    metrics_auth: bool,
    /// A folder with tls.crt and tls.key, reloaded on change [default: a self-signed certificate]
    #[arg(long, value_name = "FOLDER")]
    metrics_cert_dir: Option<PathBuf>,
    /// Accepted for compatibility; there is no profiling endpoint
    #[arg(long, value_name = "ADDRESS")]
    profiling_bind_address: Option<String>,
}

/// The alias keeps clap from reading the `Option` as "may be left out".
type Listener = Option<Address>;

pub fn run(args: Args) -> app::Result {
    let lease = args.election.timing()?;
    let services = args.services.options(args.cluster.service_ports.clone())?;
    args.log.init(Encoder::Console)?;
    let listeners = args.listeners;
    if listeners.profiling_bind_address.is_some() {
        tracing::info!("--profiling-bind-address is ignored: there is no profiling endpoint");
    }
    let bound = |address: Address| Address { ip: address.ip.or(args.bind.bind_address), ..address };
    let mut metrics = listeners.metrics_bind_address.map(bound);
    if let Some(address) = &mut metrics
        && listeners.metrics_secure
        && address.port == PLAIN_METRICS_PORT
    {
        address.port = SECURE_METRICS_PORT;
    }
    app::operator::run(app::operator::Options {
        selection: args.cluster.selection(args.operator_watch_namespace),
        publish_service: args.publish_service,
        services,
        scaler_service: args.operator_external_scaler_service,
        scaler_port: args.operator_external_scaler_port,
        scaler_namespace: args.operator_namespace,
        lease,
        probes: listeners.health_probe_bind_address.map(bound),
        metrics,
        metrics_secure: listeners.metrics_secure,
        metrics_auth: listeners.metrics_auth,
        metrics_cert_dir: listeners.metrics_cert_dir,
    })
}

/// Go's `host:port`, where the host may be left out.
fn listener(text: &str) -> Result<Listener, String> {
    let expected = || "expected an address such as :8080, 127.0.0.1:8080 or [::1]:8080, or 0 for none".to_owned();
    if text.trim() == "0" {
        return Ok(None);
    }
    let (host, port) = text.trim().rsplit_once(':').ok_or_else(expected)?;
    let ip = match host {
        "" => None,
        "localhost" => Some(IpAddr::V4(Ipv4Addr::LOCALHOST)),
        _ => Some(values::ip_address(host).map_err(|_| expected())?),
    };
    let port = port.parse().map_err(|_| expected())?;
    Ok(Some(Address { ip, port }))
}

fn port_range(text: &str) -> Result<RangeInclusive<u16>, String> {
    let port = |text: &str| text.trim().parse::<u16>().ok().filter(|port| *port >= 1024);
    let range = text.split_once('-').and_then(|(first, last)| Some(port(first)?..=port(last)?));
    range.filter(|range| !range.is_empty()).ok_or_else(|| "expected ports from 1024 up, such as 20000-23999".to_owned())
}

fn service(text: &str) -> Result<Key, String> {
    // A Service's name has the syntax of a namespace's.
    let part = |part| values::namespace(part).ok();
    let key = text.split_once('/').and_then(|(namespace, name)| Some(Key::new(&part(namespace)?, &part(name)?)));
    key.ok_or_else(|| "expected a Service as namespace/name".to_owned())
}
