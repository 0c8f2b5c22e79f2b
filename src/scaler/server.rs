//! The gRPC listener: the scaler's service, health and reflection.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use hyper::{
    server::conn::http2,
    service::{Service as _, service_fn},
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tonic::service::Routes;
use tonic_health::{pb::health_server::HealthServer, server::HealthService};
use tracing::{debug, warn};

use super::{
    Scaler, ServerTls,
    proto::{DESCRIPTORS, ExternalScalerServer},
    service::Service,
};
use crate::net::BoxError;

/// KEDA puts every ScaledObject's stream on one connection, and its calls stall at this limit.
const MAX_STREAMS: u32 = 250_000;
/// h2 allows small unread frames in proportion to this, and KEDA opens all its streams at once.
const CONNECTION_WINDOW: u32 = 64 << 20;
/// A trigger's metadata may hold a certificate, but nothing near this.
const MAX_MESSAGE: usize = 256 * 1024;
const MAX_CONNECTIONS: usize = 512;
/// For a TLS handshake, and again for the first call, so that stalled clients cannot keep KEDA out.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// KEDA sends no pings, so these are what frees the streams of one whose node has vanished.
const PING_INTERVAL: Duration = Duration::from_secs(30);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// Health watches and reflection streams never end by themselves.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Server {
    scaler: Arc<Scaler>,
    routes: Routes,
    tls: Option<ServerTls>,
    closing: CancellationToken,
}

impl Server {
    pub fn new(scaler: Arc<Scaler>, tls: Option<ServerTls>) -> Result<Self, BoxError> {
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let health = HealthService::from_health_reporter(scaler.health.clone());
        let service = ExternalScalerServer::new(Service(scaler.clone()));
        let routes = Routes::new(service.max_decoding_message_size(MAX_MESSAGE))
            .add_service(HealthServer::new(health))
            .add_service(reflection().build_v1()?)
            .add_service(reflection().build_v1alpha()?)
            .prepare();
        Ok(Self { scaler, routes, tls, closing: CancellationToken::new() })
    }

    /// Serves until `stop`, then sends GOAWAY and ends the streams.
    pub async fn serve(self, listener: TcpListener, stop: impl Future<Output = ()>) {
        let (server, connections, mut stop) = (Arc::new(self), TaskTracker::new(), pin!(stop));
        loop {
            let accepted = tokio::select! {
                accepted = listener.accept() => accepted,
                () = &mut stop => break,
            };
            match accepted {
                Ok((socket, _)) if connections.len() < MAX_CONNECTIONS => {
                    let server = server.clone();
                    connections.spawn(async move {
                        if let Err(error) = server.handshake(socket).await {
                            debug!(%error, "a gRPC connection failed");
                        }
                    });
                }
                Ok((_, client)) => debug!(%client, "too many gRPC connections"),
                Err(error) => {
                    warn!(%error, "cannot accept a gRPC connection");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            }
        }
        drop(listener);
        server.closing.cancel();
        // GOAWAY goes first, so that KEDA opens its streams again on another replica.
        tokio::task::yield_now().await;
        server.scaler.update(|state| state.announcer.close());
        connections.close();
        let _ = timeout(CLOSE_TIMEOUT, connections.wait()).await;
    }

    async fn handshake(&self, socket: TcpStream) -> Result<(), BoxError> {
        socket.set_nodelay(true)?;
        match &self.tls {
            Some(tls) => self.serve_connection(timeout(HANDSHAKE_TIMEOUT, tls.accept(socket)).await??).await,
            None => self.serve_connection(socket).await,
        }
    }

    async fn serve_connection<Io>(&self, io: Io) -> Result<(), BoxError>
    where
        Io: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let called = AtomicBool::new(false);
        let routes = TowerToHyperService::new(self.routes.clone());
        let service = service_fn(|request| {
            called.store(true, Ordering::Relaxed);
            routes.call(request)
        });
        let connection = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .max_concurrent_streams(MAX_STREAMS)
            .initial_connection_window_size(CONNECTION_WINDOW)
            // KEDA cancels a stream whenever its ScaledObject changes, and many may at once.
            .max_pending_accept_reset_streams(16 * 1024)
            .keep_alive_interval(PING_INTERVAL)
            .serve_connection(TokioIo::new(io), service);
        let silent = async {
            tokio::time::sleep(HANDSHAKE_TIMEOUT).await;
            !called.load(Ordering::Relaxed)
        };
        let mut connection = pin!(connection);
        tokio::select! {
            biased;
            ended = &mut connection => return Ok(ended?),
            true = silent => return Err("the client made no call".into()),
            () = self.closing.cancelled() => connection.as_mut().graceful_shutdown(),
        }
        Ok(connection.await?)
    }
}
