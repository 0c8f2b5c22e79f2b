//! Two clusters, each with its own API server and its own release. West exports, and East imports.

use std::io::ErrorKind;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;

use crate::load::{Load, Losses, request};
use crate::programs::Postgres;
use crate::rig::{Rig, adopted, app, our_slice};
use crate::support::{
    Authority, Call, EAST, Object, RawClient, Tool, WEST, Wakegate, Wire, endpoint_slice, eventually, export, fetch,
    peer_secret, remote_service, selecting_service, service, soon, with_two_clusters, write_peer_files,
};

struct World<'c> {
    west: Rig<'c>,
    east: Rig<'c>,
    wire: Wire,
    authority: Authority,
}

/// Both releases can export and import. Their peer ports have the same certificate, which only saves the test a name.
fn with_world(test: impl AsyncFnOnce(&World<'_>)) {
    with_two_clusters(async |west, east| {
        let (authority, files) = (Authority::new("peers"), tempfile::tempdir().unwrap());
        write_peer_files(files.path(), &authority.issue(&[WEST]), &authority);
        let values = format!(
            "remoteServices.enabled=true,peerPort.enabled=true,peerPort.secretName=peer,\
             interceptor.extraEnv[0].name=WAKEGATE_PEER_TLS_DIR,interceptor.extraEnv[0].value={}",
            files.path().display()
        );
        let (west, east) = tokio::join!(Box::pin(Rig::start(west, &values)), Box::pin(Rig::start(east, &values)));
        east.cluster.apply([peer_secret(&authority.issue(&[EAST]), &authority)]).await;
        let wire = Wire::to(west.release.interceptor.address("peer"));
        Box::pin(test(&World { west, east, wire, authority })).await;
    });
}

impl World<'_> {
    fn remote(&self, name: &str) -> Value {
        remote_service(name, self.wire.address())
    }

    /// Exports a Service of West's, imports it, and waits until it can be called in East.
    async fn import(&self, name: &str) {
        self.west.cluster.apply([export(name, EAST)]).await;
        self.east.cluster.apply([self.remote(name)]).await;
        self.until(name, "Ready", "Reconciled").await;
        eventually("East's endpoints", async || self.east.proxy.pick(name)).await;
    }

    /// Waits until a condition of one of East's RemoteServices has this reason, and returns the whole status.
    async fn until(&self, name: &str, condition: &str, reason: &str) -> Value {
        until(&self.east, &self.remote(name), condition, reason).await
    }

    async fn get(&self, name: &str) -> crate::support::Reply {
        fetch(self.east.proxy.pick(name).unwrap(), "/").await
    }
}

async fn until(rig: &Rig<'_>, object: &Value, condition: &str, reason: &str) -> Value {
    eventually(&format!("{condition} of {} to have the reason {reason}", object["metadata"]["name"]), async || {
        let status = rig.cluster.get(object).await.unwrap()["status"].take();
        let has_it =
            status["conditions"].as_array()?.iter().any(|it| it["type"] == condition && it["reason"] == reason);
        has_it.then_some(status)
    })
    .await
}

fn summary(status: &Value) -> Vec<String> {
    let each = |it: &Value| format!("{}={}", it["type"].as_str().unwrap(), it["status"].as_str().unwrap());
    status["conditions"].as_array().unwrap().iter().map(each).collect()
}

#[test]
fn callers_in_one_cluster_wake_apps_in_the_other() {
    with_world(async |world| {
        tokio::join!(Box::pin(a_request(world)), Box::pin(a_psql_session(world)), Box::pin(a_name_clash(world)));
        tokio::join!(Box::pin(the_local_service_follows(world)), Box::pin(no_loop_and_no_local_address(world)));
    });
}

async fn a_request(world @ World { west, east, .. }: &World<'_>) {
    west.deploy_asleep(app("shop", 0), adopted("shop")).await;
    east.cluster.apply([world.remote("shop")]).await;
    let status = world.until("shop", "Ready", "NotExported").await;
    let unexported = ["Ready=False", "PeerReady=True", "Exported=False", "PortsAllocated=Unknown"];
    assert_eq!(summary(&status)[..4], unexported);
    assert_eq!(east.cluster.get(&service("shop")).await, None);

    world.import("shop").await;
    let names = ["Ready", "PeerReady", "Exported", "PortsAllocated", "EndpointsSynced", "PathReachable"];
    assert_eq!(summary(&world.until("shop", "Ready", "Reconciled").await), names.map(|name| format!("{name}=True")));
    let listed = east.cluster.run(&Tool::new("kubectl"), &["get", "remoteservice", "shop"]).await.success();
    let words = listed.split_whitespace().collect::<Vec<_>>().join(" ");
    let row = format!("shop Ready shop.default -> {} -> shop.default 80 Reconciled", world.wire.address());
    assert!(words.starts_with(&format!("NAME PHASE PATH PORTS REASON AGE {row}")), "{listed}");
    east.until_event("shop", "Normal", "Reconciled").await;
    until(west, &export("shop", EAST), "Ready", "Reconciled").await;

    assert!(west.kubelet.pods("shop").await.is_empty(), "a check has woken the app");
    assert_eq!(west.release.interceptor.queue().await["default/service:shop"]["RequestCount"], 0);
    let first = world.get("shop").await;
    assert_eq!((first.status, first.text(), first.header("x-keda-http-cold-start")), (200, "shop", Some("true")));
}

