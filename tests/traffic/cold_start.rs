//! Requests to a workload that has no ready pod.

use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use serde_json::{Value, json};

use crate::shop::{COLD_START, HOST, Shop, assert_own_reply, shop};
use crate::support::{
    Call, Object, Pod, Wakegate, endpoint_slice, eventually, fetch, http_scaled_object, noise, pod_address, route,
    route_policy, service, workload,
};

const SHORT: Duration = Duration::from_millis(200);

fn fallback() -> Value {
    json!({"service": {"name": "spare", "port": 80}})
}

fn placeholder() -> Value {
    json!({"response": {"body": "waking"}})
}

fn with_spare(mut objects: Vec<Value>, spare: &Pod) -> Vec<Value> {
    objects.extend(workload("spare", &[spare.address()]));
    objects
}

#[tokio::test]
async fn a_request_is_held_until_a_pod_is_ready_and_says_that_it_waited() {
    let pod = Pod::start("a");
    let shop = Shop::start(&[]).await;
    for wake in 1..=2 {
        let held = shop.begin(Call::get(HOST, "/")).await;
        assert_eq!(shop.counts().await["Concurrency"], 1);
        shop.scale(&[pod.address()]).await;
        let reply = held.await.unwrap();
        assert_eq!(reply.text(), "a");
        assert_eq!(reply.header(COLD_START), Some("true"));
        assert_eq!(shop.visit("/").await.header(COLD_START), Some("false"));

        let metrics = shop.metrics().await;
        let waits = metrics.count("interceptor_cold_start_duration_seconds_count", &[]);
        assert_eq!(waits, wake);
        shop.wait_idle().await;
        shop.scale(&[]).await;
    }
}

#[tokio::test]
async fn the_cold_start_header_can_be_turned_off() {
    let pod = Pod::start("a");
    let off = [("KEDA_HTTP_ENABLE_COLD_START_HEADER", "false")];
    let shop = Shop::with_env(&[pod.address()], &off).await;
    let reply = shop.visit("/").await;
    assert_eq!((reply.text(), reply.header(COLD_START)), ("a", None));
}

#[tokio::test]
async fn a_held_request_outlives_edits_and_a_service_that_comes_late() {
    let pod = Pod::start("a");
    let shop = Shop::with_objects([route("shop")]).await;
    let held = shop.begin(Call::get(HOST, "/")).await;
    let edit = json!({"rules": [{"hosts": [HOST, "also.test"]}]});
    shop.apply([route("shop").spec(edit), service("shop")]).await;
    shop.scale(&[pod.address()]).await;
    assert_eq!(held.await.unwrap().text(), "a");
}

#[tokio::test]
async fn a_cold_post_arrives_once_at_a_pod_that_listens_only_after_it_is_ready() {
    let address = pod_address();
    let shop = Shop::start(&[]).await;
    let body = noise(1 << 20);
    let held = shop.begin(Call::post(HOST, "/echo", body.clone())).await;
    shop.scale(&[address]).await;
    // Several dials are refused while this other request waits out its deadline.
    let impatient = json!({"target": {"service": "shop"}, "timeouts": {"request": "300ms"}});
    shop.apply([route("impatient").spec(impatient)]).await;
    assert_own_reply(&shop.get("impatient.test", "/").await, 504);

    let pod = Pod::builder().at(address).start("a");
    assert!(held.await.unwrap().body == body);
    assert_eq!(pod.requests().len(), 1);
    shop.wait_idle().await;
}

#[tokio::test]
async fn waking_one_workload_releases_no_other() {
    let pod = Pod::start("a");
    let shop = Shop::with_objects([workload("shop", &[]), workload("cart", &[])].concat()).await;
    let held = shop.begin(Call::get(HOST, "/")).await;
    let cart = tokio::spawn(shop.get("cart.test", "/"));
    shop.apply([endpoint_slice("cart", &[pod.address()])]).await;
    assert_eq!(cart.await.unwrap().text(), "a");
    assert!(!held.is_finished());
    assert_eq!(shop.in_flight("shop").await, 1);
}

