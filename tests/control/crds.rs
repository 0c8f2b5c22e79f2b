//! The CustomResourceDefinitions.

use serde_json::json;

use crate::support::{Object, Wakegate, http_scaled_object, repository, route, route_policy, with_cluster, yaml};

#[tokio::test]
async fn the_copies_in_config_are_current() {
    let mut all = String::new();
    for name in ["httpscaledobjects", "interceptorroutes", "routepolicies", "remoteservices"] {
        let copy = std::fs::read_to_string(repository(&format!("config/crds/{name}.yaml"))).unwrap();
        let printed = Wakegate::command(["crds", name]).run().await.success();
        assert!(printed == copy, "run: cargo run -- crds {name} > config/crds/{name}.yaml");
        all += &copy;
    }
    assert!(Wakegate::command(["crds"]).run().await.success() == all);
}

#[test]
fn the_api_server_defaults_and_refuses_by_them() {
    with_cluster(async |cluster| {
        cluster.install_crds().await;
        let stored = async |object| {
            cluster.apply([Clone::clone(&object)]).await;
            cluster.get(&object).await.unwrap()["spec"].take()
        };

        let failover = json!({"service": "b", "port": 80});
        let spec = stored(
            http_scaled_object("a")
                .spec(json!({"scalingMetric": {"requestRate": {}}, "coldStartTimeoutFailoverRef": failover})),
        )
        .await;
        assert_eq!(
            spec["scalingMetric"]["requestRate"],
            json!({"targetValue": 100, "window": "1m", "granularity": "1s"})
        );
        assert_eq!(spec["coldStartTimeoutFailoverRef"]["timeoutSeconds"], 30);
        let spec = stored(
            route("a")
                .spec(json!({"staticRoutes": [{"rules": [{}], "response": {}}], "timeouts": {"readiness": "soon"}})),
        )
        .await;
        assert_eq!(spec["staticRoutes"][0]["responseMode"], "WhenUnavailable");
        let sections =
            json!({"retry": {}, "waitingPage": {}, "cache": {}, "tls": {"clientCertificates": {"caSecretName": "ca"}}});
        let spec = stored(route_policy("a").spec(sections)).await;
        assert_eq!(spec["retry"], json!({"onStatus": [503], "attempts": 3}));
        assert_eq!([&spec["waitingPage"]["after"], &spec["tls"]["clientCertificates"]["mode"]], ["2s", "Require"]);

        let both = json!({"body": "a", "bodyFromConfigMap": {"name": "a"}});
        for object in [
            http_scaled_object("bad").spec(json!({"scaleTargetRef": {"portName": "http"}})),
            route("bad").spec(json!({"target": {"port": null}})),
            route("bad").spec(json!({"target": {"port": 0}})),
            route("bad").spec(json!({"scalingMetric": {"concurrency": null}})),
            route("bad").spec(json!({"coldStart": {}})),
            route("bad").spec(json!({"coldStart": {"placeholder": {"response": both}}})),
            route_policy("bad").spec(json!({"targetRefs": []})),
            route_policy("bad").spec(json!({"targetRefs": null})),
            route_policy("bad").spec(json!({"targetRefs": [{"kind": "Deployment", "name": "a"}]})),
            route_policy("bad").spec(json!({"scale": {"min": 3, "max": 2}})),
            route_policy("bad").spec(json!({"scale": {"concurrency": 1, "rate": 1}})),
            route_policy("bad").spec(json!({"limits": {"perPod": 0}})),
            route_policy("bad").spec(json!({"dontWake": [{"response": {}}]})),
            route_policy("bad").spec(json!({"waitingPage": {"after": "soon"}})),
            route_policy("bad").spec(json!({"retry": {"onStatus": [200]}})),
            route_policy("bad").spec(json!({"cache": {"rules": [{"pathPrefix": "/", "ttl": "1m", "never": true}]}})),
            route_policy("bad").spec(json!({"allowCIDRs": []})),
            route_policy("bad").spec(json!({"tls": {"minVersion": "1.1"}})),
        ] {
            assert_eq!(cluster.try_apply(&object).await.status, 422, "{object}");
        }

        // The add-on's CRDs before 0.16 lack the limit on held requests, which one sample uses.
        if std::env::var_os("WAKEGATE_TEST_CRDS").is_none() {
            let spec = stored(route("b").spec(json!({"coldStart": {"maxPendingRequests": 5}}))).await;
            assert_eq!(spec["coldStart"], json!({"maxPendingRequests": 5}));
            for name in ["interceptor-route", "http-scaled-object", "ingress"] {
                let objects =
                    yaml(&std::fs::read_to_string(repository(&format!("config/samples/{name}.yaml"))).unwrap());
                let objects = objects.into_iter().filter(|object| object["kind"] != "ScaledObject");
                cluster.apply(objects.map(|object| object.in_namespace("default"))).await;
            }
        }
    });
}
