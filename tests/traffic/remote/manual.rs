//! The commands and objects of `docs/clusters.md`, as a reader would use them.

use std::fs;

use serde_json::{Value, json};

use crate::support::{
    Manifests, Object, Output, Pod, Tool, Wakegate, endpoint_slice, repository, route, selecting_service, service, yaml,
};

fn blocks<'p>(page: &'p str, language: &str) -> Vec<&'p str> {
    page.split(&format!("```{language}\n")).skip(1).filter_map(|rest| rest.split("```").next()).collect()
}

#[tokio::test]
async fn the_manuals_certificates_and_objects_carry_a_request() {
    let (page, folder) = (fs::read_to_string(repository("docs/clusters.md")).unwrap(), tempfile::tempdir().unwrap());
    let script = blocks(&page, "sh").into_iter().find(|block| block.contains("openssl req")).unwrap();
    let [shell, _openssl] = ["sh", "openssl"].map(Tool::new);
    Output::of(shell.command().current_dir(folder.path()).args(["-ec", script])).await.success();
    let objects: Vec<Value> = blocks(&page, "yaml").into_iter().flat_map(yaml).collect();
    let first = |kind| objects.iter().find(|object| object["kind"] == kind).unwrap().clone();

    let pod = Pod::start("shop");
    let app = [selecting_service("shop"), endpoint_slice("shop", &[pod.address()])].map(|it| it.in_namespace("prod"));
    let west_objects = Manifests::new(app.into_iter().chain([first("RoutePolicy")]));
    let west = Wakegate::interceptor().manifests(&west_objects).env("WAKEGATE_PEER_PORT", "0");
    let west = west.env("WAKEGATE_PEER_TLS_DIR", folder.path().join("west")).start().await;

    let read = |name: &'static str| (name, fs::read_to_string(folder.path().join("east").join(name)).unwrap());
    let files: Value = ["tls.crt", "tls.key", "ca.crt"].map(read).into_iter().collect();
    let (remote, blank) = (first("RemoteService"), json!({"ports": [{"name": "http", "port": 80, "nodePort": 0}]}));
    let name = remote["spec"]["peer"]["address"].as_str().unwrap().split(':').next().unwrap().to_owned();
    let east_objects = Manifests::new([
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": remote["spec"]["peer"]["secretName"]}, "stringData": files}),
        remote.spec(json!({"peer": {"address": west.address("peer").to_string(), "serverName": name}})),
        service("shop").spec(blank),
        route("shop"),
    ]);
    let east = Wakegate::interceptor().manifests(&east_objects).arg("--remote-services").start().await;
    assert_eq!(east.get("shop.test", "/").await.text(), "shop");
}
