//! The scaler raises a workload from zero as KEDA would, and in no other case.

use serde_json::json;

use crate::rig::{Rig, rare_probe, with_rig};
use crate::support::{LISTEN, NEVER_READY, Object, deployment, scaled_object_for, soon};

#[test]
fn a_wanted_workload_is_raised_from_zero_without_keda() {
    with_rig(
        "interceptor.extraEnv[0].name=OTEL_EXPORTER_OTLP_TRACES_ENABLED,interceptor.extraEnv[0].value=T",
        async |rig| {
            tokio::join!(
                Box::pin(to_the_minimum(rig)),
                Box::pin(only_from_zero(rig)),
                Box::pin(only_for_our_trigger(rig)),
                Box::pin(never_against_a_pause(rig, "paused", "true")),
                Box::pin(never_against_a_pause(rig, "paused-replicas", "0")),
                Box::pin(never_against_a_pause(rig, "paused-scale-out", "true")),
            );
            assert_eq!(
                rig.release.scaler.metrics().await.count("wakegate_scaler_raises_total", &[("result", "raised")]),
                4
            );
            rig.gate().wait_log(&["\"cold start\"", "\"scaled\"", "\"started\"", "\"ready\""]).await;
            rig.gate().wait_log(&["traceId", "\"first_reply\""]).await;
        },
    );
}

async fn to_the_minimum(rig: &Rig<'_>) {
    let store = deployment("store", json!({}), &[]).with(json!({"kind": "StatefulSet"}));
    let spec = json!({"minReplicaCount": 2, "idleReplicaCount": 0, "scaleTargetRef": {"kind": "StatefulSet"}});
    let scaled_object = scaled_object_for("store").spec(spec).with(json!({"metadata": {"name": "another-name"}}));
    rig.deploy_with(store.clone(), [scaled_object]).await;
    assert_eq!(soon("the reply", rig.request("store")).await.unwrap().text(), "store");
    assert_eq!(rig.replicas(&store).await, 2);
}

async fn only_from_zero(rig: &Rig<'_>) {
    let probe = rare_probe(json!({"tcpSocket": {"port": "http"}}));
    let app = deployment("up", probe, &[(LISTEN, "never"), (NEVER_READY, "")]).spec(json!({"replicas": 2}));
    rig.deploy(app.clone()).await;
    let _held = rig.request("up");
    assert!(rig.until_stalled("up", "NotListening").await.contains("port 8080"));
    assert_eq!(rig.replicas(&app).await, 2);
}

async fn only_for_our_trigger(rig: &Rig<'_>) {
    let (app, mut scaled_object) = (deployment("theirs", json!({}), &[]), scaled_object_for("theirs"));
    scaled_object["spec"]["triggers"][0]["metadata"]["scalerAddress"] =
        "keda-add-ons-http-external-scaler.keda:9090".into();
    rig.deploy_with(app.clone(), [scaled_object]).await;
    let _held = rig.request("theirs");
    rig.until_condition("theirs", "WakeStalled", "True").await;
    rig.until_stalled("theirs", "NotScaled").await;
    assert_eq!(rig.replicas(&app).await, 0);
}

async fn never_against_a_pause(rig: &Rig<'_>, name: &str, value: &str) {
    let (app, annotation) = (deployment(name, json!({}), &[]), format!("autoscaling.keda.sh/{name}"));
    rig.deploy_with(app.clone(), [scaled_object_for(name).annotated(&annotation, value)]).await;
    assert_eq!(soon("the refusal", rig.request(name)).await.unwrap().status, 503);
    assert!(rig.until_stalled(name, "Paused").await.ends_with(&annotation));
    assert_eq!(rig.replicas(&app).await, 0);

    // The first request after the pause must not be refused for a cause that is gone.
    rig.cluster.apply([scaled_object_for(name)]).await;
    assert_eq!(soon("the reply", rig.request(name)).await.unwrap().text(), name);
}

#[test]
fn without_the_rights_a_wake_is_left_to_keda_and_the_kubelet() {
    with_rig("interceptor.readPods=false,scaler.raiseFromZero=false", async |rig| {
        let probe = json!({"readinessProbe": {"tcpSocket": {"port": "http"}, "periodSeconds": 1}});
        let app = deployment("shop", probe, &[(LISTEN, "100")]);
        rig.deploy(app.clone()).await;
        let held = rig.request("shop");
        rig.gate().wait_log(&["without list and watch on pods"]).await;
        rig.release.scaler.wait_log(&["scaledobjects", "not permitted"]).await;
        assert_eq!(rig.replicas(&app).await, 0);
        rig.cluster.patch(&app, &json!({"spec": {"replicas": 1}})).await;
        assert_eq!(soon("the reply", held).await.unwrap().text(), "shop");
        assert_eq!(rig.status("shop").await["wakes"][0]["timeline"][0]["phase"], "ready");
    });
}
