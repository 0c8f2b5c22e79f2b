//! The waiting page, to a client and in a browser.

use std::path::Path;

use serde_json::json;

use crate::outside::{assert_has, assert_lacks};
use crate::stage::*;
use crate::support::*;

fn navigation(method: &str, target: &str) -> Call {
    Call::new(method, "shop.test", target).header("accept", "text/html,*/*;q=0.8")
}

#[tokio::test]
async fn a_browser_waits_on_the_page_and_goes_on_to_the_app() {
    let mut browser = Browser::launch().await;
    let pod = Pod::start("the app");
    let (gate, manifests) = shop(&[], json!({"waitingPage": {"after": "1s"}})).await;

    for (wake, fragment, message) in [("first", "", "only take a moment"), ("second", "#part", "usually takes about")] {
        let url = format!("http://shop.test:{}/{wake}?once=1{fragment}", gate.proxy().port());
        let before = counted(&gate, "shop").await;
        browser.open(&url).await;
        browser.wait_for(&format!("document.body.innerText.includes('{message}')")).await;
        browser.screenshot(Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("waiting-page-{wake}.png"))).await;
        eventually("the page to ask again", async || counted(&gate, "shop").await >= before + 3).await;

        scale(&gate, &manifests, &[&pod]).await;
        browser.wait_for(&format!("document.body.innerText == 'the app' && location.href == '{url}'")).await;
        let arrived = pod.requests().into_iter().filter(|seen| seen.target == format!("/{wake}?once=1"));
        assert_eq!(arrived.count(), 1);
        scale(&gate, &manifests, &[]).await;
    }
}

#[tokio::test]
async fn only_navigations_get_the_page_and_it_is_never_cached() {
    let policy = json!({"waitingPage": {"after": "50ms"}, "cache": {"rules": [{"pathPrefix": "/", "ttl": "1h"}]}});
    let (gate, manifests) = shop(&[], policy).await;
    let others = [
        Call::get("shop.test", "/api"),
        navigation("POST", "/form"),
        navigation("GET", "/fetch").header("sec-fetch-mode", "cors"),
    ];
    let held = others.map(|call| tokio::spawn(gate.send(call)));
    gate.wait_in_flight("shop", 3).await;

    let target = "/%3Cmarquee%3E?q='onload=alert(1)";
    let page = gate.send(navigation("GET", target)).await;
    assert_eq!((page.status, page.header("cache-control")), (503, Some("no-store")));
    assert!(page.header("retry-after").is_some() && page.header("proxy-status").is_some(), "{page:?}");
    assert_has(page.text(), "shop.test is starting");
    for part in ["marquee", "alert", "http:", "https:", "{{"] {
        assert_lacks(page.text(), part);
    }

    let pod = Pod::start("the app");
    scale(&gate, &manifests, &[&pod]).await;
    for call in held {
        assert_eq!(call.await.unwrap().text(), "the app");
    }
    assert_eq!(gate.send(navigation("GET", target)).await.text(), "the app");
}

#[tokio::test]
async fn a_config_map_replaces_the_page() {
    let page = |text: &str| {
        let metadata =
            json!({"name": "page", "namespace": "default", "labels": {"http.keda.sh/response-body": "true"}});
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"index.html": text}})
    };
    let (gate, manifests) =
        shop(&[], json!({"waitingPage": {"after": "0s", "bodyFromConfigMap": {"name": "page"}}})).await;
    assert_has(gate.send(navigation("GET", "/")).await.text(), "shop.test is starting");

    for (template, expected) in
        [("<p>Hold on, {{host}}", "<p>Hold on, shop.test"), ("<p>Gleich geht’s los", "<p>Gleich geht’s los")]
    {
        manifests.apply([page(template)]);
        eventually(expected, async || gate.send(navigation("GET", "/")).await.text().starts_with(expected)).await;
    }
    assert_eq!(gate.send(navigation("GET", "/")).await.header("refresh"), Some("1"));
}
