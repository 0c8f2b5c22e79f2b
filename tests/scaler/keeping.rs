//! A policy's `awake` hours and `idle.ask` keep an app active that has no traffic.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

use serde_json::{Value, json};

use crate::setup::{Stack, metric};
use crate::support::{
    Object, Pod, Wakegate, endpoint_slice, eventually, fetch, pod_address, respond, route_policy, workload,
};

async fn kept_by(gate: &Wakegate) -> String {
    let status = fetch(gate.admin(), "/status.json").await.json();
    status["routes"][0]["keptAwakeBy"].as_str().unwrap_or_default().to_owned()
}

/// Two hours, which begin this many hours from now.
fn hours(offset: i64) -> Value {
    let [from, to] = [offset, offset + 2]
        .map(|hours| (jiff::Timestamp::now() + jiff::SignedDuration::from_hours(hours)).strftime("%H:%M").to_string());
    route_policy("shop").spec(json!({"awake": [{"from": from, "to": to, "timeZone": "UTC"}]}))
}

#[tokio::test]
async fn awake_hours_wake_the_app_and_let_it_go() {
    let stack = Stack::<2>::start(workload("shop", &[]).into_iter().chain([hours(1)])).await;
    let shop = stack.keda.route("shop");
    let mut pushes = shop.stream().await.unwrap();
    assert_eq!(shop.poll().await, Ok((0.0, false)));

    stack.manifests.apply([hours(-1)]);
    pushes.next().await;
    assert_eq!(shop.poll().await, Ok((1.0, true)));
    eventually("the reason", async || kept_by(&stack.gates[0]).await.starts_with("its awake hours")).await;
    stack.manifests.apply([hours(1)]);
    shop.wait_active(false).await;
    stack.manifests.apply([hours(-1)]);
    shop.wait_active(true).await;
    stack.manifests.delete(&hours(-1));
    shop.wait_active(false).await;
}

#[tokio::test]
async fn an_app_sleeps_only_when_every_pod_agrees_or_the_limit_has_passed() {
    let answer = Arc::new(AtomicU16::new(302));
    let status = Arc::clone(&answer);
    let busy = Pod::serve(move |_| std::future::ready(respond(status.load(Relaxed), "")));
    let mut address = pod_address();
    address.set_port(busy.address().port());
    let idle = Pod::builder().at(address).serve(|_| std::future::ready(respond(204, "")));
    let ask = |limit| {
        route_policy("shop").spec(json!({"idle": {"ask": {"path": "/may-sleep", "every": "1s", "limit": limit}}}))
    };
    let stack =
        Stack::<1>::start(workload("shop", &[idle.address(), busy.address()]).into_iter().chain([ask("1h")])).await;
    let (shop, gate) = (stack.keda.route("shop"), &stack.gates[0]);

    let reason = format!("the pod at {}, which answers 302 Found at /may-sleep", busy.address());
    eventually("the objection", async || kept_by(gate).await == reason).await;
    shop.wait_active(true).await;
    assert_eq!(idle.last_request().target, "/may-sleep");
    answer.store(200, Relaxed);
    shop.wait_active(false).await;
    answer.store(409, Relaxed);
    shop.wait_active(true).await;
    stack.manifests.apply([ask("1s")]);
    shop.wait_active(false).await;
    assert_eq!(gate.queue().await["default/shop"]["RequestCount"], 0, "asking is not traffic");
}

#[tokio::test]
async fn a_pod_that_stops_while_it_is_asked_does_not_wake_the_app() {
    let answer = Arc::new(AtomicU16::new(200));
    let (status, (refusals, mut refused)) = (Arc::clone(&answer), tokio::sync::mpsc::unbounded_channel());
    let pod = Pod::serve(move |_| {
        let status = status.load(Relaxed);
        if status != 200 {
            refusals.send(()).unwrap();
        }
        std::future::ready(respond(status, ""))
    });
    let policy = route_policy("shop").spec(json!({"idle": {"ask": {"path": "/may-sleep", "every": "1s"}}}));
    let stack = Stack::<1>::start(workload("shop", &[pod.address()]).into_iter().chain([policy])).await;
    let shop = stack.keda.route("shop");
    pod.wait_requests(3).await;
    shop.wait_active(false).await;
    let wakes = metric(&stack.scaler, "wakegate_scaler_wakes_total").await;

    // Another pod takes its place, so that the end of the round shows: that pod is asked in the next one.
    answer.store(503, Relaxed);
    refused.recv().await;
    let successor = Pod::serve(|_| std::future::ready(respond(200, "")));
    stack.manifests.apply([endpoint_slice("shop", &[successor.address()])]);
    eventually("the next rounds", async || {
        assert_eq!(kept_by(&stack.gates[0]).await, "");
        successor.requests().len() >= 2
    })
    .await;
    assert_eq!(metric(&stack.scaler, "wakegate_scaler_wakes_total").await, wakes);
}
