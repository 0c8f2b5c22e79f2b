//! Unusual clients, pods and routes get the result that they would get from other proxies.

use std::time::Duration;

use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;

use crate::shop::{HOST, Shop, assert_own_reply};
use crate::support::{
    Call, Connection, Object, Pod, RawClient, endpoint_slice, eventually, external_name, read_head, respond, route,
    service, soon,
};

#[tokio::test]
async fn a_route_that_leads_back_to_the_proxy_gets_508_on_the_second_lap() {
    let shop = Shop::start(&[]).await;
    shop.scale(&[shop.proxy()]).await;
    assert_own_reply(&shop.visit("/").await, 508);
    assert_eq!(shop.counts().await["RequestCount"], 1);
}

#[tokio::test]
async fn an_app_may_call_another_url_of_its_own_with_its_requests_headers() {
    let shop = Shop::start(&[]).await;
    let proxy = shop.proxy();
    let pod = Pod::serve(move |request| async move {
        let via =
            request.headers().get_all("via").iter().map(|hop| hop.to_str().unwrap()).collect::<Vec<_>>().join(", ");
        match request.uri().path() {
            "/api" => respond(200, via),
            _ => respond(200, Call::get(HOST, "/api").header("via", &via).send(proxy).await.body),
        }
    });
    shop.scale(&[pod.address()]).await;
    assert_eq!(shop.visit("/page").await.text().matches("1.1 wakegate-").count(), 2);
}

#[tokio::test]
async fn a_missing_service_or_port_gets_503_with_its_cause_unless_it_comes_in_time() {
    let pod = Pod::start("a");
    let to = |name: &str, target| route(name).spec(json!({"target": target}));
    let shop = Shop::with_objects([
        service("shop"),
        endpoint_slice("shop", &[pod.address()]),
        route("missing"),
        route("late"),
        to("number", json!({"service": "shop", "port": 81})),
        to("name", json!({"service": "shop", "port": null, "portName": "other"})),
        route("rescued").spec(json!({"coldStart": {"fallback": {"service": {"name": "shop", "port": 80}}}})),
    ])
    .await;
    let [missing, number, name, rescued, late] = ["missing", "number", "name", "rescued", "late"]
        .map(|name| tokio::spawn(shop.get(&format!("{name}.test"), "/")));
    shop.wait_in_flight("late", 1).await;
    shop.manifests.apply([service("late"), endpoint_slice("late", &[pod.address()])]);
    for (reply, cause) in [(missing, "does not exist"), (number, "no such port"), (name, "no such port")] {
        let reply = reply.await.unwrap();
        assert_own_reply(&reply, 503);
        assert!(reply.text().contains(cause), "{reply:?}");
    }
    assert_eq!([rescued.await.unwrap().text(), late.await.unwrap().text()], ["a", "a"]);
}

#[tokio::test]
async fn services_that_are_only_a_name_are_dialled_at_their_target_port() {
    for is_direct in ["true", "false"] {
        let pod = Pod::start("a");
        let ports = json!({"ports": [{"name": "http", "port": 80, "targetPort": pod.address().port()}]});
        let objects = [
            external_name("outside", &pod.address().ip().to_string()).spec(ports.clone()),
            route("outside"),
            service("headless").spec(ports).spec(json!({"clusterIP": "None"})),
            endpoint_slice("headless", &[pod.address()]),
            route("headless"),
        ];
        let launch = crate::support::Wakegate::interceptor().env("KEDA_HTTP_DIRECT_POD_ROUTING", is_direct);
        let shop = Shop::launch(launch, objects).await;
        for host in ["outside.test", "headless.test"] {
            assert_eq!(shop.get(host, "/").await.text(), "a", "{host}, direct: {is_direct}");
        }
    }
}

