//! `wakegate check`.

use serde_json::{Value, json};

use crate::fixtures::{backend, created_on, ingress};
use crate::support::{
    Manifests, Object, Output, Wakegate, config_map, http_scaled_object, repository, route, route_policy, service,
};

async fn check(manifests: &Manifests) -> Output {
    Wakegate::command(["check", "--ingress-class=wakegate"]).arg(manifests.path()).run().await
}

/// Checks `objects` beside the Service `shop`, and expects a failure with `finding`.
async fn expect(objects: impl IntoIterator<Item = Value>, finding: &str) -> String {
    let output = check(&Manifests::new(objects.into_iter().chain([service("shop")]))).await;
    let line = output.stdout.lines().find(|line| line.contains(finding));
    assert!(
        line.is_some_and(|line| line.starts_with("error: ") && line.contains("objects.json: ")),
        "{finding}\n{}",
        output.stdout
    );
    assert_eq!(output.code, Some(1));
    output.stdout
}

#[tokio::test]
async fn the_samples_pass() {
    let output = Wakegate::command(["check", "--ingress-class=wakegate"])
        .arg(repository("config/samples"))
        .run()
        .await
        .success();
    assert!(output.contains("Ingress default/blog: Secret \"blog-tls\" does not exist"), "{output}");
    assert!(output.ends_with("checked 4 routes, 1 RemoteService and 1 policy: 0 errors, 1 warning\n"), "{output}");
}

#[tokio::test]
async fn a_mistake_in_a_route_names_its_file_object_and_field() {
    let reply = |response: Value| json!({"coldStart": {"placeholder": {"response": response}}});
    for (patch, finding) in [
        (json!({"rules": [{"host": ["a"]}]}), "spec.rules[0].host: unknown field; did you mean hosts?"),
        (json!({"colour": 1}), "spec.colour: unknown field; expected one of coldStart, rules"),
        (json!({"target": {"port": "80"}}), "spec.target.port: expected a whole number, found text; remove the quotes"),
        (json!({"target": {"port": 70000}}), "spec.target.port: expected at most 65535, found 70000"),
        (json!({"target": {"portName": "http"}}), "spec.target: give the port either by number or by name"),
        (json!({"target": {"service": "db.other"}}), "spec.target: \"db.other\" is not the name of a Service"),
        (json!({"target": {"service": "gone"}}), "Service \"gone\" does not exist"),
        (json!({"target": {"port": 81}}), "Service \"shop\" has no TCP port 81"),
        (json!({"scalingMetric": null}), "spec.scalingMetric: is required"),
        (json!({"timeouts": {"readiness": "soon"}}), "spec.timeouts.readiness: expected a duration"),
        (json!({"timeouts": {"request": 30}}), "spec.timeouts.request: expected text, found a number"),
        (json!({"rules": [{"hosts": ["a", "a"]}]}), "spec.rules[0].hosts[1]: \"a\" is listed twice"),
        (json!({"rules": [{"hosts": ["https://a/"]}]}), "spec.rules[0].hosts[0]: \"https://a/\" is not a host name"),
        (json!({"rules": [{"hosts": ["a"]}, {"hosts": ["a"]}]}), "no request can reach spec.rules[1]"),
        (json!({"coldStart": {"overflow": "reject"}}), "spec.coldStart.overflow: expected one of Reject, Placeholder"),
        (reply(json!({"bodyFromConfigMap": {"name": "gone"}})), "ConfigMap \"gone\" does not exist"),
        (reply(json!({"bodyFromConfigMap": {"name": "pages", "key": "b"}})), "ConfigMap \"pages\" has no key \"b\""),
        (
            reply(json!({"headers": {"a b": "c"}})),
            "spec.coldStart.placeholder.response.headers: \"a b\" is not a header name",
        ),
    ] {
        let objects = [route("shop").spec(patch), config_map("pages", &json!({"a": ""}))];
        expect(objects, &format!("InterceptorRoute default/shop: {finding}")).await;
    }
    let output = expect(
        [route("shop").spec(json!({"colour": 1})), route_policy("shop").spec(json!({"retry": {}}))],
        "spec.colour",
    )
    .await;
    assert!(output.contains(": 1 error,"), "the policy is not to blame: {output}");
    let names = |prefix: &str| (0..300).map(|index| format!("{prefix}{index}")).collect::<Vec<_>>();
    let vast = json!({"hosts": names("host"), "pathPrefixes": names("/path")});
    expect([http_scaled_object("shop").spec(vast)], "come to 90000, and may be at most 50000").await;
    let both = json!({"scalingMetric": {"concurrency": {}, "requestRate": {}}});
    expect([http_scaled_object("shop").spec(both)], "only requestRate counts").await;
}