#[tokio::test]
async fn each_way_of_setting_a_deadline_ends_the_wait_with_504() {
    let older = http_scaled_object("shop").spec(json!({"timeouts": {"conditionWait": "200ms"}}));
    let shops = [
        Shop::with_route(&[], json!({"timeouts": {"readiness": "200ms"}})).await,
        Shop::with_route(&[], json!({"timeouts": {"request": "200ms"}})).await,
        Shop::with_env(&[], &[("KEDA_HTTP_READINESS_TIMEOUT", "200ms")]).await,
        Shop::with_env(&[], &[("KEDA_HTTP_REQUEST_TIMEOUT", "200ms")]).await,
        Shop::with_objects([service("shop"), older]).await,
    ];
    join_all(shops.iter().map(async |shop| {
        let began = Instant::now();
        assert_own_reply(&shop.visit("/").await, 504);
        assert!(began.elapsed() >= SHORT);
        shop.wait_recorded("504", 1).await;
        shop.wait_idle().await;
    }))
    .await;
}

#[tokio::test]
async fn the_wait_for_a_pod_is_not_charged_to_the_response_header_timeout() {
    let pod = Pod::start("a");
    let shop = Shop::with_route(&[], json!({"timeouts": {"responseHeader": "2s"}})).await;
    let held = shop.begin(Call::get(HOST, "/")).await;
    shop.let_time_pass("2100ms").await;
    shop.scale(&[pod.address()]).await;
    assert_eq!(held.await.unwrap().text(), "a");
}

#[tokio::test]
async fn the_fallback_takes_a_request_that_has_waited_too_long() {
    let (pod, spare) = (Pod::start("a"), Pod::start("spare"));
    let spec = json!({"timeouts": {"readiness": "200ms"}, "coldStart": {"fallback": fallback()}});
    let mut objects = with_spare(shop(&[], spec), &spare);
    let failover = json!({"service": "spare", "port": 80, "timeoutSeconds": 1});
    objects.push(http_scaled_object("old").spec(json!({"coldStartTimeoutFailoverRef": failover})));
    let shop = Shop::with_objects(objects).await;

    let began = Instant::now();
    let reply = shop.send(Call::post(HOST, "/echo", "kept")).await;
    assert!(began.elapsed() >= SHORT);
    assert_eq!((reply.text(), reply.header(COLD_START)), ("kept", None));
    assert_eq!(spare.last_request().host, HOST);
    assert_eq!(shop.get("old.test", "/").await.text(), "spare");

    shop.scale(&[pod.address()]).await;
    assert_eq!(shop.visit("/").await.text(), "a");
    shop.wait_idle().await;
}

#[tokio::test]
async fn a_placeholder_answers_at_once_and_still_counts_as_demand() {
    let pod = Pod::start("a");
    let shop = Shop::with_route(&[], json!({"coldStart": {"placeholder": placeholder()}})).await;
    let reply = shop.visit("/").await;
    assert_eq!((reply.status, reply.text()), (503, "waking"));
    assert_eq!(reply.header(COLD_START), None);
    assert_eq!(shop.counts().await["RequestCount"], 1);

    let response = json!({"statusCode": 202, "headers": {"Refresh": "2"}});
    let custom = json!({"coldStart": {"placeholder": {"response": response}}});
    shop.apply([route("shop").spec(custom)]).await;
    let reply = shop.visit("/").await;
    assert_eq!((reply.status, reply.header("refresh")), (202, Some("2")));

    shop.scale(&[pod.address()]).await;
    assert_eq!(shop.visit("/").await.text(), "a");
}

#[tokio::test]
async fn the_fallback_replaces_the_placeholder_when_a_wake_drags_on() {
    let (pod, spare) = (Pod::start("a"), Pod::start("spare"));
    let spec = json!({
        "timeouts": {"readiness": "1s"},
        "coldStart": {"fallback": fallback(), "placeholder": placeholder()},
    });
    let shop = Shop::with_objects(with_spare(shop(&[], spec), &spare)).await;
    for _each_wake_starts_afresh in 0..2 {
        let began = Instant::now();
        assert_eq!(shop.visit("/").await.text(), "waking");
        eventually("the fallback", async || shop.visit("/").await.text() == "spare").await;
        assert!(began.elapsed() >= Duration::from_secs(1));
        shop.scale(&[pod.address()]).await;
        assert_eq!(shop.visit("/").await.text(), "a");
        shop.scale(&[]).await;
    }
}

