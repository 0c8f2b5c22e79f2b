//! What makes a route active, through real interceptors.

use serde_json::json;
use tonic::Code;

use crate::{
    keda::figure,
    setup::{Stack, admin_slice, interceptor_at, metric, rate_route, scaler},
    support::{Object, Pod, endpoint_slice, eventually, pod_address, route, route_policy, service, workload, yaml},
};

#[tokio::test]
async fn a_held_request_wakes_is_repeated_and_the_route_goes_idle_again() {
    let stack = Stack::<2>::start(workload("shop", &[])).await;
    let shop = stack.keda.route("shop");
    let mut pushes = shop.stream().await.unwrap();
    pushes.assert_silent().await;
    assert_eq!(shop.is_active().await, Ok(false));

    let held = [0, 0, 1].map(|gate| tokio::spawn(stack.gates[gate].get("shop.test", "/")));
    pushes.next().await;
    assert_eq!(shop.is_active().await, Ok(true));
    shop.wait_value(Ok(3.0)).await;
    pushes.next().await;
    shop.stream().await.unwrap().next().await;
    assert_eq!(metric(&stack.scaler, "wakegate_scaler_wakes_total").await, 1);

    let pod = Pod::start("a");
    (stack.manifests).apply([endpoint_slice("shop", &[pod.address()])]);
    for request in held {
        assert_eq!(request.await.unwrap().status, 200);
    }
    shop.wait_active(false).await;
    assert_eq!(shop.value().await, Ok(0.0));
}

#[tokio::test]
async fn every_quick_request_is_activity_whichever_the_metric() {
    let pod = Pod::start("a");
    let placeholder = json!({"coldStart": {"placeholder": {"response": {"body": "soon"}}}});
    let objects = [
        workload("warm", &[pod.address()]),
        vec![service("rate"), endpoint_slice("rate", &[pod.address()]), rate_route("rate", "2s")],
        vec![service("page"), route("page").spec(placeholder)],
    ];
    let stack = Stack::<1>::start(objects.concat()).await;
    let check = async |name: &str| {
        let trigger = stack.keda.route(name);
        for _ in 0..2 {
            trigger.wait_active(false).await;
            let mut pushes = trigger.stream().await.unwrap();
            stack.gates[0].get(&format!("{name}.test"), "/").await;
            trigger.wait_active(true).await;
            pushes.next().await;
        }
    };
    tokio::join!(check("warm"), check("rate"), check("page"));
    // No pulse: that is for scalers that poll.
    assert_eq!(stack.keda.route("warm").value().await, Ok(0.0));
}

#[tokio::test]
async fn a_request_before_the_scaler_found_the_replica_is_activity() {
    let pod = Pod::start("a");
    let scaler = scaler().env("WAKEGATE_ACTIVITY_MEMORY", "5m");
    let stack = Stack::<1>::start_with(workload("shop", &[pod.address()]), |it| it, scaler).await;
    let shop = stack.keda.route("shop");
    let mut pushes = shop.stream().await.unwrap();

    let new = interceptor_at(pod_address()).manifests(&stack.manifests).start().await;
    new.get("shop.test", "/").await;
    assert_eq!(shop.is_active().await, Ok(false));
    (stack.manifests).apply([admin_slice(&[stack.gates[0].admin(), new.admin()])]);
    pushes.next().await;
    shop.wait_active(true).await;
}

#[tokio::test]
async fn a_stream_outlives_the_absence_of_its_route() {
    let stack = Stack::<1>::start([]).await;
    let mut pushes = stack.keda.route("late").stream().await.unwrap();
    stack.manifests.apply(workload("late", &[]));
    stack.gates[0].wait_route("default/late").await;
    let _held = tokio::spawn(stack.gates[0].get("late.test", "/"));
    pushes.next().await;
}

#[tokio::test]
async fn wake_with_wakes_the_whole_chain() {
    let pod = Pod::start("a");
    let wakes = |name, other| route_policy(name).spec(json!({"wakeWith": [other]}));
    let objects = [
        workload("shop", &[pod.address()]),
        workload("cart", &[]),
        vec![service("stock"), rate_route("stock", "2s")],
        workload("other", &[]),
        vec![wakes("shop", "cart"), wakes("cart", "stock"), wakes("stock", "shop")],
    ];
    let stack = Stack::<2>::start(objects.concat()).await;
    let [cart, store, other] = ["cart", "stock", "other"].map(|name| stack.keda.route(name));
    let mut pushes = [cart.stream().await.unwrap(), store.stream().await.unwrap()];

    let open = [0, 0, 1].map(|gate| tokio::spawn(stack.gates[gate].get("shop.test", "/wait")));
    for pushes in &mut pushes {
        pushes.next().await;
    }
    stack.keda.route("shop").wait_value(Ok(3.0)).await;
    assert_eq!(metric(&stack.scaler, "wakegate_scaler_wakes_total").await, 2);
    assert_eq!(cart.value().await, Ok(1.0));
    assert_eq!(store.is_active().await, Ok(true));
    assert_eq!(other.is_active().await, Ok(false));

    pod.release();
    for request in open {
        request.await.unwrap();
    }
    cart.wait_active(false).await;
    store.wait_active(false).await;

    let mut pushes = cart.stream().await.unwrap();
    stack.gates[0].get("shop.test", "/").await;
    pushes.next().await;
}

#[tokio::test]
async fn a_service_behind_an_ingress_is_scaled_apart_from_a_route_of_its_name() {
    let ingress = yaml(
        "
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: site}
spec:
  ingressClassName: wakegate
  rules:
    - host: site.test
      http:
        paths: [{path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}]
",
    );
    let stack = Stack::<1>::start_with(
        [workload("web", &[]), ingress].concat(),
        |gate| gate.env("WAKEGATE_INGRESS_CLASS", "wakegate"),
        scaler(),
    )
    .await;
    let targets = [("service", "web"), ("targetConcurrency", "2.5"), ("targetRate", "40")];
    let web = stack.keda.trigger(&targets);
    let [concurrency, rate] = ["http_service_web_concurrency", "http_service_web_rate"];
    let specs = [figure(concurrency, 3, 2.5), figure(rate, 40, 40.0)];
    assert_eq!(web.specs().await.unwrap(), specs);
    assert_eq!(web.is_active().await, Ok(false));
    let misspelt = stack.keda.trigger(&[("service", "wbe"), ("targetRate", "1")]);
    assert_eq!(misspelt.is_active().await, Err(Code::NotFound));

    let mut pushes = web.stream().await.unwrap();
    let _held = tokio::spawn(stack.gates[0].get("site.test", "/"));
    pushes.next().await;
    assert_eq!(web.values(concurrency).await.unwrap(), [figure(concurrency, 1, 1.0)]);
    eventually("a rate", async || web.value().await.unwrap() > 0.0).await;
    assert_eq!(stack.keda.route("web").is_active().await, Ok(false));
}
