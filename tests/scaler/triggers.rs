//! Metric names, targets, and the errors for wrong metadata.

use serde_json::json;
use tonic::Code;

use crate::{
    fakes::GoInterceptor,
    keda::{Keda, figure},
    setup::{admin_slice, scaler},
    support::{Manifests, Object, eventually, http_scaled_object, route},
};

#[tokio::test]
async fn names_targets_and_values_are_the_add_ons() {
    let go = GoInterceptor::start(&json!({
        "default/shop": {"Concurrency": 3, "RPS": 17.25},
        "default/old.v1": {"Concurrency": 4, "RPS": 0.5},
        "other/shop": {"Concurrency": 10, "RPS": 0},
    }));
    let rate = |target| json!({"scalingMetric": {"requestRate": {"targetValue": target}}});
    let manifests = Manifests::new([
        admin_slice(&[go.address()]),
        route("shop").spec(rate(50)),
        http_scaled_object("shop").spec(json!({"targetPendingRequests": 7})),
        http_scaled_object("old.v1").spec(rate(9)),
        http_scaled_object("plain"),
    ]);
    let scaler = scaler().manifests(&manifests).start().await;
    let keda = Keda::when_ready(&scaler).await;

    let shop = keda.route("shop");
    let [concurrency, rate_name] = ["http_shop_concurrency", "http_shop_rate"];
    let specs = [figure(concurrency, 100, 100.0), figure(rate_name, 50, 50.0)];
    assert_eq!(shop.specs().await.unwrap(), specs);
    let values = [figure(concurrency, 3, 3.0), figure(rate_name, 18, 17.25)];
    assert_eq!(shop.values("").await.unwrap(), values);
    assert_eq!(shop.values(concurrency).await.unwrap(), values[..1]);
    assert_eq!(shop.values("HTTP_shop_rate").await.unwrap(), values[1..]);
    let unknown = shop.values("http_shop_latency").await.unwrap_err();
    assert!(unknown.message().contains(rate_name), "{unknown}");

    for (object, name, target, int, float) in [
        ("shop", "http-default_002Fshop", 7_u8, 3, 3.0),
        ("old.v1", "http-default_002Fold.v1", 9, 1, 0.5),
        ("plain", "http-default_002Fplain", 100, 0, 0.0),
    ] {
        let trigger = keda.trigger(&[("httpScaledObject", object)]);
        let spec = figure(name, i64::from(target), f64::from(target));
        assert_eq!(trigger.specs().await.unwrap(), [spec]);
        let values = trigger.values("http-default_002Fobject").await.unwrap();
        assert_eq!(values, [figure(name, int, float)]);
        assert_eq!(trigger.is_active().await, Ok(int > 0));
    }

    let fleet = keda.trigger(&[("interceptorTargetPendingRequests", "200")]);
    let name = "http-default_002Fobject";
    assert_eq!(fleet.specs().await.unwrap(), [figure(name, 200, 200.0)]);
    assert_eq!(fleet.values(name).await.unwrap(), [figure(name, 17, 17.0)]);

    let both = keda.trigger(&[("httpScaledObject", "plain"), ("interceptorRoute", "shop")]);
    assert_eq!(both.specs().await.unwrap(), specs);

    manifests.apply([route("shop").spec(rate(5))]);
    eventually("the new target", async || shop.specs().await.unwrap()[1].1 == 5).await;
    manifests.delete(&route("shop"));
    shop.wait_value(Err(Code::NotFound)).await;
}

#[tokio::test]
async fn wrong_metadata_gets_an_error_that_says_what_to_fix() {
    let go = GoInterceptor::start(&json!({}));
    let manifests = Manifests::new([admin_slice(&[go.address()]), http_scaled_object("old")]);
    let scaler = scaler().manifests(&manifests).start().await;
    let keda = Keda::when_ready(&scaler).await;

    let cases: [(&[(&str, &str)], &str); 9] = [
        (&[], "add one of interceptorRoute, httpScaledObject"),
        (&[("interceptorroute", "a")], "meant to be interceptorRoute"),
        (&[("interceptorRoute", "")], "set it to the bare name"),
        (&[("interceptorRoute", "other/a")], "\"other/a\": set it to the bare name"),
        (&[("interceptorRoute", "service:a")], "set it to the bare name"),
        (&[("interceptorTargetPendingRequests", "many")], "\"many\": set it to a number"),
        (&[("service", "a"), ("targetrate", "5")], "meant to be targetRate"),
        (&[("service", "a"), ("targetRate", "0")], "targetRate is \"0\""),
        (&[("service", "a"), ("targetConcurrency", "NaN")], "targetConcurrency is \"NaN\""),
    ];
    for (metadata, advice) in cases {
        let trigger = keda.trigger(metadata);
        let errors = [trigger.specs().await.err(), trigger.values("").await.err(), trigger.stream().await.err()];
        for error in errors.map(Option::unwrap) {
            assert_eq!(error.code(), Code::InvalidArgument);
            assert!(error.message().contains(advice), "{metadata:?}: {error}");
        }
    }

    for (name, advice) in
        [("nothing", "there is no InterceptorRoute default/nothing"), ("old", "use the trigger key httpScaledObject")]
    {
        let error = keda.route(name).values("").await.unwrap_err();
        assert!(error.message().contains(advice), "{error}");
        assert_eq!(keda.route(name).is_active().await, Err(Code::NotFound));
    }
    // An error here would send KEDA into its long back-off.
    assert_eq!(keda.route("nothing").specs().await.unwrap(), [figure("http_nothing_concurrency", 100, 100.0)]);
}
