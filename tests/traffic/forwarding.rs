//! Where a request goes, and what it looks like when it gets there.

use std::time::Duration;

use http::Response;
use serde_json::json;
use tokio::io::AsyncWriteExt;

use crate::shop::{COLD_START, HOST, Shop, shop};
use crate::support::{
    Call, Connection, Object, Pod, RawClient, Wakegate, add_host, endpoint_slice, eventually_within, external_name,
    full, isolated, pod_address, read_head, route, service,
};

#[tokio::test]
async fn the_target_and_host_arrive_byte_for_byte() {
    let pod = Pod::start("a");
    let shop = Shop::start(&[pod.address()]).await;
    for target in ["/x/a%2fb", "/x/a%2Fb;v=1?q=%zz&&r=a+b", "/x/../y//z/.", "/?", "/%7Euser/[1]|{2}"] {
        assert_eq!(shop.get("Shop.Test:8080", target).await.status, 200);
        let seen = pod.last_request();
        assert_eq!(seen.target, target);
        assert_eq!(seen.host, "Shop.Test:8080");
    }
    shop.send(Call::new("PROPFIND", HOST, "/")).await;
    assert_eq!(pod.last_request().method, "PROPFIND");
}

#[tokio::test]
async fn forwarding_headers_are_set_kept_or_appended_to() {
    let pod = Pod::start("a");
    let shop = Shop::start(&[pod.address()]).await;
    shop.visit("/").await;
    let seen = pod.last_request();
    assert_eq!(seen.header("x-forwarded-for"), Some("127.0.0.1"));
    assert_eq!(seen.header("x-forwarded-host"), Some(HOST));
    assert_eq!(seen.header("x-forwarded-proto"), Some("http"));

    let relayed = Call::get(HOST, "/")
        .header("x-forwarded-for", "192.0.2.1")
        .header("x-forwarded-for", "192.0.2.2")
        .header("x-forwarded-host", "public.example")
        .header("x-forwarded-proto", "https")
        .header("forwarded", "for=192.0.2.1");
    shop.send(relayed).await;
    let seen = pod.last_request();
    let chain = "192.0.2.1, 192.0.2.2, 127.0.0.1";
    assert_eq!(seen.header("x-forwarded-for"), Some(chain));
    assert_eq!(seen.header("x-forwarded-host"), Some("public.example"));
    assert_eq!(seen.header("x-forwarded-proto"), Some("https"));
    assert_eq!(seen.header("forwarded"), None);
}

#[tokio::test]
async fn hop_by_hop_headers_stop_at_the_proxy_and_others_pass_in_order() {
    let pod = Pod::serve(async |_| {
        Response::builder()
            .header("connection", "x-hop")
            .header("x-hop", "1")
            .header("keep-alive", "timeout=5")
            .header("set-cookie", "a=1")
            .header("set-cookie", "b=2")
            .header(COLD_START, "forged")
            .body(full("ok"))
            .unwrap()
    });
    let shop = Shop::start(&[pod.address()]).await;
    let hops = [
        ("x-hop", "1"),
        ("keep-alive", "300"),
        ("proxy-connection", "keep-alive"),
        ("proxy-authorization", "Basic eDp5"),
        ("te", "gzip"),
        ("upgrade", "unasked"),
    ];
    // A client must not be able to strip what the proxy itself adds or needs.
    let call = Call::get(HOST, "/")
        .header("connection", "X-Hop, x-forwarded-for, host")
        .header("accept", "a/b")
        .header("accept", "c/d");
    let call = hops.iter().fold(call, |call, (n, v)| call.header(n, v));
    let reply = shop.send(call).await;

    let seen = pod.last_request();
    for (name, _) in hops {
        assert_eq!(seen.header(name), None, "{name}");
    }
    assert_eq!(seen.host, HOST);
    assert_eq!(seen.header("x-forwarded-for"), Some("127.0.0.1"));
    assert!(seen.headers.get_all("accept").iter().eq(["a/b", "c/d"]));
    assert_eq!(reply.header("x-hop"), None);
    assert_eq!(reply.header("keep-alive"), None);
    assert!(reply.headers.get_all("set-cookie").iter().eq(["a=1", "b=2"]));
    assert!(reply.headers.get_all(COLD_START).iter().eq(["false"]));
}

#[tokio::test]
async fn a_request_without_a_body_does_not_gain_one() {
    let pod = Pod::start("a");
    let shop = Shop::start(&[pod.address()]).await;
    for http2 in [false, true] {
        let mut client = Connection::plain(shop.proxy(), http2).await.unwrap();
        client.send(Call::get(HOST, "/")).await;
        assert_eq!(pod.last_request().header("transfer-encoding"), None);
        assert_eq!(pod.last_request().header("content-length"), None);
        client.send(Call::post(HOST, "/", "abc")).await;
        assert_eq!(pod.last_request().header("content-length"), Some("3"));
    }
}

#[tokio::test]
async fn http2_cookies_are_joined_for_an_http1_backend() {
    let pod = Pod::start("a");
    let shop = Shop::start(&[pod.address()]).await;
    let call = Call::get(HOST, "/").header("cookie", "a=1").header("cookie", "b=2");
    Connection::h2c(shop.proxy()).await.send(call).await;
    let seen = pod.last_request();
    assert!(seen.headers.get_all("cookie").iter().eq(["a=1; b=2"]));
    assert_eq!(seen.header("host"), Some(HOST));
}

