//! Ingresses, their classes and their certificates.

use serde_json::{Value, json};

use crate::fixtures::{backend, created_on, ingress, serves, tls_secret, wait_problem, wait_status, wait_text};
use crate::support::{Authority, Launch, Manifests, Object, Pod, Wakegate, endpoint_slice, eventually, route, service};

fn launch(manifests: &Manifests) -> Launch {
    Wakegate::interceptor().manifests(manifests).env("WAKEGATE_INGRESS_CLASS", "wakegate")
}

/// Services that answer with their names.
fn apps(names: &[&str]) -> (Vec<Pod>, Manifests) {
    let pods: Vec<_> = names.iter().map(|name| Pod::start(name)).collect();
    let objects =
        names.iter().zip(&pods).flat_map(|(name, pod)| [service(name), endpoint_slice(name, &[pod.address()])]);
    let manifests = Manifests::new(objects);
    (pods, manifests)
}

#[tokio::test]
async fn paths_and_hosts_match_as_the_specification_says() {
    /// The rules in order, the request's path, and the rule that takes it.
    type Example = (&'static [(&'static str, &'static str)], &'static str, Option<usize>);
    const EXAMPLES: [Example; 20] = [
        (&[("Prefix", "/")], "/any/path", Some(0)),
        (&[("Exact", "/foo")], "/foo", Some(0)),
        (&[("Exact", "/foo")], "/bar", None),
        (&[("Exact", "/foo")], "/foo/", None),
        (&[("Exact", "/foo/")], "/foo", None),
        (&[("Prefix", "/foo")], "/foo/", Some(0)),
        (&[("Prefix", "/foo/")], "/foo", Some(0)),
        (&[("Prefix", "/aaa/bb")], "/aaa/bbb", None),
        (&[("Prefix", "/aaa/bbb")], "/aaa/bbb", Some(0)),
        (&[("Prefix", "/aaa/bbb/")], "/aaa/bbb", Some(0)),
        (&[("Prefix", "/aaa/bbb")], "/aaa/bbb/", Some(0)),
        (&[("Prefix", "/aaa/bbb")], "/aaa/bbb/ccc", Some(0)),
        (&[("Prefix", "/aaa/bbb")], "/aaa/bbbxyz", None),
        (&[("Prefix", "/"), ("Prefix", "/aaa")], "/aaa/ccc", Some(1)),
        (&[("Prefix", "/"), ("Prefix", "/aaa"), ("Prefix", "/aaa/bbb")], "/aaa/bbb", Some(2)),
        (&[("Prefix", "/"), ("Prefix", "/aaa"), ("Prefix", "/aaa/bbb")], "/ccc", Some(0)),
        (&[("Prefix", "/aaa")], "/ccc", None),
        (&[("Prefix", "/foo"), ("Exact", "/foo")], "/foo", Some(1)),
        (&[("Prefix", "/foo")], "/FOO", None),
        (&[("ImplementationSpecific", "/foo")], "/foo/bar", Some(0)),
    ];
    const SERVICES: [&str; 4] = ["first", "second", "third", "default"];
    let (_pods, manifests) = apps(&SERVICES);
    manifests.apply(EXAMPLES.iter().enumerate().map(|(index, (rules, ..))| {
        let paths: Vec<_> = rules.iter().zip(SERVICES).map(|((kind, path), to)| (*kind, *path, to)).collect();
        ingress(&format!("e{index}"), &format!("e{index}.test"), &paths)
    }));
    manifests.apply([ingress("wild", "*.foo.com", &[("Prefix", "/", "first")])]);
    let gate = launch(&manifests).start().await;
    assert_eq!(gate.get("bar.foo.com", "/").await.text(), "first");
    assert_eq!([gate.get("baz.bar.foo.com", "/").await.status, gate.get("foo.com", "/").await.status], [404, 404]);
    assert_eq!(gate.get("e2.test", "/bar").await.status, 404);

    let by_name = json!({"service": {"name": "default", "port": {"name": "http"}}});
    manifests.apply([ingress("rest", "", &[]).spec(json!({"rules": null, "defaultBackend": by_name}))]);
    wait_text(&gate, "foo.com", "default").await;
    for (index, (rules, path, taker)) in EXAMPLES.into_iter().enumerate() {
        let reply = gate.get(&format!("e{index}.test"), path).await;
        assert_eq!(reply.text(), SERVICES[taker.unwrap_or(3)], "{rules:?} and {path}");
    }

    manifests.apply([
        ingress("own", "own.test", &[("Exact", "/a", "first")]).spec(json!({"defaultBackend": backend("second")}))
    ]);
    wait_text(&gate, "own.test", "second").await;
}

