//! The stream between interceptor and scaler, from each end, as `docs/scaling.md` states it.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use serde_json::{Value, json};

use crate::{
    fakes::{GoInterceptor, ScriptedInterceptor},
    keda::Keda,
    setup::{admin_slice, metric, scaler, wait_gauge},
    support::{Call, Connection, Manifests, Pod, Wakegate, endpoint_slice, next_data, respond, route, workload},
};

const HELLO: &str = "{\"type\":\"hello\",\"version\":1,\"instance\":\"a\"}\n";
const SYNCED: &str = "{\"type\":\"synced\"}\n";

struct Lines {
    body: hyper::body::Incoming,
    buffer: Vec<u8>,
}

impl Lines {
    async fn next(&mut self) -> Option<Value> {
        loop {
            if let Some(end) = self.buffer.iter().position(|byte| *byte == b'\n') {
                let line: Vec<_> = self.buffer.drain(..=end).collect();
                return Some(serde_json::from_slice(&line).unwrap());
            }
            self.buffer.extend(next_data(&mut self.body).await?);
        }
    }

    async fn next_news(&mut self) -> Value {
        loop {
            let line = self.next().await.unwrap();
            if line["type"] != "heartbeat" {
                return line;
            }
        }
    }
}

#[tokio::test]
async fn the_interceptor_sends_a_snapshot_then_changes_heartbeats_and_a_goodbye() {
    let pod = Pod::start("a");
    let objects = [workload("warm", &[pod.address()]), workload("cold", &[]), workload("idle", &[])];
    let manifests = Manifests::new(objects.concat());
    let gate = Wakegate::interceptor().manifests(&manifests).start().await;
    gate.get("warm.test", "/").await;
    gate.wait_idle().await;

    let mut connection = Connection::http1(gate.admin()).await;
    let call = Call::get("admin", "/queue/stream?version=1");
    let response = connection.open(call).await.unwrap();
    assert_eq!(response.headers()["content-type"], "application/x-ndjson");
    let mut lines = Lines { body: response.into_body(), buffer: Vec::new() };
    let hello = lines.next_news().await;
    assert_eq!((&hello["type"], &hello["version"]), (&json!("hello"), &json!(1)));
    assert!(hello["instance"].is_string());
    let warm = lines.next_news().await;
    assert_eq!((&warm["key"], &warm["total"]), (&json!("default/warm"), &json!(1)));
    assert_eq!((&hello["reportsAwake"], &warm["awake"]), (&json!(true), &json!(true)));
    assert_eq!(warm["history"][0][2], 1, "{warm}");
    assert_eq!(lines.next_news().await, json!({"type": "synced"}));
    assert_eq!(lines.next().await, Some(json!({"type": "heartbeat"})));

    let held = tokio::spawn(gate.get("cold.test", "/"));
    let mut wake = lines.next_news().await;
    if wake["wake"] != true {
        // The line fell between the counting of the request and its hold.
        wake = lines.next_news().await;
    }
    let seen = ["key", "inFlight", "total", "cold", "wake"].map(|field| wake[field].clone());
    assert_eq!(json!(seen), json!(["default/cold", 1, 1, true, true]));
    manifests.apply([endpoint_slice("cold", &[pod.address()])]);
    assert_eq!(held.await.unwrap().status, 200);
    let done = json!({"type": "route", "key": "default/cold", "total": 1, "awake": true, "pods": 1});
    while lines.next_news().await != done {}

    manifests.delete(&route("warm"));
    assert_eq!(lines.next_news().await, json!({"type": "removed", "key": "default/warm"}));
    gate.terminate();
    assert_eq!(lines.next_news().await, json!({"type": "goodbye"}));
    assert_eq!(lines.next().await, None);
    assert!(gate.exit().await.success());
}

