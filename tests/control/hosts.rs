//! A host belongs to the namespace that claimed it first. `tests/operator` has the record that survives restarts.

use serde_json::{Value, json};

use crate::fixtures::{answering, backend, created_on, ingress, problems, wait_problem, wait_text};
use crate::support::{Manifests, Object, Pod, Wakegate, endpoint_slice, eventually, service};

const SHARE: &str = "wakegate.dev/share-hosts-with";

/// A route in a namespace of its own, which answers with its name.
fn tenant(day: u8, name: &str, host: &str, path: &str) -> Value {
    let rules = json!({"rules": [{"hosts": [host], "paths": [{"value": path}]}]});
    created_on(day, answering(name).spec(rules).in_namespace(name))
}

async fn wait_login(gate: &Wakegate, text: &str) {
    eventually(text, async || gate.get("shop.test", "/login").await.text() == text).await;
}

#[tokio::test]
async fn another_namespace_gets_part_of_a_host_only_if_the_owner_shares_it() {
    let owner = tenant(1, "a", "shop.test", "/");
    let rules = json!([{"hosts": ["SHOP.test.", "own.test"], "paths": [{"value": "/login"}]}]);
    let manifests =
        Manifests::new([owner.clone(), tenant(2, "b", "", "/").spec(json!({"rules": rules})).annotated(SHARE, "*")]);
    let gate = Wakegate::interceptor().manifests(&manifests).start().await;
    assert_eq!(gate.get("shop.test", "/login").await.text(), "a");
    assert_eq!(gate.get("own.test", "/login").await.text(), "b", "its other hosts are served");
    assert_eq!(problems(&gate, "b", "HostClaimed").await, 1);

    let checked = Wakegate::command(["check"]).arg(manifests.path()).run().await;
    let finding = "InterceptorRoute b/b: its rules for the host shop.test are ignored";
    assert!(checked.code == Some(1) && checked.stdout.contains(finding), "{}", checked.stdout);
    let explain = Wakegate::command(["explain", "shop.test/login", "--manifests"]).arg(manifests.path());
    assert!(explain.run().await.success().contains(finding));

    for (shared_with, taker) in [("c, b", "b"), ("c", "a"), ("*", "b"), ("", "a")] {
        manifests.apply([owner.clone().annotated(SHARE, shared_with)]);
        wait_login(&gate, taker).await;
    }
    for (shared, taker) in [("shop.test", "b"), ("x.example,*.test", "b"), ("*", "b"), ("*.shop.test", "a")] {
        let gate = Wakegate::interceptor().manifests(&manifests).env("WAKEGATE_SHARED_HOSTS", shared).start().await;
        assert_eq!(gate.get("shop.test", "/login").await.text(), taker, "{shared}");
    }
}

#[tokio::test]
async fn editing_an_older_object_takes_no_host_and_a_host_that_is_given_up_passes_on_in_order() {
    let owner = tenant(9, "a", "shop.test", "/");
    let manifests = Manifests::new([owner.clone(), tenant(2, "b", "b.test", "/"), tenant(1, "c", "c.test", "/")]);
    let gate = Wakegate::interceptor().manifests(&manifests).start().await;
    for (day, name) in [(2, "b"), (1, "c")] {
        manifests.apply([tenant(day, name, "shop.test", "/")]);
        wait_problem(&gate, name, "HostClaimed").await;
        assert_eq!(gate.get("shop.test", "/").await.text(), "a");
    }
    manifests.apply([owner.clone().spec(json!({"timeouts": {"readiness": "soon"}}))]);
    wait_problem(&gate, "a", "Invalid").await;
    assert_eq!(gate.get("shop.test", "/").await.text(), "a", "a mistake does not give the host up");
    manifests.delete(&owner);
    wait_text(&gate, "shop.test", "b").await;
}

#[tokio::test]
async fn a_wider_rule_of_another_namespace_gets_nothing_of_an_owned_host() {
    let pod = Pod::start("default backend");
    let owner = tenant(2, "a", "shop.test", "/api");
    let rest =
        ingress("rest", "rest.example", &[("Prefix", "/", "rest")]).spec(json!({"defaultBackend": backend("rest")}));
    let wildcard = tenant(1, "b", "*.test", "/");
    let manifests = Manifests::new([
        owner.clone(),
        wildcard.clone(),
        rest,
        service("rest"),
        endpoint_slice("rest", &[pod.address()]),
    ]);
    let gate = Wakegate::interceptor().manifests(&manifests).env("WAKEGATE_INGRESS_CLASS", "wakegate").start().await;
    assert_eq!(gate.get("shop.test", "/api").await.text(), "a", "an exact host may lie under another's wildcard");
    assert_eq!(gate.get("other.test", "/login").await.text(), "b");
    assert_eq!(gate.get("other.example", "/login").await.text(), "default backend");
    assert_eq!(gate.get("shop.test", "/login").await.status, 404);
    assert_eq!(problems(&gate, "b", "HostsExcluded").await, 1);

    manifests.apply([owner.clone().annotated(SHARE, "b")]);
    wait_login(&gate, "b").await;
    manifests.delete(&wildcard);
    eventually("404", async || gate.get("shop.test", "/login").await.status == 404).await;
    assert_eq!(pod.requests().len(), 1);
    manifests.apply([tenant(3, "own", "*.test", "/").in_namespace("a")]);
    wait_login(&gate, "own").await;
}

#[tokio::test]
async fn rules_without_a_host_are_one_claim() {
    let manifests = Manifests::new([tenant(1, "a", "*", "/"), tenant(2, "b", "*", "/login")]);
    let gate = Wakegate::interceptor().manifests(&manifests).start().await;
    assert_eq!(gate.get("shop.test", "/login").await.text(), "a");
}
