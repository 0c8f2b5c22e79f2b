//! Probes, `/queue` and `/metrics`.

use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::{
    Call, Manifests, Metrics, Pod, RawClient, Wakegate, fetch, read_head, repository, route, soon, workload,
};

#[tokio::test]
async fn before_the_first_table_it_is_alive_but_neither_healthy_nor_ready() {
    let api_server = Pod::serve(async |_| crate::support::respond(500, "not yet"));
    let folder = Manifests::new([]);
    let kubeconfig = json!({
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": {"server": format!("http://{}", api_server.address())}}],
        "users": [{"name": "test", "user": {}}],
    });
    let gate = Wakegate::interceptor().arg("-kubeconfig").arg(folder.write("config", kubeconfig.to_string())).spawn();
    let admin = gate.listener("admin").await;
    api_server.wait_requests(1).await;
    for (path, status) in [("/livez", 200), ("/readyz", 503), ("/healthz", 503), ("/status.json", 200)] {
        assert_eq!(fetch(admin, path).await.status, status, "{path}");
    }
    for path in ["/queue", "/queue/stream"] {
        let reply = fetch(admin, path).await;
        assert_eq!(reply.status, 503, "{path}");
        assert_eq!(reply.header("wakegate-starting"), Some("true"));
    }
    let verbose = fetch(admin, "/healthz?verbose").await;
    assert!(verbose.text().starts_with("[-]table not built yet\n[-]"), "{}", verbose.text());
    gate.terminate();
    assert!(gate.exit().await.success());
}

#[tokio::test]
async fn counts_are_served_under_the_add_ons_names_on_both_ports() {
    let pod = Pod::start("a");
    let manifests = Manifests::new([workload("shop", &[pod.address()]), workload("idle", &[])].concat());
    let gate = Wakegate::interceptor().manifests(&manifests).start().await;
    let _open = tokio::spawn(gate.get("shop.test", "/wait"));
    gate.get("shop.test", "/").await;
    pod.wait_requests(2).await;
    gate.wait_in_flight("shop", 1).await;

    let reply = fetch(gate.admin(), "/queue").await;
    assert_eq!(reply.header("content-type"), Some("application/json"));
    let queue = reply.json();
    assert_eq!(queue.as_object().unwrap().len(), 2);
    assert_eq!(queue["default/idle"], json!({"Concurrency": 0, "RequestCount": 0, "RPS": 0.0}));
    assert_eq!([&queue["default/shop"]["Concurrency"], &queue["default/shop"]["RequestCount"]], [1, 2]);
    assert!(queue["default/shop"]["RPS"].as_f64().unwrap() > 0.0);

    let manual = std::fs::read_to_string(repository("docs/observability.md")).unwrap();
    for port in [gate.admin(), gate.address("metrics")] {
        let metrics = Metrics::scrape(port).await;
        let labels = [("route_name", "shop"), ("route_namespace", "default"), ("code", "200"), ("method", "GET")];
        assert_eq!(metrics.count("interceptor_request_count_total", &labels), 1);
        assert_eq!(metrics.count("interceptor_request_duration_seconds_count", &labels), 1);
        assert!(metrics.value("wakegate_route_requests_per_second", &labels[..2]).unwrap() > 0.0);
        assert!(metrics.value("process_resident_memory_bytes", &[]).unwrap() > 1e6);
        assert!(metrics.value("process_open_fds", &[]).unwrap() > 5.0);
        let age = jiff::Timestamp::now().as_second() as f64 - metrics.value("process_start_time_seconds", &[]).unwrap();
        assert!(age.abs() < 600.0, "{age}");
        for family in metrics.text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
            assert!(manual.contains(&format!("`{family}`")), "{family} is not in the manual");
        }
    }
    assert_eq!(fetch(gate.address("metrics"), "/status.json").await.status, 404);
    assert_eq!(Call::post("admin", "/queue", "").send(gate.admin()).await.status, 405);
    assert_eq!(fetch(gate.admin(), "/healthz").await.text(), "ok\n");
    assert!(fetch(gate.admin(), "/healthz?verbose").await.text().starts_with("[+]table ok\n[+]"));
}

#[tokio::test]
async fn long_answers_are_whole() {
    let manifests = Manifests::new((0..1000).map(|index| route(&format!("app-{index}"))));
    let gate = Wakegate::interceptor().manifests(&manifests).env("OTEL_PROM_EXPORTER_ENABLED", "false").start().await;
    assert_eq!(gate.queue().await.as_object().unwrap().len(), 1000);
    assert_eq!(Metrics::scrape(gate.admin()).await.values("interceptor_request_concurrency", &[]).len(), 1000);
    assert_eq!(fetch(gate.admin(), "/status.json").await.json()["routes"].as_array().unwrap().len(), 1000);
    assert_eq!(gate.logs_with(&["listening", "metrics"]), [""; 0]);
}

#[tokio::test]
async fn stalled_clients_cannot_lock_out_a_probe() {
    let manifests = Manifests::new([]);
    let gate = Wakegate::interceptor().manifests(&manifests).start().await;
    let before = gate.open_files();
    let mut stalled = Vec::new();
    for _ in 0..200 {
        stalled.push(RawClient::send(gate.admin(), "GET /metr").await);
    }
    assert_eq!(fetch(gate.admin(), "/readyz").await.status, 200);
    assert!(gate.open_files() < before + 100);
}

#[tokio::test]
async fn a_flood_of_connections_does_not_evict_the_scalers_stream() {
    let manifests = Manifests::new([route("shop")]);
    let gate = Wakegate::interceptor().manifests(&manifests).start().await;
    let mut stream = TcpStream::connect(gate.admin()).await.unwrap();
    stream.write_all(b"GET /queue/stream HTTP/1.1\r\nHost: admin\r\n\r\n").await.unwrap();
    read_head(&mut stream).await.unwrap();
    let mut flood = Vec::new();
    for _ in 0..100 {
        flood.push(TcpStream::connect(gate.admin()).await.unwrap());
    }
    assert_eq!(soon("an eviction", flood[0].read(&mut [0])).await.unwrap(), 0);

    let _held = tokio::spawn(gate.get("shop.test", "/"));
    let mut lines = String::new();
    while !lines.contains("default/shop") {
        lines.push(stream.read_u8().await.expect("the stream stays open").into());
    }
}
