//! The ports of an adopted Service, as raw TCP and as HTTP.

use std::future::pending;
use std::io::ErrorKind;
use std::net::SocketAddr;

use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc;

use crate::shop::Shop;
use crate::sockets::{assert_is_reset, echo, read_all, reset};
use crate::support::{
    Call, Connection, Launch, Manifests, Object, Pod, RawClient, Wakegate, endpoint_slice, eventually, fetch, noise,
    pod_address, route_policy, service, soon, workload,
};

const COUNTS: &str = "service:db";

/// The Service `db`. With manifests, wakegate listens on the `nodePort`.
fn adopted(port_name: &str, front: SocketAddr) -> Value {
    let ports = json!([{"name": port_name, "port": 5432, "nodePort": front.port()}]);
    service("db").spec(json!({"selector": {"app": "db", "wakegate.dev/proxy": "true"}, "ports": ports}))
}

fn slice(port_name: &str, pods: &[SocketAddr]) -> Value {
    let port = pods.first().map_or(1, SocketAddr::port);
    endpoint_slice("db", pods).with(json!({"ports": [{"name": port_name, "port": port}]}))
}

fn policy(spec: Value) -> Value {
    route_policy("db").spec(json!({"targetRefs": [{"kind": "Service", "name": "db"}]})).spec(spec)
}

struct Db {
    shop: Shop,
    front: SocketAddr,
}

impl Db {
    async fn start(pods: &[SocketAddr]) -> Self {
        Self::launch(Wakegate::interceptor(), "postgres", pods, []).await
    }

    async fn launch(launch: Launch, port: &str, pods: &[SocketAddr], more: impl IntoIterator<Item = Value>) -> Self {
        let front = pod_address();
        let objects = [adopted(port, front), slice(port, pods)].into_iter().chain(more);
        let db = Self {
            shop: Shop::launch(launch.env("WAKEGATE_BIND_ADDRESS", front.ip().to_string()), objects).await,
            front,
        };
        db.wait_ports(json!({front.port().to_string(): "default/db:5432"})).await;
        db
    }

    async fn wait_ports(&self, ports: Value) {
        let expected = json!({"serving": true, "ports": ports});
        eventually("the ports", async || fetch(self.shop.admin(), "/ports").await.json() == expected).await;
    }

    async fn connect(&self) -> TcpStream {
        TcpStream::connect(self.front).await.unwrap()
    }

    async fn wait_ended(&self, cause: &str, count: u64) {
        let ended = async || self.shop.metrics().await.count("wakegate_tcp_connections_total", &[("cause", cause)]);
        eventually(cause, async || ended().await == count).await;
    }
}

#[tokio::test]
async fn a_connection_is_held_and_counted_until_a_server_that_speaks_first_has_woken() {
    let db = Db::start(&[]).await;
    let mut client = RawClient::connect(db.front).await;
    db.shop.wait_in_flight(COUNTS, 1).await;
    assert_eq!(db.shop.queue().await["default/service:db"]["Concurrency"], 1);
    let pod = Pod::raw(async |mut stream| {
        stream.write_all(b"220 ready\r\n").await.unwrap();
        let _ = stream.read(&mut [0]).await;
    });
    db.shop.manifests.apply([slice("postgres", &[pod.address()])]);
    assert_eq!(client.read_until("\r\n").await, "220 ready\r\n");
    assert_eq!(db.shop.in_flight(COUNTS).await, 1);

    let status = fetch(db.shop.admin(), "/status.json").await.json();
    let route = &status["routes"][0];
    assert_eq!((&route["kind"], &route["port"]), (&json!("Service"), &json!("port 5432, raw TCP")));
    assert_eq!(route["wakes"][0]["method"], "TCP");
    drop(client);
    db.wait_ended("closed", 1).await;
    db.shop.wait_idle().await;
}

#[tokio::test]
async fn what_a_held_client_sent_before_it_closed_its_half_is_answered() {
    let (db, pod) = (Db::start(&[]).await, echo());
    let mut clients = Vec::new();
    for length in [0, 5, 2048, 20_000] {
        let (mut client, sent) = (db.connect().await, noise(length));
        client.write_all(&sent).await.unwrap();
        client.shutdown().await.unwrap();
        clients.push((client, sent));
    }
    db.shop.wait_in_flight(COUNTS, 4).await;
    db.shop.manifests.apply([slice("postgres", &[pod.address()])]);
    for (mut client, sent) in clients {
        assert!(read_all(&mut client).await == (sent.to_vec(), None));
    }
}

