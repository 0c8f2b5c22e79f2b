//! `limits`, `dontWake`, `wakeWith` and `retry`.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::outside::assert_has;
use crate::stage::*;
use crate::support::*;

/// A pod that answers one request for each permit.
fn gated_pod(name: &'static str) -> (Pod, Arc<Semaphore>) {
    let permits = Arc::new(Semaphore::new(0));
    let shared = permits.clone();
    let pod = Pod::serve(move |_| {
        let permits = shared.clone();
        async move {
            permits.acquire().await.unwrap().forget();
            respond(200, name)
        }
    });
    (pod, permits)
}

fn targets(pod: &Pod) -> Vec<String> {
    pod.requests().into_iter().map(|seen| seen.target).collect()
}

#[tokio::test]
async fn limits_queue_in_order_count_the_queue_and_feed_new_pods() {
    let ((first, permits), (second, more_permits)) = (gated_pod("first"), gated_pod("second"));
    let manifests = shop_manifests(&[&first], json!({"limits": {"perPod": 2, "maxQueued": 4}}));
    let gate = Wakegate::interceptor().manifests(&manifests).env("KEDA_HTTP_DIRECT_POD_ROUTING", "false").start().await;
    let mut calls = Vec::new();
    for number in 1..=6 {
        calls.push(tokio::spawn(gate.get("shop.test", &format!("/{number}"))));
        gate.wait_in_flight("shop", number).await;
    }
    first.wait_requests(2).await;
    assert_eq!(gate.queue().await["default/shop"]["Concurrency"], 6);
    let refused = gate.get("shop.test", "/7").await;
    assert_eq!(refused.status, 503);
    assert!(refused.header("retry-after").is_some(), "{refused:?}");
    assert_eq!(first.requests().len(), 2);

    calls.remove(2).abort();
    gate.wait_in_flight("shop", 5).await;
    permits.add_permits(1);
    first.wait_requests(3).await;
    assert_eq!(targets(&first)[2], "/4", "the oldest that is still there goes next");

    scale(&gate, &manifests, &[&first, &second]).await;
    second.wait_requests(2).await;
    permits.add_permits(2);
    more_permits.add_permits(2);
    for call in calls {
        assert_eq!(call.await.unwrap().status, 200);
    }
    assert_eq!((first.requests().len(), second.requests().len()), (3, 2));
    gate.wait_idle().await;
}

#[tokio::test]
async fn a_pod_is_busy_until_its_reply_has_ended() {
    let (senders, mut streams) = tokio::sync::mpsc::unbounded_channel();
    let pod = Pod::serve(move |_| {
        let (sender, body) = body_channel();
        senders.send(sender).unwrap();
        async { http::Response::new(body) }
    });
    let (gate, _manifests) = shop(&[&pod], json!({"limits": {"perPod": 1, "maxQueued": 0}})).await;
    let mut client = Connection::http1(gate.proxy()).await;
    let streaming = client.open(Call::get("shop.test", "/")).await.unwrap();
    assert_eq!(gate.get("shop.test", "/").await.status, 503);

    drop(streams.recv().await);
    Reply::read(streaming).await.unwrap();
    gate.wait_idle().await;
    assert_eq!(client.open(Call::get("shop.test", "/")).await.unwrap().status(), 200);
}

#[tokio::test]
async fn dont_wake_answers_while_asleep_forwards_while_awake_and_never_counts() {
    let entry = |conditions: Value, body: &str| conditions.with(json!({"response": {"statusCode": 200, "body": body}}));
    let policy = json!({"dontWake": [
        entry(json!({"userAgent": "(?i)uptime|bot"}), "robot"),
        entry(json!({"methods": ["OPTIONS", "PUT"], "pathPrefix": "/api", "headers": [{"name": "x-probe", "value": "1"}]}), "probe"),
        entry(json!({"sourceCIDRs": ["192.0.2.0/24"]}), "monitor"),
    ]});
    let manifests = shop_manifests(&[], policy);
    let launch = || Wakegate::interceptor().manifests(&manifests).env("KEDA_HTTP_READINESS_TIMEOUT", "1ms");
    let gate = launch().env("WAKEGATE_TRUSTED_PROXIES", "127.0.0.0/8").start().await;
    let robot = || Call::get("shop.test", "/").header("user-agent", "Mozilla/5.0 (GoogleBOT)");
    let probe = |method, path, value| Call::new(method, "shop.test", path).header("x-probe", value);
    let from = |addresses| Call::get("shop.test", "/").header("x-forwarded-for", addresses);

    for (call, expected) in [(robot(), "robot"), (probe("PUT", "/api/x", "1"), "probe"), (from("192.0.2.7"), "monitor")]
    {
        assert_eq!(gate.send(call).await.text(), expected);
    }
    let counts = &gate.queue().await["default/shop"];
    assert_eq!((&counts["RequestCount"], &counts["Concurrency"]), (&json!(0), &json!(0)));

    for call in [
        probe("GET", "/api", "1"),
        probe("PUT", "/apix", "1"),
        probe("PUT", "/api", "2"),
        from("192.0.2.7, 198.51.100.1"),
    ] {
        assert_eq!(gate.send(call).await.status, 504);
    }
    assert_eq!(launch().start().await.send(from("192.0.2.7")).await.status, 504, "no proxy is trusted by default");

    let pod = Pod::start("awake");
    scale(&gate, &manifests, &[&pod]).await;
    assert_eq!(gate.send(robot()).await.text(), "awake");
    assert_eq!(counted(&gate, "shop").await, 4);
}

