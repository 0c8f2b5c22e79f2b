//! The log's formats, and a stderr that nobody reads.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::support::{Call, Connection, Manifests, Metrics, Pod, RawClient, Wakegate, eventually, fetch, workload};

#[tokio::test]
async fn json_lines_are_flat_and_the_access_log_ignores_the_level() {
    let pod = Pod::start("a");
    let manifests = Manifests::new(workload("shop", &[pod.address()]));
    let launch = Wakegate::interceptor().manifests(&manifests).env("KEDA_HTTP_LOG_REQUESTS", "true");
    let gate = launch.args(["--zap-time-encoding=nano", "--settings-config-map=live"]).start().await;
    manifests.apply([crate::live_settings::settings(&[("logLevel", "error")])]);
    eventually("the error level", async || gate.logs_with(&["live settings read", "logLevel"]).len() == 1).await;

    gate.send(Call::get("shop.test", "/cart").header("user-agent", "a\"b\\c\td")).await;
    let line: Value = serde_json::from_str(&gate.wait_log(&["/cart"]).await).unwrap();
    assert_eq!(line["status"], 200);
    assert_eq!(line["user_agent"], "a\"b\\c\td");
    for line in gate.json_logs() {
        assert!(line["ts"].is_u64() && line["level"].is_string() && line["msg"].is_string(), "{line}");
        assert!(line.as_object().unwrap().values().all(|value| !value.is_object() && !value.is_array()), "{line}");
    }
}

#[tokio::test]
async fn request_text_cannot_forge_a_field_or_steer_a_terminal() {
    let manifests = Manifests::new([]);
    let launch = Wakegate::interceptor().manifests(&manifests).args(["--zap-encoder=Console", "--log-requests"]);
    let gate = launch.start().await;
    let request = "GET /x HTTP/1.1\r\nhost: a.test\r\nuser-agent: \" status=200 \u{9b}2J\u{202e}\r\n\r\n";
    assert_eq!(RawClient::send(gate.proxy(), request).await.read_status().await, 404);
    let line = gate.wait_log(&["status=404"]).await;
    assert!(line.contains(r#"user_agent="\" status=200 \u009b2J\u202e""#), "{line}");
    let columns: Vec<_> = line.split('\t').collect();
    assert!(columns[0].parse::<jiff::Timestamp>().is_ok() && columns[1] == "INFO" && columns.len() == 3, "{line}");
}

struct Unread(Child);

impl Drop for Unread {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[tokio::test]
async fn a_blocked_stderr_stalls_neither_requests_nor_the_exit() {
    let manifests = Manifests::new([]);
    let mut command = Command::new(env!("CARGO_BIN_EXE_wakegate"));
    command.env_clear().env("WAKEGATE_MANIFESTS", manifests.path()).stderr(Stdio::piped());
    command.args(["interceptor", "--bind-address=127.0.0.1", "--proxy-port=0", "--admin-port=0", "--metrics-port=0"]);
    command.args(["--zap-encoder=json", "--log-requests", "--shutdown-delay=0s"]);
    let mut gate = Unread(command.spawn().unwrap());
    let mut lines = BufReader::new(gate.0.stderr.take().unwrap()).lines();
    let mut addresses = std::collections::HashMap::<String, SocketAddr>::new();
    while addresses.len() < 3 {
        let line: Value = serde_json::from_str(&lines.next().unwrap().unwrap()).unwrap();
        if let (Some(name), Some(address)) = (line["listener"].as_str(), line["address"].as_str()) {
            addresses.insert(name.into(), address.parse().unwrap());
        }
    }
    eventually("readiness", async || fetch(addresses["admin"], "/readyz").await.status == 200).await;

    let mut connection = Connection::http1(addresses["proxy"]).await;
    let path = format!("/{}", "x".repeat(2000));
    eventually("dropped lines", async || {
        for _ in 0..500 {
            assert_eq!(connection.send(Call::get("a.test", &path)).await.status, 404);
        }
        Metrics::scrape(addresses["metrics"]).await.count("wakegate_log_lines_dropped_total", &[]) > 0
    })
    .await;

    kill_process(Pid::from_child(&gate.0), Signal::TERM).unwrap();
    assert!(eventually("the exit", async || gate.0.try_wait().unwrap()).await.success());
}