#[tokio::test]
async fn bulk_passes_untouched_both_ways_at_once_with_and_without_room_for_pipes() {
    for limit in ["1Gi", "8Mi"] {
        let pod = echo();
        let launch = Wakegate::interceptor().env("WAKEGATE_MEMORY_LIMIT", limit);
        let db = Db::launch(launch, "postgres", &[pod.address()], []).await;
        let transfers = (1..=6).map(async |megabytes: usize| {
            let ((mut from, mut to), original) = (db.connect().await.into_split(), noise((megabytes << 20) + 1));
            let send = async {
                to.write_all(&original).await.unwrap();
                to.shutdown().await.unwrap();
            };
            let mut received = Vec::new();
            soon("the echo", async { tokio::join!(send, from.read_to_end(&mut received)) }).await.1.unwrap();
            assert!(received == original, "{} of {} bytes came back", received.len(), original.len());
        });
        futures_util::future::join_all(transfers).await;
        db.wait_ended("closed", 6).await;
    }
}

#[tokio::test]
async fn a_client_can_go_on_sending_after_the_server_has_closed_its_half() {
    let (sender, mut reports) = mpsc::unbounded_channel();
    let pod = Pod::raw(move |mut stream| {
        let sender = sender.clone();
        async move {
            stream.shutdown().await.unwrap();
            sender.send(read_all(&mut stream).await).unwrap();
        }
    });
    let db = Db::start(&[pod.address()]).await;
    let mut client = db.connect().await;
    assert_eq!(read_all(&mut client).await, (Vec::new(), None));
    client.write_all(b"late").await.unwrap();
    drop(client);
    assert_eq!(reports.recv().await.unwrap(), (b"late".to_vec(), None));
}

#[tokio::test]
async fn a_reset_is_passed_on_as_a_reset_in_either_direction() {
    let (sender, mut reports) = mpsc::unbounded_channel();
    let pod = Pod::raw(move |mut stream| {
        let sender = sender.clone();
        async move {
            let order = stream.read_u8().await.unwrap();
            stream.write_all(b"half").await.unwrap();
            if order == b'r' { reset(stream) } else { sender.send(read_all(&mut stream).await.1).unwrap() }
        }
    });
    let db = Db::start(&[pod.address()]).await;
    let mut client = db.connect().await;
    client.write_all(b"r").await.unwrap();
    assert_eq!(read_all(&mut client).await, (b"half".to_vec(), Some(ErrorKind::ConnectionReset)));

    let mut client = RawClient::send(db.front, "w").await;
    client.read_until("half").await;
    reset(client.stream);
    assert_eq!(reports.recv().await.unwrap(), Some(ErrorKind::ConnectionReset));
    db.wait_ended("reset", 2).await;
}

#[tokio::test]
async fn a_client_that_is_gone_stops_counting_whether_held_or_half_closed() {
    let db = Db::start(&[]).await;
    for sent in [0, 10_000] {
        let client = RawClient::send(db.front, noise(sent)).await;
        db.shop.wait_in_flight(COUNTS, 1).await;
        reset(client.stream);
        db.shop.wait_idle().await;
    }
    db.wait_ended("client_left", 2).await;

    let pod = Pod::raw(async |mut stream| {
        read_all(&mut stream).await;
        stream.write_all(b"seen").await.unwrap();
        pending::<()>().await;
    });
    db.shop.manifests.apply([slice("postgres", &[pod.address()])]);
    let mut client = RawClient::connect(db.front).await;
    client.stream.shutdown().await.unwrap();
    client.read_until("seen").await;
    reset(client.stream);
    db.shop.wait_idle().await;
}

#[tokio::test]
async fn a_pod_that_refuses_costs_no_connection() {
    let pod = echo();
    let db = Db::start(&[pod_address(), pod.address(), pod_address()]).await;
    for _ in 0..10 {
        assert_eq!(RawClient::send(db.front, "ping").await.read_until("ping").await, "ping");
    }
}

