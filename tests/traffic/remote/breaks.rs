//! A link that breaks, and a peer that is away, slow, or being replaced.

use std::future::pending;
use std::io::ErrorKind;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use http_body_util::BodyExt;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;

use super::pair::{COUNTS, Pair, assert_echoes};
use crate::sockets::{assert_is_reset, echo, read_all};
use crate::support::{
    Call, Connection, Object, Pod, RawClient, WEST, endpoint_slice, eventually, fetch, noise, remote_service, route,
    service, soon, workload,
};

#[tokio::test]
async fn a_cut_is_never_taken_for_an_end_and_callers_are_held_until_the_link_is_back() {
    let pod = Pod::start("shop");
    let pair = Pair::start(&[pod.address()]).await;
    let (_upload, response) = pair.open_stream().await;
    let mut raw = RawClient::send(pair.raw, "GET /wait HTTP/1.1\r\nHost: shop\r\n\r\n").await;
    let [safe, unsafe_] =
        ["GET", "POST"].map(|method| tokio::spawn(Call::new(method, "shop", "/wait").send(pair.http)));
    pod.wait_requests(4).await;

    pair.wire.cut();
    assert!(response.collect().await.is_err());
    assert_eq!(read_all(&mut raw.stream).await.1, Some(ErrorKind::ConnectionReset));
    let lost = unsafe_.await.unwrap();
    assert_eq!((lost.status, lost.text()), (502, "the connection to the app's cluster ended without a response\n"));
    pair.west.wait_idle().await;

    let newcomer = tokio::spawn(Call::post("shop", "/", "order").send(pair.http));
    let mut raw = RawClient::send(pair.raw, "GET / HTTP/1.1\r\nHost: shop\r\n\r\n").await;
    pair.east.wait_in_flight(COUNTS, 3).await;
    let before = pair.wire.turned_away();
    eventually("some attempts", async || pair.wire.turned_away() >= before + 3).await;
    pod.release();
    pair.wire.lead_to(pair.west.address("peer"));
    assert_eq!((safe.await.unwrap().status, newcomer.await.unwrap().status, raw.read_status().await), (200, 200, 200));
    assert_eq!(pod.requests().iter().filter(|seen| seen.method == "POST" && seen.target == "/wait").count(), 1);
}

#[tokio::test]
async fn a_long_break_ends_in_a_clear_error_or_the_fallback_and_harms_nothing_else() {
    let (near, far) = (Pod::start("near"), Pod::start("far"));
    let pair = Pair::start(&[far.address()]).await;
    let fallback = json!({"coldStart": {"fallback": {"service": {"name": "near", "port": 80}}}});
    pair.east_objects.apply(workload("near", &[near.address()]).into_iter().chain([route("shop").spec(fallback)]));
    pair.east.wait_route("default/shop").await;

    pair.wire.cut();
    let (refused, fallen_back, ()) =
        tokio::join!(pair.get("/"), pair.east.get("shop.test", "/"), assert_is_reset(pair.raw));
    assert_eq!((refused.status, refused.text()), (503, "the app's cluster cannot be reached\n"));
    assert!(refused.header("proxy-status").unwrap().contains("destination_unavailable"));
    assert_eq!(fallen_back.text(), "near");
    pair.until_failure("shop", "Unreachable").await;
    assert_eq!(pair.east.metrics().await.value("wakegate_remote_service_up", &[]), Some(0.0));
    assert_eq!(fetch(pair.east.admin(), "/readyz").await.status, 200);

    pair.wire.lead_to(pair.west.address("peer"));
    pair.until_open().await;
    eventually("a reply", async || pair.get("/").await.text() == "far").await;
}

#[tokio::test]
async fn a_link_that_falls_silent_is_replaced_and_then_cut_on_both_sides() {
    let pod = echo();
    let pair = Pair::launch(&[pod.address()], |launch| launch.env("WAKEGATE_WORKERS", "1")).await;
    let mut old = pair.session().await;
    pair.wire.silence();
    let mut new = pair.session().await;
    assert_eq!(read_all(&mut old.stream).await.1, Some(ErrorKind::ConnectionReset));
    pair.west.wait_in_flight(COUNTS, 1).await;
    assert_echoes(&mut new).await;
}

#[tokio::test]
async fn no_request_takes_a_kept_tunnel_on_a_link_that_has_been_replaced() {
    let pod = Pod::start("shop");
    let pair = Pair::launch(&[pod.address()], |launch| launch.env("WAKEGATE_WORKERS", "1")).await;
    let ask_both = async || {
        let over_http2 = Connection::h2c(pair.grpc).await.send(Call::post("shop", "/", "order")).await;
        (over_http2.status, pair.get("/").await.status)
    };
    assert_eq!(ask_both().await, (200, 200));
    pair.wire.silence();
    assert_eq!(RawClient::send(pair.raw, "GET / HTTP/1.1\r\nHost: shop\r\n\r\n").await.read_status().await, 200);
    assert_eq!(ask_both().await, (200, 200));
    assert!(pair.east.logs_with(&["stopped answering"]).is_empty());
}

