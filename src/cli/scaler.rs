//! `wakegate scaler`.

use std::{path::PathBuf, time::Duration};

use super::{
    shared::{BindArgs, LogArgs, MetricsArgs, OtelArgs, SourceArgs},
    values,
};
use crate::{admin, app, model::Key, scaler, telemetry::log::Encoder};

/// Serve the interceptors' counts to KEDA as an external scaler
#[derive(clap::Args)]
pub struct Args {
    /// Port of the gRPC service that KEDA calls
    #[arg(long, env = "KEDA_HTTP_SCALER_PORT", value_name = "PORT", default_value_t = 8080)]
    scaler_port: u16,

    /// Namespace of the interceptors' admin Service
    #[arg(long, env = "KEDA_HTTP_SCALER_TARGET_ADMIN_NAMESPACE", value_name = "NAMESPACE")]
    #[arg(value_parser = values::namespace)]
    scaler_target_admin_namespace: String,

    /// Name of the interceptors' admin Service
    #[arg(long, env = "KEDA_HTTP_SCALER_TARGET_ADMIN_SERVICE", value_name = "NAME")]
    #[arg(value_parser = service_name)]
    scaler_target_admin_service: String,

    /// The interceptors' admin port [default: the EndpointSlice's only port, or the one named admin]
    #[arg(long, env = "KEDA_HTTP_SCALER_TARGET_ADMIN_PORT", value_name = "PORT")]
    scaler_target_admin_port: Option<u16>,

    /// The Service through which KEDA calls this scaler; it raises only the workloads of ScaledObjects that name it
    /// [default: any address]
    #[arg(long, env = "WAKEGATE_SCALER_SERVICE", value_name = "NAMESPACE/NAME", value_parser = service_key)]
    scaler_service: Option<Key>,

    /// How often to poll an interceptor that cannot push its counts
    #[arg(long, env = "KEDA_HTTP_QUEUE_TICK_DURATION", value_name = "DURATION")]
    #[arg(default_value = "500ms", value_parser = values::positive_duration)]
    queue_tick_duration: Duration,

    /// How long the last counts of a silent interceptor stand
    #[arg(long, env = "WAKEGATE_STALE_AFTER", value_name = "DURATION")]
    #[arg(default_value = "10s", value_parser = values::positive_duration)]
    stale_after: Duration,

    /// How long IsActive stays true after a request; keep it above KEDA's pollingInterval
    #[arg(long, env = "WAKEGATE_ACTIVITY_MEMORY", value_name = "DURATION")]
    #[arg(default_value = "40s", value_parser = values::positive_duration)]
    activity_memory: Duration,

    /// How often to mark the pods whose requests have lasted this long, so that they are removed last; 0s is never
    #[arg(long, env = "WAKEGATE_DELETION_COST_INTERVAL", value_name = "DURATION")]
    #[arg(default_value = "0s", value_parser = values::duration)]
    deletion_cost_interval: Duration,

    /// How long to go on answering, unready, after SIGTERM
    #[arg(long, env = "KEDA_HTTP_SHUTDOWN_DELAY", value_name = "DURATION")]
    #[arg(default_value = "2s", value_parser = values::duration)]
    shutdown_delay: Duration,

    /// PEM certificate that turns TLS on for the gRPC port
    #[arg(long, env = "WAKEGATE_SCALER_TLS_CERT_PATH", value_name = "FILE")]
    scaler_tls_cert_path: Option<PathBuf>,

    /// PEM key of that certificate
    #[arg(long, env = "WAKEGATE_SCALER_TLS_KEY_PATH", value_name = "FILE")]
    scaler_tls_key_path: Option<PathBuf>,

    /// PEM CAs, from one of which gRPC clients must have a certificate
    #[arg(long, env = "WAKEGATE_SCALER_TLS_CLIENT_CA_PATH", value_name = "FILE")]
    scaler_tls_client_ca_path: Option<PathBuf>,

    /// Show the status page to anyone who can reach the metrics port, and not only on loopback
    #[arg(long, env = "WAKEGATE_PUBLIC_STATUS_PAGE")]
    public_status_page: bool,

    #[command(flatten)]
    bind: BindArgs,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    metrics: MetricsArgs,
    #[command(flatten)]
    otel: OtelArgs,
    #[command(flatten)]
    log: LogArgs,
}

pub fn run(args: Args) -> app::Result {
    args.log.init(Encoder::Json)?;
    let least = 2 * args.queue_tick_duration.max(admin::wire::HEARTBEAT);
    if args.stale_after < least {
        return Err(format!(
            "WAKEGATE_STALE_AFTER (--stale-after): expected at least {least:?}, which is two \
             heartbeats or two of KEDA_HTTP_QUEUE_TICK_DURATION"
        )
        .into());
    }
    let client_ca = args.scaler_tls_client_ca_path;
    let tls = match (args.scaler_tls_cert_path, args.scaler_tls_key_path) {
        (Some(certificate), Some(key)) => Some(scaler::TlsFiles { certificate, key, client_ca }),
        (None, None) if client_ca.is_none() => None,
        _ => {
            return Err("TLS needs both WAKEGATE_SCALER_TLS_CERT_PATH and \
                        WAKEGATE_SCALER_TLS_KEY_PATH"
                .into());
        }
    };
    app::scaler::run(app::scaler::Options {
        scaler: scaler::Options {
            admin_port: args.scaler_target_admin_port.filter(|port| *port != 0),
            poll_interval: args.queue_tick_duration,
            stale_after: args.stale_after,
            activity_memory: args.activity_memory,
            own_service: args.scaler_service,
            deletion_cost_interval: Some(args.deletion_cost_interval).filter(|interval| !interval.is_zero()),
        },
        admin_service: Key::new(&args.scaler_target_admin_namespace, &args.scaler_target_admin_service),
        source: args.source.selection(),
        bind_address: args.bind.bind_address,
        port: args.scaler_port,
        tls,
        metrics_port: args.metrics.port(),
        is_status_public: args.public_status_page,
        otel: args.otel.options("keda-http-external-scaler"),
        shutdown_delay: args.shutdown_delay,
    })
}

fn service_key(text: &str) -> Result<Key, &'static str> {
    let (namespace, name) = text.split_once('/').unwrap_or_default();
    let names = service_name(namespace).ok().zip(service_name(name).ok());
    names.map(|(namespace, name)| Key::new(&namespace, &name)).ok_or("expected a Service as NAMESPACE/NAME")
}

fn service_name(text: &str) -> Result<String, &'static str> {
    // Services and namespaces have names of the same form.
    values::namespace(text).map_err(|_| "expected the bare name of a Service")
}
