//! The chart's three roles as processes, each with the chart's settings and exactly the rights that it grants.

use std::net::SocketAddr;

use serde_json::Value;

use super::{
    Cluster, Launch, Object, Tool, Wakegate, endpoint_slice, eventually, fetch, namespace, pod_address, repository,
    yaml,
};

const NAMESPACE: &str = "wakegate";

pub struct Release {
    pub interceptor: Wakegate,
    pub scaler: Wakegate,
    pub operator: Wakegate,
    objects: Vec<Value>,
}

impl Release {
    /// Installs the CRDs, KEDA's among them, and the chart with these `--set` values. No KEDA runs.
    pub async fn start(cluster: &Cluster, values: &str) -> Self {
        let chart = repository("deploy/chart").display().to_string();
        let values = format!("image.repository=wakegate,crds.install=false,operator.metrics.secure=false,{values}");
        let arguments = ["template", "wakegate", &chart, "-n", NAMESPACE, "--set", &values];
        let objects = yaml(&Tool::new("helm").run(arguments).await.success());
        cluster.install_crds().await;
        cluster.apply(yaml(include_str!("../operator/scaledobject-crd.yaml"))).await;
        cluster.apply([namespace(NAMESPACE)]).await;
        let is_needed =
            |kind: &str| kind.contains("Role") || kind.starts_with("ValidatingAdmissionPolicy") || kind == "ConfigMap";
        cluster.apply(objects.iter().filter(|object| is_needed(object["kind"].as_str().unwrap())).cloned()).await;

        let launch = async |role, launch| as_rendered(cluster, &objects, role, launch).await;
        let operator = launch("operator", Wakegate::operator()).await.spawn();
        let scaler = launch("scaler", Wakegate::scaler()).await.spawn();
        let interceptor = launch("interceptor", Wakegate::interceptor()).await.start().await;
        let admin: SocketAddr = interceptor.admin();
        cluster.apply([endpoint_slice("wakegate-interceptor-admin", &[admin]).in_namespace(NAMESPACE)]).await;
        let probes = scaler.listener("metrics").await;
        eventually("a ready scaler", async || fetch(probes, "/readyz").await.status == 200).await;
        Self { interceptor, scaler, operator, objects }
    }

    /// Starts one more replica of the interceptor. No EndpointSlice lists it yet.
    pub async fn another_interceptor(&self, cluster: &Cluster) -> Wakegate {
        as_rendered(cluster, &self.objects, "interceptor", Wakegate::interceptor()).await.start().await
    }

    pub async fn another_operator(&self, cluster: &Cluster) -> Wakegate {
        as_rendered(cluster, &self.objects, "operator", Wakegate::operator()).await.start().await
    }
}

/// Gives a role its Deployment's variables, its ServiceAccount, and an address of its own.
async fn as_rendered(cluster: &Cluster, objects: &[Value], role: &str, mut launch: Launch) -> Launch {
    let name = format!("wakegate-{role}");
    let deployment = objects.iter().find(|it| it["kind"] == "Deployment" && it["metadata"]["name"] == *name).unwrap();
    let pod = &deployment["spec"]["template"]["spec"];
    let address = pod_address().ip().to_string();
    for variable in pod["containers"][0]["env"].as_array().unwrap() {
        let is_address = variable["valueFrom"]["fieldRef"]["fieldPath"] == "status.podIPs";
        if let Some(value) = variable["value"].as_str().or(is_address.then_some(&address)) {
            launch = launch.env(variable["name"].as_str().unwrap(), value);
        }
    }
    launch
        .env("KUBECONFIG", cluster.kubeconfig_for(NAMESPACE, pod["serviceAccountName"].as_str().unwrap()).await)
        .env("WAKEGATE_BIND_ADDRESS", address)
        .env("WAKEGATE_PUBLIC_STATUS_PAGE", "true")
}
