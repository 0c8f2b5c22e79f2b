//! The scaler role.

use std::{net::IpAddr, sync::Arc, time::Duration};

use http::StatusCode;
use tracing::info;

use super::{Result, Selection, Signals, bind, block_on};
use crate::{
    admin::{self, reply},
    model::Key,
    scaler::{self, Scaler, Server, ServerTls, TlsFiles},
    source::ScalerFeed,
    telemetry::otel,
};

pub struct Options {
    pub scaler: scaler::Options,
    pub admin_service: Key,
    pub source: Selection,
    pub bind_address: Option<IpAddr>,
    pub port: u16,
    pub tls: Option<TlsFiles>,
    pub metrics_port: Option<u16>,
    pub otel: otel::Options,
    pub shutdown_delay: Duration,
}

pub fn run(options: Options) -> Result {
    block_on(async {
        let mut signals = Signals::install()?;
        let _otel = otel::start(options.otel, None);
        let tls = options.tls.map(ServerTls::load).transpose()?;
        let source = options.source.connect().await?;
        let feed = ScalerFeed::start(source.clone(), options.admin_service)?;
        let scaler = Scaler::new(options.scaler);
        let server = Server::new(scaler.clone(), tls)?;

        if let Some(port) = options.metrics_port {
            serve_metrics_and_probes(bind("metrics", options.bind_address, port)?, scaler.clone())?;
        }
        let listener = bind("grpc", options.bind_address, options.port)?;
        let stop = async {
            signals.recv().await;
            info!("shutting down");
            scaler.begin_shutdown();
            // The Service must drop this pod before KEDA reconnects. A second signal skips the wait.
            let _ = tokio::time::timeout(options.shutdown_delay, signals.recv()).await;
        };
        tokio::select! {
            biased;
            never = scaler::run(&scaler, feed) => match never {},
            Err(error) = scaler::act(&scaler, source) => Err(error.into()),
            () = server.serve(listener.try_into()?, stop) => Ok(()),
        }
    })
}

/// The probes are here too because the kubelet's gRPC probe cannot speak TLS.
fn serve_metrics_and_probes(listener: std::net::TcpListener, scaler: Arc<Scaler>) -> Result {
    admin::server::serve(listener, move |request| {
        std::future::ready(match request.uri().path() {
            "/metrics" => admin::metrics::process_wide(),
            "/readyz" if !scaler.is_ready() => reply::text(StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
            "/livez" | "/readyz" => reply::text(StatusCode::OK, "ok\n"),
            _ => reply::not_found(),
        })
    })?;
    Ok(())
}
