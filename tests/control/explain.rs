//! `wakegate explain` on files. `cluster` has it on an API server.

use serde_json::json;

use crate::fixtures::{created_on, ingress, scaled_object_for};
use crate::support::{Manifests, Object, Wakegate, endpoint_slice, route, route_policy, service};

async fn expect(manifests: &Manifests, arguments: &[&str], lines: &[&str]) {
    let command = Wakegate::command(["explain", "--ingress-class=wakegate", "--manifests"]).arg(manifests.path());
    let output = command.args(arguments).run().await.success();
    let squeezed = output.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
    for line in lines {
        assert!(squeezed.contains(line), "{arguments:?}: no {line:?} in\n{output}");
    }
}

#[tokio::test]
async fn says_who_wins_who_lost_and_why() {
    let to_shop = |name, rule| route(name).spec(json!({"rules": [rule], "target": {"service": "shop"}}));
    let manifests = Manifests::new([
        service("shop"),
        endpoint_slice("shop", &["127.0.0.1:3000".parse().unwrap()]),
        created_on(1, to_shop("shop", json!({"hosts": ["shop.test"], "paths": [{"value": "/cart"}]}))),
        created_on(2, to_shop("late", json!({"hosts": ["shop.test"], "paths": [{"value": "/cart"}]}))),
        to_shop(
            "beta",
            json!({"hosts": ["shop.test"], "paths": [{"value": "/cart"}], "headers": [{"name": "x-beta", "value": "1"}]}),
        ),
        to_shop("wide", json!({"hosts": ["*.test"], "paths": [{"value": "/cart"}]})),
        ingress("site", "site.example", &[("Exact", "/a", "shop")]),
    ]);
    let lines = [
        "route: InterceptorRoute default/shop\nrule: spec.rules[0], host shop.test, path /cart\n",
        "default/beta (spec.rules[0], host shop.test, path /cart, header x-beta): it needs the header x-beta: 1",
        "default/late (spec.rules[0], host shop.test, path /cart): the winner is older",
        "default/wide (spec.rules[0], host *.test, path /cart): the winner's host is more specific",
        "result: forwarded to shop.default:80, whose ready pods are 127.0.0.1:3000",
        "wakes: no, the app is awake",
    ];
    expect(&manifests, &["http://Shop.Test:8080/cart/1?x=y"], &lines).await;
    let headers = ["127.0.0.1/cart", "-H", "Host: shop.test", "-H", "X-Beta: 1"];
    expect(&manifests, &headers, &["route: InterceptorRoute default/beta"]).await;
    expect(&manifests, &["shop.test/carts"], &["route: none", "404: this host has rules only for /cart"]).await;
    expect(&manifests, &["sight.test.org"], &["404: no rule has this host\n"]).await;
    expect(&manifests, &["sit.example"], &["similar hosts: site.example"]).await;
    expect(&manifests, &["shop.test/cart/../admin"], &["result: 400"]).await;
    expect(&manifests, &["site.example/a"], &["route: Ingress default/site", "counts for default/service:shop"]).await;
}

#[tokio::test]
async fn says_whether_a_request_would_wake_the_app() {
    let manifests = Manifests::new([
        service("shop"),
        route("shop").spec(json!({
            "timeouts": {"readiness": "20s"},
            "staticRoutes": [{"rules": [{"paths": [{"value": "/ping"}]}], "response": {"statusCode": 204}}],
        })),
        route_policy("shop").spec(json!({
            "dontWake": [{"userAgent": "(?i)bot"}, {"methods": ["HEAD"], "sourceCIDRs": ["192.0.2.128/25"]}],
            "allowCIDRs": ["192.0.2.0/24"],
            "wakeWith": ["cart"],
        })),
        service("cart"),
        route("cart").spec(json!({"coldStart": {"placeholder": {"response": {}}}})),
        scaled_object_for("interceptorRoute", "shop"),
        scaled_object_for("interceptorRoute", "cart"),
        route_policy("cart").spec(json!({"wakeWith": ["broken", "shop"]})),
        route("broken").spec(json!({"timeouts": {"readiness": "soon"}})),
    ]);
    let cold = [
        "policy: RoutePolicy default/shop (access, dontWake, wakeWith)",
        "wakeWith: default/cart, default/broken\n",
        "result: held until shop.default has a ready pod; 504 after 20s",
        "wakes: yes",
        "note: clients outside 192.0.2.0/24 get 403",
    ];
    expect(&manifests, &["shop.test"], &cold).await;
    expect(&manifests, &["shop.test/ping"], &["result: 204 from staticRoutes[0]", "wakes: no"]).await;
    expect(&manifests, &["shop.test", "-H", "User-Agent: a Bot"], &["result: 503 from dontWake[0]", "wakes: no"]).await;
    expect(&manifests, &["shop.test", "-X", "HEAD"], &["wakes: yes", "dontWake[1] applies to clients in"]).await;
    expect(&manifests, &["shop.test", "-X", "HEAD", "--client", "192.0.2.200"], &["503 from dontWake[1]"]).await;
    expect(&manifests, &["shop.test", "--client", "198.51.100.1"], &["result: 403", "wakes: no"]).await;
    expect(&manifests, &["cart.test"], &["503 from the placeholder", "wakes: yes"]).await;
    expect(
        &manifests,
        &["broken.test"],
        &["result: 503", "problem: InterceptorRoute default/broken: spec.timeouts.readiness"],
    )
    .await;
}

#[tokio::test]
async fn a_bad_argument_says_what_is_expected() {
    for (arguments, message) in
        [(["ftp://a", "-XGET"], "expected a URL"), (["a.test", "-Hno-colon"], "expected 'Name: value'")]
    {
        let output = Wakegate::command(["explain"]).args(arguments).run().await;
        assert!(output.code == Some(2) && output.stderr.contains(message), "{}", output.stderr);
    }
}

#[tokio::test]
async fn a_missing_port_is_the_result_of_a_request_that_would_be_held() {
    let manifests = Manifests::new([
        service("shop"),
        route("shop").spec(json!({"target": {"port": null, "portName": "absent"}})),
        route_policy("shop").spec(json!({"dontWake": [{"userAgent": "bot"}]})),
    ]);
    expect(&manifests, &["shop.test"], &["result: 503", "wakes: the request counts for default/shop"]).await;
    expect(&manifests, &["shop.test", "-H", "User-Agent: bot"], &["result: 503 from dontWake[0]", "wakes: no"]).await;
}

#[tokio::test]
async fn an_app_that_no_scaled_object_scales_is_not_said_to_wake() {
    let manifests =
        Manifests::new([service("shop"), route("shop"), ingress("site", "site.test", &[("Prefix", "/", "shop")])]);
    let problem = "problem: Ingress default/site: Service \"shop\" has no ready pod and nothing wakes it";
    expect(&manifests, &["site.test"], &["wakes: no; the request counts for default/service:shop, but", problem]).await;
    expect(&manifests, &["shop.test"], &["wakes: no"]).await;
    manifests.apply([scaled_object_for("service", "shop")]);
    expect(&manifests, &["site.test"], &["wakes: yes"]).await;

    let output = Wakegate::command(["explain", "site.test", "--manifests"]).arg(manifests.path()).run().await.success();
    assert!(output.contains("Ingresses are read only with --ingress-class"), "{output}");
}
