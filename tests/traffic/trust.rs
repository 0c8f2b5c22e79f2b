//! A client gets no further than its route allows, and cannot pass for another.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use crate::shop::{HOST, Shop, assert_own_reply, shop};
use crate::support::{
    Call, Connection, Object, Pod, RawClient, Wakegate, endpoint_slice, read_head, route, route_policy,
};

/// A route to `shop`'s Service for one path, with a policy that lets in nobody from this machine.
fn guarded(name: &str, path: &str) -> [Value; 2] {
    let spec = json!({"target": {"service": "shop"}, "rules": [{"hosts": [HOST], "paths": [{"value": path}]}]});
    [route(name).spec(spec), route_policy(name).spec(json!({"allowCIDRs": ["192.0.2.0/24"]}))]
}

#[tokio::test]
async fn no_spelling_of_a_guarded_path_reaches_the_app_through_an_open_route() {
    let pod = Pod::start("a");
    let shop =
        Shop::with_objects([shop(&[pod.address()], json!({})), guarded("admin", "/admin").into()].concat()).await;
    for target in [
        "/admin;v=1/x",
        "/admin;",
        "/admin%3Bv=1/x",
        "/;x/admin",
        "/public/..;/admin",
        "/admin\\x",
        "/public\\..\\admin",
        "/admin%5cx",
        "/ADMIN/x",
        "/%41dmin",
        "/Admin;v=1",
    ] {
        let request = format!("GET {target} HTTP/1.1\r\nHost: shop.test\r\n\r\n");
        assert_eq!(RawClient::send(shop.proxy(), request).await.read_status().await, 400, "{target}");
    }
    assert_eq!(shop.visit("/admin/x;v=1").await.status, 403);
    assert!(pod.requests().is_empty());
    for target in ["/cart;jsessionid=1", "/Administrator", "/Cart/ADMIN", "/a%5Cb"] {
        assert_eq!(shop.visit(target).await.status, 200, "{target}");
        assert_eq!(pod.last_request().target, target);
    }
}

/// Logs in the connection on its second `Authorization`, as NTLM does, and then serves it without credentials.
fn ntlm_pod(logins: &Arc<AtomicUsize>) -> Pod {
    let logins = Arc::clone(logins);
    Pod::raw(move |mut stream| {
        let logins = Arc::clone(&logins);
        async move {
            let mut steps = 0;
            while let Some(head) = read_head(&mut stream).await {
                steps += usize::from(head.contains("Authorization: "));
                logins.fetch_add(usize::from(steps == 2 && head.contains("Authorization: ")), Ordering::SeqCst);
                let status = if steps >= 2 { "200 OK" } else { "401 Unauthorized" };
                stream.write_all(format!("HTTP/1.1 {status}\r\nContent-Length: 0\r\n\r\n").as_bytes()).await.unwrap();
            }
        }
    })
}

#[tokio::test]
async fn a_login_that_binds_to_a_connection_serves_only_its_own_client() {
    for scheme in ["NTLM", "negotiate"] {
        let logins = Arc::default();
        let pods = [(); 3].map(|()| ntlm_pod(&logins));
        let shop = Shop::with_one_worker(&pods.each_ref().map(Pod::address)).await;
        let login = || Call::get(HOST, "/").header("authorization", &format!("{scheme} dG9rZW4="));
        let mut user = Connection::http1(shop.proxy()).await;
        assert_eq!([user.send(login()).await.status, user.send(login()).await.status], [401, 200]);
        // One HTTP/2 connection may carry many users, so its requests never share a login.
        let mut gateway = Connection::h2c(shop.proxy()).await;
        for _ in 0..10 {
            assert_eq!(gateway.send(login()).await.status, 401);
            assert_eq!(shop.visit("/").await.status, 401);
            assert_eq!(user.send(Call::get(HOST, "/")).await.status, 200);
        }
        assert_eq!(logins.load(Ordering::SeqCst), 1);
    }
}

#[tokio::test]
async fn at_the_edge_forwarding_headers_are_believed_only_from_a_trusted_proxy() {
    let names = ["x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip", "x_forwarded_port"];
    let forged = ["192.0.2.7", "evil.test", "https", "192.0.2.7", "1"];
    let replaced = [Some("127.0.0.1"), Some(HOST), Some("http"), Some("127.0.0.1"), None];
    let believed = [Some("192.0.2.7, 127.0.0.1"), Some("evil.test"), Some("https"), Some("192.0.2.7"), Some("1")];
    for (settings, expected) in [
        (&[("WAKEGATE_INGRESS_CLASS", "wakegate")][..], replaced),
        (&[("WAKEGATE_TRUSTED_PROXIES", "10.0.0.0/8")], replaced),
        (&[("WAKEGATE_TRUSTED_PROXIES", "127.0.0.0/8")], believed),
        (&[], believed),
    ] {
        let pod = Pod::start("a");
        let shop = Shop::with_env(&[pod.address()], settings).await;
        let call = Call::get(HOST, "/").header("forwarded", "for=192.0.2.7").header("connection", "x-real-ip");
        shop.send(names.iter().zip(forged).fold(call, |call, (name, value)| call.header(name, value))).await;
        let seen = pod.last_request();
        assert_eq!(names.map(|name| seen.header(name)), expected, "{settings:?}");
        assert_eq!(seen.header("forwarded"), None);
    }
}

#[tokio::test]
async fn a_held_request_meets_the_access_rules_of_the_route_that_it_passes_to() {
    let pod = Pod::start("a");
    let shop = Shop::start(&[]).await;
    let held = shop.begin(Call::get(HOST, "/")).await;
    shop.manifests.apply(guarded("successor", "/"));
    shop.manifests.delete(&route("shop"));
    assert_own_reply(&held.await.unwrap(), 403);

    // The rules come together with the pod, so only the check at the end of the wait can see them.
    let shop = Shop::start(&[]).await;
    let held = shop.begin(Call::get(HOST, "/")).await;
    shop.apply(guarded("shop", "/")).await;
    shop.manifests.apply([endpoint_slice("shop", &[pod.address()])]);
    assert_own_reply(&held.await.unwrap(), 403);
    assert!(pod.requests().is_empty());
}

#[tokio::test]
async fn an_acme_challenge_is_not_redirected_to_https() {
    let pod = Pod::start("solver");
    let policy = route_policy("shop").spec(json!({"tls": {"redirect": true}}));
    let shop = Shop::launch(Wakegate::interceptor(), [shop(&[pod.address()], json!({})), vec![policy]].concat()).await;
    assert_eq!(shop.visit("/.well-known/acme-challenge/x-Y_9").await.text(), "solver");
    for target in ["/", "/.well-known/acme-challenge/../../account", "/.well-known/other"] {
        assert_eq!(shop.visit(target).await.status, 308, "{target}");
    }
}