#[tokio::test]
async fn near_misses_are_mistakes_and_other_kinds_are_not() {
    expect([route("shop").with(json!({"kind": "InterceptorRout"}))], "did you mean InterceptorRoute?").await;
    expect([route("shop").with(json!({"apiVersion": "http.keda.sh/v1"}))], "apiVersion: expected http.keda.sh/v1beta1")
        .await;
    expect(
        [route_policy("shop").with(json!({"apiVersion": "http.keda.sh/v1alpha1"}))],
        "expected wakegate.dev/v1alpha1",
    )
    .await;
    expect([route("shop").with(json!({"metadata": {"namespce": "a"}}))], "did you mean namespace?").await;
    expect([route("shop").with(json!({"kind": null}))], "kind: is required").await;
    expect(
        [service("other").spec(json!({"port": []}))],
        "Service default/other: spec.port: unknown field; did you mean ports?",
    )
    .await;

    let knative = json!({"apiVersion": "serving.knative.dev/v1", "kind": "Service", "metadata": {"name": "shop"}, "spec": {"ports": 1}});
    let manifests = Manifests::new([route("shop"), service("shop").spec(json!({"fieldOfALaterRelease": true}))]);
    manifests.write("knative.json", knative.to_string());
    manifests.write("values.yaml", "replicas: 3\n");
    assert_eq!(check(&manifests).await.success(), "checked 1 route and 0 policies: 0 errors, 0 warnings\n");
}

#[tokio::test]
async fn shadowing_names_the_winner_only_within_a_namespace() {
    let late = || created_on(2, route("late").spec(route("shop")["spec"].clone()));
    expect(
        [created_on(1, route("shop")), late()],
        "default/late: no request can reach it: InterceptorRoute \"shop\" comes first",
    )
    .await;
    let elsewhere = [route("shop"), service("shop")]
        .map(|object| created_on(1, object).in_namespace("private").annotated("wakegate.dev/share-hosts-with", "*"));
    let output = expect(elsewhere.into_iter().chain([late()]), "a route in another namespace comes first").await;
    assert!(!output.contains("private"), "{output}");
}

#[tokio::test]
async fn a_mistake_in_a_policy_or_an_ingress_says_what_follows_from_it() {
    for (patch, finding) in [
        (
            json!({"dontWake": [{"userAgent": "(bot"}]}),
            "spec.dontWake[0].userAgent: not a regular expression: unclosed group; that part is left out",
        ),
        (
            json!({"dontWake": [{"userAgent": "(a{1000}){1000}"}]}),
            "spec.dontWake[0].userAgent: the expression is too large",
        ),
        (json!({"dontWake": [{}]}), "spec.dontWake[0]: set at least one of"),
        (
            json!({"allowCIDRs": ["10.0.0.0/33"]}),
            "found \"10.0.0.0/33\"; the policy has access rules, so its routes are closed",
        ),
        (json!({}), "spec: the policy says nothing"),
        (json!({"tls": {}, "retry": {}}), "spec.tls: the section says nothing"),
        (json!({"allowCIDRs": []}), "spec.allowCIDRs: must not be empty"),
        (json!({"tls": {"minVersion": 1.3}}), "spec.tls.minVersion: expected text, found a number; put it in quotes"),
        (json!({"cache": {"staleWhileAsleep": "1d"}}), "spec.cache.staleWhileAsleep: expected a duration"),
        (json!({"wakeWith": ["cart"]}), "spec.wakeWith: no route named \"cart\""),
        (
            json!({"targetRefs": [{"kind": "HTTPScaledObject", "name": "shop"}]}),
            "HTTPScaledObject \"shop\" does not exist",
        ),
    ] {
        expect([route("shop"), route_policy("shop").spec(patch)], finding).await;
    }
    let first = created_on(1, route_policy("shop").spec(json!({"retry": {}})));
    let second = created_on(2, first.clone()).with(json!({"metadata": {"name": "second"}}));
    expect([route("shop"), first, second], "default/second: spec.retry is lost to the older RoutePolicy \"shop\"")
        .await;

    let hostless = json!({"rules": vec![json!({}); 100], "tls": vec![json!({"secretName": "a"}); 100]});
    expect([ingress("site", "", &[]).spec(hostless)], "at most 5000 paths and TLS hosts").await;
    let bucket = backend("shop").with(json!({"service": null, "resource": {"kind": "Bucket", "name": "a"}}));
    let ingress = ingress("site", "a.test", &[("Prefix", "/", "shop")]).spec(json!({"defaultBackend": bucket}));
    expect([ingress], "Ingress default/site: spec.defaultBackend: only a Service can be a backend").await;
}

#[tokio::test]
async fn unreadable_files_and_empty_checks_fail() {
    let manifests = Manifests::new([]);
    let output = check(&manifests).await;
    assert!(output.code == Some(1) && output.stdout.contains("no routes or policies found"), "{}", output.stdout);

    manifests.apply([route("shop"), service("shop")]);
    manifests.write("again.json", route("shop").spec(json!({"rules": []})).to_string());
    manifests.write("broken.yaml", "kind: Service\n  metadata: {}\n");
    let output =
        Wakegate::command(["check"]).arg(manifests.path()).arg(manifests.path().join("absent.yaml")).run().await;
    for finding in ["is also defined, differently, in", "broken.yaml: ", "line 2", "absent.yaml: No such file"] {
        assert!(output.stdout.contains(finding), "{finding}\n{}", output.stdout);
    }
    assert_eq!(output.code, Some(1));
}

#[tokio::test]
async fn a_faulty_service_is_not_said_to_be_missing() {
    let faulty = service("db").spec(json!({"type": "ExternalName"}));
    let output = expect([faulty, route("db")], "externalName").await;
    assert!(!output.contains("does not exist"), "{output}");
}