#[tokio::test]
async fn wake_with_is_transitive_adds_at_most_one_and_lets_a_cycle_sleep() {
    let names = ["shop", "cart", "search", "apart"];
    let manifests = Manifests::new(names.iter().flat_map(|name| workload(name, &[])));
    manifests.apply(
        [("shop", "cart"), ("cart", "search"), ("search", "shop")]
            .map(|(name, next)| route_policy(name).spec(json!({"wakeWith": [next]}))),
    );
    let gate = Wakegate::interceptor().manifests(&manifests).start().await;
    let concurrency = async || {
        let queue = gate.queue().await;
        names.map(|name| queue[format!("default/{name}")]["Concurrency"].as_u64().unwrap())
    };
    assert_eq!(concurrency().await, [0; 4]);

    let held: Vec<_> = (0..3).map(|_| tokio::spawn(gate.get("shop.test", "/"))).collect();
    gate.wait_in_flight("shop", 3).await;
    assert_eq!(concurrency().await, [3, 1, 1, 0]);
    held.iter().for_each(tokio::task::JoinHandle::abort);
    eventually("the cycle to fall idle", async || concurrency().await == [0; 4]).await;
}

/// Answers `/STATUS/N` with that status `N` times in a row, then with 200.
fn flaky_pod() -> Pod {
    let failures = Arc::new(AtomicUsize::new(0));
    Pod::serve(move |request| {
        let numbers: Vec<u16> = request.uri().path().split('/').filter_map(|number| number.parse().ok()).collect();
        let fails = failures.fetch_add(1, Ordering::SeqCst) < numbers[1].into();
        if !fails {
            failures.store(0, Ordering::SeqCst);
        }
        async move { if fails { respond(numbers[0], "from the mesh") } else { respond(200, "ok") } }
    })
}

#[tokio::test]
async fn retry_repeats_only_what_is_safe_and_counts_it_once() {
    let pod = flaky_pod();
    let (gate, _manifests) = shop(&[&pod], json!({"retry": {"onStatus": [503], "attempts": 3}})).await;
    let (sender, stream) = body_channel();
    tokio::spawn(async move { sender.send(vec![b'x'; 1 << 20]).await });
    let cases = [
        (Call::get("shop.test", "/503/2"), 200, 3),
        (Call::get("shop.test", "/503/99"), 503, 3),
        (Call::get("shop.test", "/500/99"), 500, 1),
        (Call::post("shop.test", "/503/99", ""), 503, 1),
    ];
    for (call, status, tries) in cases {
        let before = pod.requests().len();
        let reply = gate.send(call).await;
        assert_eq!((reply.status, pod.requests().len() - before), (status, tries), "{}", pod.last_request().target);
        assert_eq!(reply.text(), if status == 200 { "ok" } else { "from the mesh" });
        let (first, last) = (&pod.requests()[before], pod.last_request());
        assert_eq!((&last.target, &last.headers), (&first.target, &first.headers));
    }
    assert_eq!(counted(&gate, "shop").await, 4);

    // The pod answers without reading, so the upload may break off; either way it is sent once.
    let before = pod.requests().len();
    let upload = Call::new("PUT", "shop.test", "/503/99").body(stream);
    drop(Connection::http1(gate.proxy()).await.try_send(upload).await);
    gate.wait_idle().await;
    assert_eq!(pod.requests().len() - before, 1);
}

#[tokio::test]
async fn retries_have_a_budget() {
    let pod = Pod::serve(|_| async { respond(503, "down") });
    let (gate, _manifests) = shop(&[&pod], json!({"retry": {"attempts": 3}})).await;
    let client = Connection::h2c(gate.proxy()).await;
    let calls = (0..10).map(|_| async {
        for _ in 0..60 {
            assert_eq!(client.share().send(Call::get("shop.test", "/")).await.status, 503);
        }
    });
    futures_util::future::join_all(calls).await;
    let tries = pod.requests().len();
    assert!((601..1200).contains(&tries), "600 requests to a failing app made {tries} tries");
}

pub async fn a_faulty_policy_leaves_its_route_serving(stage: &Stage<'_>) {
    let pod = Pod::start("a");
    let policies = [
        ("unclosed", json!({"dontWake": [{"userAgent": "(bot"}]})),
        ("huge", json!({"dontWake": [{"userAgent": "((\\w{100}){100}){100}"}]})),
        ("lonely", json!({"wakeWith": ["nobody"]})),
        ("pageless", json!({"waitingPage": {"bodyFromConfigMap": {"name": "absent"}}})),
    ];
    for (name, spec) in &policies {
        stage.apply(workload(name, &[pod.address()]).into_iter().chain([route_policy(name).spec(spec.clone())])).await;
    }
    let says = |body: &str| {
        route_policy("twice").spec(json!({"dontWake": [{"methods": ["GET"], "response": {"body": body}}]}))
    };
    stage.apply(workload("twice", &[]).into_iter().chain([stage.early(says("older"))])).await;
    stage.apply_later([says("younger").with(json!({"metadata": {"name": "a-twice"}}))]).await;
    let gate = stage.launch().start().await;

    for (name, _) in &policies {
        assert_eq!(gate.get(&format!("{name}.test"), "/").await.status, 200, "{name}");
    }
    assert_eq!(gate.get("twice.test", "/").await.text(), "older");
    if let Stage::Files(manifests) = stage {
        let output = Wakegate::command(["check"]).arg(manifests.path()).run().await;
        assert_ne!(output.code, Some(0));
        let report = output.stdout + &output.stderr;
        for part in ["unclosed", "huge", "nobody", "absent", "a-twice"] {
            assert_has(&report, part);
        }
    }
}