#[tokio::test]
async fn a_wait_ends_with_a_reset_at_the_readiness_timeout_and_at_the_end_of_a_drain() {
    let db = Db::launch(Wakegate::interceptor().env("KEDA_HTTP_READINESS_TIMEOUT", "50ms"), "pg", &[], []).await;
    assert_is_reset(db.front).await;
    db.wait_ended("readiness_timeout", 1).await;

    let db = Db::launch(Wakegate::interceptor().env("KEDA_HTTP_DRAIN_TIMEOUT", "400ms"), "pg", &[], []).await;
    let mut client = db.connect().await;
    db.shop.wait_in_flight(COUNTS, 1).await;
    db.shop.terminate();
    assert_eq!(read_all(&mut client).await.1, Some(ErrorKind::ConnectionReset));
    assert!(db.shop.exit().await.success());
}

#[tokio::test]
async fn an_open_connection_outlives_its_port_and_is_waited_for_in_a_drain() {
    let pod = echo();
    let db = Db::start(&[pod.address()]).await;
    let mut client = RawClient::send(db.front, "one").await;
    client.read_until("one").await;
    db.shop.manifests.apply([adopted("postgres", db.front).spec(json!({"selector": {"wakegate.dev/proxy": null}}))]);
    db.wait_ports(json!({})).await;
    eventually("the port to close", async || TcpStream::connect(db.front).await.is_err()).await;
    db.shop.terminate();
    db.shop.wait_log(&["draining"]).await;
    client.write("two").await;
    client.read_until("two").await;
    drop(client);
    assert!(db.shop.exit().await.success());
}

#[tokio::test]
async fn a_reader_that_stops_is_cut_off_at_the_stall_timeout() {
    let pod = Pod::raw(async |mut stream| while stream.write_all(&[0; 8192]).await.is_ok() {});
    let launch = Wakegate::interceptor().env("WAKEGATE_STALL_TIMEOUT", "300ms");
    let db = Db::launch(launch, "postgres", &[pod.address()], []).await;
    let _client = db.connect().await;
    db.wait_ended("stalled", 1).await;
}

#[tokio::test]
async fn held_connections_give_way_to_a_route_that_is_under_its_share() {
    let launch = Wakegate::interceptor().env("WAKEGATE_MAX_HELD_REQUESTS", "4");
    let db = Db::launch(launch, "postgres", &[], workload("shop", &[])).await;
    let _clients = futures_util::future::join_all([(); 4].map(|()| db.connect())).await;
    let held = async || db.shop.metrics().await.count("wakegate_route_held_requests", &[]);
    eventually("all to be held", async || held().await == 4).await;
    assert_is_reset(db.front).await;
    let _request = tokio::spawn(db.shop.get("shop.test", "/"));
    db.wait_ended("evicted", 1).await;
    assert_eq!((db.shop.in_flight("shop").await, db.shop.in_flight(COUNTS).await), (1, 3));
}

#[tokio::test]
async fn a_policy_decides_who_may_connect_and_who_may_wake_the_app() {
    let pod = echo();
    let elsewhere = policy(json!({"allowCIDRs": ["192.0.2.0/24"]}));
    let db = Db::launch(Wakegate::interceptor(), "postgres", &[pod.address()], [elsewhere]).await;
    assert_is_reset(db.front).await;
    db.wait_ended("forbidden", 1).await;
    assert_eq!(pod.connections(), 0);

    let monitor = policy(json!({"dontWake": [{"sourceCIDRs": ["127.0.0.0/8"]}]}));
    let db = Db::launch(Wakegate::interceptor(), "postgres", &[], [monitor]).await;
    assert_is_reset(db.front).await;
    db.wait_ended("dont_wake", 1).await;
    assert_eq!(db.shop.queue().await["default/service:db"]["RequestCount"], 0);
}

#[tokio::test]
async fn a_silent_connection_stops_counting_and_is_closed_in_good_order_when_the_app_sleeps() {
    let (pod, idle) = (echo(), policy(json!({"idle": {"connectionsAfter": "100ms"}})));
    let db = Db::launch(Wakegate::interceptor(), "postgres", &[pod.address()], [idle]).await;
    let mut client = RawClient::send(db.front, "one").await;
    client.read_until("one").await;
    db.shop.wait_idle().await;
    let counted = async || db.shop.queue().await["default/service:db"]["RequestCount"].as_u64().unwrap();
    let before = counted().await;
    client.write("two").await;
    client.read_until("two").await;
    assert!(counted().await > before);
    db.shop.manifests.apply([slice("postgres", &[])]);
    assert_eq!(read_all(&mut client.stream).await, (Vec::new(), None));
}

