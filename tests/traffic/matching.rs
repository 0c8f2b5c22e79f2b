//! Which route a request selects.

use serde_json::{Value, json};

use crate::shop::{Shop, answering, assert_own_reply};
use crate::support::{
    Call, Connection, Object, Pod, RawClient, endpoint_slice, eventually, http_scaled_object, route, service, workload,
};

/// A route with one rule, which answers with its own name.
fn named(name: &str, rule: Value) -> Value {
    answering(name, name).spec(json!({"rules": Value::Array(vec![rule])}))
}

fn at_path(name: &str, host: &str, path: &str) -> Value {
    named(name, json!({"hosts": [host], "paths": [{"value": path}]}))
}

/// The name of the route that answers, or else the status.
async fn winner(shop: &Shop, call: Call) -> String {
    let reply = shop.send(call).await;
    match reply.status {
        200 => reply.text().to_owned(),
        status => status.to_string(),
    }
}

#[tokio::test]
async fn hosts_go_from_exact_to_wildcard_to_catch_all() {
    let shop = Shop::with_objects([
        named("exact", json!({"hosts": ["a.test"]})),
        named("untidy", json!({"hosts": ["Upper.Test.:443"]})),
        named("short", json!({"hosts": ["*.test"]})),
        named("long", json!({"hosts": ["*.A.test"]})),
        named("six", json!({"hosts": ["[::1]"]})),
        named("any", json!({})),
        answering("ruleless", "ruleless").spec(json!({"rules": null})),
    ])
    .await;
    for (host, expected) in [
        ("a.test", "exact"),
        ("A.Test:8080", "exact"),
        ("a.test.", "exact"),
        ("upper.test", "untidy"),
        ("b.test", "short"),
        ("xa.test", "short"),
        ("x.a.test", "long"),
        ("x.y.z.a.test.:80", "long"),
        ("test", "any"),
        ("[::1]", "six"),
        ("[::1]:8080", "six"),
        ("elsewhere.example", "any"),
    ] {
        assert_eq!(winner(&shop, Call::get(host, "/")).await, expected, "{host}");
        let mut http2 = Connection::h2c(shop.proxy()).await;
        let reply = http2.send(Call::get(host, "/")).await;
        assert_eq!(reply.text(), expected, "{host} over HTTP/2");
    }
    let forwarded = Call::get("b.test", "/").header("x-forwarded-host", "a.test");
    assert_eq!(winner(&shop, forwarded).await, "short");
}

#[tokio::test]
async fn the_longest_prefix_of_whole_segments_wins() {
    let shop = Shop::with_objects([
        at_path("api", "a.test", "/api"),
        at_path("v2", "a.test", "api/v2/"),
        at_path("spaced", "a.test", "/a b"),
        at_path("wild", "*.test", "/other"),
    ])
    .await;
    for (path, expected) in [
        ("/api", "api"),
        ("/api/", "api"),
        ("/api/x", "api"),
        ("/api?next=/api/v2", "api"),
        ("/api/v2", "v2"),
        ("/api/v2/x/y", "v2"),
        ("/api/v22", "api"),
        ("/%61pi/v%32", "v2"),
        ("/a%20b/c", "spaced"),
        ("/api/%ff%zz", "api"),
        ("/other", "wild"),
        ("/apix", "404"),
        ("/API", "404"),
        ("/", "404"),
    ] {
        let call = Call::get("a.test", path);
        assert_eq!(winner(&shop, call).await, expected, "{path}");
    }
}

#[tokio::test]
async fn a_path_that_backends_would_read_as_another_route_is_refused() {
    let shop = Shop::with_objects([
        at_path("public", "a.test", "/public"),
        at_path("admin", "a.test", "/admin"),
        at_path("secret", "a.test", "/public/secret"),
    ])
    .await;
    for path in [
        "/public/../admin",
        "/public/%2e%2e/admin",
        "/public/.%2E/admin",
        "/admin/..%2fpublic",
        "/public//secret",
        "/public/./secret",
        "/public/x/../secret",
        "/public/x%2F..%2Fsecret",
    ] {
        let reply = shop.get("a.test", path).await;
        assert_eq!(reply.status, 400, "{path}");
        assert_own_reply(&reply, 400);
    }
    for path in ["/public/a/../b", "/public/a//b", "/public/a%2fb", "/public/..x"] {
        let call = Call::get("a.test", path);
        assert_eq!(winner(&shop, call).await, "public", "{path}");
    }
}

#[tokio::test]
async fn header_rules_rank_by_number_then_by_values_and_fall_back_to_shorter_prefixes() {
    let with_headers = |name, headers: Value| {
        let rule = json!({"hosts": ["a.test"], "paths": [{"value": "/api"}], "headers": headers});
        named(name, rule)
    };
    let shop = Shop::with_objects([
        with_headers("present", json!([{"name": "X-Tier"}])),
        with_headers("gold", json!([{"name": "x-tier", "value": "gold"}])),
        with_headers("both", json!([{"name": "x-tier"}, {"name": "x-beta"}])),
        at_path("root", "a.test", "/"),
        at_path("wild", "*.test", "/api"),
    ])
    .await;
    let cases: [(&[(&str, &str)], &str); 7] = [
        (&[("x-tier", "tin")], "present"),
        (&[("x-tier", "Gold")], "present"),
        (&[("x-tier", "gold")], "gold"),
        (&[("x-tier", "tin"), ("x-tier", "gold")], "gold"),
        (&[("x-tier", "gold"), ("x-beta", "")], "both"),
        (&[("x-beta", "1")], "root"),
        (&[], "root"),
    ];
    for (headers, expected) in cases {
        let add = |call: Call, (name, value): &(&str, &str)| call.header(name, value);
        let call = headers.iter().fold(Call::get("a.test", "/api"), add);
        assert_eq!(winner(&shop, call).await, expected, "{headers:?}");
    }
}

