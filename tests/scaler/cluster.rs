//! The whole loop against a real API server.

use std::fs;

use serde_json::{Value, json};

use crate::{
    keda::Keda,
    setup::{ADMIN_SERVICE, admin_slice, interceptor_at, scaler, wait_gauge},
    support::{
        Object, Pod, endpoint_slice, eventually, http_scaled_object, namespace, pod_address, repository, route,
        service, with_cluster, workload, yaml,
    },
};

/// What the add-on's chart grants its scaler.
fn stock_rights(kinds: &[&str]) -> Vec<Value> {
    yaml(&format!(
        "
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{name: scaler}}
rules:
  - {{apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [get, list, watch]}}
  - {{apiGroups: [http.keda.sh], resources: {kinds:?}, verbs: [get, list, watch]}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{name: scaler}}
roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: scaler}}
subjects: [{{kind: ServiceAccount, name: scaler, namespace: keda}}]
"
    ))
}

/// The trigger metadata of the ScaledObject in the manual.
fn documented_trigger() -> Value {
    let page = fs::read_to_string(repository("docs/scaling.md")).unwrap();
    let block = page.split("```yaml").nth(1).unwrap().split("```").next();
    let objects = yaml(block.unwrap());
    let object = objects.iter().find(|it| it["kind"] == "ScaledObject");
    object.unwrap()["spec"]["triggers"][0]["metadata"].clone()
}

#[test]
fn keda_wakes_a_workload_the_held_request_completes_and_the_route_goes_idle() {
    with_cluster(async |cluster| {
        cluster.install_crds().await;
        let admin = pod_address();
        let fleet = |pods: &[_]| admin_slice(pods).in_namespace("keda");
        cluster.apply([namespace("keda"), fleet(&[admin])]).await;
        cluster.apply(stock_rights(&["httpscaledobjects", "interceptorroutes"])).await;
        cluster.apply(workload("shop", &[])).await;
        cluster.apply([service("old"), http_scaled_object("old")]).await;
        // Another namespace's Service of the same name is none of the scaler's business.
        cluster.apply([endpoint_slice(ADMIN_SERVICE, &[pod_address()])]).await;

        let gate = interceptor_at(admin).kubeconfig(cluster.kubeconfig()).start().await;
        let scaler = scaler()
            .kubeconfig(cluster.kubeconfig_for("keda", "scaler").await)
            .env("KEDA_HTTP_WATCH_NAMESPACE", "default")
            .env("KEDA_HTTP_SCALER_TARGET_ADMIN_NAMESPACE", "keda")
            .env("KEDA_HTTP_SCALER_TARGET_ADMIN_PORT", admin.port().to_string())
            .start()
            .await;
        let keda = Keda::when_ready(&scaler).await;
        let documented = documented_trigger();
        let metadata = documented.as_object().unwrap().iter();
        let metadata: Vec<_> = metadata.map(|(key, it)| (&**key, it.as_str().unwrap())).collect();

        for (name, trigger) in
            [("shop", keda.trigger(&metadata)), ("old", keda.trigger(&[("httpScaledObject", "old")]))]
        {
            assert_eq!(trigger.value().await, Ok(0.0));
            assert_eq!(trigger.is_active().await, Ok(false));
            let mut pushes = trigger.stream().await.unwrap();
            let held = tokio::spawn(gate.get(&format!("{name}.test"), "/"));
            pushes.next().await;
            assert_eq!(trigger.value().await, Ok(1.0));

            let pod = Pod::start(name);
            cluster.apply([endpoint_slice(name, &[pod.address()])]).await;
            let reply = held.await.unwrap();
            assert_eq!(reply.text(), name);
            assert_eq!(reply.header("x-keda-http-cold-start"), Some("true"));
            trigger.wait_active(false).await;
            cluster.apply([endpoint_slice(name, &[])]).await;
        }

        let mut slice = fleet(&[admin, pod_address()]);
        slice["endpoints"][1]["conditions"] = json!({"ready": false, "terminating": true});
        cluster.apply([slice]).await;
        wait_gauge(&scaler, "wakegate_scaler_stale_replicas", 1).await;
        cluster.apply([fleet(&[admin]), service("late"), route("late")]).await;
        let late = keda.route("late");
        late.wait_value(Ok(0.0)).await;
        gate.wait_route("default/late").await;

        // Wakes do not pass through the API server.
        cluster.stop_api_server();
        let mut pushes = late.stream().await.unwrap();
        let _held = tokio::spawn(gate.get("late.test", "/"));
        pushes.next().await;
        eventually("readiness", async || keda.serves("readiness").await).await;
        assert_eq!(late.value().await, Ok(1.0));
    });
}