#[tokio::test]
async fn an_http_port_takes_any_host_and_keeps_what_a_gateway_says() {
    let (pod, launch) = (Pod::start("web"), Wakegate::interceptor().env("WAKEGATE_TRUSTED_PROXIES", "192.0.2.0/24"));
    let db = Db::launch(launch, "http-web", &[], []).await;
    let call =
        Call::get("any.example", "/a").header("forwarded", "for=198.51.100.1").header("x-forwarded-proto", "https");
    let reply = tokio::spawn(call.header("x-forwarded-for", "198.51.100.1").send(db.front));
    db.shop.wait_in_flight(COUNTS, 1).await;
    db.shop.manifests.apply([slice("http-web", &[pod.address()])]);
    let (reply, seen) = (reply.await.unwrap(), pod.last_request());
    assert_eq!((reply.text(), reply.header("x-keda-http-cold-start")), ("web", Some("true")));
    assert_eq!((seen.header("forwarded"), seen.header("x-forwarded-proto")), (Some("for=198.51.100.1"), Some("https")));
    assert!(seen.header("x-forwarded-for").unwrap().starts_with("198.51.100.1, 127."));
    assert_eq!(db.shop.get("any.example", "/a").await.status, 404, "the shared port has no way to the Service");
}

#[tokio::test]
async fn a_port_that_is_named_grpc_reaches_its_pod_over_http2() {
    let pod = Pod::start("api");
    let db = Db::launch(Wakegate::interceptor(), "grpc", &[pod.address()], []).await;
    assert_eq!(Connection::h2c(db.front).await.send(Call::get("db", "/")).await.text(), "api");
    assert_eq!(pod.last_request().version, http::Version::HTTP_2);
}

#[tokio::test]
async fn no_route_can_lead_to_a_services_port() {
    let db = Db::launch(Wakegate::interceptor(), "http", &[], []).await;
    db.shop.manifests.apply(workload("shop", &[db.front]));
    db.shop.wait_route("default/shop").await;
    assert_eq!(db.shop.get("shop.test", "/").await.status, 502);
}

#[tokio::test]
async fn check_and_explain_know_adopted_services() {
    let ports = json!([
        {"name": "pg", "port": 5432},
        {"name": "web", "port": 80, "appProtocol": "http"},
        {"name": "http-tls", "port": 443, "appProtocol": "https"},
        {"name": "grpc-web", "port": 81},
    ]);
    let db = adopted("pg", pod_address()).spec(json!({"ports": ports}));
    let manifests = Manifests::new([db.clone()]);
    let run = async |arguments: &[&str]| Wakegate::command(arguments).arg(manifests.path()).run().await;
    for (target, expected) in [
        ("db.default:5432", "5432, carried as raw TCP"),
        ("http://db.default.svc.cluster.local/cart", "80, carried as HTTP"),
        ("https://db.default.svc", "443, carried as raw TCP"),
        ("tcp://db.default:81", "81, carried as HTTP"),
    ] {
        let text = run(&["explain", target, "--manifests"]).await.success();
        assert!(text.contains(&format!("{expected}\n")) && text.contains("held until db.default has a"), "{text}");
    }
    assert!(run(&["check"]).await.success().contains("checked 1 route"));

    manifests.apply([db.spec(json!({"clusterIP": "None"}))]);
    let refused = run(&["check"]).await;
    assert!(refused.code == Some(1) && refused.stdout.contains("a headless Service's"), "{}", refused.stdout);
}

#[tokio::test]
async fn a_connection_that_queued_for_a_pod_meets_the_rules_that_are_in_force_at_its_turn() {
    let (pod, limits) = (echo(), json!({"limits": {"perPod": 1}}));
    let db = Db::launch(Wakegate::interceptor(), "postgres", &[pod.address()], [policy(limits.clone())]).await;
    let mut first = RawClient::send(db.front, "first").await;
    first.read_until("first").await;
    let mut queued = db.connect().await;
    db.shop.wait_in_flight(COUNTS, 2).await;
    db.shop.manifests.apply([policy(limits.with(json!({"allowCIDRs": ["192.0.2.0/24"]})))]);
    let has_rules = async || fetch(db.shop.admin(), "/status.json").await.text().contains("192.0.2.0/24");
    eventually("the new rules", has_rules).await;
    drop(first);
    assert_eq!(read_all(&mut queued).await.1, Some(ErrorKind::ConnectionReset));
    db.wait_ended("forbidden", 1).await;
    assert_eq!(pod.connections(), 1);
}