#[tokio::test]
async fn the_scaler_skips_what_is_new_and_drops_a_stream_that_is_malformed() {
    let mut gate = ScriptedInterceptor::start();
    let manifests = Manifests::new([admin_slice(&[gate.pod.address()]), route("shop")]);
    let scaler = scaler().env("WAKEGATE_STALE_AFTER", "5m").arg("--zap-log-level=debug");
    let scaler = scaler.manifests(&manifests).start().await;

    let stream = gate.accept().await;
    for piece in [
        HELLO,
        "{\"type\":\"weather\",\"sky\":[1]}\n{\"type\":\"route\",\"key\":\"defa",
        "ult/shop\",\"inFlight\":7,\"total\":7,\"colour\":\"red\"}\n",
        SYNCED,
    ] {
        stream.send(piece).await;
    }
    let shop = Keda::when_ready(&scaler).await.route("shop");
    assert_eq!(shop.value().await, Ok(7.0));
    drop(stream);

    let faults = [
        (SYNCED.to_owned(), "does not begin with a hello"),
        (format!("{HELLO}{HELLO}"), "repeats its beginning"),
        (format!("{HELLO}nonsense\n"), "expected ident"),
        (format!("{HELLO}{{\"type\":\"route\",\"key\":\"default/shop\",\"inFlight\":-1}}\n"), "-1"),
        (format!("{HELLO}{}", "x".repeat(100_000)), "longer than"),
    ];
    for (text, cause) in faults {
        let stream = gate.accept().await;
        stream.send(text).await;
        scaler.wait_log(&["cannot get", cause]).await;
        assert_eq!(shop.value().await, Ok(7.0), "after {cause}");
    }
    assert!(metric(&scaler, "scaler_pinger_fetch_errors_total").await >= 5);

    let stream = gate.accept().await;
    stream.send("{\"type\":\"hello\",\"version\":2,\"instance\":\"a\"}\n").await;
    shop.wait_value(Ok(1.0)).await;
}

#[tokio::test]
async fn a_goodbye_holds_until_another_process_answers() {
    let mut gate = ScriptedInterceptor::start();
    let manifests = Manifests::new([admin_slice(&[gate.pod.address()]), route("shop")]);
    let scaler = scaler().env("WAKEGATE_STALE_AFTER", "5m").manifests(&manifests).start().await;
    gate.accept().await.send(format!("{HELLO}{SYNCED}{{\"type\":\"goodbye\"}}\n")).await;
    // The redial finds the process just before it exits.
    gate.accept().await.send(format!("{HELLO}{SYNCED}")).await;

    let restarted = gate.accept().await;
    assert_eq!(metric(&scaler, "wakegate_scaler_fresh_replicas").await, 0);
    assert_eq!(metric(&scaler, "scaler_pinger_fetch_errors_total").await, 0);
    restarted.send(format!("{{\"type\":\"hello\",\"version\":1,\"instance\":\"b\"}}\n{SYNCED}")).await;
    wait_gauge(&scaler, "wakegate_scaler_fresh_replicas", 1).await;
}

#[tokio::test]
async fn a_stream_that_was_refused_with_503_is_asked_for_again() {
    for starting in [false, true] {
        let refusing = Arc::new(AtomicBool::new(true));
        let shared = refusing.clone();
        let gate = Pod::serve(move |request| {
            let mut response = respond(503, "not now");
            if !shared.load(Relaxed) && request.uri().path() == "/queue/stream" {
                let route = r#"{"type":"route","key":"default/shop","inFlight":7}"#;
                response = respond(200, format!("{HELLO}{route}\n{SYNCED}"));
                response.headers_mut().insert("content-type", "application/x-ndjson".parse().unwrap());
            } else if starting {
                response.headers_mut().insert("wakegate-starting", "true".parse().unwrap());
            } else if request.uri().path() == "/queue" {
                response = respond(200, "{}");
            }
            async move { response }
        });
        let other = GoInterceptor::start(&json!({}));
        let manifests = Manifests::new([admin_slice(&[gate.address(), other.address()]), route("shop")]);
        let scaler = scaler().manifests(&manifests).start().await;
        let shop = Keda::when_ready(&scaler).await.route("shop");
        shop.wait_value(Ok(0.0)).await;
        assert_eq!(metric(&scaler, "scaler_pinger_fetch_errors_total").await, 0);
        refusing.store(false, Relaxed);
        shop.wait_value(Ok(7.0)).await;
    }
}
