//! Interceptors that have only `/queue`.

use serde_json::{Value, json};
use tonic::Code;

use crate::{
    fakes::GoInterceptor,
    keda::Keda,
    setup::{Stack, admin_slice, metric, rate_route, scaler, wait_gauge},
    support::{Manifests, Pod, eventually, route, workload},
};

const ERRORS: &str = "scaler_pinger_fetch_errors_total";

fn totals(concurrency: u32, total: u64) -> Value {
    json!({"default/shop": {"Concurrency": concurrency, "RequestCount": total}})
}

#[tokio::test]
async fn a_quick_request_wakes_in_either_format() {
    let rates = |rate: f64| json!({"default/shop": {"Concurrency": 0, "RPS": rate}});
    for (idle, after) in [(totals(0, 1000), totals(0, 1001)), (rates(0.0), rates(0.2))] {
        let go = GoInterceptor::start(&idle);
        let manifests = Manifests::new([admin_slice(&[go.address()]), route("shop")]);
        let scaler = scaler().manifests(&manifests).start().await;
        let shop = Keda::when_ready(&scaler).await.route("shop");
        let mut pushes = shop.stream().await.unwrap();
        go.polled().await;
        shop.wait_active(false).await;
        pushes.assert_silent().await;

        go.set(&after);
        pushes.next().await;
        assert_eq!(metric(&scaler, "wakegate_scaler_wakes_total").await, 1);
        assert_eq!(shop.value().await, Ok(0.0));
        shop.wait_active(false).await;
    }
}

#[tokio::test]
async fn an_old_total_is_neither_a_rate_nor_a_zero() {
    let go = GoInterceptor::start(&totals(0, 5_000_000));
    let manifests = Manifests::new([admin_slice(&[go.address()]), rate_route("shop", "1m")]);
    let scaler = scaler().manifests(&manifests).start().await;
    let shop = Keda::when_ready(&scaler).await.route("shop");
    assert_eq!(shop.value().await, Err(Code::Unavailable));
    assert_eq!(shop.is_active().await, Err(Code::Unavailable));

    go.set(&totals(0, 5_000_010));
    let rate = eventually("a rate", async || shop.value().await.ok()).await;
    assert!(rate > 0.0 && rate <= 10.0, "{rate}");
}

#[tokio::test]
async fn an_old_total_may_hide_a_recent_request() {
    let go = GoInterceptor::start(&totals(0, 7));
    let manifests = Manifests::new([admin_slice(&[go.address()]), route("shop"), route("unused")]);
    let scaler = scaler().env("WAKEGATE_ACTIVITY_MEMORY", "5m").manifests(&manifests).start().await;
    let keda = Keda::when_ready(&scaler).await;
    assert_eq!(keda.route("shop").is_active().await, Err(Code::Unavailable));
    assert_eq!(keda.route("unused").is_active().await, Ok(false));
}

#[tokio::test]
async fn a_mixed_fleet_adds_up() {
    let stack = Stack::<1>::start(workload("shop", &[])).await;
    let gate = &stack.gates[0];
    let old = GoInterceptor::start(&json!({"default/shop": {"Concurrency": 20, "RPS": 1}}));
    let new = GoInterceptor::start(&totals(300, 300));
    (stack.manifests).apply([admin_slice(&[gate.admin(), old.address(), new.address()])]);
    let _held = tokio::spawn(gate.get("shop.test", "/"));
    stack.keda.route("shop").wait_value(Ok(321.0)).await;
}

