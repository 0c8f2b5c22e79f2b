//! A cluster with wakegate installed, and the questions that the tests ask of it.

use serde_json::{Value, json};
use tokio::task::JoinHandle;

use crate::support::{
    Cluster, Kubelet, Object, Release, Reply, Wakegate, eventually, fetch, route, scaled_object_for, selecting_service,
    with_cluster,
};

pub struct Rig<'c> {
    pub cluster: &'c Cluster,
    pub kubelet: Kubelet<'c>,
    pub release: Release,
}

/// `values` are the chart's.
pub fn with_rig(values: &str, test: impl AsyncFnOnce(&Rig<'_>)) {
    with_cluster(async |cluster| {
        let kubelet = Kubelet::start(cluster).await;
        let release = Box::pin(Release::start(cluster, values)).await;
        Box::pin(test(&Rig { cluster, kubelet, release })).await;
    });
}

pub fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

/// A readiness probe that the kubelet runs once, as the pod starts, and never again within a test.
pub fn rare_probe(probe: Value) -> Value {
    json!({"readinessProbe": json!({"periodSeconds": 3600}).with(probe)})
}

impl Rig<'_> {
    pub fn gate(&self) -> &Wakegate {
        &self.release.interceptor
    }

    /// Applies a workload with a Service, a route and a ScaledObject of its name.
    pub async fn deploy(&self, workload: Value) {
        let scaled_object = scaled_object_for(name_of(&workload));
        self.deploy_with(workload, [scaled_object]).await;
    }

    /// The same, with `others` in place of the ScaledObject. A policy among them is in force when this returns.
    pub async fn deploy_with(&self, workload: Value, others: impl IntoIterator<Item = Value>) {
        let (name, others) = (name_of(&workload).to_owned(), Vec::from_iter(others));
        let has_policy = others.iter().any(|other| other["kind"] == "RoutePolicy");
        self.cluster.apply([workload, selecting_service(&name), route(&name)].into_iter().chain(others)).await;
        eventually("the route", async || {
            let status = self.status(&name).await;
            status.is_object() && status["policy"].is_object() == has_policy
        })
        .await;
    }

    pub fn request(&self, app: &str) -> JoinHandle<Reply> {
        tokio::spawn(self.gate().get(&format!("{app}.test"), "/"))
    }

    /// What the status page says of a route.
    pub async fn status(&self, app: &str) -> Value {
        let status = fetch(self.gate().admin(), &format!("/status.json?q=default/{app}")).await.json();
        status["routes"].as_array().unwrap().iter().find(|route| route["name"] == app).cloned().unwrap_or_default()
    }

    /// Waits until the status page gives this reason for the app's last wake, and returns the message.
    pub async fn until_stalled(&self, app: &str, reason: &str) -> String {
        eventually(&format!("{app} to stall with {reason}"), async || {
            let stall = &self.status(app).await["wakes"][0]["stall"];
            (stall["reason"] == reason).then(|| stall["message"].as_str().unwrap().to_owned())
        })
        .await
    }

    pub async fn until_condition(&self, app: &str, name: &str, status: &str) -> Value {
        eventually(&format!("{name}={status} on {app}"), async || {
            let route = self.cluster.get(&route(app)).await?;
            route["status"]["conditions"]
                .as_array()?
                .iter()
                .find(|it| it["type"] == name && it["status"] == status)
                .cloned()
        })
        .await
    }

    pub async fn replicas(&self, workload: &Value) -> u64 {
        self.cluster.get(workload).await.unwrap()["spec"]["replicas"].as_u64().unwrap()
    }
}
