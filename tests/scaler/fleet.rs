//! The scaler's status page and its metrics for each app.

use std::net::SocketAddr;

use serde_json::{Value, json};

use crate::setup::{Stack, admin_slice, interceptor_at, scaler};
use crate::support::{
    Browser, Call, Manifests, Object, Pod, Wakegate, add_host, endpoint_slice, eventually, fetch, isolated,
    pod_address, route, route_policy, service, workload,
};

const MARKUP: &str = "<img src=x onerror=\"document.title='hit'\">";

async fn status(scaler: &Wakegate, query: &str) -> Value {
    fetch(scaler.address("metrics"), &format!("/status.json?{query}")).await.json()
}

async fn until_app(scaler: &Wakegate, name: &str, holds: impl Fn(&Value) -> bool) -> Value {
    let app = async || status(scaler, &format!("name={name}")).await["routes"][0].take();
    eventually(name, async || Some(app().await).filter(&holds)).await
}

/// The scaler's connections to 127.1.x.y come from loopback, so the interceptors take them for local ones.
#[tokio::test]
async fn the_page_adds_up_all_interceptors_and_follows_a_wake() {
    let mut browser = Browser::launch().await;
    let pods = [Pod::start("a"), Pod::start("b")];
    let Stack { manifests, gates, scaler, .. } =
        Stack::<2>::start([workload("shop", &[]), workload("blog", &[])].concat()).await;
    until_app(&scaler, "shop", |app| app["day"]["asleepSeconds"].as_u64() > Some(0)).await;

    let first = tokio::spawn(gates[1].send(Call::get("shop.test", "/first").header("user-agent", MARKUP)));
    until_app(&scaler, "shop", |app| app["held"] == 1 && app["state"] == "waking").await;
    let second = tokio::spawn(gates[0].get("shop.test", "/second"));
    let app = until_app(&scaler, "shop", |app| app["held"] == 2).await;
    assert_eq!((app["wakes"].as_array().unwrap().len(), &app["wakes"][0]["path"]), (1, &json!("/first")));

    browser.open(&format!("http://{}/", scaler.address("metrics"))).await;
    browser.wait_for("/default\\/shop[^]*waking/.test(routes.rows[0].innerText)").await;
    browser.wait_for("version.innerText.includes('all interceptors (2)') && /^2\\s+held/.test(totals.innerText)").await;
    browser.eval("routes.rows[0].click()").await;
    assert!(browser.eval("document.querySelector('.detail').innerText").await.as_str().unwrap().contains(MARKUP));
    assert_eq!(browser.eval("[document.images.length, document.title]").await, json!([0, "wakegate status"]));
    assert_eq!(browser.eval("routes.rows[0].querySelectorAll('.strip span').length").await, 48);
    browser.wait_for("routes.rows[2].querySelector('.strip .seen:last-child') !== null").await;
    browser.wait_for("routes.rows[2].innerText.includes('asleep 100%')").await;

    manifests.apply([endpoint_slice("shop", &pods.each_ref().map(Pod::address))]);
    assert!(first.await.unwrap().status == 200 && second.await.unwrap().status == 200);
    let app = until_app(&scaler, "shop", |app| app["state"] == "awake").await;
    assert_eq!([&app["readyPods"], &app["requests"], &app["reason"]], [&json!(2), &json!(2), &json!("Traffic")]);
    browser.wait_for("/took[^]*requests in the last five/.test(document.querySelector('.detail').innerText)").await;

    let metrics = scaler.metrics().await;
    let (shop, blog) = (("route_name", "shop"), ("route_name", "blog"));
    assert_eq!(metrics.values("wakegate_app_ready_pods", &[shop]), [2.0]);
    assert_eq!(metrics.values("wakegate_app_state", &[shop, ("state", "awake")]), [1.0]);
    assert_eq!(metrics.values("wakegate_app_state", &[blog, ("state", "asleep")]), [1.0]);
    let asleep = |app| metrics.count("wakegate_app_asleep_seconds_total", &[app]);
    assert!((1..=asleep(blog)).contains(&asleep(shop)), "{}", metrics.text);

    gates[1].kill();
    let partial = status(&scaler, "name=shop").await;
    assert_eq!((partial["replicas"].as_array().unwrap().len(), &partial["routes"][0]["requests"]), (1, &json!(1)));
    assert!(partial["checks"][0]["state"].as_str().unwrap().contains("left out"), "{partial}");
}

