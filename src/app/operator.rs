//! Wires the operator to its probes and metrics.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use http::StatusCode;

use super::{Result, Selection, Signals, bind, block_on, operator_metrics};
use crate::admin::{reply, server};
use crate::model::Key;
use crate::operator::{self, LeaseOptions, LeaseTiming, ServiceOptions};
use crate::source::Origin;
use crate::watch;

#[derive(Clone, Copy)]
pub struct Address {
    /// `None` is all interfaces.
    pub ip: Option<IpAddr>,
    pub port: u16,
}

pub struct Options {
    pub selection: Selection,
    pub publish_service: Option<Key>,
    pub services: Option<ServiceOptions>,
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
        let client = watch::connect(options.selection.kubeconfig.as_deref()).await?;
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
        if options.selection.ingress_class.is_some() && options.publish_service.is_none() {
            tracing::warn!("WAKEGATE_PUBLISH_SERVICE is not set, so Ingresses get no address");
        }
        let options = resolve(options, &client);
        let stop = async {
            let signal = signals.recv().await;
            tracing::info!(signal, "stopping");
        };
        Ok(operator::run(client, options, stop).await?)
    })
}

/// Gives back every Service of the selection, and waits for the running operator to let go of them.
pub fn give_back(selection: Selection, patience: Duration) -> Result {
    block_on(async {
        let client = watch::connect(selection.kubeconfig.as_deref()).await?;
        let scopes = selection.read_from(Origin::Cluster(client.clone())).scopes();
        operator::give_back_all(client, &scopes, patience).await
    })
}

fn resolve(options: Options, client: &kube::Client) -> operator::Options {
    // As with the add-on, the Lease is in the pod's own namespace, wherever the scaler is.
    let own = kube::Config::incluster().ok().map(|config| config.default_namespace);
    let (own, given) = (own.as_deref(), options.scaler_namespace.as_deref());
    let scaler_namespace = given.or(own).unwrap_or(client.default_namespace());
    let lease_namespace = own.or(given).unwrap_or(client.default_namespace());
    operator::Options {
        publish_service: options.publish_service.filter(|_| options.selection.ingress_class.is_some()),
        services: options.services,
        source: options.selection.read_from(Origin::Cluster(client.clone())),
        scaler_address: format!("{}.{scaler_namespace}:{}", options.scaler_service, options.scaler_port),
        lease: options.lease.map(|timing| LeaseOptions { namespace: lease_namespace.to_owned(), timing }),
    }
}

fn serve_metrics(address: Address, options: &Options, client: &kube::Client) -> Result {
    let tls =
        options.metrics_secure.then(|| operator_metrics::acceptor(options.metrics_cert_dir.as_deref())).transpose()?;
    let reviewer = options.metrics_auth.then(|| client.clone());
    Ok(operator_metrics::serve(bind("metrics", address.ip, address.port)?, tls, reviewer)?)
}
