//! `--manifests`.

use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;
use std::time::Duration;

use serde_json::json;

use crate::fixtures::{answering, wait_status, wait_text};
use crate::support::{
    Manifests, Object, Pod, Wakegate, config_map, eventually, external_name, fetch, route, route_policy, workload,
};

fn as_yaml(name: &str) -> String {
    serde_saphyr::to_string(&answering(name).with(json!({"metadata": {"namespace": null}}))).unwrap()
}

#[tokio::test]
async fn files_as_people_keep_them_are_read() {
    let manifests = Manifests::new([]);
    let deployment = "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: a}\n";
    manifests
        .write("helm.yaml", format!("---\n# Source: chart/empty.yaml\n---\n{deployment}---\n{}---\n", as_yaml("helm")));
    manifests.write("team/Windows.YML", format!("\u{feff}{}", as_yaml("windows").replace('\n', "\r\n")));
    let utf16: Vec<u8> =
        format!("\u{feff}{}", as_yaml("powershell")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    manifests.write("powershell.yaml", utf16);
    let from_kubectl = answering("kubectl").with(json!({
        "metadata": {"creationTimestamp": "2026-01-01T00:00:00Z", "resourceVersion": "7", "generation": 1, "managedFields": [{"fieldsV1": {"f:spec": {}}}]},
        "status": {"conditions": [{"type": "Ready"}]},
    }));
    let list =
        json!({"apiVersion": "v1", "kind": "List", "metadata": {"resourceVersion": ""}, "items": [from_kubectl]});
    manifests.write("kubectl.yaml", serde_saphyr::to_string(&list).unwrap());
    let bare = answering("raw").with(json!({"apiVersion": null, "kind": null}));
    manifests.write(
        "raw.json",
        json!({"apiVersion": "http.keda.sh/v1beta1", "kind": "InterceptorRouteList", "items": [bare]}).to_string(),
    );
    manifests.write("jq.json", format!("{:#}\n{:#}\n", answering("one"), answering("two")));
    manifests.write("copy.yaml", as_yaml("helm"));
    manifests.write("empty.yaml", "");
    for ignored in ["README.md", ".helm.yaml.swp", "helm.yaml~", ".git/config.yaml"] {
        manifests.write(ignored, "not: [yaml");
    }
    symlink(manifests.path(), manifests.path().join("loop")).unwrap();

    let gate = Wakegate::interceptor().manifests(&manifests).start().await;
    let names = ["helm", "windows", "powershell", "kubectl", "raw", "one", "two"];
    for name in names {
        assert_eq!(gate.get(&format!("{name}.test"), "/").await.text(), name);
    }
    assert_eq!(gate.queue().await.as_object().unwrap().len(), names.len());
    assert!(gate.queue().await["default/windows"].is_object());
}

#[tokio::test]
async fn a_mistake_stops_start_up_but_not_a_running_proxy() {
    let misspelt = answering("shop").spec(json!({"rules": [{"host": ["shop.test"]}]}));
    let report = "objects.json: InterceptorRoute default/shop: spec.rules[0].host: unknown field";
    let manifests = Manifests::new([misspelt.clone()]);
    let output = Wakegate::interceptor().manifests(&manifests).run().await;
    assert!(output.code == Some(1) && output.stderr.contains(report), "{}", output.stderr);

    manifests.apply([answering("shop")]);
    let gate = Wakegate::interceptor().manifests(&manifests).start().await;
    manifests.apply([misspelt, answering("new")]);
    gate.wait_log(&["manifests not reloaded", report]).await;
    assert_eq!(gate.get("shop.test", "/").await.text(), "shop");
    assert_eq!(gate.get("new.test", "/").await.status, 404);
    assert_eq!(gate.metrics().await.count("wakegate_manifest_errors", &[]), 1);
    let health = fetch(gate.admin(), "/healthz?verbose").await;
    assert!(health.status == 200 && health.text().contains("stale for"), "{}", health.text());

    manifests.delete(&answering("shop"));
    wait_text(&gate, "new.test", "new").await;
    assert_eq!(gate.get("shop.test", "/").await.status, 404);
    assert_eq!(gate.metrics().await.count("wakegate_manifest_errors", &[]), 0);
}

#[tokio::test]
async fn a_policy_of_an_unknown_kind_is_not_skipped() {
    let manifests = Manifests::new([answering("shop"), route_policy("shop").with(json!({"kind": "AccessPolicy"}))]);
    let output = Wakegate::interceptor().manifests(&manifests).run().await;
    assert!(output.code == Some(1) && output.stderr.contains("has no such kind"), "{}", output.stderr);
}

#[tokio::test]
async fn a_config_map_volume_is_followed_through_its_links() {
    let volume = tempfile::tempdir().unwrap();
    let publish = |name: &str| {
        let folder = format!("..{name}");
        fs::create_dir(volume.path().join(&folder)).unwrap();
        fs::write(volume.path().join(&folder).join("routes.yaml"), as_yaml(name)).unwrap();
        symlink(folder, volume.path().join("..next")).unwrap();
        fs::rename(volume.path().join("..next"), volume.path().join("..data")).unwrap();
    };
    publish("old");
    symlink("..data/routes.yaml", volume.path().join("routes.yaml")).unwrap();
    let gate = Wakegate::interceptor().arg("--manifests").arg(volume.path()).start().await;
    assert_eq!(gate.get("old.test", "/").await.text(), "old");
    publish("new");
    wait_text(&gate, "new.test", "new").await;
    assert_eq!(gate.get("old.test", "/").await.status, 404);
}

#[tokio::test]
async fn references_follow_their_objects() {
    let pod = Pod::start("pod");
    let page = json!({"placeholder": {"response": {"statusCode": 200, "bodyFromConfigMap": {"name": "pages"}}}});
    let outside = route("outside").spec(json!({"target": {"port": pod.address().port()}}));
    let manifests = Manifests::new([
        route("shop").spec(json!({"coldStart": page})),
        outside,
        external_name("outside", &pod.address().ip().to_string()),
    ]);
    let gate = Wakegate::interceptor().manifests(&manifests).start().await;
    assert_eq!(gate.get("outside.test", "/").await.text(), "pod");
    assert_eq!(gate.get("shop.test", "/").await.status, 500);

    let pages = config_map("pages", &json!({"index.html": "soon"})).with(json!({"binaryData": {"a.bin": "AAH/"}}));
    manifests.apply([pages.clone()]);
    wait_text(&gate, "shop.test", "soon").await;
    assert_eq!(gate.get("shop.test", "/a.bin").await.body, [0, 1, 255][..]);
    manifests.apply([pages.with(json!({"metadata": {"labels": null}}))]);
    wait_status(&gate, "shop.test", 500).await;

    let tables = async || gate.metrics().await.count("wakegate_table_updates_total", &[]);
    let before = tables().await;
    manifests.apply(workload("shop", &[]));
    eventually("the edit", async || tables().await > before).await;
    let held = tokio::spawn(gate.get("shop.test", "/"));
    gate.wait_in_flight("shop", 1).await;
    manifests.apply(workload("shop", &[pod.address()]));
    assert_eq!(held.await.unwrap().text(), "pod");
    assert_eq!(tables().await, before + 1, "a pod's arrival needs no new table");
}

#[tokio::test]
async fn namespaces_are_selected_as_in_a_cluster() {
    let manifests = Manifests::new(["a", "b", "c"].map(|name| answering(name).in_namespace(name)));
    let launch = Wakegate::interceptor().manifests(&manifests).env("KEDA_HTTP_WATCH_NAMESPACE", "a,b");
    let gate = launch.env("WAKEGATE_IGNORE_NAMESPACES", "b").start().await;
    assert_eq!(gate.queue().await.as_object().unwrap().keys().collect::<Vec<_>>(), ["a/a"]);
}

#[tokio::test]
async fn a_file_that_is_being_written_over_keeps_its_routes() {
    let manifests = Manifests::new([]);
    let path = manifests.write("rendered.yaml", as_yaml("old"));
    let gate = Wakegate::interceptor().manifests(&manifests).start().await;

    // As `helm template > rendered.yaml` does, for as long as helm takes.
    let mut file = fs::File::create(path).unwrap();
    let reload = gate.wait_log(&["manifests reloaded"]);
    assert!(tokio::time::timeout(Duration::from_millis(400), reload).await.is_err());
    assert_eq!(gate.get("old.test", "/").await.text(), "old");

    file.write_all(as_yaml("new").as_bytes()).unwrap();
    wait_text(&gate, "new.test", "new").await;
}
