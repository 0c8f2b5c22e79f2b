//! `wakegate interceptor`.

use std::path::PathBuf;
use std::time::Duration;

use ipnet::IpNet;

use super::shared::{BindArgs, LogArgs, MetricsArgs, OtelArgs, SourceArgs};
use super::tls::TlsArgs;
use super::values::{self, List};
use crate::app::settings::Settings;
use crate::app::{self, interceptor};
use crate::http::Defaults;
use crate::model::Key;
use crate::telemetry::log::Encoder;

const SERVICE_ACCOUNT_NAMESPACE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";

/// Run the proxy: route requests, hold them while an app wakes, and count them
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    ports: PortArgs,
    #[command(flatten)]
    bind: BindArgs,
    #[command(flatten)]
    metrics: MetricsArgs,
    #[command(flatten)]
    timeouts: TimeoutArgs,
    #[command(flatten)]
    forwarding: ForwardingArgs,
    #[command(flatten)]
    limits: LimitArgs,
    #[command(flatten)]
    tls: TlsArgs,
    #[command(flatten)]
    peers: PeerArgs,
    #[command(flatten)]
    live: LiveArgs,
    #[command(flatten)]
    log: LogArgs,
    /// Log every request, whatever the level
    #[arg(long, env = "KEDA_HTTP_LOG_REQUESTS", help_heading = "Logs")]
    log_requests: bool,
    #[command(flatten)]
    otel: OtelArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Listeners")]
