//! What is scaled for an adopted Service, and when nothing is.

use serde_json::{Value, json};

use crate::rig::{LINE, Rig, adopted, app, with_rig};
use crate::support::{
    LISTEN, NEVER_READY, Object, deployment, eventually, fetch, route_policy, scaled_object_for, selecting_service,
    soon, yaml,
};

#[test]
fn a_workload_is_scaled_only_while_nothing_stands_in_the_way() {
    with_rig("", async |rig| {
        tokio::join!(
            Box::pin(by_its_policy(rig)),
            Box::pin(two_services(rig)),
            Box::pin(two_workloads(rig)),
            Box::pin(a_rollout(rig)),
            Box::pin(an_autoscaler(rig)),
            Box::pin(the_users_own(rig)),
            Box::pin(wake_only(rig)),
            Box::pin(a_stalled_wake(rig)),
        );
    });
}

fn named(object: Value, name: &str) -> Value {
    object.with(json!({"metadata": {"name": name}}))
}

async fn until_spec(rig: &Rig<'_>, name: &str, check: impl Fn(&Value) -> bool) -> Value {
    eventually(&format!("the spec of ScaledObject {name}"), async || {
        rig.cluster.get(&scaled_object_for(name)).await.map(|it| it["spec"].clone()).filter(&check)
    })
    .await
}

async fn replicas(rig: &Rig<'_>, name: &str) -> Value {
    rig.cluster.get(&app(name, 0)).await.unwrap()["spec"]["replicas"].take()
}

/// A ScaledObject of the user's, with these triggers for the Service of its name.
fn own(name: &str, others: &[Value]) -> Value {
    let metadata = json!({"scalerAddress": "wakegate-scaler.wakegate:9090", "service": name, "targetConcurrency": "5"});
    let triggers = [&[json!({"type": "external-push", "metadata": metadata})], others].concat();
    scaled_object_for(name).spec(json!({"triggers": triggers}))
}

async fn by_its_policy(rig: &Rig<'_>) {
    let service = adopted("plain").with(json!({"metadata": {"labels": {"env": "preview"}}}));
    let address = rig.deploy_asleep(app("plain", 2), service).await;
    let counts = |spec: &Value| ["idle", "min", "max"].map(|it| spec[format!("{it}ReplicaCount")].as_u64());
    assert_eq!(counts(&until_spec(rig, "plain-wakegate", |_| true).await), [Some(0), Some(2), Some(2)]);

    // No KEDA runs, so it is the scaler that raises the app.
    rig.scale("plain", 0).await;
    rig.until_pods("plain-wakegate", 0).await;
    let is_asleep = async || {
        fetch(rig.release.interceptor.admin(), "/status.json?q=default/plain").await.json()["routes"][0]["state"]
            == "asleep"
    };
    eventually("the interceptor to see the app sleep", is_asleep).await;
    assert_eq!(soon("the reply", fetch(address, "/")).await.text(), "plain");
    assert_eq!(replicas(rig, "plain").await, 2);

    let selector = json!({"matchLabels": {"env": "preview"}});
    let policy =
        route_policy("previews").spec(json!({"targetRefs": null, "targetSelector": selector, "scale": {"max": 7}}));
    rig.cluster.apply([policy]).await;
    until_spec(rig, "plain-wakegate", |spec| counts(spec) == [None, Some(0), Some(7)]).await;
    rig.cluster.apply([adopted("plain")]).await;
    until_spec(rig, "plain-wakegate", |spec| counts(spec) == [Some(0), Some(2), Some(2)]).await;
}

async fn two_services(rig: &Rig<'_>) {
    rig.deploy_asleep(app("pair", 0), adopted("pair")).await;
    let second = named(selecting_service("pair"), "pair-admin");
    rig.cluster.apply([second.clone()]).await;
    let condition = rig.until_condition("pair", "Scaled", "OtherService").await;
    assert!(condition["message"].as_str().unwrap().contains("pair-admin"), "{condition}");
    assert!(!rig.is_scaled("pair").await);
    assert_eq!(replicas(rig, "pair").await, 1, "nothing else would wake it for the other Service");

    let services = |spec: &Value| -> Value {
        spec["triggers"].as_array().unwrap().iter().map(|it| it["metadata"]["service"].clone()).collect()
    };
    rig.cluster.apply([second.clone().spec(json!({"selector": {LINE: "true"}}))]).await;
    for name in ["pair", "pair-admin"] {
        rig.until_condition(name, "Scaled", "ScaledObjectWritten").await;
    }
    until_spec(rig, "pair-wakegate", |spec| services(spec) == json!(["pair", "pair-admin"])).await;

    rig.cluster.apply([second]).await;
    rig.until_condition("pair", "Scaled", "OtherService").await;
    rig.cluster.apply([adopted("pair").annotated("wakegate.dev/ignore-services", "other, pair-admin")]).await;
    until_spec(rig, "pair-wakegate", |spec| services(spec) == json!(["pair"])).await;
}