async fn a_psql_session(world: &World<'_>) {
    let postgres = Postgres::deploy(&world.west).await;
    world.import("postgres").await;
    postgres.assert_a_query_wakes_it(&world.west, world.east.proxy.expose("postgres").await).await;
}

async fn a_name_clash(world @ World { west, east, .. }: &World<'_>) {
    west.deploy_awake("taken").await;
    let theirs = east.deploy_asleep(app("taken", 1), adopted("taken")).await;
    let before = east.cluster.get(&service("taken")).await.unwrap();
    west.cluster.apply([export("taken", EAST)]).await;
    east.cluster.apply([world.remote("taken")]).await;
    world.until("taken", "Exported", "Exported").await;
    assert_eq!(world.until("taken", "Ready", "NameClash").await["phase"], "Unavailable");
    assert_eq!(east.cluster.get(&service("taken")).await.unwrap()["spec"], before["spec"]);
    request(theirs, "taken").await.unwrap();
    assert_eq!(west.release.interceptor.queue().await["default/service:taken"]["RequestCount"], 0);

    east.cluster.delete(&service("taken")).await;
    world.until("taken", "Ready", "Reconciled").await;
    eventually("a request in West", async || {
        let Some(endpoint) = east.proxy.pick("taken") else { return false };
        let is_served = request(endpoint, "taken").await.is_ok();
        is_served && west.release.interceptor.queue().await["default/service:taken"]["RequestCount"] == 1
    })
    .await;
}

async fn the_local_service_follows(world @ World { west, east, .. }: &World<'_>) {
    let local = async || east.cluster.get(&service("shop")).await.unwrap_or_default();
    let address = local().await["spec"]["clusterIP"].take();
    let ports = json!([
        {"name": "http", "port": 80, "targetPort": "http"},
        {"name": "rpc", "port": 9000, "appProtocol": "kubernetes.io/h2c"},
    ]);
    west.cluster.patch(&service("shop"), &json!({"spec": {"ports": ports}})).await;
    let edit = json!({"metadata": {"labels": {"team": "a"}}, "spec": {"selector": {"app": "other"}}});
    east.cluster.patch(&service("shop"), &edit).await;
    let slice = async || east.cluster.get(&our_slice("shop")).await.unwrap();
    eventually("the new port", async || slice().await["ports"].as_array().unwrap().len() == 2).await;
    let now = local().await;
    assert_eq!(now["spec"]["ports"][1]["appProtocol"], "kubernetes.io/h2c");
    assert_eq!((&now["spec"]["selector"], &now["spec"]["clusterIP"]), (&Value::Null, &address));
    assert_eq!(now["metadata"]["labels"]["team"], "a");

    east.cluster.delete(&world.remote("shop")).await;
    eventually("the Service to go", async || local().await.is_null() && east.proxy.pick("shop").is_none()).await;
}

async fn no_loop_and_no_local_address(world @ World { west, east, authority, .. }: &World<'_>) {
    // West imports what East has imported from it.
    let back = remote_service("back", east.release.interceptor.address("peer"));
    let back = back.spec(json!({"service": {"name": "postgres"}}));
    east.cluster.apply([export("postgres", WEST)]).await;
    west.cluster.apply([peer_secret(&authority.issue(&[WEST]), authority), back.clone()]).await;
    until(east, &export("postgres", WEST), "Ready", "NotExportable").await;
    until(west, &back, "Exported", "NotExported").await;

    // A slice that is written by hand could name the cluster IP of an import.
    west.cluster.apply([selecting_service("detour")]).await;
    world.import("detour").await;
    west.cluster.apply([endpoint_slice("detour", &[east.proxy.pick("detour").unwrap()])]).await;
    world.until("detour", "Exported", "NotExported").await;

    east.cluster.apply([remote_service("local", west.cluster.address())]).await;
    world.until("local", "PeerReady", "AddressProhibited").await;
}