struct PortArgs {
    /// The port for traffic; any port may be 0, which picks a free one
    #[arg(long, env = "KEDA_HTTP_PROXY_PORT", value_name = "PORT", default_value_t = 8080)]
    proxy_port: u16,
    /// The port for probes, counts and the status page
    #[arg(long, env = "KEDA_HTTP_ADMIN_PORT", value_name = "PORT", default_value_t = 9090)]
    admin_port: u16,
    /// Show the status page to anyone who can reach the admin port, and not only on loopback
    #[arg(long, env = "WAKEGATE_PUBLIC_STATUS_PAGE")]
    public_status_page: bool,
    /// The pod's addresses, with which it joins and leaves the EndpointSlices of adopted Services by itself
    /// [default: none, and only the operator edits them]
    #[arg(long, env = "WAKEGATE_POD_IPS", value_name = "ADDRESSES", default_value = "", hide_default_value = true)]
    #[arg(value_parser = |text: &str| values::list(text, values::ip_address))]
    pod_ips: values::List<std::net::IpAddr>,
    /// A host name whose addresses may read the status page too, such as the scalers' headless Service [default: none]
    #[arg(long, env = "WAKEGATE_STATUS_READERS", value_name = "HOST")]
    status_readers: Option<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Timeouts")]
struct TimeoutArgs {
    /// For a whole request, unless its route says otherwise; 0s is none
    #[arg(long = "request-timeout", env = "KEDA_HTTP_REQUEST_TIMEOUT", value_name = "DURATION")]
    #[arg(default_value = "0s", value_parser = values::duration)]
    request: Duration,
    /// For the backend's response headers; 0s is none
    #[arg(long = "response-header-timeout", env = "KEDA_HTTP_RESPONSE_HEADER_TIMEOUT")]
    #[arg(value_name = "DURATION", default_value = "300s", value_parser = values::duration)]
    response_header: Duration,
    /// For a ready pod; 0s is none, or 30s on a route with a fallback
    #[arg(long = "readiness-timeout", env = "KEDA_HTTP_READINESS_TIMEOUT", value_name = "DURATION")]
    #[arg(default_value = "0s", value_parser = values::duration)]
    readiness: Duration,
    /// For one attempt to connect to a backend; 0s is none
    #[arg(long = "connect-timeout", env = "KEDA_HTTP_CONNECT_TIMEOUT", value_name = "DURATION")]
    #[arg(default_value = "500ms", value_parser = values::duration)]
    connect: Duration,
    /// For a client to send its request's headers
    #[arg(long = "header-timeout", env = "WAKEGATE_HEADER_TIMEOUT", value_name = "DURATION")]
    #[arg(default_value = "30s", value_parser = values::positive_duration)]
    header: Duration,
    /// For a client's connection between requests
    #[arg(long = "idle-timeout", env = "WAKEGATE_IDLE_TIMEOUT", value_name = "DURATION")]
    #[arg(default_value = "15m", value_parser = values::positive_duration)]
    idle: Duration,
    /// For a body that is not being read, or that stops short of its stated length; 0s is none
    #[arg(long = "stall-timeout", env = "WAKEGATE_STALL_TIMEOUT", value_name = "DURATION")]
    #[arg(default_value = "5m", value_parser = values::duration)]
    stall: Duration,
    /// How long new requests are still accepted after SIGTERM
    #[arg(long, env = "KEDA_HTTP_SHUTDOWN_DELAY", value_name = "DURATION")]
    #[arg(default_value = "5s", value_parser = values::duration)]
    shutdown_delay: Duration,
    /// For open requests to end after the shutdown delay; 0s is none
    #[arg(long = "drain-timeout", env = "KEDA_HTTP_DRAIN_TIMEOUT", value_name = "DURATION")]
    #[arg(default_value = "30s", value_parser = values::duration)]
    drain: Duration,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Forwarding")]
struct ForwardingArgs {
    /// Connect to pods and not to their Service [default: false, but true with --manifests]
    #[arg(long, env = "KEDA_HTTP_DIRECT_POD_ROUTING")]
    direct_pod_routing: Option<bool>,
    /// Say in X-KEDA-HTTP-Cold-Start whether a request waited for a pod
    #[arg(long, env = "KEDA_HTTP_ENABLE_COLD_START_HEADER", default_value_t = true)]
    enable_cold_start_header: bool,
    /// Report a concurrency of at least 1 for a second after a request, so that a poll cannot miss it
    #[arg(long, env = "WAKEGATE_ACTIVITY_PULSE", default_value_t = true)]
    activity_pulse: bool,
    /// Address ranges of proxies whose forwarding headers are believed, comma-separated [default: none]
    #[arg(long, env = "WAKEGATE_TRUSTED_PROXIES", value_name = "CIDRS")]
    #[arg(default_value = "", hide_default_value = true, value_parser = values::networks)]
    trusted_proxies: List<IpNet>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
struct LimitArgs {
    /// Threads that serve traffic [default: the CPU quota, rounded up]
    #[arg(long, env = "WAKEGATE_WORKERS", value_name = "N", value_parser = values::positive_count)]
    workers: Option<usize>,
    /// The memory that the process and its sockets stay under [default: the container's limit]
    #[arg(long, env = "WAKEGATE_MEMORY_LIMIT", value_name = "SIZE", value_parser = values::positive_size)]
    memory_limit: Option<usize>,
    /// Open client connections [default: from the open-file limit]
    #[arg(long, env = "WAKEGATE_MAX_CONNECTIONS", value_name = "N", value_parser = values::positive_count)]
    max_connections: Option<usize>,
    /// Held requests over all routes [default: from the open-file limit]
    #[arg(long, env = "WAKEGATE_MAX_HELD_REQUESTS", value_name = "N", value_parser = values::positive_count)]
    max_held_requests: Option<usize>,
    /// Held requests on one route, unless the route says otherwise; 0 is no limit
    #[arg(long, env = "KEDA_HTTP_COLD_START_MAX_PENDING_REQUESTS", value_name = "N")]
    #[arg(default_value_t = 0, value_parser = values::count)]
    cold_start_max_pending_requests: usize,
    /// Idle connections kept to all backends; 0 is no limit
    #[arg(long, env = "KEDA_HTTP_MAX_IDLE_CONNS", value_name = "N")]
    #[arg(default_value_t = 1000, value_parser = values::count)]
    max_idle_conns: usize,
    /// Idle connections kept to one pod or Service; 0 is no limit
    #[arg(long, env = "KEDA_HTTP_MAX_IDLE_CONNS_PER_HOST", value_name = "N")]
    #[arg(default_value_t = 200, value_parser = values::count)]
    max_idle_conns_per_host: usize,
    /// Memory for the responses that RoutePolicies cache
    #[arg(long, env = "WAKEGATE_CACHE_SIZE", value_name = "SIZE")]
    #[arg(default_value = "8Mi", value_parser = values::size)]
    cache_size: usize,
    /// The largest response that is cached
    #[arg(long, env = "WAKEGATE_CACHE_MAX_OBJECT_SIZE", value_name = "SIZE")]
    #[arg(default_value = "1Mi", value_parser = values::size)]
    cache_max_object_size: usize,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Other clusters")]
struct PeerArgs {
    /// The port at which other clusters reach exported Services, over mutual TLS [default: none]
    #[arg(long, env = "WAKEGATE_PEER_PORT", value_name = "PORT")]
    peer_port: Option<u16>,
    /// The folder with that port's tls.crt and tls.key, and with ca.crt, which vouches for peers
    #[arg(long, env = "WAKEGATE_PEER_TLS_DIR", value_name = "DIR", default_value = "/peer-certs")]
    peer_tls_dir: PathBuf,
    /// Import the Services that RemoteServices name, and read their Secrets
    #[arg(long, env = "WAKEGATE_REMOTE_SERVICES")]
    remote_services: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Live settings")]
struct LiveArgs {
    /// The ConfigMap that changes logging and default timeouts without a restart [default: none]
    #[arg(long, env = "WAKEGATE_SETTINGS_CONFIG_MAP", value_name = "NAME", value_parser = values::object_name)]
    settings_config_map: Option<String>,
    /// That ConfigMap's namespace [default: the pod's own, else default]
    #[arg(long, env = "WAKEGATE_NAMESPACE", value_name = "NAME", value_parser = values::namespace)]
    namespace: Option<String>,
}

impl LiveArgs {
    fn key(self) -> Option<Key> {
        let name = self.settings_config_map?;
        let namespace = self.namespace.or_else(|| std::fs::read_to_string(SERVICE_ACCOUNT_NAMESPACE).ok());
        Some(Key::new(namespace.as_deref().map_or("default", str::trim), &name))
    }
}

pub fn run(args: Args) -> app::Result {
    args.log.init(Encoder::Console)?;
    let Args { source, ports, bind, metrics, timeouts, forwarding, limits, tls, peers, live, log, log_requests, otel } =
        args;
    let selection = app::Selection { remote_services: peers.remote_services, ..source.selection() };
    let serves_ingress = selection.ingress_class.is_some();
    let options = interceptor::Options {
        ports: interceptor::Ports {
            address: bind.bind_address,
            proxy: ports.proxy_port,
            proxy_tls: tls.port(serves_ingress),
            peer: peers.peer_port.map(|port| (port, peers.peer_tls_dir)),
            admin: ports.admin_port,
            is_status_public: ports.public_status_page,
            status_readers: ports.status_readers.clone(),
            metrics: metrics.port(),
        },
        settings: Settings { verbosity: log.verbosity(), log_requests, timeouts: timeouts.defaults() },
        settings_config_map: live.key(),
        forwarding: interceptor::Forwarding {
            direct_pod_routing: forwarding.direct_pod_routing.unwrap_or(selection.manifests.is_some()),
            cold_start_header: forwarding.enable_cold_start_header,
            tls_to_backends: tls.to_backends(serves_ingress),
            trusted_proxies: forwarding.trusted_proxies,
        },
        limits: limits.with(&timeouts),
        pod_addresses: ports.pod_ips,
        activity_pulse: forwarding.activity_pulse,
        shutdown_delay: timeouts.shutdown_delay,
        drain_timeout: timeouts.drain,
        tls: tls.options(serves_ingress),
        selection,
    };
    interceptor::run(options, otel.options("keda-http-interceptor"))
}

impl TimeoutArgs {
    fn defaults(&self) -> Defaults {
        let Self { request, readiness, response_header, connect, .. } = *self;
        Defaults { request, readiness, response_header, connect }
    }
}

impl LimitArgs {
    fn with(&self, timeouts: &TimeoutArgs) -> interceptor::Limits {
        let held_per_route = u32::try_from(self.cold_start_max_pending_requests).ok();
        interceptor::Limits {
            workers: self.workers,
            memory: self.memory_limit,
            connections: self.max_connections,
            held_requests: self.max_held_requests,
            held_per_route: held_per_route.filter(|&limit| limit > 0),
            idle_connections: self.max_idle_conns,
            idle_connections_per_host: self.max_idle_conns_per_host,
            cache_size: self.cache_size,
            cache_object_size: self.cache_max_object_size,
            header_timeout: timeouts.header,
            idle_timeout: timeouts.idle,
            stall_timeout: timeouts.stall,
        }
    }
}
