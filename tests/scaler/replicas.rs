//! Interceptors that hang, restart and drain, and scalers that restart.

use rustix::process::Signal;
use serde_json::{Value, json};
use tonic::Code;

use crate::{
    fakes::GoInterceptor,
    keda::{Keda, Trigger},
    setup::{Stack, admin_slice, interceptor_at, metric, rate_route, scaler, wait_gauge},
    support::{Manifests, Object, Pod, endpoint_slice, eventually, fetch, pod_address, route, service, workload},
};

const UNAVAILABLE: Result<f64, Code> = Err(Code::Unavailable);

fn with_conditions(mut slice: Value, index: usize, conditions: Value) -> Value {
    slice["endpoints"][index]["conditions"] = conditions;
    slice
}

#[tokio::test]
async fn with_no_interceptor_there_are_specs_and_liveness_but_no_zeros() {
    let manifests = Manifests::new([route("shop")]);
    let scaler = scaler().manifests(&manifests).start().await;
    let keda = Keda::connect(scaler.address("grpc")).await;
    let shop = keda.route("shop");
    eventually("the spec", async || shop.specs().await.is_ok()).await;
    assert_eq!(shop.value().await, UNAVAILABLE);
    assert_eq!(shop.is_active().await, Err(Code::Unavailable));
    assert!(keda.serves("liveness").await && keda.serves("").await);
    assert!(!keda.serves("readiness").await);
    assert_eq!(fetch(scaler.address("metrics"), "/livez").await.status, 200);
    assert_eq!(fetch(scaler.address("metrics"), "/readyz").await.status, 503);

    let go = GoInterceptor::start(&json!({}));
    manifests.apply([admin_slice(&[go.address()])]);
    shop.wait_value(Ok(0.0)).await;
    assert_eq!(fetch(scaler.address("metrics"), "/readyz").await.status, 200);
}

#[tokio::test]
async fn a_hung_interceptor_neither_scales_a_busy_app_down_nor_wakes_a_sleeping_one() {
    let pod = Pod::start("a");
    let awake = ["idle", "recent"].map(|name| workload(name, &[pod.address()]));
    let asleep = ["shop", "cart", "asleep"].map(|name| workload(name, &[]));
    let scaler = scaler().env("WAKEGATE_STALE_AFTER", "4s").env("WAKEGATE_ACTIVITY_MEMORY", "5m");
    let stack = Stack::<2>::start_with([awake.concat(), asleep.concat()].concat(), |gate| gate, scaler).await;
    let [good, hung] = &stack.gates;
    let [idle, recent, shop, cart, asleep] =
        ["idle", "recent", "shop", "cart", "asleep"].map(|name| stack.keda.route(name));
    let _held = [good.get("cart.test", "/"), hung.get("cart.test", "/"), hung.get("shop.test", "/")].map(tokio::spawn);
    good.get("recent.test", "/").await;
    recent.wait_active(true).await;
    cart.wait_value(Ok(2.0)).await;
    shop.wait_value(Ok(1.0)).await;

    hung.signal(Signal::STOP);
    wait_gauge(&stack.scaler, "wakegate_scaler_stale_replicas", 1).await;
    // Its last counts stand.
    assert_eq!(shop.poll().await, Ok((1.0, true)));
    assert_eq!(cart.poll().await, Ok((2.0, true)));
    assert_eq!(recent.poll().await, Ok((0.0, true)));
    // An error would make KEDA scale this one to `fallback.replicas`.
    assert_eq!(asleep.poll().await, Ok((0.0, false)));
    // This one has a pod, which the hung interceptor may be sending requests to.
    assert_eq!(idle.value().await, UNAVAILABLE);
    assert_eq!(idle.is_active().await, Err(Code::Unavailable));
    assert!(metric(&stack.scaler, "wakegate_scaler_unavailable_total").await >= 2);

    good.signal(Signal::STOP);
    wait_gauge(&stack.scaler, "wakegate_scaler_stale_replicas", 2).await;
    assert_eq!(cart.poll().await, Ok((2.0, true)));
    assert_eq!(asleep.poll().await, Ok((0.0, false)));
    assert_eq!(idle.value().await, UNAVAILABLE);

    for gate in &stack.gates {
        gate.signal(Signal::CONT);
    }
    idle.wait_value(Ok(0.0)).await;
}

