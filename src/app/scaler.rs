//! The scaler role.

use std::{net::IpAddr, sync::Arc, time::Duration};

use http::{StatusCode, Uri};
use tracing::info;

use super::{Result, Selection, Signals, bind, block_on};
use crate::{
    admin::{
        self,
        access::Access,
        reply::{self, Reply},
        server::Peer,
        status::{Query, Status},
    },
    model::Key,
    scaler::{self, Overview, Scaler, Server, ServerTls, TlsFiles},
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
    pub is_status_public: bool,
    pub otel: otel::Options,
    pub shutdown_delay: Duration,
}

pub fn run(options: Options) -> Result {
    block_on(async {
        let mut signals = Signals::install()?;
        let scaler = Scaler::new(options.scaler);
        let overview = Overview::new(scaler.clone());
        let exported = overview.clone();
        let _otel = otel::start(options.otel, Some(Box::new(move || Box::new(exported.metrics()))));
        let tls = options.tls.map(ServerTls::load).transpose()?;
        let source = options.source.connect().await?;
        let feed = ScalerFeed::start(source.clone(), options.admin_service)?;
        let server = Server::new(scaler.clone(), tls)?;

        if let Some(port) = options.metrics_port {
            let access = Access::new(options.is_status_public, None);
            let pages = Arc::new(Pages { scaler: scaler.clone(), overview: overview.clone(), access });
            admin::server::serve(bind("metrics", options.bind_address, port)?, move |request| {
                Arc::clone(&pages).answer(request.uri().clone(), request.extensions().get().copied())
            })?;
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
            never = overview.run(source.origin.client()) => match never {},
            Err(error) = scaler::act(&scaler, source) => Err(error.into()),
            () = server.serve(listener.try_into()?, stop) => Ok(()),
        }
    })
}

/// What the metrics port serves. The probes are here too because the kubelet's gRPC probe cannot speak TLS.
struct Pages {
    scaler: Arc<Scaler>,
    overview: Arc<Overview>,
    access: Access,
}

impl Pages {
    async fn answer(self: Arc<Self>, target: Uri, peer: Option<Peer>) -> Reply {
        match target.path() {
            "/metrics" => admin::metrics::with(self.overview.metrics()),
            "/readyz" if !self.scaler.is_ready() => reply::text(StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
            "/livez" | "/readyz" => reply::text(StatusCode::OK, "ok\n"),
            "/" | "/status" => self.access.refusal(peer).await.unwrap_or_else(Status::page),
            "/status.json" => match (self.access.refusal(peer).await, Query::parse(&target)) {
                (Some(refusal), _) => refusal,
                (None, Err(expected)) => reply::text(StatusCode::BAD_REQUEST, expected),
                (None, Ok(query)) => self.overview.json(query).await,
            },
            _ => reply::not_found(),
        }
    }
}
