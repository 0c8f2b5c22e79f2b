//! What is exported, and to whom.

use std::io::ErrorKind;

use serde_json::json;

use super::pair::{COUNTS, Pair, assert_echoes, pods};
use crate::sockets::{assert_is_reset, echo, read_all};
use crate::support::{
    Call, EAST, Manifests, Object, Pod, Wakegate, eventually, export, external_name, fetch, remote_service, route,
    selecting_service, service,
};

const NOT_EXPORTED: &str = "the app's cluster does not export it to this one\n";

#[tokio::test]
async fn withdrawing_an_export_closes_its_streams_and_no_others() {
    let pod = echo();
    let pair = Pair::start(&[pod.address()]).await;
    let mut session = pair.session().await;
    pair.west_objects.apply([export("shop", EAST).spec(json!({"export": {"to": ["other.test", EAST]}})), route("new")]);
    pair.west.wait_route("default/new").await;
    assert_echoes(&mut session).await;

    pair.west_objects.apply([export("shop", "other.test")]);
    assert_eq!(read_all(&mut session.stream).await.1, Some(ErrorKind::ConnectionReset));
    eventually("the pod's side to close", async || pod.open_connections() == 0).await;
    assert_is_reset(pair.raw).await;
    let refused = pair.get("/").await;
    assert_eq!((refused.status, refused.text()), (503, NOT_EXPORTED));
    let message = pair.until_failure("shop", "NotExported").await;
    assert_eq!(message, "the peer has no Service default/shop that it exports to east.test");
    assert_eq!(pair.east.metrics().await.count("wakegate_tcp_connections_total", &[("cause", "not_exported")]), 1);

    pair.west_objects.apply([export("shop", "East.Test.")]);
    pair.until_open().await;
    pair.session().await;
}

#[tokio::test]
async fn a_withdrawal_cuts_a_response_and_sends_away_a_held_request() {
    let pod = Pod::start("shop");
    let pair = Pair::start(&[pod.address()]).await;
    let (_upload, response) = pair.open_stream().await;
    pair.west_objects.apply([pods(&[])]);
    let status = async || fetch(pair.west.admin(), "/status.json").await.json();
    eventually("the app to sleep", async || status().await["routes"][0]["readyPods"] == 0).await;

    let (held, ()) = tokio::join!(pair.get("/"), async {
        pair.west.wait_in_flight(COUNTS, 2).await;
        pair.west_objects.delete(&export("shop", EAST));
    });
    assert_eq!(held.status, 503, "{}", held.text());
    assert!(http_body_util::BodyExt::collect(response).await.is_err());
}

#[tokio::test]
async fn the_services_own_access_rules_apply_to_a_peers_address_and_the_check_says_so() {
    let pod = Pod::start("shop");
    let pair = Pair::launch(&[pod.address()], |launch| launch.env("WAKEGATE_TRUSTED_PROXIES", "127.0.0.0/8")).await;
    pair.west_objects.apply([export("shop", EAST).spec(json!({"allowCIDRs": ["192.0.2.0/24"]})), route("shop")]);
    eventually("the refusal", async || pair.until_open().await["refusal"] == "this address is not allowed").await;
    assert_eq!(pair.get("/").await.status, 403);
    let forged = Call::new("GET", "shop", "/").header("x-forwarded-for", "192.0.2.1");
    assert_eq!(forged.send(pair.http).await.status, 403);
    assert_is_reset(pair.raw).await;
    assert_eq!(pod.connections(), 0);
    pair.west.wait_route("default/shop").await;
    assert_eq!(pair.west.get("shop.test", "/").await.status, 200, "a local route of the same name stays open");
}

#[tokio::test]
async fn an_imported_service_cannot_be_exported_again() {
    let pair = Pair::start(&[]).await;
    // West takes its own peer port for another cluster's, which would make the shortest of loops.
    let blank = service("shop").spec(json!({"ports": [{"name": "http", "port": 80, "nodePort": 0}]}));
    pair.west_objects.apply([blank, remote_service("shop", pair.wire.address())]);
    pair.until_failure("shop", "NotExported").await;
    assert_eq!(pair.get("/").await.text(), NOT_EXPORTED);
    pair.west.wait_log(&["NotExportable", "only a Service that selects pods of this cluster"]).await;
}

#[tokio::test]
async fn check_names_what_is_wrong_with_an_export_or_an_import() {
    let peer = "192.0.2.1:15443".parse().unwrap();
    let good = Manifests::new([remote_service("far", peer), route("far"), selecting_service("db"), export("db", EAST)]);
    let checked = Wakegate::command(["check"]).arg(good.path()).run().await.success();
    assert!(checked.ends_with("checked 2 routes, 1 RemoteService and 1 policy: 0 errors, 1 warning\n"), "{checked}");

    let on_route = json!({"targetRefs": [{"kind": "InterceptorRoute", "name": "far"}]});
    let at = |address: &str| remote_service("a", peer).spec(json!({"peer": {"address": address}}));
    for (objects, cause) in [
        (vec![export("db", "*.test")], "spec.export.to[0]: wildcards are not supported"),
        (vec![export("db", "CN=east")], "spec.export.to[0]: expected a DNS name, or a URI"),
        (vec![export("db", EAST).spec(on_route)], "spec.export has no effect on InterceptorRoute \"far\""),
        (vec![external_name("alias", "db.test"), export("alias", EAST)], "Service \"alias\" is not exported"),
        (vec![remote_service("db", peer)], "Service \"db\" exists and does not belong to this RemoteService"),
        (vec![remote_service("a.b", peer)], "metadata.name: it is also the local Service's name"),
        (vec![at("west.test")], "spec.peer.address: "),
        (vec![at("west.test:99999")], "spec.peer.address: expected HOST:PORT"),
        (vec![at("west.test:1").spec(json!({"peer": {"secret": "west"}}))], "spec.peer.secret: unknown field"),
    ] {
        let bad = Manifests::new([remote_service("far", peer), route("far"), selecting_service("db")]);
        bad.apply(objects);
        let output = Wakegate::command(["check"]).arg(bad.path()).run().await;
        assert!(output.code == Some(1) && output.stdout.contains(cause), "{cause}: {}", output.stdout);
    }
}