#[tokio::test]
async fn one_that_never_answers_does_not_stall_the_others() {
    let go = GoInterceptor::start(&totals(2, 2));
    let hung = Pod::raw(async |socket| {
        std::future::pending::<()>().await;
        drop(socket);
    });
    let fleet = admin_slice(&[hung.address(), go.address()]);
    let manifests = Manifests::new([fleet, route("shop"), route("idle")]);
    let scaler = scaler().manifests(&manifests).start().await;
    let keda = Keda::when_ready(&scaler).await;
    assert_eq!(keda.route("shop").value().await, Ok(2.0));
    go.set(&totals(5, 5));
    keda.route("shop").wait_value(Ok(5.0)).await;
    assert_eq!(keda.route("idle").poll().await, Ok((0.0, false)));

    wait_gauge(&scaler, "scaler_pinger_unreachable_pods", 1).await;
    assert_eq!(metric(&scaler, "scaler_pinger_endpoints").await, 2);
    assert_eq!(metric(&scaler, "wakegate_scaler_stale_replicas").await, 1);
    assert!(metric(&scaler, "scaler_pinger_fetch_duration_seconds_count").await > 0);

    // A poll does not tell whether the route still has pods, so one that was active lately is taken to have some.
    go.set(&totals(0, 5));
    keda.route("shop").wait_value(Err(Code::Unavailable)).await;
    manifests.apply([admin_slice(&[go.address()])]);
    keda.route("shop").wait_value(Ok(0.0)).await;
}

#[tokio::test]
async fn a_bad_reply_is_a_failed_fetch_and_changes_nothing() {
    let go = GoInterceptor::start(&totals(3, 3));
    let manifests = Manifests::new([admin_slice(&[go.address()]), route("shop")]);
    let scaler = scaler().env("WAKEGATE_STALE_AFTER", "5m");
    let scaler = scaler.manifests(&manifests).start().await;
    let shop = Keda::when_ready(&scaler).await.route("shop");

    let zero = r#""default/shop": {"Concurrency": 0, "RequestCount": 3}"#;
    let oversized = format!("{{{zero}{}}}", " ".repeat(9 << 20));
    for (status, body) in [
        (200, String::new()),
        (200, "null".into()),
        (200, "<html>sign in</html>".into()),
        (200, format!("{{{zero}")),
        (200, format!(r#"{{{zero}, "a/b": {{"Concurrency": -1}}}}"#)),
        (200, format!(r#"{{{zero}, "a/b": {{"Concurrency": 0, "RPS": 1e300}}}}"#)),
        (200, format!(r#"{{{zero}, "*": {{"Concurrency": 1}}}}"#)),
        (200, r#"{"default/shop": {"error": "busy"}}"#.into()),
        (500, "{}".into()),
        (200, oversized),
    ] {
        let what = format!("a failure from {status} {body:.100}");
        go.set_raw(status, body);
        wait_gauge(&scaler, "scaler_pinger_unreachable_pods", 1).await;
        assert_eq!(shop.value().await, Ok(3.0), "{what}");
        go.set(&totals(3, 3));
        wait_gauge(&scaler, "scaler_pinger_unreachable_pods", 0).await;
    }
    assert!(metric(&scaler, ERRORS).await >= 10);
    scaler.wait_log(&["larger than 8 MiB"]).await;
}

#[tokio::test]
async fn a_reply_takes_no_room_between_polls() {
    let manifests = Manifests::new([admin_slice(&[]), route("shop")]);
    let scaler = scaler().env("KEDA_HTTP_QUEUE_TICK_DURATION", "1h").env("WAKEGATE_STALE_AFTER", "2h");
    let scaler = scaler.manifests(&manifests).start().await;
    let mut fleet = Vec::new();
    for polls in 1..=3 {
        let go = GoInterceptor::start(&json!({}));
        go.set_raw(200, format!("{}{}", totals(1, 1), " ".repeat(6 << 20)));
        fleet.push(go);
        manifests.apply([admin_slice(&fleet.iter().map(GoInterceptor::address).collect::<Vec<_>>())]);
        eventually("a poll", async || metric(&scaler, "scaler_pinger_fetch_duration_seconds_count").await >= polls)
            .await;
    }
    assert_eq!(metric(&scaler, ERRORS).await, 0);
}
