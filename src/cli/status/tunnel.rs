//! A connection to a scaler's status page, through the API server's port-forward. So RBAC decides who may have one.

use std::time::Duration;

use bytes::Bytes;
use http::Request;
use http::header::HOST;
use http_body_util::{BodyExt, Empty};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use serde_json::Value;
use tokio::time::timeout;

use crate::app;
use crate::telemetry::log::causes;
use crate::workload::Error;

const SCALERS: &str = "app.kubernetes.io/name=wakegate,app.kubernetes.io/component=scaler";
const DEFAULT_PORT: u16 = 2223;
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Tunnel(http1::SendRequest<Empty<Bytes>>);

impl Tunnel {
    pub async fn to_scaler(client: Client, namespace: &str) -> app::Result<Self> {
        let opened = timeout(PATIENCE, Box::pin(Self::open(Api::namespaced(client, namespace), namespace))).await;
        opened.map_err(|_| format!("no connection to the scaler within {PATIENCE:?}"))?
    }

    async fn open(pods: Api<Pod>, namespace: &str) -> app::Result<Self> {
        let found = pods.list(&ListParams::default().labels(SCALERS)).await;
        let found = found.map_err(|error| format!("cannot look for the scaler: {}", Error::from(error)))?;
        // The oldest has seen the most of the day.
        let oldest = found.into_iter().filter(is_running).min_by_key(|pod| (!is_ready(pod), pod.creation_timestamp()));
        let pod = oldest.ok_or_else(|| {
            format!("no scaler runs in the namespace {namespace}: if wakegate is in another, set --wakegate-namespace")
        })?;
        let (name, port) = (pod.name_any(), metrics_port(&pod).unwrap_or(DEFAULT_PORT));
        let forwarded = pods.portforward(&name, &[port]).await;
        let mut forwarded =
            forwarded.map_err(|error| format!("cannot reach the pod {name}: {}", Error::from(error)))?;
        let stream = forwarded.take_stream(port).ok_or("the port-forward has no stream")?;
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(async move {
            let _open = forwarded;
            connection.await
        });
        Ok(Self(sender))
    }

    pub async fn get(&mut self, target: &str) -> app::Result<Value> {
        let request = Request::get(target).header(HOST, "localhost").body(Empty::new())?;
        let exchange = async {
            self.0.ready().await?;
            let (head, body) = self.0.send_request(request).await?.into_parts();
            hyper::Result::Ok((head.status, body.collect().await?.to_bytes()))
        };
        let answer =
            timeout(PATIENCE, exchange).await.map_err(|_| format!("no answer from the scaler in {PATIENCE:?}"))?;
        let (status, body) = answer.map_err(|error| format!("no answer from the scaler: {}", causes(&error)))?;
        if !status.is_success() {
            return Err(format!("the scaler answered {status}: {:.200}", String::from_utf8_lossy(&body).trim()).into());
        }
        Ok(serde_json::from_slice(&body)?)
    }
}

fn is_running(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_none()
        && pod.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Running"))
}

fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

fn metrics_port(pod: &Pod) -> Option<u16> {
    let mut ports = pod.spec.as_ref()?.containers.iter().flat_map(|container| container.ports.iter().flatten());
    ports.find(|port| port.name.as_deref() == Some("metrics"))?.container_port.try_into().ok()
}
