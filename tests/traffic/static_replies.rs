//! Replies that a route gives by itself.

use serde_json::{Value, json};

use crate::shop::{COLD_START, HOST, Shop, assert_own_reply, shop};
use crate::support::{Call, Connection, Object, Pod, config_map};

fn at(path: &str, mode: &str, response: &Value) -> Value {
    json!({"rules": [{"paths": [{"value": path}]}], "responseMode": mode, "response": response})
}

#[tokio::test]
async fn static_routes_answer_in_order_and_are_never_counted() {
    let pod = Pod::start("a");
    let health = json!({"rules": [{"paths": [{"value": "/health"}]}], "response": {"body": "zz"}});
    let teapot = json!({"statusCode": 418, "body": "first", "headers": {"X-Kind": "static"}});
    let statics = json!({"staticRoutes": [
        health,
        at("/robots", "Always", &teapot),
        at("/robots/longer", "Always", &json!({"body": "second"})),
    ]});
    let shop = Shop::with_route(&[], statics).await;

    let asleep = shop.visit("/health").await;
    assert_eq!((asleep.status, asleep.text()), (200, "zz"));
    assert_eq!(asleep.header(COLD_START), None);

    shop.scale(&[pod.address()]).await;
    assert_eq!(shop.visit("/health").await.text(), "a");
    let always = shop.visit("/robots/longer").await;
    assert_eq!((always.status, always.text()), (418, "first"));
    assert_eq!(always.header("x-kind"), Some("static"));
    assert_eq!(pod.requests().len(), 1);

    let counts = shop.counts().await;
    assert_eq!(counts["RequestCount"], 0);
    assert_eq!(counts["Concurrency"], 0);
}

#[tokio::test]
async fn a_path_cannot_pass_for_a_static_route_and_so_escape_the_count() {
    let pod = Pod::start("a");
    let statics = json!({"staticRoutes": [at("/health", "WhenUnavailable", &json!({}))]});
    let shop = Shop::with_route(&[pod.address()], statics).await;
    assert_own_reply(&shop.visit("/health/../work").await, 400);
    assert!(pod.requests().is_empty());
}

#[tokio::test]
async fn static_replies_keep_a_connection_in_step_whatever_they_claim() {
    let lying = json!({"body": "four", "headers": {"Content-Length": "99"}});
    let statics = json!({"staticRoutes": [
        at("/lying", "Always", &lying),
        at("/empty", "Always", &json!({"statusCode": 204, "body": "dropped"})),
        at("/", "Always", &json!({"body": "plain"})),
    ]});
    let shop = Shop::with_route(&[], statics).await;
    for http2 in [false, true] {
        let mut client = Connection::plain(shop.proxy(), http2).await.unwrap();
        assert_eq!(client.send(Call::get(HOST, "/lying")).await.text(), "four");
        let empty = client.send(Call::get(HOST, "/empty")).await;
        assert_eq!((empty.status, empty.text()), (204, ""));
        let head = client.send(Call::new("HEAD", HOST, "/")).await;
        assert_eq!((head.status, head.text()), (200, ""));
        assert_eq!(client.send(Call::get(HOST, "/")).await.text(), "plain");
    }
}

#[tokio::test]
async fn bodies_come_from_labelled_config_maps_of_the_same_namespace() {
    let from = |path, source: Value| at(path, "Always", &json!({"bodyFromConfigMap": source}));
    let typed = json!({
        "bodyFromConfigMap": {"name": "site", "key": "index.html"},
        "headers": {"content-type": "text/x-own"},
    });
    let statics = json!({"staticRoutes": [
        from("/fixed", json!({"name": "site", "key": "app.css"})),
        from("/no-key", json!({"name": "site", "key": "absent"})),
        from("/no-map", json!({"name": "absent"})),
        from("/no-label", json!({"name": "private", "key": "k"})),
        from("/foreign", json!({"name": "foreign", "key": "k"})),
        at("/typed", "Always", &typed),
        from("/", json!({"name": "site"})),
    ]});
    let secret = json!({"k": "not for this route"});
    let mut objects = shop(&[], statics);
    objects.extend([
        config_map("site", &json!({"index.html": "<p>home", "app.css": "p{}"}))
            .with(json!({"binaryData": {"dot.png": "AAEC"}})),
        config_map("private", &secret).with(json!({"metadata": {"labels": null}})),
        config_map("foreign", &secret).in_namespace("other"),
    ]);
    let shop = Shop::with_objects(objects).await;

    for (path, body, content_type) in [
        ("/", "<p>home", "text/html"),
        ("/app.css?v=2", "p{}", "text/css"),
        ("/dot.png", "\0\x01\x02", "image/png"),
        ("/fixed", "p{}", "text/css"),
        ("/typed", "<p>home", "text/x-own"),
    ] {
        let reply = shop.visit(path).await;
        assert_eq!((reply.status, reply.text()), (200, body), "{path}");
        let given = reply.header("content-type").unwrap();
        assert!(given.starts_with(content_type), "{path}: {given}");
    }
    let miss = shop.visit("/unknown.js").await;
    assert_eq!((miss.status, miss.text()), (200, ""));
    for path in ["/no-key", "/no-map", "/no-label", "/foreign"] {
        assert_own_reply(&shop.visit(path).await, 500);
    }

    let edited = config_map("site", &json!({"index.html": "new"}));
    shop.apply([edited]).await;
    assert_eq!(shop.visit("/").await.text(), "new");
}