#[tokio::test]
async fn an_http10_backend_that_ends_its_body_by_closing_is_relayed_whole() {
    let pod = Pod::raw(async |mut stream| {
        read_head(&mut stream).await;
        let _ = stream.write_all(b"HTTP/1.0 200 OK\r\n\r\nold").await;
    });
    let shop = Shop::start(&[pod.address()]).await;
    let mut client = Connection::http1(shop.proxy()).await;
    for _ in 0..2 {
        let reply = client.send(Call::get(HOST, "/")).await;
        assert_eq!(reply.text(), "old");
        assert_eq!(reply.version, http::Version::HTTP_11);
    }
}

#[tokio::test]
async fn clients_share_pooled_backend_connections() {
    let pod = Pod::start("a");
    let shop = Shop::with_one_worker(&[pod.address()]).await;
    for _ in 0..20 {
        assert_eq!(shop.send(Call::post(HOST, "/", "x")).await.status, 200);
        let closing = "GET / HTTP/1.1\r\nHost: shop.test\r\nConnection: close\r\n\r\n";
        let mut client = RawClient::send(shop.proxy(), closing).await;
        assert!(client.read_to_end().await.ends_with("\r\n\r\na"));
    }
    // The next request may overtake a connection on its way back to the pool.
    assert!(pod.connections() <= 2, "{}", pod.connections());
}

#[tokio::test]
async fn a_busy_pod_is_passed_over_for_an_idle_one() {
    let (busy, idle) = (Pod::start("busy"), Pod::start("idle"));
    let shop = Shop::with_one_worker(&[busy.address()]).await;
    for _ in 0..3 {
        shop.begin(Call::get(HOST, "/wait")).await;
    }
    busy.wait_requests(3).await;
    shop.scale(&[busy.address(), idle.address()]).await;
    for _ in 0..20 {
        assert_eq!(shop.visit("/").await.text(), "idle");
    }
}

#[tokio::test]
async fn only_ready_endpoints_of_the_right_port_are_used() {
    let (unready, plain) = (Pod::start("unready"), Pod::start("plain"));
    let slice = endpoint_slice("shop", &[]).with(json!({
        "ports": [{"name": "other", "port": 1}, {"name": "http", "port": plain.address().port()}],
        "endpoints": [
            {"addresses": [unready.address().ip()], "conditions": {"ready": false}},
            {"addresses": [plain.address().ip()]},
        ],
    }));
    let mut empty = endpoint_slice("shop", &[]).with(json!({"metadata": {"name": "empty"}}));
    (empty["ports"], empty["endpoints"]) = (json!(null), json!(null));
    let ports = json!({"ports": [{"name": "other", "port": 81}, {"name": "http", "port": 80}]});
    let by_name = |name, port| route(name).spec(json!({"target": {"service": "shop", "port": null, "portName": port}}));
    let shop =
        Shop::with_objects([service("shop").spec(ports), slice, empty, route("shop"), by_name("named", "http")]).await;
    for _ in 0..10 {
        assert_eq!(shop.visit("/").await.text(), "plain");
        assert_eq!(shop.get("named.test", "/").await.text(), "plain");
    }
}

#[test]
fn services_are_reached_by_name_when_pods_are_not_to_be_dialled() {
    isolated(async {
        let behind = |host, name| {
            let address = (pod_address().ip(), 80).into();
            let pod = Pod::builder().at(address).start(name);
            add_host(host, pod.address().ip());
            pod
        };
        let through_service = behind("shop.default", "service");
        let _external = behind("outside.example", "external");
        let pod = Pod::start("pod");

        let mut objects = shop(&[], json!({}));
        objects.extend([external_name("far", "outside.example"), route("far")]);
        let indirect = Wakegate::interceptor().env("KEDA_HTTP_DIRECT_POD_ROUTING", "false");
        let indirect = Shop::launch(indirect, objects.clone()).await;
        assert_eq!(indirect.get("far.test", "/").await.text(), "external");
        let held = indirect.begin(Call::get(HOST, "/")).await;
        assert_eq!(through_service.connections(), 0);
        indirect.scale(&[pod.address()]).await;
        assert_eq!(held.await.unwrap().text(), "service");
        assert_eq!(through_service.last_request().host, HOST);
        // They lead to a pod that is gone, which may not even send a reset.
        indirect.scale(&[]).await;
        let closed = async || through_service.open_connections() == 0;
        eventually_within(Duration::from_secs(30), "connections through the Service to close", closed).await;

        let direct = Shop::with_objects(objects).await;
        assert_eq!(direct.get("far.test", "/").await.text(), "external");
        let other_port = json!({"ports": [{"name": "other", "port": 1}]});
        let slice = endpoint_slice("shop", &[pod.address()]).with(other_port);
        direct.apply([slice]).await;
        assert_eq!(direct.visit("/").await.text(), "service");
        direct.scale(&[pod.address()]).await;
        assert_eq!(direct.visit("/").await.text(), "pod");
    });
}

#[test]
fn ipv6_works_on_both_sides_and_ipv4_clients_keep_their_own_address() {
    isolated(async {
        let pod = Pod::builder().at("[::1]:8000".parse().unwrap()).start("a");
        let everywhere = Wakegate::interceptor().without_env("WAKEGATE_BIND_ADDRESS");
        let shop = Shop::launch(everywhere, shop(&[pod.address()], json!({}))).await;
        for client in ["::1", "127.0.0.1"] {
            let address = std::net::SocketAddr::new(client.parse().unwrap(), shop.proxy().port());
            assert_eq!(Call::get(HOST, "/").send(address).await.text(), "a");
            assert_eq!(pod.last_request().header("x-forwarded-for"), Some(client));
        }
    });
}
