//! `wakegate status` and `wakegate wake`, as users with few rights run them, and the savings that they show.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::port_forward::scaler_pod;
use crate::rig::{Rig, with_rig};
use crate::support::{Object, Output, STATUS, Tool, Wakegate, deployment, eventually, fetch, scaled_object_for};

async fn run(kubeconfig: &Path, arguments: &str) -> Output {
    Wakegate::command(arguments.split(' ')).env("KUBECONFIG", kubeconfig).run().await
}

async fn refusal(kubeconfig: &Path, arguments: &str) -> String {
    let output = run(kubeconfig, arguments).await;
    assert_eq!(output.code, Some(1), "{}", output.stdout);
    output.stderr
}

/// The kubeconfig of a user who has these rights in one namespace, and no others.
async fn user(rig: &Rig<'_>, name: &str, namespace: &str, rules: &[(&str, &str, &[&str])]) -> PathBuf {
    let object = |kind| json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": {"name": name}});
    let grant = |(group, resource, verbs): &_| json!({"apiGroups": [group], "resources": [resource], "verbs": verbs});
    let role = object("Role").with(json!({"rules": rules.iter().map(grant).collect::<Value>()}));
    let binding = object("RoleBinding").with(json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": "default"}],
    }));
    rig.cluster.apply([role, binding].map(|object| object.in_namespace(namespace))).await;
    rig.cluster.kubeconfig_for("default", name).await
}

async fn until_app(rig: &Rig<'_>, name: &str, holds: impl Fn(&Value) -> bool) -> Value {
    let (page, target) = (rig.release.scaler.address("metrics"), format!("/status.json?name={name}"));
    eventually(name, async || Some(fetch(page, &target).await.json()["routes"][0].take()).filter(&holds)).await
}

#[test]
fn apps_are_woken_and_shown_as_far_as_rbac_allows() {
    with_rig("scaler.readWorkloads=true", async |rig| {
        let owner: [(_, _, &[_]); 3] = [
            ("keda.sh", "scaledobjects", &["get", "list", "patch"]),
            ("apps", "deployments/scale", &["get"]),
            ("", "pods", &["list"]),
        ];
        let owner = user(rig, "owner", "default", &owner).await;
        let watcher =
            user(rig, "watcher", "wakegate", &[("", "pods", &["list"]), ("", "pods/portforward", &["get", "create"])])
                .await;
        let lister = user(rig, "lister", "wakegate", &[("", "pods", &["list"])]).await;
        tokio::join!(
            Box::pin(wake(rig, &owner, &watcher)),
            Box::pin(failed_wakes(rig, &owner)),
            Box::pin(savings(rig))
        );

        assert!(refusal(&watcher, "status").await.contains("no scaler runs in the namespace wakegate"));
        let _kubelet = scaler_pod(rig.cluster, rig.release.scaler.address("metrics")).await;
        assert!(refusal(&owner, "status").await.contains("cannot list resource \"pods\""));
        assert!(refusal(&lister, "status").await.contains("pods/portforward"));
        Box::pin(status(rig, &watcher)).await;
    });
}

