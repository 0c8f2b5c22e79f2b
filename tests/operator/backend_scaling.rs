//! A policy's `scale` on an Ingress. The tests play KEDA's part.

use serde_json::{Value, json};

use crate::fixtures::*;
use crate::support::{Object, deployment, route_policy, selecting_service, with_cluster};

fn ingress(name: &str) -> Value {
    let backend = json!({"service": {"name": name, "port": {"number": 80}}});
    let rule = json!({"host": format!("{name}.test"), "http": {"paths": [{"path": "/", "pathType": "Prefix", "backend": backend}]}});
    object("networking.k8s.io/v1", "Ingress", name).spec(json!({"ingressClassName": "wakegate", "rules": [rule]}))
}

#[test]
fn scale_on_an_ingress_writes_the_scaled_object_of_its_backend_until_it_is_taken_out() {
    with_cluster(async |cluster| {
        cluster.install_crds().await;
        install_keda(cluster).await;
        let app = deployment("shop", json!({}), &[]).spec(json!({"replicas": 12}));
        let scale = json!({"rate": 20, "idleAfter": "10m"});
        let policy =
            route_policy("shop").spec(json!({"targetRefs": [{"kind": "Ingress", "name": "shop"}], "scale": scale}));
        cluster.apply([app.clone(), selecting_service("shop"), ingress("shop"), policy.clone()]).await;
        let running = operator(cluster).env("WAKEGATE_INGRESS_CLASS", "wakegate").start().await;

        let ours = scaled_object("shop-wakegate");
        let written = until(cluster, &ours, "the ScaledObject", |_| true).await;
        let trigger = json!({"scalerAddress": SCALER_ADDRESS, "service": "shop", "targetRate": "20"});
        let wanted = json!({
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "shop"},
            "pollingInterval": 15, "cooldownPeriod": 600, "initialCooldownPeriod": 600,
            "minReplicaCount": 0, "maxReplicaCount": 12,
            "advanced": {"restoreToOriginalReplicaCount": false},
            "triggers": [{"type": "external-push", "metadata": trigger}],
        });
        assert_eq!(written["spec"], wanted);
        assert_eq!(written["metadata"]["ownerReferences"][0]["kind"], "Service");
        until_event(cluster, &selecting_service("shop"), "Normal", "ScaledObjectWritten").await;

        // The app sleeps, and someone edits what is ours. The number of pods that it had is not forgotten.
        cluster.patch(&app, &json!({"spec": {"replicas": 0}})).await;
        let edit = json!({"metadata": {"finalizers": ["finalizer.keda.sh"]}, "spec": {"maxReplicaCount": 1}});
        cluster.patch(&ours, &edit).await;
        until(cluster, &ours, "the edit to be undone", |it| it["spec"] == wanted).await;

        cluster.apply([policy.clone().spec(json!({"scale": null, "retry": {}}))]).await;
        until(cluster, &ours, "the deletion", |it| it["metadata"]["deletionTimestamp"].is_string()).await;
        assert_eq!(cluster.get(&app).await.unwrap()["spec"]["replicas"], 12);
        // KEDA's last poll comes before its finalizer.
        cluster.patch(&app, &json!({"spec": {"replicas": 0}})).await;
        cluster.patch(&ours, &json!({"metadata": {"finalizers": null}})).await;
        until(cluster, &app, "the app to be raised again", |it| it["spec"]["replicas"] == 12).await;

        // When a Service is deleted, it is the garbage collector that deletes its ScaledObject.
        cluster.apply([policy]).await;
        until(cluster, &ours, "the next ScaledObject", |_| true).await;
        cluster.delete(&selecting_service("shop")).await;
        until_event(cluster, &ingress("shop"), "Warning", "ServiceNotFound").await;
        until_idle(&running).await;
        cluster.patch(&app, &json!({"spec": {"replicas": 0}})).await;
        cluster.delete(&ours).await;
        until(cluster, &app, "the app to be raised with no Service", |it| it["spec"]["replicas"] == 12).await;
    });
}