async fn two_workloads(rig: &Rig<'_>) {
    let set = app("twin", 0).with(json!({"kind": "StatefulSet"}));
    rig.cluster.apply([app("twin", 0), set, app("stranger", 0), adopted("twin")]).await;
    rig.until_condition("twin", "Scaled", "AmbiguousWorkload").await;
    let choosing = |workload| [adopted("twin").annotated("wakegate.dev/workload", workload)];
    rig.cluster.apply(choosing("Deployment/stranger")).await;
    rig.until_condition("twin", "Scaled", "NoWorkload").await;
    assert!(!rig.is_scaled("twin").await && !rig.is_scaled("stranger").await);
    rig.cluster.apply(choosing("statefulset/twin")).await;
    until_spec(rig, "twin-statefulset-wakegate", |spec| spec["scaleTargetRef"]["kind"] == "StatefulSet").await;

    rig.cluster.apply(choosing("Deployment/twin")).await;
    until_spec(rig, "twin-wakegate", |spec| spec["scaleTargetRef"]["kind"] == "Deployment").await;
    assert_eq!(rig.cluster.get(&scaled_object_for("twin-statefulset-wakegate")).await, None);
}

/// This Rollout takes its template from a Deployment, which it replaces.
async fn a_rollout(rig: &Rig<'_>) {
    let definition = yaml(
        "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: rollouts.argoproj.io},
          spec: {group: argoproj.io, scope: Namespaced, names: {kind: Rollout, plural: rollouts}, versions: [{
            name: v1alpha1, served: true, storage: true,
            subresources: {scale: {specReplicasPath: .spec.replicas, statusReplicasPath: .status.replicas}},
            schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}",
    );
    rig.cluster.apply(definition).await;
    let reference = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "argo"});
    let rollout = app("argo", 0).with(json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout"}));
    let rollout = rollout.spec(json!({"template": null, "workloadRef": reference}));
    let hash = json!({"selector": {"rollouts-pod-template-hash": "5d8f"}});
    rig.cluster.apply([app("argo", 0), rollout.clone(), adopted("argo").spec(hash)]).await;
    until_spec(rig, "argo-rollout-wakegate", |spec| spec["scaleTargetRef"]["kind"] == "Rollout").await;
    rig.cluster.delete(&adopted("argo")).await;
    let is_raised = async || rig.cluster.get(&rollout).await.unwrap()["spec"]["replicas"] == 1;
    eventually("the Rollout to be raised once its Service has gone", is_raised).await;
}

async fn an_autoscaler(rig: &Rig<'_>) {
    let hpa = yaml(
        "{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: by-cpu, namespace: default},
          spec: {maxReplicas: 3, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: busy}}}",
    );
    rig.cluster.apply(hpa.into_iter().chain([app("busy", 0), adopted("busy")])).await;
    let condition = rig.until_condition("busy", "Scaled", "AutoscalerInTheWay").await;
    assert!(condition["message"].as_str().unwrap().contains("by-cpu"), "{condition}");
    assert!(!rig.is_scaled("busy").await);
}

async fn the_users_own(rig: &Rig<'_>) {
    rig.deploy_asleep(app("own", 0), adopted("own")).await;
    rig.cluster.apply([scaled_object_for("own")]).await;
    rig.until_condition("own", "Scaled", "NoTrigger").await;
    assert_eq!(rig.cluster.get(&scaled_object_for("own-wakegate")).await, None);
    rig.cluster.apply([own("own", &[])]).await;
    rig.until_condition("own", "Scaled", "ScaledObjectFound").await;

    assert_eq!(replicas(rig, "own").await, 0);
    rig.cluster.apply([adopted("own").spec(json!({"sessionAffinity": "ClientIP"}))]).await;
    eventually("a refused Service's app to be raised", async || replicas(rig, "own").await == 1).await;
    assert!(rig.is_scaled("own").await, "the user's ScaledObject stays");
}

async fn wake_only(rig: &Rig<'_>) {
    rig.cluster.apply([app("light", 0), selecting_service("light").annotated("wakegate.dev/wake-only", "true")]).await;
    rig.until_condition("light", "Scaled", "NoScaledObject").await;
    assert!(!rig.is_scaled("light").await);
    rig.cluster.apply([own("light", &[json!({"type": "cpu", "metadata": {"value": "50"}})])]).await;
    rig.until_condition("light", "Scaled", "NoOtherTrigger").await;
    rig.cluster.apply([own("light", &[json!({"type": "prometheus", "metadata": {}})])]).await;
    rig.until_condition("light", "Scaled", "ScaledObjectFound").await;
}

async fn a_stalled_wake(rig: &Rig<'_>) {
    let probe = json!({"readinessProbe": {"tcpSocket": {"port": "http"}, "periodSeconds": 3600}});
    let address =
        rig.deploy_asleep(deployment("stuck", probe, &[(LISTEN, "never"), (NEVER_READY, "")]), adopted("stuck")).await;
    tokio::select! {
        reply = fetch(address, "/") => panic!("the request was not held: {}", reply.status),
        () = rig.until_event("stuck", "Warning", "NotListening") => {}
    }
}
