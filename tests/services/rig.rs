//! A cluster with wakegate installed, and the questions that the tests ask of it.

use std::net::SocketAddr;

use serde_json::{Value, json};

use crate::kube_proxy::KubeProxy;
use crate::support::{
    Cluster, Kubelet, Object, POD_PORT, Release, Wakegate, deployment, endpoint_slice, eventually, scaled_object_for,
    selecting_service, service, with_cluster,
};

pub const LINE: &str = "wakegate.dev/proxy";

pub struct Rig<'c> {
    pub cluster: &'c Cluster,
    pub kubelet: Kubelet<'c>,
    pub proxy: KubeProxy,
    pub release: Release,
}

/// `values` are the chart's.
pub fn with_rig(values: &str, test: impl AsyncFnOnce(&Rig<'_>)) {
    with_cluster(async |cluster| Box::pin(test(&Box::pin(Rig::start(cluster, values)).await)).await);
}

/// The Service of an app, with the line.
pub fn adopted(app: &str) -> Value {
    selecting_service(app).annotated("example.test/owner", "us").spec(json!({"selector": {LINE: "true"}}))
}

/// A Deployment whose pods are ready as soon as they listen.
pub fn app(name: &str, replicas: u32) -> Value {
    deployment(name, json!({}), &[]).spec(json!({"replicas": replicas}))
}

/// The Service of an app, with the annotation, and the ScaledObject that its owner writes for it.
pub fn wake_only(app: &str) -> [Value; 2] {
    let ours = json!({"scalerAddress": "wakegate-scaler.wakegate:9090", "service": app});
    let triggers = json!([{"type": "external-push", "metadata": ours}, {"type": "cron", "metadata": {}}]);
    let service = selecting_service(app).annotated("wakegate.dev/wake-only", "true");
    [service, scaled_object_for(app).spec(json!({"triggers": triggers}))]
}

/// The name of the slice that wakegate writes for a Service.
pub fn our_slice(service: &str) -> Value {
    let metadata = json!({"name": format!("{service}.wakegate-ipv4")});
    json!({"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "metadata": metadata})
}

pub fn private(app: &str) -> Value {
    service(&format!("{app}-wakegate"))
}

pub fn record() -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "wakegate", "name": "wakegate-service-ports"}})
}

impl<'c> Rig<'c> {
    pub async fn start(cluster: &'c Cluster, values: &str) -> Self {
        let kubelet = Kubelet::start(cluster).await;
        let release = Box::pin(Release::start(cluster, values)).await;
        let rig = Self { cluster, kubelet, proxy: KubeProxy::start(cluster).await, release };
        rig.list_interceptors(&[&rig.release.interceptor]).await;
        rig
    }

    /// Says which interceptors exist, as Kubernetes would. Each has an admin port of its own, and so a slice.
    pub async fn list_interceptors(&self, replicas: &[&Wakegate]) {
        for replica in replicas {
            let name = format!("interceptor-{}", replica.admin().ip());
            let slice = endpoint_slice("wakegate-interceptor-replicas", &[replica.admin()]);
            self.cluster.apply([slice.with(json!({"metadata": {"name": name}})).in_namespace("wakegate")]).await;
        }
    }

    /// Applies an app with one pod, and its Service without the line. Returns the pod's address.
    pub async fn deploy_awake(&self, name: &str) -> SocketAddr {
        self.cluster.apply([app(name, 1), selecting_service(name)]).await;
        self.until_pods(name, 1).await[0]
    }

    /// Applies an app at zero, and its Service with the line. Returns the interceptor's address for it.
    pub async fn deploy_asleep(&self, workload: Value, service: Value) -> SocketAddr {
        let name = service["metadata"]["name"].as_str().unwrap().to_owned();
        self.cluster.apply([workload, service]).await;
        self.until_condition(&name, "Ready", "Reconciled").await;
        self.until_led_to(&name, &[&self.release.interceptor]).await[0]
    }

    /// Waits until the Service leads straight to so many pods, and nowhere else.
    pub async fn until_pods(&self, service: &str, count: usize) -> Vec<SocketAddr> {
        eventually(&format!("{service} to lead to {count} pods"), async || {
            let endpoints = self.proxy.endpoints(service);
            (endpoints.len() == count && endpoints.iter().all(|it| it.port() == POD_PORT)).then_some(endpoints)
        })
        .await
    }

    /// Waits until the Service leads to exactly these interceptors, which are given oldest first.
    pub async fn until_led_to(&self, service: &str, replicas: &[&Wakegate]) -> Vec<SocketAddr> {
        let wanted: Vec<_> = replicas.iter().map(|replica| replica.admin().ip()).collect();
        eventually(&format!("{service} to lead to {wanted:?}"), async || {
            let endpoints = self.proxy.endpoints(service);
            endpoints.iter().map(SocketAddr::ip).eq(wanted.iter().copied()).then_some(endpoints)
        })
        .await
    }

    pub async fn conditions(&self, app: &str) -> Vec<Value> {
        let stored = self.cluster.get(&service(app)).await.unwrap();
        stored["status"]["conditions"].as_array().cloned().unwrap_or_default()
    }

    pub async fn until_condition(&self, app: &str, name: &str, reason: &str) -> Value {
        eventually(&format!("{name} of {app} to have the reason {reason}"), async || {
            self.conditions(app).await.into_iter().find(|it| it["type"] == name && it["reason"] == reason)
        })
        .await
    }

    pub async fn until_event(&self, app: &str, kind: &str, reason: &str) {
        eventually(&format!("the Event {reason} on {app}"), async || {
            let events = self.cluster.list("v1", "Event").await;
            events.iter().any(|it| it["involvedObject"]["name"] == app && it["type"] == kind && it["reason"] == reason)
        })
        .await;
    }

    /// Waits until nothing of wakegate's is left on or beside the Service.
    pub async fn until_given_back(&self, app: &str) {
        eventually(&format!("{app} to lose its conditions"), async || self.conditions(app).await.is_empty()).await;
        assert_eq!((self.cluster.get(&our_slice(app)).await, self.cluster.get(&private(app)).await), (None, None));
        assert_eq!(self.cluster.get(&scaled_object_for(&format!("{app}-wakegate"))).await, None);
    }

    /// Whether a ScaledObject scales the app.
    pub async fn is_scaled(&self, app: &str) -> bool {
        let scaled_objects = self.cluster.list("keda.sh/v1alpha1", "ScaledObject").await;
        scaled_objects.iter().any(|it| it["spec"]["scaleTargetRef"]["name"] == app)
    }

    pub async fn scale(&self, name: &str, replicas: u32) {
        self.cluster.patch(&app(name, 0), &json!({"spec": {"replicas": replicas}})).await;
    }

    pub async fn stop_operator(&self) {
        self.release.operator.terminate();
        self.release.operator.exit().await;
    }
}
