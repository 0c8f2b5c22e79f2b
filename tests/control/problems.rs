//! One bad object harms only itself, and access rules fail closed.

use serde_json::json;

use crate::fixtures::{answering, created_on, ingress, problems, wait_problem, wait_status, wait_text};
use crate::support::{
    Call, Manifests, Object, Pod, Wakegate, endpoint_slice, eventually, http_scaled_object, route, route_policy,
    service, workload,
};

#[tokio::test]
async fn an_unusable_route_keeps_its_last_good_version_or_answers_503() {
    let soon = json!({"timeouts": {"readiness": "soon"}});
    let huge = json!({"scalingMetric": {"requestRate": {"targetValue": 1, "window": "1000h", "granularity": "1ms"}}});
    let manifests = Manifests::new([
        answering("wide").spec(json!({"rules": [{"hosts": ["*.test"]}]})),
        answering("shop"),
        answering("never").spec(soon.clone()),
        answering("huge").spec(huge),
    ]);
    let gate = Wakegate::interceptor().manifests(&manifests).start().await;
    for name in ["never", "huge"] {
        assert_eq!(gate.get(&format!("{name}.test"), "/").await.status, 503);
        assert_eq!(problems(&gate, name, "Invalid").await, 1);
    }
    gate.wait_log(&["default/never", "spec.timeouts.readiness", "answers 503"]).await;

    manifests
        .apply([answering("shop").spec(soon).spec(json!({"rules": [{"hosts": ["moved.test"]}]})), answering("never")]);
    wait_problem(&gate, "shop", "Invalid").await;
    wait_text(&gate, "never.test", "never").await;
    assert_eq!(gate.get("shop.test", "/").await.text(), "shop");
    assert_eq!(gate.get("moved.test", "/").await.text(), "wide");
    eventually("the series to go", async || problems(&gate, "never", "Invalid").await == 0).await;
    assert_eq!(gate.logs_with(&["default/huge", "buckets"]).len(), 1);
}

#[tokio::test]
async fn an_interceptor_route_takes_over_from_the_older_kind_with_its_counts() {
    let pod = Pod::start("pod");
    let manifests = Manifests::new(workload("shop", &[pod.address()]));
    manifests.delete(&route("shop"));
    manifests.apply([http_scaled_object("shop").spec(json!({"hosts": ["old.test"]}))]);
    let gate = Wakegate::interceptor().manifests(&manifests).start().await;
    assert_eq!(gate.get("old.test", "/").await.text(), "pod");

    manifests.apply([route("shop")]);
    wait_text(&gate, "shop.test", "pod").await;
    assert_eq!(gate.get("old.test", "/").await.status, 404);
    manifests.delete(&route("shop"));
    wait_text(&gate, "old.test", "pod").await;
    assert_eq!(gate.queue().await["default/shop"]["RequestCount"], 3);

    let guard = json!({"targetRefs": [{"kind": "HTTPScaledObject", "name": "shop"}], "allowCIDRs": ["192.0.2.1"]});
    manifests.apply([route_policy("shop").spec(guard), route("shop")]);
    wait_status(&gate, "shop.test", 403).await;
    wait_problem(&gate, "shop", "TargetNotFound").await;
}

#[tokio::test]
async fn access_rules_follow_the_name_whatever_the_kind() {
    let pod = Pod::start("pod");
    let kinds = [
        ("HTTPScaledObject", http_scaled_object("shop")),
        ("InterceptorRoute", route("shop")),
        ("Ingress", ingress("shop", "shop.test", &[("Prefix", "/", "shop")])),
    ];
    let policy = |name: &str, kind: &str, spec| {
        route_policy(name).spec(json!({"targetRefs": [{"kind": kind, "name": "shop"}]})).spec(spec)
    };
    for (kind, object) in &kinds {
        let manifests = Manifests::new([service("shop"), endpoint_slice("shop", &[pod.address()]), object.clone()]);
        let gate =
            Wakegate::interceptor().manifests(&manifests).env("WAKEGATE_INGRESS_CLASS", "wakegate").start().await;
        for (former, _) in kinds.iter().filter(|(former, _)| former != kind) {
            let (guard, own) = (
                policy("guard", former, json!({"allowCIDRs": ["192.0.2.1"]})),
                policy("own", kind, json!({"retry": {}})),
            );
            for policies in [vec![guard.clone()], vec![guard.clone(), own.clone()]] {
                manifests.apply(policies);
                wait_status(&gate, "shop.test", 403).await;
                manifests.delete(&guard);
                wait_status(&gate, "shop.test", 200).await;
            }
            manifests.delete(&own);
        }
    }
}

#[tokio::test]
async fn a_bad_policy_leaves_its_route_serving_unless_it_guards_it() {
    let policy = |patch| created_on(1, route_policy("shop").spec(patch));
    let entries = json!([{"userAgent": "(unclosed"}, {"userAgent": "bot", "response": {"body": "asleep"}}]);
    let placeholder = json!({"coldStart": {"placeholder": {"response": {"statusCode": 200}}}});
    let manifests = Manifests::new([route("shop").spec(placeholder), policy(json!({"dontWake": entries}))]);
    let gate = Wakegate::interceptor().manifests(&manifests).start().await;
    assert_eq!(problems(&gate, "shop", "Invalid").await, 1);
    assert_eq!(gate.get("shop.test", "/").await.status, 200);
    assert_eq!(gate.send(Call::get("shop.test", "/").header("user-agent", "bot")).await.text(), "asleep");

    let everyone = json!({"allowCIDRs": ["127.0.0.0/8"]});
    let loser = created_on(2, route_policy("shop")).with(json!({"metadata": {"name": "loser"}}));
    for closing in [
        policy(everyone.clone().with(json!({"dontWake": entries}))),
        policy(json!({"allowCIDRs": ["127.0.0.0/8", "nonsense"]})),
        policy(json!({"tls": {"clientCertificates": {"mode": "Optional", "caSecretName": "unread"}}})),
        loser.clone().spec(everyone.clone()),
    ] {
        manifests.apply([closing]);
        wait_status(&gate, "shop.test", 403).await;
        wait_problem(&gate, "shop", "Closed").await;
        manifests.apply([policy(everyone.clone()), loser.clone().spec(json!({"retry": {}}))]);
        wait_status(&gate, "shop.test", 200).await;
    }
    manifests.apply([policy(json!({"tls": {"backend": {"caSecretName": "unread"}}}))]);
    wait_status(&gate, "shop.test", 503).await;
}

#[tokio::test]
async fn wake_with_reaches_routes_that_come_later_and_lets_go_of_them() {
    let wakes = |name, next| route_policy(name).spec(json!({"wakeWith": [next]}));
    let manifests = Manifests::new([route("a"), route("b"), wakes("a", "b"), wakes("b", "c"), wakes("c", "a")]);
    let gate = Wakegate::interceptor().manifests(&manifests).start().await;
    let concurrency = async |name: &str| gate.queue().await[format!("default/{name}")]["Concurrency"].clone();
    let _held = tokio::spawn(gate.get("a.test", "/"));
    gate.wait_in_flight("a", 1).await;

    manifests.apply([route("c")]);
    eventually("c to follow a", async || concurrency("c").await == 1).await;
    assert_eq!([concurrency("a").await, concurrency("b").await], [1, 1]);
    manifests.delete(&wakes("b", "c"));
    eventually("c to be let go", async || concurrency("c").await == 0).await;
}
