//! A cookie keeps a browser on one pod.

use std::net::SocketAddr;

use serde_json::{Value, json};

use crate::shop::{HOST, Shop, shop};
use crate::support::{Call, Object, Pod, Reply, Wakegate, eventually, route_policy, service};

fn sticky(pods: &[SocketAddr], uid: &str) -> Vec<Value> {
    let mut objects = shop(pods, json!({}));
    objects[0] = service("shop").with(json!({"metadata": {"uid": uid}}));
    objects.push(route_policy("shop").spec(json!({"affinity": {"cookie": "pod"}})));
    objects
}

fn cookie_of(reply: &Reply) -> Option<&str> {
    reply.header("set-cookie")?.split(';').next()
}

async fn visit(shop: &Shop, cookie: &str) -> Reply {
    shop.send(Call::get(HOST, "/").header("cookie", &format!("theme=dark; {cookie}"))).await
}

#[tokio::test]
async fn every_replica_keeps_a_browser_on_its_pod_for_as_long_as_that_is_ready() {
    let pods = ["0", "1", "2", "3"].map(Pod::start);
    let mut addresses: Vec<_> = pods.iter().map(Pod::address).collect();
    let (one, other) =
        tokio::join!(Shop::with_objects(sticky(&addresses, "a")), Shop::with_objects(sticky(&addresses, "a")));
    let first = one.visit("/").await;
    assert!(first.header("set-cookie").unwrap().ends_with("; Path=/; HttpOnly; SameSite=Lax"));
    let cookie = cookie_of(&first).unwrap();
    for replica in [&one, &other].repeat(10) {
        let reply = visit(replica, cookie).await;
        assert_eq!((reply.text(), cookie_of(&reply)), (first.text(), None));
    }

    addresses.remove(first.text().parse().unwrap());
    one.scale(&addresses).await;
    let moved =
        eventually("another pod", async || Some(visit(&one, cookie).await).filter(|it| it.text() != first.text()))
            .await;
    assert_eq!(visit(&other, cookie_of(&moved).unwrap()).await.text(), moved.text());
}

#[tokio::test]
async fn a_token_cannot_be_worked_out_from_an_address_and_apps_can_share_a_cookie() {
    let pod = Pod::start("only");
    let (one, other) = tokio::join!(
        Shop::with_objects(sticky(&[pod.address()], "a")),
        Shop::with_objects(sticky(&[pod.address()], "b"))
    );
    let first = visit(&one, "pod=nonsense.0.ffffffffffffffffff").await;
    let both = visit(&other, cookie_of(&first).unwrap()).await;
    let both = cookie_of(&both).unwrap();
    assert_eq!(both.split('.').count(), 2);
    assert_eq!((cookie_of(&visit(&one, both).await), cookie_of(&visit(&other, both).await)), (None, None));
}

#[tokio::test]
async fn a_pod_that_refuses_loses_its_browsers_without_a_failed_request() {
    let mut pods = vec![Pod::start("0"), Pod::start("1")];
    let shop = Shop::with_objects(sticky(&[pods[0].address(), pods[1].address()], "a")).await;
    let first = shop.visit("/").await;
    pods.remove(first.text().parse().unwrap()).kill().await;
    let moved = visit(&shop, cookie_of(&first).unwrap()).await;
    assert!(moved.status == 200 && moved.text() != first.text() && cookie_of(&moved).is_some());
}

#[tokio::test]
async fn ingress_nginxs_annotations_ask_for_the_same() {
    let pod = Pod::start("only");
    let backend = json!({"service": {"name": "shop", "port": {"number": 80}}});
    let ingress = json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "Ingress",
        "metadata": {"name": "shop"},
        "spec": {"ingressClassName": "wakegate", "defaultBackend": backend},
    });
    let ingress = ingress.annotated("nginx.ingress.kubernetes.io/affinity", "cookie");
    let named = ingress.clone().annotated("nginx.ingress.kubernetes.io/session-cookie-name", "route");
    for (ingress, name) in [(ingress, "INGRESSCOOKIE="), (named, "route=")] {
        let objects = shop(&[pod.address()], json!({})).into_iter().take(2).chain([ingress]);
        let shop = Shop::launch(Wakegate::interceptor().env("WAKEGATE_INGRESS_CLASS", "wakegate"), objects).await;
        assert!(cookie_of(&shop.visit("/").await).unwrap().starts_with(name));
        assert_eq!(shop.metrics().await.count("wakegate_object_problems", &[("reason", "AnnotationIgnored")]), 0);
    }
}