#[tokio::test]
async fn only_ingresses_of_its_class_are_served() {
    let (_pods, manifests) = apps(&["app"]);
    let site = |name: &str, class: Value| {
        ingress(name, &format!("{name}.test"), &[("Prefix", "/", "app")]).spec(json!({"ingressClassName": class}))
    };
    let annotated = |class: &str| json!({"metadata": {"annotations": {"kubernetes.io/ingress.class": class}}});
    manifests.apply([
        site("named", json!("wakegate")),
        site("annotated", Value::Null).with(annotated("wakegate")),
        site("other", json!("nginx")),
        site("other-annotated", Value::Null).with(annotated("nginx")),
        site("classless", Value::Null),
        route("app"),
    ]);
    let off = Wakegate::interceptor().manifests(&manifests).start().await;
    assert_eq!(off.get("named.test", "/").await.status, 404);

    let gate = launch(&manifests).start().await;
    for (name, status) in
        [("named", 200), ("annotated", 200), ("other", 404), ("other-annotated", 404), ("classless", 404)]
    {
        assert_eq!(gate.get(&format!("{name}.test"), "/").await.status, status, "{name}");
    }
    let queue = gate.queue().await;
    assert_eq!([&queue["default/service:app"]["RequestCount"], &queue["default/app"]["RequestCount"]], [2, 0]);

    let class = json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "IngressClass",
        "metadata": {"name": "wakegate", "annotations": {"ingressclass.kubernetes.io/is-default-class": "true"}},
        "spec": {"controller": "wakegate.dev/ingress"},
    });
    manifests.apply([class.clone()]);
    wait_status(&gate, "classless.test", 200).await;
    assert_eq!(gate.get("other-annotated.test", "/").await.status, 404);
    manifests.apply([class.spec(json!({"controller": "example.com/other"}))]);
    wait_status(&gate, "named.test", 404).await;
    eventually("the counts to go", async || gate.queue().await["default/service:app"].is_null()).await;
}

#[tokio::test]
async fn a_certificate_comes_from_the_oldest_claim_and_outlives_a_broken_secret() {
    let authority = Authority::new("ca");
    let [first, rotated, late] = [(); 3].map(|()| authority.issue(&["shop.test"]));
    let [wild_a, wild_b] = [(); 2].map(|()| authority.issue(&["*.apps.test"]));
    let site = |day, name: &str, host: &str, covered: &str| {
        created_on(
            day,
            ingress(name, host, &[("Prefix", "/", "app")])
                .spec(json!({"tls": [{"hosts": [covered], "secretName": name}]})),
        )
    };
    let owner = site(1, "shop", "shop.test", "shop.test");
    let manifests = Manifests::new([owner.clone(), tls_secret("shop", &first)]);
    manifests.apply(
        [site(2, "late", "shop.test", "shop.test"), tls_secret("late", &late)]
            .map(|object| object.in_namespace("other")),
    );
    manifests.apply([site(1, "a", "a.apps.test", "*.apps.test"), tls_secret("a", &wild_a)]);
    manifests.apply(
        [site(2, "b", "b.apps.test", "*.apps.test"), tls_secret("b", &wild_b)]
            .map(|object| object.in_namespace("other")),
    );
    manifests.apply([created_on(3, ingress("c", "c.apps.test", &[("Prefix", "/", "app")])).in_namespace("third")]);
    let gate = launch(&manifests).start().await;

    assert!(serves(&gate, &authority, "shop.test", &first).await);
    wait_problem(&gate, "late", "HostClaimed").await;
    assert!(serves(&gate, &authority, "a.apps.test", &wild_a).await);
    assert!(serves(&gate, &authority, "b.apps.test", &wild_b).await);
    assert!(!serves(&gate, &authority, "c.apps.test", &wild_a).await);

    manifests.apply([tls_secret("shop", &rotated)]);
    eventually("the rotation", async || serves(&gate, &authority, "shop.test", &rotated).await).await;
    manifests.apply([tls_secret("shop", &first).with(json!({"stringData": {"tls.key": late.key_pem}}))]);
    wait_problem(&gate, "shop", "InvalidSecret").await;
    assert!(serves(&gate, &authority, "shop.test", &rotated).await);

    manifests.delete(&owner);
    eventually("the host to pass on", async || serves(&gate, &authority, "shop.test", &late).await).await;
    assert!(gate.logs_with(&[late.key_pem.lines().nth(1).unwrap()]).is_empty());
}