#[tokio::test]
async fn ties_go_to_the_oldest_then_the_greater_namespace_then_the_greater_name() {
    let rival = |name, namespace, year| {
        let created = format!("{year}-01-01T00:00:00Z");
        named(name, json!({"hosts": ["a.test"]}))
            .with(json!({"metadata": {"namespace": namespace, "creationTimestamp": created}}))
            .annotated("wakegate.dev/share-hosts-with", "*")
    };
    let ranked = [rival("a", "one", 2020), rival("b", "two", 2021), rival("d", "one", 2021), rival("c", "one", 2021)];
    let shop = Shop::with_objects(ranked.clone()).await;
    for best in &ranked {
        let reply = shop.get("a.test", "/").await;
        assert_eq!(reply.text(), best["metadata"]["name"]);
        shop.manifests.delete(best);
        shop.apply([]).await;
    }
    assert_own_reply(&shop.get("a.test", "/").await, 404);
}

#[tokio::test]
async fn an_unmatched_health_checker_gets_the_readiness_answer() {
    let shop = Shop::with_objects([answering("a", "matched")]).await;
    let asking = |host, agent| Call::get(host, "/any").header("user-agent", agent);
    for agent in ["kube-probe/1.34", "GoogleHC/1.0", "x ELB-HealthChecker/2.0"] {
        assert_eq!(shop.send(asking("b.test", agent)).await.status, 200);
        assert_eq!(shop.send(asking("a.test", agent)).await.text(), "matched");
    }
    assert_own_reply(&shop.send(asking("b.test", "curl/8")).await, 404);
}

#[tokio::test]
async fn an_absolute_target_overrides_the_host_header() {
    let pod = Pod::start("a");
    let shop = Shop::start(&[pod.address()]).await;
    let request = "GET http://shop.test/x?y HTTP/1.1\r\nHost: other.test\r\n\r\n";
    let mut client = RawClient::send(shop.proxy(), request).await;
    assert_eq!(client.read_status().await, 200);
    let seen = pod.last_request();
    assert_eq!(seen.target, "/x?y");
    assert_eq!(seen.header("host"), Some("shop.test"));
}

#[tokio::test]
async fn an_interceptor_route_replaces_an_http_scaled_object_of_the_same_name() {
    let pod = Pod::start("a");
    let older = http_scaled_object("shop").spec(json!({
        "hosts": ["old.test"],
        "pathPrefixes": ["/api"],
        "headers": [{"name": "x-tier", "value": "gold"}],
    }));
    let slice = endpoint_slice("shop", &[pod.address()]);
    let shop = Shop::with_objects([service("shop"), slice, older]).await;
    let gold = |path| Call::get("old.test", path).header("x-tier", "gold");
    assert_eq!(winner(&shop, gold("/api")).await, "a");
    assert_eq!(winner(&shop, gold("/")).await, "404");
    assert_eq!(shop.get("old.test", "/api").await.status, 404);

    shop.apply([route("shop")]).await;
    assert_eq!(winner(&shop, gold("/api")).await, "404");
    assert_eq!(shop.visit("/").await.text(), "a");

    shop.manifests.delete(&route("shop"));
    eventually("the older kind to return", async || winner(&shop, gold("/api")).await == "a").await;
}

#[tokio::test]
async fn an_unusable_route_keeps_its_last_version_or_its_hosts_and_harms_no_other() {
    let pod = Pod::start("a");
    let bad_duration = json!({"timeouts": {"readiness": "soon"}});
    let huge_window = json!({"scalingMetric": {"requestRate":
        {"targetValue": 1, "window": "1000h", "granularity": "1ms"}}});
    let mut objects = workload("shop", &[pod.address()]);
    objects.extend([
        route("never").spec(bad_duration.clone()),
        route("huge").spec(huge_window),
        named("wild", json!({"hosts": ["*.test"]})),
    ]);
    let shop = Shop::with_objects(objects).await;
    assert_own_reply(&shop.get("never.test", "/").await, 503);
    assert_own_reply(&shop.get("huge.test", "/").await, 503);
    shop.wait_log(&["never", "soon"]).await;

    let moved = json!({"rules": [{"hosts": ["moved.test"]}]});
    let broken = route("shop").spec(moved).spec(bad_duration);
    shop.apply([broken, answering("new", "new")]).await;
    assert_eq!(shop.visit("/").await.text(), "a");
    assert_eq!(shop.get("moved.test", "/").await.text(), "wild");
    assert_eq!(shop.get("new.test", "/").await.text(), "new");
}
