//! Kubernetes' real workload controllers, and a stand-in for the scheduler and the kubelet.
//!
//! The stand-in runs no container. It binds each pod, gives it an address, starts a [`Pod`] server there, runs the
//! first container's readiness probe on its own period, and removes the pod once it is deleted. Annotations on the
//! pod change that.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::StreamExt;
use kube::api::{Api, ApiResource, DeleteParams, DynamicObject, Patch, PatchParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Client, Config, ResourceExt};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::{Cluster, Pod, Process, eventually, fetch, pod_address};

/// The port of every pod's server.
pub const POD_PORT: u16 = 8080;
/// The milliseconds until the pod's server listens, or `never` if the test starts its own. The default is 0.
pub const LISTEN: &str = "kubelet.test/listen";
/// With this annotation, the kubelet's own probes always fail.
pub const NEVER_READY: &str = "kubelet.test/never-ready";
/// A pod status in JSON, which is reported in place of running the pod.
pub const STATUS: &str = "kubelet.test/status";

const NODE: &str = "node";

/// Runs the cluster's workloads until it is dropped.
pub struct Kubelet<'c> {
    cluster: &'c Cluster,
    _pods: AbortOnDropHandle<()>,
    _controllers: Process,
}

impl<'c> Kubelet<'c> {
    pub async fn start(cluster: &'c Cluster) -> Self {
        // The EndpointSlice controller leaves out a pod whose node does not exist.
        cluster.apply([json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": NODE}})]).await;
        let file = Kubeconfig::read_from(cluster.kubeconfig()).unwrap();
        let config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.unwrap();
        let pods = tokio::spawn(run_pods(Client::try_from(config).unwrap()));
        Self { cluster, _pods: AbortOnDropHandle::new(pods), _controllers: cluster.start_controllers() }
    }

    /// The pods with the label `app`, apart from those that are being deleted.
    pub async fn pods(&self, app: &str) -> Vec<Value> {
        let mut pods = self.cluster.list("v1", "Pod").await;
        pods.retain(|pod| pod["metadata"]["labels"]["app"] == app && pod["metadata"]["deletionTimestamp"].is_null());
        for pod in &mut pods {
            (pod["apiVersion"], pod["kind"]) = ("v1".into(), "Pod".into());
        }
        pods
    }

    /// Waits until a pod of `app` runs, and returns the address of its server.
    pub async fn address_of(&self, app: &str) -> SocketAddr {
        eventually(&format!("a running pod of {app}"), async || {
            let ip = self.pods(app).await.iter().find_map(|pod| pod["status"]["podIP"].as_str()?.parse().ok())?;
            Some(SocketAddr::new(ip, POD_PORT))
        })
        .await
    }
}

async fn run_pods(client: Client) {
    let resource = ApiResource::erase::<k8s_openapi::api::core::v1::Pod>(&());
    let all = Api::<DynamicObject>::all_with(client.clone(), &resource);
    let mut pods = watcher(all, watcher::Config::default()).default_backoff().applied_objects().boxed();
    let mut running = HashMap::new();
    while let Some(pod) = pods.next().await {
        let Ok(pod) = pod else { continue };
        let api = Api::<DynamicObject>::namespaced_with(client.clone(), &pod.namespace().unwrap(), &resource);
        if pod.metadata.deletion_timestamp.is_some() {
            running.remove(&pod.uid());
            // It may be gone already.
            let _ = api.delete(&pod.name_any(), &DeleteParams::default().grace_period(0)).await;
        } else {
            running.entry(pod.uid()).or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(run_pod(api, pod))));
        }
    }
}

/// Ends with an error if the pod is removed under it.
async fn run_pod(api: Api<DynamicObject>, pod: DynamicObject) -> kube::Result<()> {
    let (name, annotations) = (pod.name_any(), pod.annotations());
    let report = async |status: Value| {
        api.patch_status(&name, &PatchParams::default(), &Patch::Strategic(json!({"status": status}))).await.map(drop)
    };
    let scripted: Option<Value> = annotations.get(STATUS).map(|status| serde_json::from_str(status).unwrap());
    if scripted.as_ref().is_none_or(|status| status["conditions"][0]["type"] != "PodScheduled") {
        let binding =
            json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": name}, "target": {"name": NODE}});
        let path = format!("{}/{name}/binding", api.resource_url());
        let request = http::Request::post(path).header("content-type", "application/json");
        api.clone().into_client().request_text(request.body(binding.to_string().into_bytes()).unwrap()).await?;
    }
    if let Some(status) = scripted {
        return report(status).await;
    }

    let (address, started) = (SocketAddr::new(pod_address().ip(), POD_PORT), jiff::Timestamp::now());
    let serve = async {
        if let Ok(delay) = annotations.get(LISTEN).map_or("0", String::as_str).parse() {
            sleep(Duration::from_millis(delay)).await;
            let _server = Pod::builder().at(address).start(pod.labels().get("app").unwrap_or(&name));
            std::future::pending::<()>().await;
        }
        std::future::pending().await
    };
    let containers = pod.data["spec"]["containers"].as_array().unwrap();
    let probe = &containers[0]["readinessProbe"];
    let follow_probe = async {
        let mut reported = None;
        loop {
            let is_ready = !annotations.contains_key(NEVER_READY) && passes(probe, address).await;
            if reported.replace(is_ready) != Some(is_ready) {
                report(running(containers, address, started, is_ready)).await?;
            }
            sleep(Duration::from_secs(probe["periodSeconds"].as_u64().unwrap_or(10))).await;
        }
    };
    tokio::select! {
        never = serve => never,
        failed = follow_probe => failed,
    }
}

/// Any probe but plain HTTP passes once the port is open.
async fn passes(probe: &Value, address: SocketAddr) -> bool {
    if probe.is_null() {
        return true;
    }
    let path = probe["httpGet"]["path"].as_str().filter(|_| probe["httpGet"]["scheme"] == "HTTP");
    match (TcpStream::connect(address).await, path) {
        (Ok(_), Some(path)) => fetch(address, path).await.status < 400,
        (connected, _) => connected.is_ok(),
    }
}

fn running(containers: &[Value], address: SocketAddr, started: jiff::Timestamp, is_ready: bool) -> Value {
    let started = started.strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
    let status = |container: &Value| {
        json!({
            "name": container["name"], "image": container["image"], "imageID": "", "restartCount": 0,
            "ready": is_ready, "started": is_ready || container["startupProbe"].is_null(),
            "state": {"running": {"startedAt": started}},
        })
    };
    json!({
        "phase": "Running",
        "podIP": address.ip(),
        "podIPs": [{"ip": address.ip()}],
        "conditions": [{"type": "Ready", "status": if is_ready { "True" } else { "False" }}],
        "containerStatuses": containers.iter().map(status).collect::<Value>(),
    })
}