#[tokio::test]
async fn requests_past_the_pending_limit_are_refused_and_the_rest_are_served() {
    let (pod, spare) = (Pod::start("a"), Pod::start("spare"));
    let by_route = shop(&[], json!({"coldStart": {"maxPendingRequests": 5}}));
    let by_default = Wakegate::interceptor().env("KEDA_HTTP_COLD_START_MAX_PENDING_REQUESTS", "5");
    for shop in [
        Shop::with_objects(with_spare(by_route, &spare)).await,
        Shop::launch(by_default, with_spare(shop(&[], json!({})), &spare)).await,
    ] {
        let mut crowd: FuturesUnordered<_> = (0..20).map(|_| tokio::spawn(shop.visit("/"))).collect();
        for _ in 0..15 {
            let reply = crowd.next().await.unwrap().unwrap();
            assert_own_reply(&reply, 503);
            assert!(reply.header("retry-after").is_some());
        }
        shop.wait_in_flight("shop", 5).await;
        let metrics = shop.metrics().await;
        let labels = [("route_name", "shop"), ("route_namespace", "default")];
        let refused = metrics.count("interceptor_cold_start_rejections_total", &labels);
        assert_eq!(refused, 15);
        assert_eq!(shop.get("spare.test", "/").await.text(), "spare");

        shop.scale(&[pod.address()]).await;
        for reply in join_all(crowd).await {
            assert_eq!(reply.unwrap().text(), "a");
        }
        shop.wait_idle().await;
    }
}

#[tokio::test]
async fn overflow_gets_the_placeholder_and_a_client_that_leaves_frees_its_place() {
    let pod = Pod::start("a");
    let cold_start = json!({"maxPendingRequests": 1, "overflow": "Placeholder", "placeholder": placeholder()});
    let shop = Shop::with_route(&[], json!({"coldStart": cold_start})).await;
    let first = shop.begin(Call::get(HOST, "/")).await;
    assert_eq!(shop.visit("/").await.text(), "waking");
    first.abort();
    shop.wait_idle().await;
    let second = shop.begin(Call::get(HOST, "/")).await;
    shop.scale(&[pod.address()]).await;
    assert_eq!(second.await.unwrap().text(), "a");
}

#[tokio::test]
async fn a_cold_catch_all_does_not_swallow_the_admin_probes() {
    let shop = Shop::with_route(&[], json!({"rules": [{}]})).await;
    shop.begin(Call::get("any.example", "/readyz")).await;
    for probe in ["/healthz", "/livez", "/readyz"] {
        assert_eq!(fetch(shop.admin(), probe).await.status, 200, "{probe}");
    }
}

#[tokio::test]
async fn a_held_request_follows_its_route_to_another_service_and_ends_with_it() {
    let pod = Pod::start("green");
    let shop = Shop::with_objects([workload("shop", &[]), workload("green", &[pod.address()])].concat()).await;
    let held = shop.begin(Call::post(HOST, "/", "order")).await;
    shop.apply([route("shop").spec(json!({"target": {"service": "green"}}))]).await;
    assert_eq!(held.await.unwrap().text(), "green");
    shop.wait_idle().await;

    shop.apply([route("shop")]).await;
    let held = shop.begin(Call::get(HOST, "/")).await;
    shop.manifests.delete(&route("shop"));
    assert_own_reply(&held.await.unwrap(), 503);
}

#[tokio::test]
async fn a_held_request_passes_to_the_route_that_takes_over_its_service() {
    let pod = Pod::start("a");
    let shop = Shop::start(&[]).await;
    let held = shop.begin(Call::get(HOST, "/")).await;
    shop.apply([route("shop").with(json!({"metadata": {"name": "renamed"}}))]).await;
    shop.manifests.delete(&route("shop"));
    shop.wait_in_flight("renamed", 1).await;
    shop.scale(&[pod.address()]).await;
    assert_eq!(held.await.unwrap().text(), "a");
    shop.wait_in_flight("renamed", 0).await;
    let recorded = [("route_name", "renamed"), ("code", "200")];
    eventually("it to be recorded", async || {
        shop.metrics().await.count("interceptor_request_count_total", &recorded) == 1
    })
    .await;
}

