//! The status page, in a real browser, and its JSON.

use base64::Engine;
use serde_json::{Value, json};

use crate::support::{
    Authority, Browser, Call, Manifests, Object, Pod, Wakegate, endpoint_slice, fetch, route, route_policy, service,
    workload,
};

const MARKUP: &str = "<img src=x onerror=\"document.title='hit'\"></script>";

async fn only_route(gate: &Wakegate, query: &str) -> Value {
    let mut status = fetch(gate.admin(), &format!("/status.json?{query}")).await.json();
    assert_eq!(status["matched"], 1, "{status}");
    status["routes"][0].take()
}

#[tokio::test]
async fn a_pod_in_two_slices_counts_once() {
    let pod = Pod::start("a");
    let manifests = Manifests::new(workload("shop", &[pod.address()]));
    manifests.apply([endpoint_slice("shop", &[pod.address()]).with(json!({"metadata": {"name": "second"}}))]);
    let gate = Wakegate::interceptor().manifests(&manifests).start().await;
    assert_eq!(only_route(&gate, "q=shop").await["readyPods"], 1);
}

#[tokio::test]
async fn it_follows_a_wake_and_request_text_stays_text() {
    let pod = Pod::start("a");
    let manifests = Manifests::new([workload("shop", &[]), workload("blog", &[])].concat());
    manifests.apply([route("broken").spec(json!({"timeouts": {"readiness": "soon"}}))]);
    let gate = Wakegate::interceptor().manifests(&manifests).start().await;
    assert_eq!(only_route(&gate, "q=SHOP.test").await["state"], "asleep");
    assert_eq!(only_route(&gate, "state=unusable").await["name"], "broken");
    assert_eq!(fetch(gate.admin(), "/status.json?limit=many").await.status, 400);

    let held = tokio::spawn(gate.send(Call::post("shop.test", "/cart?token=secret", "").header("user-agent", MARKUP)));
    let waking = crate::support::eventually("a held request", async || {
        Some(only_route(&gate, "q=shop").await).filter(|route| route["held"] == 1 && route["wakes"][0].is_object())
    })
    .await;
    assert_eq!((&waking["state"], &waking["inFlight"]), (&json!("waking"), &json!(1)));
    let wake = &waking["wakes"][0];
    assert_eq!([&wake["method"], &wake["path"], &wake["userAgent"]], ["POST", "/cart", MARKUP]);
    assert_eq!(waking["clients"][0]["address"], "127.0.0.1");
    assert!(!waking.to_string().contains("secret"));

    let mut browser = Browser::launch().await;
    browser.open(&format!("http://{}/status", gate.admin())).await;
    browser.wait_for("document.querySelector('.route').innerText.includes('waking')").await;
    let host = dns_lookup::get_hostname().unwrap();
    browser.wait_for(&format!("version.innerText.endsWith('replica {host}') && day.hidden")).await;
    browser.eval("document.querySelector('.route').click()").await;
    let detail = browser.eval("document.querySelector('.detail').innerText").await;
    assert!(detail.as_str().unwrap().contains(MARKUP), "{detail}");
    assert_eq!(browser.eval("[document.images.length, document.title]").await, json!([0, "wakegate status"]));
    assert_eq!(browser.eval("getComputedStyle(document.querySelector('header')).display").await, "flex");
    browser.wait_for("/default\\/broken.*soon/.test(notices.innerText)").await;

    manifests.apply([endpoint_slice("shop", &[pod.address()])]);
    assert_eq!(held.await.unwrap().status, 200);
    browser.wait_for("document.querySelector('.detail').innerText.includes('took')").await;
    let awake = only_route(&gate, "state=awake").await;
    assert_eq!(awake["pods"], json!([pod.address()]));
    assert!(awake["wakes"][0]["tookSeconds"].as_f64().unwrap() > 0.0);
    assert_eq!(browser.eval("document.querySelectorAll('polyline').length").await, 1);
    let foreign = "performance.getEntriesByType('resource').filter(r => !r.name.includes('/status.json')).length";
    assert_eq!(browser.eval(foreign).await, 0);

    gate.kill();
    browser.wait_for("health.innerText.includes('unreachable')").await;
}

#[tokio::test]
async fn ten_thousand_routes_are_paged_and_searched() {
    let mut browser = Browser::launch().await;
    let manifests = Manifests::new([]);
    let to_shop = |index| route(&format!("app-{index:04}")).spec(json!({"target": {"service": "shop"}}));
    let routes: Vec<_> = (0..10_000).map(to_shop).chain([service("shop")]).collect();
    manifests.write("routes.json", json!({"apiVersion": "v1", "kind": "List", "items": routes}).to_string());
    let gate = Wakegate::interceptor().manifests(&manifests).start().await;
    browser.open(&format!("http://{}/", gate.admin())).await;
    browser.wait_for("range.innerText === '1–50 of 10,000' && routes.rows.length === 50").await;
    browser.eval("next.click()").await;
    browser.wait_for("routes.rows[0].innerText.includes('default/app-0050')").await;
    browser.eval("search.focus()").await;
    browser.call("Input.insertText", json!({"text": "9876.test"})).await;
    browser.wait_for("routes.rows.length === 1 && routes.innerText.includes('default/app-9876')").await;
    browser.eval("document.getElementById('show-awake').click()").await;
    browser.wait_for("empty.checkVisibility() && empty.innerText === 'No route matches.'").await;
}

/// An Ingress for `NAME.test` with a certificate, and the Secret that holds it.
fn ingress(name: &str) -> (Vec<Value>, String) {
    let host = format!("{name}.test");
    let identity = Authority::new("ca").issue(&[&host]);
    let encode = |text: &str| base64::engine::general_purpose::STANDARD.encode(text);
    let backend = json!({"service": {"name": name, "port": {"number": 80}}});
    let objects = vec![
        service(name),
        json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "type": "kubernetes.io/tls",
            "data": {"tls.crt": encode(&identity.cert_pem), "tls.key": encode(&identity.key_pem)},
        }),
        json!({
            "apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "metadata": {"name": name},
            "spec": {
                "ingressClassName": "wakegate",
                "tls": [{"hosts": [host], "secretName": name}],
                "rules": [{"host": host, "http": {"paths": [{"path": "/", "pathType": "Prefix", "backend": backend}]}}],
            },
        }),
    ];
    (objects, identity.key_pem)
}

#[tokio::test]
async fn policies_ingresses_and_certificates_show_but_no_key() {
    let (objects, key) = ingress("docs");
    let policy = route_policy("docs").spec(json!({
        "targetRefs": [{"kind": "Ingress", "name": "docs"}],
        "limits": {"perPod": 4},
        "cache": {},
        "tls": {"minVersion": "1.3"},
    }));
    let manifests = Manifests::new(objects.into_iter().chain([policy]));
    let gate = Wakegate::interceptor().manifests(&manifests).env("WAKEGATE_INGRESS_CLASS", "wakegate").start().await;
    let route = only_route(&gate, "q=ingress").await;
    assert_eq!([&route["kind"], &route["key"]], ["Ingress", "default/service:docs"]);
    assert_eq!(route["certificates"][0]["names"], json!(["docs.test"]));
    let sections = json!({"access": "TLS 1.3 or later", "cache": "by the backend's headers", "limits": "4 a pod"});
    assert_eq!(route["policy"], json!({"name": "docs", "sections": sections}));
    let all = fetch(gate.admin(), "/status.json").await;
    assert!(!all.text().contains("PRIVATE") && !all.text().contains(key.lines().nth(1).unwrap()));
}