#[tokio::test]
async fn an_importer_that_stops_first_delivers_what_is_on_its_way() {
    let (sender, mut accepted) = mpsc::unbounded_channel();
    let pod = Pod::raw(move |stream| std::future::ready(_ = sender.send(stream)));
    let pair = Pair::start(&[pod.address()]).await;
    let (mut client, mut server) = (pair.connect().await, soon("the pod's side", accepted.recv()).await.unwrap());
    server.shutdown().await.unwrap();
    assert_eq!(read_all(&mut client).await, (Vec::new(), None));

    pair.wire.set_paused(true);
    let sent = noise(48 << 10);
    client.write_all(&sent).await.unwrap();
    client.shutdown().await.unwrap();
    pair.east.wait_idle().await;
    pair.east.terminate();
    pair.east.wait_log(&["waiting for peers"]).await;
    pair.wire.set_paused(false);
    let (received, error) = read_all(&mut server).await;
    assert!(error.is_none() && received == sent, "{error:?} after {} bytes", received.len());
    assert!(pair.east.exit().await.success());
}

#[tokio::test]
async fn each_wrong_peer_is_named_and_affects_only_its_own_service() {
    let pod = Pod::start("shop");
    let pair = Pair::start(&[pod.address()]).await;
    let (mute, plain) = (Pod::raw(async |_stream| pending().await), Pod::start("plain"));
    let config = pair.authority.issue(&[WEST]).server_config(&["h2"], None);
    let other = Pod::builder().tls(config).serve(async |_| crate::support::respond(404, ""));
    let at = |name, peer| remote_service(name, pair.wire.address()).spec(json!({"peer": peer}));
    pair.east_objects.apply([
        remote_service("mute", mute.address()),
        remote_service("plain", plain.address()),
        remote_service("other", other.address()),
        remote_service("own", pair.east.admin()),
        at("secretless", json!({"secretName": "none"})),
        at("misnamed", json!({"serverName": "south.test"})),
        service("mute"),
        endpoint_slice("mute", &[]),
        route("mute"),
    ]);
    pair.east.wait_route("default/mute").await;
    let _waiting = RawClient::send(pair.east.proxy(), "GET / HTTP/1.1\r\nHost: mute.test\r\n\r\n").await;
    pair.east.wait_in_flight("mute", 1).await;
    assert_eq!((pair.get("/").await.status, fetch(pair.east.admin(), "/readyz").await.status), (200, 200));
    for (name, reason, part) in [
        ("plain", "NotAPeer", "TLS to the peer's address failed"),
        ("other", "NotAPeer", "is not the peer port of a wakegate"),
        ("own", "AddressProhibited", "one of wakegate's own ports"),
        ("secretless", "SecretUnusable", "Secret \"none\" does not exist"),
        ("misnamed", "UntrustedPeer", "south.test"),
        ("mute", "Unreachable", "did not answer within 5s"),
    ] {
        let message = pair.until_failure(name, reason).await;
        assert!(message.contains(part), "{name}: {message}");
    }
}

#[tokio::test]
async fn a_rollout_of_the_exporter_loses_no_request_and_waits_for_an_open_one() {
    let pod = Pod::start("shop");
    let pair = Pair::start(&[pod.address()]).await;
    let slow = tokio::spawn(Call::post("shop", "/wait", "").send(pair.http));
    pod.wait_requests(1).await;
    let (successor, sent) = (pair.another_west().await, AtomicUsize::new(0));
    let load = |mut client: Connection| {
        let sent = &sent;
        async move {
            loop {
                let reply = client.send(Call::post("shop", "/", "order")).await;
                assert_eq!(reply.status, 200, "{}", reply.text());
                sent.fetch_add(1, SeqCst);
            }
        }
    };
    let until_more = async || {
        let before = sent.load(SeqCst);
        eventually("more requests", async || sent.load(SeqCst) > before + 20).await;
    };
    let roll_out = async {
        until_more().await;
        // The load balancer hears of it only after the old replica has closed its port.
        pair.west.terminate();
        pair.west.wait_log(&["draining"]).await;
        pair.wire.lead_to(successor.address("peer"));
        until_more().await;
        pod.release();
        assert_eq!(slow.await.unwrap().status, 200);
        assert!(pair.west.exit().await.success());
        until_more().await;
    };
    let (http1, http2) = (Connection::http1(pair.http).await, Connection::h2c(pair.grpc).await);
    tokio::select! {
        () = load(http1) => {}
        () = load(http2) => {}
        () = roll_out => {}
    }
    assert_eq!(pair.west.logs_with(&["drained"]).len(), 1);
}