async fn wake(rig: &Rig<'_>, owner: &Path, watcher: &Path) {
    let app = deployment("shop", json!({}), &[]);
    rig.deploy_with(app.clone(), [scaled_object_for("shop").with(json!({"metadata": {"name": "scaling"}}))]).await;
    assert!(refusal(watcher, "wake shop").await.contains("forbidden"));
    let printed = run(owner, "wake shop -n default --for 1h").await.success();
    let phases: Vec<_> = printed.lines().skip(1).filter_map(|line| line.split_whitespace().nth(1)).collect();
    assert_eq!(phases, ["scaled", "scheduled", "started", "ready"], "{printed}");
    assert_eq!(rig.replicas(&app).await, 1);

    let shown = until_app(rig, "shop", |app| app["reason"] == "Requested").await;
    let left = shown["awakeUntil"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap() - jiff::Timestamp::now();
    assert!((3000..=3600).contains(&left.get_seconds()), "{shown}");
    assert!(is_active(rig).await);
    // A wake with no time of its own does not cut that hour short.
    assert!(run(owner, "wake shop").await.success().contains(shown["awakeUntil"].as_str().unwrap()));
    run(owner, "wake shop --for 0").await.success();
    until_app(rig, "shop", |app| app["reason"] == "Idle").await;
    assert!(!is_active(rig).await);
}

/// Asks as KEDA does.
async fn is_active(rig: &Rig<'_>) -> bool {
    let call = json!({"name": "scaling", "namespace": "default", "scalerMetadata": {"interceptorRoute": "shop"}});
    let (call, address) = (call.to_string(), rig.release.scaler.address("grpc").to_string());
    let arguments = ["-plaintext", "-d", &call, &address, "externalscaler.ExternalScaler/IsActive"];
    Tool::new("grpcurl").run(arguments).await.success().contains("true")
}

async fn failed_wakes(rig: &Rig<'_>, owner: &Path) {
    assert!(refusal(owner, "wake nothing").await.contains("no ScaledObject has a trigger for default/nothing"));

    let paused = scaled_object_for("paused").annotated("autoscaling.keda.sh/paused", "true");
    rig.deploy_with(deployment("paused", json!({}), &[]), [paused]).await;
    assert!(refusal(owner, "wake paused").await.contains("is paused"));

    let waiting = json!({"waiting": {"reason": "InvalidImageName"}});
    let container =
        json!({"name": "app", "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": waiting});
    let status = json!({"containerStatuses": [container]}).to_string();
    rig.deploy(deployment("typo", json!({}), &[(STATUS, &status)])).await;
    assert!(refusal(owner, "wake typo").await.contains("ImagePull: container app"));
}

async fn savings(rig: &Rig<'_>) {
    let resources =
        json!({"resources": {"requests": {"cpu": "500m"}, "limits": {"memory": "1Gi", "nvidia.com/gpu": 1}}});
    // Neither has a ready pod, but this one has its resources reserved.
    let pending = deployment("broken", resources.clone(), &[(STATUS, r#"{"phase": "Pending"}"#)]);
    rig.deploy(pending.spec(json!({"replicas": 1}))).await;
    let two_at_once = scaled_object_for("model").spec(json!({"minReplicaCount": 2, "idleReplicaCount": 0}));
    rig.deploy_with(deployment("model", resources, &[]), [two_at_once]).await;

    let app = until_app(rig, "model", |app| app["day"]["unreservedHours"]["gpus"].as_f64() > Some(0.0)).await;
    let seconds = app["day"]["unreservedHours"]["cpuCores"].as_f64().unwrap() * 3600.0;
    assert!((seconds - app["day"]["asleepSeconds"].as_f64().unwrap()).abs() < 1e-6, "{app}");
    let metrics = rig.release.scaler.metrics().await;
    for (name, value) in [("cpu_cores", 1.0), ("memory_bytes", 2_147_483_648.0), ("gpus", 2.0)] {
        let name = format!("wakegate_app_unreserved_{name}");
        assert_eq!(metrics.values(&name, &[("route_name", "model")]), [value]);
        assert_eq!(metrics.value(&name, &[("route_name", "broken")]), None);
    }
}

async fn status(rig: &Rig<'_>, watcher: &Path) {
    assert_eq!(rig.request("model").await.unwrap().text(), "model");
    until_app(rig, "model", |app| app["state"] == "awake").await;
    let table = run(watcher, "status").await.success();
    let row = table.lines().find(|line| line.starts_with("model")).unwrap();
    assert!(row.contains("awake") && row.contains("took") && table.contains("GPU hours"), "{table}");
    let app = run(watcher, "status model").await.success();
    assert!(app.contains("GET /") && app.contains("ready +") && !app.contains("shop"), "{app}");
    println!("{table}\n{app}");

    let all: Value = serde_json::from_str(&run(watcher, "status -A -n other -o json").await.success()).unwrap();
    assert_eq!(all["routes"].as_array().unwrap().len(), 5, "{all}");
    assert!(run(watcher, "status -n other").await.success().contains("no app in the namespace other"));
    assert!(refusal(watcher, "status mode").await.contains("no route or Service mode"));

    let folder = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_wakegate"), folder.path().join("kubectl-wakegate")).unwrap();
    let mut kubectl = Tool::new("kubectl").command();
    kubectl.env("PATH", folder.path()).env("KUBECONFIG", watcher).args(["wakegate", "status", "shop", "-ojson"]);
    assert!(Output::of(&mut kubectl).await.success().contains("\"key\": \"default/shop\""));
}