#[tokio::test]
async fn a_draining_interceptor_counts_to_the_end_and_is_then_not_missed() {
    let pod = Pod::start("a");
    let stack = Stack::<2>::start(workload("shop", &[pod.address()])).await;
    let [stays, goes] = &stack.gates;
    let shop = stack.keda.route("shop");
    let open = tokio::spawn(goes.get("shop.test", "/wait"));
    shop.wait_value(Ok(1.0)).await;

    let draining = json!({"ready": false, "serving": false, "terminating": true});
    let slice = admin_slice(&[stays.admin(), goes.admin()]);
    stack.manifests.apply([with_conditions(slice, 1, draining)]);
    goes.terminate();
    let second = scaler().manifests(&stack.manifests).start().await;
    Keda::when_ready(&second).await.route("shop").wait_value(Ok(1.0)).await;
    assert_eq!(shop.value().await, Ok(1.0));

    pod.release();
    assert_eq!(open.await.unwrap().status, 200);
    assert!(goes.exit().await.success());
    stack.scaler.wait_log(&["has drained"]).await;
    assert_eq!(shop.value().await, Ok(0.0));
    wait_gauge(&stack.scaler, "wakegate_scaler_fresh_replicas", 1).await;
    assert_eq!(metric(&stack.scaler, "wakegate_scaler_stale_replicas").await, 0);
}

#[tokio::test]
async fn a_starting_pod_is_not_stale_and_a_pod_with_two_addresses_counts_once() {
    let queue = json!({"default/shop": {"Concurrency": 2, "RequestCount": 2}});
    let twins = [GoInterceptor::start(&queue), GoInterceptor::start(&queue)];
    let addresses = [twins[0].address(), twins[1].address(), pod_address()];
    let mut slice = with_conditions(admin_slice(&addresses), 2, json!({"ready": false}));
    for twin in 0..2 {
        slice["endpoints"][twin]["targetRef"] = json!({"kind": "Pod", "name": "one"});
    }
    // The setting wins over the slice's port.
    let slice = slice.with(json!({"ports": [{"name": "admin", "port": 1}]}));
    let manifests = Manifests::new([slice, route("shop"), route("idle")]);
    let port = addresses[0].port().to_string();
    let scaler = scaler().env("KEDA_HTTP_SCALER_TARGET_ADMIN_PORT", port);
    let scaler = scaler.manifests(&manifests).start().await;
    let keda = Keda::when_ready(&scaler).await;
    twins[0].polled().await;
    assert_eq!(keda.route("shop").value().await, Ok(2.0));
    assert_eq!(keda.route("idle").value().await, Ok(0.0));
    assert_eq!(metric(&scaler, "scaler_pinger_endpoints").await, 2);
}

/// Waits until two scalers give one rate, which neither may put at zero or above `requests`.
async fn agreed_rate(one: &Trigger, other: &Trigger, requests: f64) {
    eventually("the same rate", async || {
        let rates = [one.value().await.unwrap(), other.value().await.unwrap()];
        assert!(rates.iter().all(|rate| *rate > 0.0 && *rate <= requests), "{rates:?}");
        (rates[0] / rates[1] - 1.0).abs() < 0.15
    })
    .await;
}

#[tokio::test]
async fn the_rate_survives_restarts_and_is_the_same_on_every_scaler() {
    let pod = Pod::start("a");
    let objects = [service("shop"), endpoint_slice("shop", &[pod.address()]), rate_route("shop", "10m")];
    let stack = Stack::<1>::start(objects).await;
    let (gate, shop) = (&stack.gates[0], stack.keda.route("shop"));
    for _ in 0..40 {
        gate.get("shop.test", "/").await;
    }
    shop.wait_active(true).await;

    let restarted = scaler().manifests(&stack.manifests).start().await;
    let second = Keda::when_ready(&restarted).await.route("shop");
    agreed_rate(&shop, &second, 40.0).await;

    let address = gate.admin();
    gate.kill();
    let _gate = interceptor_at(address).manifests(&stack.manifests).start().await;
    for scaler in [&stack.scaler, &restarted] {
        let followed = || scaler.logs_with(&["following an interceptor"]).len();
        eventually("a new stream", async || followed() >= 2).await;
    }
    agreed_rate(&shop, &second, 40.0).await;
    assert_eq!(shop.is_active().await, Ok(true));
}
