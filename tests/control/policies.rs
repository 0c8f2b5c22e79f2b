//! Which policies a route gets, and how they are merged.

use serde_json::{Value, json};

use crate::fixtures::*;
use crate::support::*;

fn labelled(object: Value, env: &str) -> Value {
    object.with(json!({"metadata": {"labels": {"env": env}}}))
}

fn selecting(name: &str, selector: Value, sections: Value) -> Value {
    route_policy(name)
        .spec(Value::from_iter([("targetSelector", selector), ("targetRefs", Value::Null)]))
        .spec(sections)
}

fn naming(name: &str, kind: &str, target: &str, sections: Value) -> Value {
    route_policy(name).spec(json!({"targetRefs": [{"kind": kind, "name": target}]})).spec(sections)
}

fn others_only() -> Value {
    json!({"allowCIDRs": ["192.0.2.0/24"]})
}

fn asleep(body: &str) -> Value {
    json!({"dontWake": [{"pathPrefix": "/", "response": {"body": body}}]})
}

#[test]
fn a_selector_follows_labels_and_stays_in_its_namespace() {
    with_cluster(async |cluster| {
        cluster.install_crds().await;
        let previews = |env| selecting("previews", json!({"matchLabels": {"env": env}}), others_only());
        cluster.apply([namespace("other"), previews("preview")]).await;
        cluster.apply([labelled(answering("a"), "preview"), labelled(answering("b"), "prod")]).await;
        cluster.apply([labelled(answering("c"), "preview").in_namespace("other")]).await;
        let gate = Wakegate::interceptor().kubeconfig(cluster.kubeconfig()).start().await;
        for (host, status) in [("a.test", 403), ("b.test", 200), ("c.test", 200)] {
            assert_eq!(gate.get(host, "/").await.status, status, "{host}");
        }

        cluster.apply([labelled(answering("a"), "prod")]).await;
        wait_status(&gate, "a.test", 200).await;
        wait_problem(&gate, "previews", "NothingSelected").await;
        cluster.apply([previews("prod")]).await;
        wait_status(&gate, "a.test", 403).await;
        wait_status(&gate, "b.test", 403).await;
        cluster.apply([previews("prod").spec(json!({"allowCIDRs": ["127.0.0.0/8"]}))]).await;
        wait_status(&gate, "b.test", 200).await;
    });
}

#[tokio::test]
async fn each_section_comes_from_the_oldest_policy_that_has_it() {
    let older = created_on(1, naming("older", "InterceptorRoute", "shop", asleep("older")));
    let newer = created_on(2, selecting("newer", json!({}), asleep("newer").with(json!({"retry": {}}))));
    let manifests = Manifests::new(workload("shop", &[]).into_iter().chain([older.clone(), newer.clone()]));
    let gate = Wakegate::interceptor().manifests(&manifests).start().await;
    assert_eq!(gate.get("shop.test", "/").await.text(), "older");
    let policy = fetch(gate.admin(), "/status.json").await.json()["routes"][0]["policy"].take();
    assert!(policy["name"] == "older, newer" && policy["sections"]["retry"].is_string(), "{policy}");
    let explained = Wakegate::command(["explain", "http://shop.test/", "--manifests"]).arg(manifests.path());
    let explained = explained.run().await.success();
    assert!(explained.contains("RoutePolicy default/older, default/newer (dontWake, retry)"), "{explained}");
    let lost = "spec.dontWake is lost to the older RoutePolicy \"older\" for InterceptorRoute \"shop\"";
    assert!(explained.contains(lost), "{explained}");

    // Access rules that the older policy does not contest are in force, and those that it does close the route.
    manifests.apply([newer.clone().spec(others_only())]);
    wait_status(&gate, "shop.test", 403).await;
    let everyone = json!({"allowCIDRs": ["127.0.0.0/8"]});
    manifests.apply([newer.spec(everyone.clone())]);
    wait_text(&gate, "shop.test", "older").await;
    manifests.apply([older.clone().spec(everyone)]);
    wait_status(&gate, "shop.test", 403).await;
    manifests.delete(&older);
    wait_text(&gate, "shop.test", "newer").await;
    eventually("the conflict to end", async || problems(&gate, "newer", "Conflicted").await == 0).await;
}

#[tokio::test]
async fn a_bad_selector_closes_all_that_it_could_have_meant() {
    let bad = json!({"matchLabels": {"env": "preview"}, "matchExpressions": [{"key": "team", "operator": "In"}]});
    let policy = selecting("bad", bad, json!({"allowCIDRs": ["127.0.0.0/8"]}));
    let manifests = Manifests::new([labelled(answering("a"), "preview"), answering("b"), policy.clone()]);
    let gate = Wakegate::interceptor().manifests(&manifests).start().await;
    assert_eq!([gate.get("a.test", "/").await.status, gate.get("b.test", "/").await.status], [403, 200]);
    assert_eq!(problems(&gate, "bad", "Invalid").await, 1);
    manifests.apply([policy.spec(json!({"allowCIDRs": null, "tls": {"redirect": true}}))]);
    wait_text(&gate, "a.test", "a").await;
}

#[tokio::test]
async fn a_service_lends_its_access_rules_to_a_namesake_only_while_it_is_not_adopted() {
    let adopted = selecting_service("shop").spec(json!({"selector": {"wakegate.dev/proxy": "true"}}));
    let policy = naming("guard", "Service", "shop", others_only());
    let manifests = Manifests::new([answering("shop"), selecting_service("shop"), policy.clone()]);
    let gate = Wakegate::interceptor().manifests(&manifests).start().await;
    assert_eq!(gate.get("shop.test", "/").await.status, 403);
    assert_eq!(problems(&gate, "guard", "TargetNotAdopted").await, 1);
    manifests.apply([adopted]);
    wait_status(&gate, "shop.test", 200).await;

    let guarded = async || {
        let routes = fetch(gate.admin(), "/status.json").await.json()["routes"].take();
        let guarded = routes.as_array().unwrap().iter().filter(|route| route["policy"].is_object());
        guarded.map(|route| route["kind"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(guarded().await, ["Service"]);
    manifests.apply([naming("guard", "InterceptorRoute", "shop", others_only())]);
    wait_status(&gate, "shop.test", 403).await;
    assert_eq!(guarded().await, ["InterceptorRoute"]);
}

#[tokio::test]
async fn a_routes_own_timeouts_come_before_its_policys() {
    let sections = |readiness| json!({"timeouts": {"readiness": readiness}});
    let manifests = Manifests::new(["bare", "own"].into_iter().flat_map(|name| workload(name, &[])));
    manifests.apply([
        route("bare").spec(json!({"timeouts": {"responseHeader": "1h"}})),
        route("own").spec(sections("20ms")),
        route_policy("bare").spec(sections("20ms")),
        route_policy("own").spec(sections("1h")),
    ]);
    let gate = Wakegate::interceptor().env("KEDA_HTTP_READINESS_TIMEOUT", "1h").manifests(&manifests).start().await;
    for host in ["bare.test", "own.test"] {
        assert_eq!(soon("the timeout", gate.get(host, "/")).await.status, 504, "{host}");
    }
}