#[tokio::test]
async fn a_held_request_follows_a_route_that_matched_a_header_which_is_not_forwarded() {
    let pod = Pod::start("green");
    let rules = json!({"rules": [{"hosts": [HOST], "headers": [{"name": "proxy-authorization"}]}]});
    let shop = Shop::with_objects([shop(&[], rules.clone()), workload("green", &[pod.address()])].concat()).await;
    let held = shop.begin(Call::get(HOST, "/").header("proxy-authorization", "Basic YTpi")).await;
    shop.apply([route("shop").spec(rules).spec(json!({"target": {"service": "green"}}))]).await;
    assert_eq!(held.await.unwrap().text(), "green");
}

#[tokio::test]
async fn a_wait_that_the_request_timeout_ends_is_counted_as_a_timeout() {
    let shop = Shop::with_route(&[], json!({"timeouts": {"request": "50ms"}})).await;
    assert_own_reply(&shop.visit("/").await, 504);
    let metrics = shop.metrics().await;
    let waits = |outcome| metrics.count("interceptor_cold_start_duration_seconds_count", &[("outcome", outcome)]);
    assert_eq!((waits("timeout"), waits("cancelled")), (1, 0));
}

#[tokio::test]
async fn a_placeholder_may_have_4096_headers_and_no_more() {
    let with_headers = |count: usize| {
        let headers: serde_json::Map<_, _> = (0..count).map(|number| (format!("h{number}"), json!(""))).collect();
        json!({"coldStart": {"placeholder": {"response": {"statusCode": 200, "headers": headers}}}})
    };
    let shop =
        Shop::with_objects([route("most").spec(with_headers(4096)), route("over").spec(with_headers(4097))]).await;
    let metrics = shop.metrics().await;
    let invalid = |name| metrics.count("wakegate_object_problems", &[("object_name", name), ("reason", "Invalid")]);
    assert_eq!((invalid("most"), invalid("over")), (0, 1));
    assert_own_reply(&shop.get("over.test", "/").await, 503);
}

#[tokio::test]
async fn a_queue_keeps_its_order_while_its_only_pod_is_not_listening_yet() {
    let address = pod_address();
    let policy = route_policy("shop").spec(json!({"limits": {"perPod": 1}}));
    let shop = Shop::with_objects(workload("shop", &[]).into_iter().chain([policy])).await;
    let (targets, mut held) = (["/1", "/2", "/3", "/4", "/5", "/6", "/7"], Vec::new());
    for target in targets {
        held.push(shop.begin(Call::get(HOST, target)).await);
    }
    shop.scale(&[address]).await;
    shop.let_time_pass("120ms").await;
    let pod = Pod::builder().at(address).start("a");
    assert!(join_all(held).await.iter().all(|reply| reply.as_ref().unwrap().status == 200));
    assert_eq!(pod.requests().iter().map(|seen| seen.target.as_str()).collect::<Vec<_>>(), targets);
}

#[tokio::test]
async fn a_route_with_too_many_rules_keeps_its_hosts_from_a_catch_all() {
    let pod = Pod::start("catch-all");
    let hosts: Vec<_> = (0..400).map(|number| format!("{number}.test")).collect();
    let paths: Vec<_> = (0..400).map(|number| json!({"value": format!("/{number}")})).collect();
    let heavy = route("heavy").spec(json!({"rules": [{"hosts": hosts, "paths": paths}]}));
    let shop = Shop::with_objects(shop(&[pod.address()], json!({"rules": [{}]})).into_iter().chain([heavy])).await;
    assert_own_reply(&shop.get("7.test", "/7").await, 503);
    assert_eq!(shop.get("other.test", "/7").await.text(), "catch-all");
}