#[test]
fn a_link_outlasts_rollouts_and_says_why_it_is_broken() {
    with_world(async |world @ World { west, east, .. }| {
        west.deploy_asleep(app("shop", 1), adopted("shop")).await;
        world.import("shop").await;
        Box::pin(wrong_certificates(world)).await;
        Box::pin(a_withdrawal_and_a_cut(world)).await;

        let load = Load::start(&east.proxy, "shop");
        load.until_served_by(east.proxy.pick("shop").unwrap()).await;
        let new_west = replace(west, async |new| world.wire.lead_to(new.address("peer"))).await;
        load.until_served_by(east.proxy.pick("shop").unwrap()).await;
        let new_east =
            replace(east, async |new| drop(east.until_led_to("shop", &[&east.release.interceptor, new]).await)).await;
        load.until_served_by(east.until_led_to("shop", &[&new_east]).await[0]).await;
        assert_eq!(load.stop().await, Losses::default());
        assert!(new_west.queue().await["default/service:shop"]["RequestCount"].as_u64() > Some(0));
        world.until("shop", "Ready", "Reconciled").await;

        // An imported Service has nothing to be given back to, and must not hold up an uninstall.
        Wakegate::command(["give-back"]).env("KUBECONFIG", east.cluster.kubeconfig()).run().await.success();
    });
}

/// Starts a second replica, and stops the first once the second `takes_traffic`.
async fn replace(rig: &Rig<'_>, takes_traffic: impl AsyncFnOnce(&Wakegate)) -> Wakegate {
    let new = rig.release.another_interceptor(rig.cluster).await;
    rig.list_interceptors(&[&new]).await;
    takes_traffic(&new).await;
    rig.release.interceptor.terminate();
    assert!(rig.release.interceptor.exit().await.success());
    new
}

async fn wrong_certificates(world @ World { east, authority, .. }: &World<'_>) {
    east.cluster.apply([peer_secret(&authority.issue(&["south.test"]), authority)]).await;
    world.until("shop", "Exported", "NotExported").await;
    assert_eq!(world.get("shop").await.status, 503);

    let expired = authority.issue_until(&[EAST], Timestamp::now() - SignedDuration::from_hours(1));
    east.cluster.apply([peer_secret(&expired, authority)]).await;
    assert_eq!(world.until("shop", "Ready", "CertificateExpired").await["phase"], "Unavailable");
    east.until_event("shop", "Warning", "CertificateExpired").await;
    assert_eq!(fetch(east.release.interceptor.admin(), "/readyz").await.status, 200);

    let (held, ()) = tokio::join!(world.get("shop"), async {
        east.release.interceptor.wait_in_flight("service:shop", 1).await;
        east.cluster.apply([peer_secret(&authority.issue(&[EAST]), authority)]).await;
    });
    assert_eq!(held.text(), "shop");
    world.until("shop", "Ready", "Reconciled").await;
}

async fn a_withdrawal_and_a_cut(world @ World { west, east, wire, .. }: &World<'_>) {
    let endpoint = east.proxy.pick("shop").unwrap();
    let open_stream = async || {
        let head = "POST /echo HTTP/1.1\r\nHost: shop\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nfirst\r\n";
        let mut client = RawClient::send(endpoint, head).await;
        client.read_until("first\r\n").await;
        client
    };
    let assert_is_cut = async |mut client: RawClient| {
        let mut rest = Vec::new();
        let end = soon("the end", client.stream.read_to_end(&mut rest)).await;
        assert!(
            rest.is_empty() && end.err().is_none_or(|error| error.kind() == ErrorKind::ConnectionReset),
            "{rest:?}"
        );
    };

    let stream = open_stream().await;
    west.cluster.delete(&export("shop", EAST)).await;
    assert_is_cut(stream).await;
    world.until("shop", "Ready", "NotExported").await;
    assert_eq!(world.get("shop").await.text(), "the app's cluster does not export it to this one\n");
    world.import("shop").await;

    let stream = open_stream().await;
    wire.cut();
    assert_is_cut(stream).await;
    west.release.interceptor.wait_idle().await;
    world.until("shop", "PeerReady", "Unreachable").await;
    let (held, ()) = tokio::join!(Call::post("shop", "/", "order").send(endpoint), async {
        east.release.interceptor.wait_in_flight("service:shop", 1).await;
        wire.lead_to(west.release.interceptor.address("peer"));
    });
    assert_eq!(held.text(), "shop");
}