#[test]
fn details_reach_only_the_named_readers_and_the_page_only_loopback() {
    isolated(async {
        let admins = [(); 3].map(|()| pod_address());
        let manifests = Manifests::new([workload("shop", &[]), vec![admin_slice(&admins)]].concat());
        // Every connection to this namespace's pod addresses comes from the same address.
        let listener = std::net::TcpListener::bind((admins[0].ip(), 0)).unwrap();
        let source = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap().local_addr().unwrap();
        add_host("scalers.test", source.ip());
        add_host("others.test", pod_address().ip());
        let mut gates = Vec::new();
        for (admin, readers) in admins.into_iter().zip(["scalers.test", "others.test", ""]) {
            gates.push(
                interceptor_at(admin).env("WAKEGATE_STATUS_READERS", readers).manifests(&manifests).start().await,
            );
        }
        for (is_public, expected) in [("false", 403), ("true", 200)] {
            let launch = scaler().env("WAKEGATE_BIND_ADDRESS", "0.0.0.0").env("WAKEGATE_PUBLIC_STATUS_PAGE", is_public);
            let scaler = launch.manifests(&manifests).start().await;
            until_app(&scaler, "shop", |app| app["state"] == "asleep").await;
            let status = status(&scaler, "").await;
            assert_eq!(status["replicas"].as_array().unwrap().len(), 1, "{status}");
            assert_eq!(status["checks"].to_string().matches("WAKEGATE_STATUS_READERS").count(), 2, "{status}");

            let from_afar = SocketAddr::new(pod_address().ip(), scaler.address("metrics").port());
            for (path, expected) in
                [("/", expected), ("/status", expected), ("/status.json", expected), ("/metrics", 200)]
            {
                assert_eq!(fetch(from_afar, path).await.status, expected, "{path}");
            }
        }
    });
}

#[tokio::test]
async fn many_apps_with_long_names_are_paged_and_scraped_whole() {
    let name = |index| format!("{}{index:03}", "a-".repeat(100));
    let spec = |index| json!({"target": {"service": "shop"}, "rules": [{"hosts": [format!("h{index}.test")]}]});
    let routes = (0..150).map(|index| route(&name(index)).spec(spec(index)));
    let stack = Stack::<1>::start(routes.chain([service("shop")])).await;
    for (offset, count) in [(0, 100), (100, 50)] {
        let page = status(&stack.scaler, &format!("offset={offset}")).await;
        let apps = page["routes"].as_array().unwrap();
        assert_eq!((&page["matched"], apps.len()), (&json!(150), count));
        for (app, index) in apps.iter().zip(offset..) {
            assert_eq!(app["rules"][0]["hosts"][0], format!("h{index}.test"));
        }
    }
    assert_eq!(stack.scaler.metrics().await.values("wakegate_app_state", &[]).len(), 150);
    assert_eq!(fetch(stack.scaler.address("metrics"), "/status.json?state=up").await.status, 400);
}

#[tokio::test]
async fn an_adopted_service_is_an_app_and_its_awake_hours_are_the_reason() {
    let pod = Pod::start("a");
    let adopted = service("shop").spec(json!({"selector": {"app": "shop", "wakegate.dev/proxy": "true"}}));
    let hours =
        [("00:00", "12:00"), ("12:00", "00:00")].map(|(from, to)| json!({"from": from, "to": to, "timeZone": "UTC"}));
    let policy =
        route_policy("shop").spec(json!({"targetRefs": [{"kind": "Service", "name": "shop"}], "awake": hours}));
    let stack = Stack::<1>::start([adopted, policy]).await;
    let app = until_app(&stack.scaler, "shop", |app| app["state"] == "waking").await;
    assert_eq!([&app["key"], &app["kind"]], ["default/service:shop", "Service"]);
    stack.manifests.apply([endpoint_slice("shop", &[pod.address()])]);
    let app = until_app(&stack.scaler, "shop", |app| app["reason"] == "Policy").await;
    assert!(app["keptAwakeBy"].as_str().unwrap().contains("hours"), "{app}");
}
