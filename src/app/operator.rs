//! Wires the operator to its probes and metrics.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use http::header::WWW_AUTHENTICATE;
use http::{HeaderValue, Request, StatusCode};
use hyper::body::Incoming;

use super::{Result, Signals, bind, block_on};
use crate::admin::reply::{self, Reply};
use crate::admin::{metrics, server};
use crate::net::tls::{self, Acceptor, DefaultPair, HostTls, Hosts, Identity, Tls};
use crate::operator::{self, Access, LeaseOptions, LeaseTiming, Refusal};
use crate::source::{self, Key};

const METRICS_PATH: &str = "/metrics";
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub struct Address {
    /// `None` is all interfaces.
    pub ip: Option<IpAddr>,
    pub port: u16,
}

pub struct Options {
    pub kubeconfig: Option<PathBuf>,
    pub namespaces: Vec<String>,
    pub ignored_namespaces: Vec<String>,
    pub ingress_class: Option<String>,
    pub publish_service: Option<Key>,
    pub scaler_service: String,
    pub scaler_port: u16,
    pub scaler_namespace: Option<String>,
    pub lease: Option<LeaseTiming>,
    pub probes: Option<Address>,
    pub metrics: Option<Address>,
    pub metrics_secure: bool,
    pub metrics_auth: bool,
    pub metrics_cert_dir: Option<PathBuf>,
}

pub fn run(options: Options) -> Result {
    block_on(async {
        let mut signals = Signals::install()?;
        let client = source::connect(options.kubeconfig.as_deref()).await?;
        if let Some(address) = options.metrics {
            serve_metrics(address, &options, &client)?;
        }
        if let Some(address) = options.probes {
            // A replica that does not lead is healthy too, or a rolling update would wait for ever.
            server::serve(bind("probes", address.ip, address.port)?, |request| async move {
                match request.uri().path() {
                    "/healthz" | "/livez" | "/readyz" => reply::text(StatusCode::OK, "ok\n"),
                    _ => reply::not_found(),
                }
            })?;
        }
        if options.ingress_class.is_some() && options.publish_service.is_none() {
            tracing::warn!("WAKEGATE_PUBLISH_SERVICE is not set, so Ingresses get no address");
        }
        let options = resolve(options, client.default_namespace());
        let stop = async {
            let signal = signals.recv().await;
            tracing::info!(signal, "stopping");
        };
        Ok(operator::run(client, options, stop).await?)
    })
}

fn resolve(options: Options, context_namespace: &str) -> operator::Options {
    // As with the add-on, the Lease is in the pod's own namespace, wherever the scaler is.
    let own = kube::Config::incluster().ok().map(|config| config.default_namespace);
    let (own, given) = (own.as_deref(), options.scaler_namespace.as_deref());
    let scaler_namespace = given.or(own).unwrap_or(context_namespace);
    let lease_namespace = own.or(given).unwrap_or(context_namespace);
    operator::Options {
        namespaces: options.namespaces,
        ignored_namespaces: options.ignored_namespaces,
        publish_service: options.publish_service.filter(|_| options.ingress_class.is_some()),
        ingress_class: options.ingress_class,
        scaler_address: format!("{}.{scaler_namespace}:{}", options.scaler_service, options.scaler_port),
        lease: options.lease.map(|timing| LeaseOptions { namespace: lease_namespace.to_owned(), timing }),
    }
}

fn serve_metrics(address: Address, options: &Options, client: &kube::Client) -> Result {
    let access = options.metrics_auth.then(|| Arc::new(Access::new(client.clone(), METRICS_PATH)));
    let handler = move |request| answer(access.clone(), request);
    let acceptor = options.metrics_secure.then(|| acceptor(options.metrics_cert_dir.as_deref())).transpose()?;
    let listener = bind("metrics", address.ip, address.port)?;
    let Some(acceptor) = acceptor else {
        return Ok(server::serve(listener, handler)?);
    };
    Ok(server::accept(listener, move |stream| {
        let (acceptor, handler) = (acceptor.clone(), handler.clone());
        async move {
            match tokio::time::timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await {
                Ok(Ok((stream, _))) => server::serve_connection(stream, handler).await,
                Ok(Err(error)) => tracing::debug!(%error, "a handshake on the metrics port failed"),
                Err(_) => tracing::debug!("a handshake on the metrics port timed out"),
            }
        }
    })?)
}

async fn answer(access: Option<Arc<Access>>, request: Request<Incoming>) -> Reply {
    let (request, _) = request.into_parts();
    if request.uri.path() != METRICS_PATH {
        return reply::not_found();
    }
    let verdict = match access {
        Some(access) => access.check(&request.headers).await,
        None => Ok(()),
    };
    match verdict {
        Ok(()) => metrics::process_wide(),
        Err(Refusal::Unauthenticated) => {
            let mut reply = reply::text(StatusCode::UNAUTHORIZED, "a valid bearer token is required\n");
            reply.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
            reply
        }
        Err(Refusal::Forbidden) => reply::text(StatusCode::FORBIDDEN, "this user may not get /metrics\n"),
        Err(Refusal::Undecided) => reply::text(StatusCode::SERVICE_UNAVAILABLE, "the token could not be reviewed\n"),
    }
}

fn acceptor(folder: Option<&Path>) -> Result<Acceptor> {
    let default_pair = folder.map(|folder| DefaultPair {
        certificate: folder.join("tls.crt"),
        key: folder.join("tls.key"),
        required: true,
    });
    let tls = Tls::load(tls::Options { default_pair, ..tls::Options::default() })
        .map_err(|error| format!("--metrics-cert-dir: {error}"))?;
    tokio::spawn(tls.clone().watch());

    let certificate = folder.is_none().then(self_signed).transpose()?;
    let mut hosts = Hosts::default();
    hosts.insert("*", Arc::new(HostTls { certificate, disable_http2: true, ..HostTls::default() }));
    Ok(tls.acceptor(Arc::new(ArcSwap::from_pointee(hosts)))?)
}

fn self_signed() -> Result<Identity> {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
    Ok(Identity::from_pem(made.cert.pem().as_bytes(), made.signing_key.serialize_pem().as_bytes())?)
}
