//! Replacing the interceptors, with the operator and without it.

use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::{Api, Patch, PatchParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde_json::json;

use crate::load::{Load, Losses, request};
use crate::rig::{Rig, adopted, app, our_slice, with_rig};
use crate::support::{Wakegate, endpoint_slice, eventually};

#[test]
fn a_rollout_loses_no_request_even_with_no_operator() {
    with_rig("", async |rig| {
        let first = &rig.release.interceptor;
        let through = rig.deploy_asleep(app("shop", 1), adopted("shop")).await;
        let load = Load::start(&rig.proxy, "shop");
        load.until_served_by(through).await;

        let second = rig.release.another_interceptor(rig.cluster).await;
        rig.list_interceptors(&[&second]).await;
        rig.until_led_to("shop", &[first, &second]).await;
        first.terminate();
        load.until_served_by(rig.until_led_to("shop", &[&second]).await[0]).await;

        // Kubernetes stops the old replica as soon as the new one is ready, which is before that one has joined.
        rig.stop_operator().await;
        let third = rig.release.another_interceptor(rig.cluster).await;
        second.terminate();
        for old in [first, &second] {
            assert!(old.exit().await.success());
        }
        load.until_served_by(rig.until_led_to("shop", &[&third]).await[0]).await;
        assert_eq!(load.stop().await, Losses::default());

        Box::pin(the_right_to_patch_is_confined(rig)).await;
        Box::pin(a_new_operator_follows_the_replicas_down_to_none(rig, &third)).await;
    });
}

async fn the_right_to_patch_is_confined(rig: &Rig<'_>) {
    rig.cluster.apply([endpoint_slice("other", &[])]).await;
    let file = Kubeconfig::read_from(rig.cluster.kubeconfig_for("wakegate", "wakegate-interceptor").await).unwrap();
    let config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.unwrap();
    let slices = Api::<EndpointSlice>::namespaced(Client::try_from(config).unwrap(), "default");
    for (slice, patch, refusal) in [
        ("other", json!({"endpoints": [{"addresses": ["10.244.9.9"]}]}), "only wakegate's own slices"),
        (
            "shop.wakegate-ipv4",
            json!({"metadata": {"labels": {"kubernetes.io/service-name": "other"}}}),
            "only the endpoints",
        ),
    ] {
        let error = slices.patch(slice, &PatchParams::default(), &Patch::Merge(patch)).await.unwrap_err();
        assert!(error.to_string().contains(refusal), "{error}");
    }
}

async fn a_new_operator_follows_the_replicas_down_to_none(rig: &Rig<'_>, last: &Wakegate) {
    rig.list_interceptors(&[last]).await;
    let version = async || rig.cluster.get(&our_slice("shop")).await.unwrap()["metadata"]["resourceVersion"].clone();
    let before = version().await;
    let operator = rig.release.another_operator(rig.cluster).await;
    eventually("the new operator to look at the Service", async || {
        operator
            .metrics()
            .await
            .value("controller_runtime_reconcile_total", &[("controller", "service")])
            .is_some_and(|it| it > 0.0)
    })
    .await;
    assert_eq!(version().await, before, "an operator that starts leaves a right slice alone");

    let doomed = rig.release.another_interceptor(rig.cluster).await;
    rig.list_interceptors(&[&doomed]).await;
    rig.until_led_to("shop", &[last, &doomed]).await;
    doomed.kill();
    rig.until_led_to("shop", &[last]).await;

    last.terminate();
    request(rig.until_pods("shop", 1).await[0], "shop").await.unwrap();
    rig.until_condition("shop", "Ready", "NoInterceptor").await;
    assert!(!rig.is_scaled("shop").await);
}