#[tokio::test]
async fn quotes_and_latin1_in_a_target_are_served() {
    let pod = Pod::start("a");
    let shop = Shop::start(&[pod.address()]).await;
    let mut client = RawClient::connect(shop.proxy()).await;
    for (target, seen) in [(&br#"/?q={"a":1}"#[..], "/?q={%22a%22:1}"), (b"/caf\xe9?<\xe9>", "/caf%E9?%3C%E9%3E")] {
        let body = "GET /?\"<>";
        let rest = format!(" HTTP/1.1\r\nHost: shop.test\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        client.write([b"POST ", target, rest.as_bytes()].concat()).await;
        assert!(client.read_until("\r\n\r\na").await.starts_with("HTTP/1.1 200"));
        assert_eq!(pod.last_request().target, seen);
    }
}

#[tokio::test]
async fn header_names_are_spelled_as_go_spells_them() {
    let (heads, mut seen) = mpsc::unbounded_channel();
    let pod = Pod::raw(move |mut stream| {
        let heads = heads.clone();
        async move {
            heads.send(read_head(&mut stream).await.unwrap()).unwrap();
            stream.write_all(b"HTTP/1.1 204 No Content\r\nx-rate-limit: 1\r\n\r\n").await.unwrap();
        }
    });
    let shop = Shop::start(&[pod.address()]).await;
    let mut client = RawClient::send(shop.proxy(), "GET / HTTP/1.1\r\nHost: shop.test\r\nX-API-key: k\r\n\r\n").await;
    assert!(client.read_head().await.contains("\r\nX-Rate-Limit: 1\r\n"));
    assert!(seen.recv().await.unwrap().contains("\r\nX-Api-Key: k\r\n"));
}

#[tokio::test]
async fn a_malformed_request_is_counted_and_logged() {
    let shop = Shop::with_env(&[], &[("KEDA_HTTP_LOG_REQUESTS", "true")]).await;
    assert_eq!(RawClient::send(shop.proxy(), "GET /a b c\r\n\r\n").await.read_status().await, 400);
    shop.wait_log(&["malformed_request", "127.0.0.1"]).await;
    assert_eq!(shop.metrics().await.count("wakegate_proxy_errors_total", &[("cause", "malformed_request")]), 1);
}

#[tokio::test]
async fn a_grpc_call_that_times_out_is_unavailable_only_if_no_pod_saw_it() {
    let pod = Pod::start("a");
    let call = || Call::post(HOST, "/wait", "").header("content-type", "application/grpc");
    for (pods, timeout, status) in
        [(&[][..], "readiness", "14"), (&[], "request", "14"), (&[pod.address()], "request", "4")]
    {
        let shop = Shop::with_route(pods, json!({"timeouts": {timeout: "1s"}})).await;
        let reply = Connection::h2c(shop.proxy()).await.send(call()).await;
        assert_eq!(reply.header("grpc-status"), Some(status), "{timeout}, {pods:?}");
    }
}

#[tokio::test]
async fn a_tunnel_that_its_pod_has_closed_ends_although_the_client_keeps_sending() {
    for (protocol, keeps_reading) in [("websocket", true), ("websocket", false), ("own", false)] {
        let pod = Pod::raw(move |mut stream| async move {
            read_head(&mut stream).await;
            let switched = format!("HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: {protocol}\r\n\r\n");
            stream.write_all(switched.as_bytes()).await.unwrap();
            stream.shutdown().await.unwrap();
            if keeps_reading {
                let _ = tokio::io::copy(&mut stream, &mut tokio::io::sink()).await;
            }
        });
        let shop = Shop::start(&[pod.address()]).await;
        let upgrade =
            format!("GET / HTTP/1.1\r\nHost: shop.test\r\nConnection: upgrade\r\nUpgrade: {protocol}\r\n\r\n");
        let mut client = RawClient::send(shop.proxy(), upgrade).await;
        assert_eq!(client.read_status().await, 101);
        let mut pings = tokio::time::interval(Duration::from_millis(200));
        eventually("the tunnel to end", async || {
            soon("the next ping", pings.tick()).await;
            client.write("ping").await;
            shop.in_flight("shop").await == 0
        })
        .await;
    }
}

#[tokio::test]
async fn routes_to_one_service_share_its_wake_and_keep_their_own_counts() {
    let (pod, shop) = (Pod::start("a"), Shop::start(&[]).await);
    shop.apply([route("twin").spec(json!({"target": {"service": "shop"}}))]).await;
    let held = shop.begin(Call::get(HOST, "/first")).await;
    let routes = async || crate::support::fetch(shop.admin(), "/status.json").await.json()["routes"].clone();
    let twin =
        async || routes().await.as_array().unwrap().iter().find(|route| route["name"] == "twin").unwrap().clone();
    eventually("the twin to be waking", async || twin().await["state"] == "waking").await;
    shop.scale(&[pod.address()]).await;
    assert_eq!(held.await.unwrap().status, 200);
    let twin = twin().await;
    assert_eq!((&twin["wakes"][0]["path"], &twin["requests"]), (&json!("/first"), &json!(0)));
}
