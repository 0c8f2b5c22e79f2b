//! Taking the line out, by hand or by uninstalling the chart.

use std::time::Instant;

use serde_json::{Value, json};

use crate::load::{Load, Losses};
use crate::rig::{LINE, Rig, adopted, app, wake_only, with_rig};
use crate::support::{
    LISTEN, Object, Tool, Wakegate, deployment, endpoint_slice, eventually, repository, selecting_service, with_cluster,
};

/// An app at zero that takes a moment to start.
fn slow(name: &str) -> Value {
    let probe = json!({"readinessProbe": {"tcpSocket": {"port": "http"}, "periodSeconds": 1}});
    deployment(name, probe, &[(LISTEN, "700")])
}

#[test]
fn a_service_is_given_back_with_no_request_lost() {
    with_rig("", async |rig| {
        tokio::join!(Box::pin(awake(rig)), Box::pin(asleep(rig)), Box::pin(woken_with_no_request(rig)));

        rig.deploy_asleep(slow("missed"), adopted("missed")).await;
        rig.stop_operator().await;
        rig.cluster.apply([selecting_service("missed")]).await;
        let _operator = rig.release.another_operator(rig.cluster).await;
        rig.until_given_back("missed").await;
        rig.until_pods("missed", 1).await;
    });
}

async fn awake(rig: &Rig<'_>) {
    let through = rig.deploy_asleep(app("awake", 1), adopted("awake")).await;
    let load = Load::start(&rig.proxy, "awake");
    load.until_served_by(through).await;
    rig.cluster.apply([selecting_service("awake")]).await;
    rig.until_given_back("awake").await;
    load.until_served_by(rig.until_pods("awake", 1).await[0]).await;
    assert_eq!(load.stop().await, Losses::default());
    rig.until_event("awake", "Normal", "GivenBack").await;
}

async fn asleep(rig: &Rig<'_>) {
    rig.deploy_asleep(slow("asleep"), adopted("asleep")).await;
    rig.cluster.apply([selecting_service("asleep")]).await;
    let load = Load::start(&rig.proxy, "asleep");
    rig.until_given_back("asleep").await;
    load.until_served_by(rig.until_pods("asleep", 1).await[0]).await;
    assert_eq!(load.stop().await, Losses::default());
}

async fn woken_with_no_request(rig: &Rig<'_>) {
    rig.deploy_asleep(slow("quiet"), adopted("quiet")).await;
    let edited = Instant::now();
    rig.cluster.apply([selecting_service("quiet")]).await;
    rig.until_given_back("quiet").await;
    rig.until_pods("quiet", 1).await;
    assert!(rig.proxy.gaps("quiet", edited).is_empty());
}

#[test]
fn uninstalling_the_chart_first_gives_every_service_back() {
    let helm = Tool::new("helm");
    with_cluster(async |cluster| {
        // The roles run as processes of the test, so their Deployments need no pods.
        let values = "image.repository=wakegate,crds.install=false,operator.metrics.secure=false,\
            interceptor.autoscaling.enabled=false,interceptor.replicas=0,scaler.replicas=0,operator.replicas=0";
        let chart = repository("deploy/chart").display().to_string();
        cluster
            .run(&helm, &["install", "wakegate", &chart, "-n", "wakegate", "--create-namespace", "--set", values])
            .await
            .success();
        let rig = Box::pin(Rig::start(cluster, "")).await;
        rig.deploy_asleep(slow("shop"), adopted("shop")).await;
        cluster.apply(wake_only("blog").into_iter().chain([slow("blog")])).await;
        rig.until_led_to("blog", &[&rig.release.interceptor]).await;

        let uninstall = cluster.run(&helm, &["uninstall", "wakegate", "-n", "wakegate"]);
        tokio::join!(uninstall, Box::pin(run_the_job(&rig))).0.success();
        assert!(
            cluster
                .list("rbac.authorization.k8s.io/v1", "Role")
                .await
                .iter()
                .all(|it| it["metadata"]["namespace"] != "wakegate")
        );
        for name in ["shop", "blog"] {
            rig.until_given_back(name).await;
            rig.until_pods(name, 1).await;
        }

        // With no operator to finish the work, the command says what is left.
        rig.stop_operator().await;
        let slice = endpoint_slice("shop", &[]).with(json!({"metadata": {
            "name": "left", "labels": {"endpointslice.kubernetes.io/managed-by": "wakegate.dev"},
        }}));
        cluster.apply([slice]).await;
        let output =
            Wakegate::command(["give-back", "--timeout=2s"]).env("KUBECONFIG", cluster.kubeconfig()).run().await;
        assert!(output.code == Some(1) && output.stderr.contains("EndpointSlice default/left"), "{output:?}");
    });
}

/// Plays the Job controller for the chart's hook.
async fn run_the_job(rig: &Rig<'_>) {
    let cluster = rig.cluster;
    let job = eventually("the hook's Job", async || cluster.list("batch/v1", "Job").await.pop()).await;
    let pod = &job["spec"]["template"]["spec"];
    let words = ["command", "args"].into_iter().flat_map(|field| pod["containers"][0][field].as_array().unwrap());
    let account = cluster.kubeconfig_for("wakegate", pod["serviceAccountName"].as_str().unwrap()).await;
    Wakegate::command(words.skip(1).map(|word| word.as_str().unwrap()))
        .env("KUBECONFIG", account)
        .run()
        .await
        .success();

    let shop = cluster.get(&adopted("shop")).await.unwrap();
    assert!(shop["spec"]["selector"][LINE].is_null() && shop["status"]["conditions"].is_null(), "{shop}");
    let now = format!("{:.0}", jiff::Timestamp::now());
    let conditions = ["SuccessCriteriaMet", "Complete"].map(|name| json!({"type": name, "status": "True"}));
    let status = json!({"status": {"startTime": now, "completionTime": now, "succeeded": 1, "conditions": conditions}});
    let path = format!("/apis/batch/v1/namespaces/wakegate/jobs/{}/status", job["metadata"]["name"].as_str().unwrap());
    let reply = cluster.request("PATCH", &path, Some(("application/merge-patch+json", &status))).await;
    assert_eq!(reply.status, 200, "{}", reply.text());
}
