//! Adding the line to a Service.

use std::time::Instant;

use serde_json::{Value, json};

use crate::load::{Load, Losses, request};
use crate::rig::{Rig, adopted, app, our_slice, private, record, with_rig};
use crate::support::{Object, eventually, selecting_service};

#[test]
fn a_service_is_taken_over_and_what_wakegate_writes_for_it_is_kept_right() {
    with_rig("", async |rig| {
        // The first app to be ready shows that the operator has started.
        let asleep = rig.deploy_asleep(app("asleep", 0), adopted("asleep")).await;
        request(asleep, "asleep").await.unwrap();
        Box::pin(under_load(rig, "shop")).await;
        Box::pin(objects_are_as_described(rig, "shop")).await;
        Box::pin(edits_are_undone(rig, "shop")).await;

        rig.cluster.delete(&adopted("shop")).await;
        eventually("what the Service owned to go", async || {
            rig.cluster.get(&our_slice("shop")).await.is_none() && rig.cluster.get(&private("shop")).await.is_none()
        })
        .await;
        assert_eq!(rig.release.operator.logs_with(&["forbidden"]), [""; 0]);
    });
}

/// Prints the figure of docs/services.md.
#[test]
#[ignore = "a measurement"]
fn the_gap_at_the_edit() {
    with_rig("", async |rig| {
        rig.deploy_asleep(app("asleep", 0), adopted("asleep")).await;
        for number in 0..30 {
            Box::pin(under_load(rig, &format!("app{number}"))).await;
        }
    });
}

async fn under_load(rig: &Rig<'_>, name: &str) {
    let pod = rig.deploy_awake(name).await;
    let load = Load::start(&rig.proxy, name);
    load.until_served_by(pod).await;

    let edited = Instant::now();
    rig.cluster.apply([adopted(name)]).await;
    let first = eventually("wakegate's first slice", async || rig.proxy.first_written(name)).await;
    let bridged = Instant::now();
    assert_eq!(first, [pod]);
    load.until_served_by(rig.until_led_to(name, &[&rig.release.interceptor]).await[0]).await;
    rig.until_condition(name, "Ready", "Reconciled").await;

    // Kubernetes and the operator react to the edit at the same time, and either may be first. Nothing can be promised
    // for the moment between them, and nothing may be lost outside it.
    let (Losses { unrouted, failed }, gaps) = (load.stop().await, rig.proxy.gaps(name, edited));
    eprintln!("gap at the edit: {:?}, with {unrouted} requests in it", gaps.first().copied().unwrap_or_default());
    assert_eq!((failed, rig.proxy.gaps(name, bridged)), (vec![], vec![]));
    assert!(gaps.len() <= 1, "{gaps:?}");
}

async fn objects_are_as_described(rig: &Rig<'_>, name: &str) {
    let get = async |object: Value| rig.cluster.get(&object).await.unwrap();
    let (service, private, slice) = (get(adopted(name)).await, get(private(name)).await, get(our_slice(name)).await);
    assert_eq!(private["spec"]["selector"], selecting_service(name)["spec"]["selector"]);
    assert_eq!(private["spec"]["ports"], service["spec"]["ports"]);
    for owned in [&private, &slice] {
        assert_eq!(owned["metadata"]["ownerReferences"][0]["uid"], service["metadata"]["uid"]);
    }
    assert_eq!(slice["metadata"]["labels"]["endpointslice.kubernetes.io/managed-by"], "wakegate.dev");
    assert_eq!(slice["endpoints"][0]["conditions"], json!({"ready": true, "serving": true, "terminating": false}));
    assert_eq!(get(record()).await["data"][slice["ports"][0]["port"].to_string()], format!("default/{name}:80"));

    let mut conditions: Vec<_> =
        rig.conditions(name).await.iter().map(|it| json!([it["type"], it["status"]])).collect();
    conditions.sort_by_key(Value::to_string);
    assert_eq!(conditions, ["EndpointsSynced", "PortsAllocated", "Ready", "Scaled"].map(|name| json!([name, "True"])));
    rig.until_event(name, "Normal", "Reconciled").await;
    let mut writes = service["metadata"]["managedFields"].as_array().unwrap().iter();
    assert!(writes.all(|it| it["manager"] == "test" || it["subresource"] == "status"), "{service}");
}

async fn edits_are_undone(rig: &Rig<'_>, name: &str) {
    let labels = json!({"kubernetes.io/service-name": "other", "endpointslice.kubernetes.io/managed-by": null});
    for (object, edit) in [
        (our_slice(name), Some(json!({"endpoints": [{"addresses": ["10.244.99.99"]}]}))),
        (our_slice(name), Some(json!({"ports": [{"name": "http", "port": 1}]}))),
        (our_slice(name), Some(json!({"metadata": {"labels": labels}}))),
        (our_slice(name), None),
        (private(name), Some(json!({"spec": {"selector": {"app": "other"}}}))),
        (private(name), None),
        (record(), None),
    ] {
        let essence = async || {
            let it = rig.cluster.get(&object).await?;
            Some(json!([it["metadata"]["labels"], it["endpoints"], it["ports"], it["spec"]["selector"], it["data"]]))
        };
        let before = essence().await;
        match &edit {
            Some(edit) => drop(rig.cluster.patch(&object, edit).await),
            None => rig.cluster.delete(&object).await,
        }
        eventually(&format!("the repair of {object} after {edit:?}"), async || essence().await == before).await;
    }

    let ports =
        json!([{"name": "http", "port": 80, "targetPort": "http"}, {"name": "raw", "port": 81, "targetPort": "http"}]);
    rig.cluster.apply([adopted(name).spec(json!({"ports": ports}))]).await;
    let port =
        eventually("the new port", async || rig.cluster.get(&our_slice(name)).await?["ports"][1]["port"].as_u64())
            .await;
    request((rig.release.interceptor.admin().ip(), port.try_into().unwrap()).into(), name).await.unwrap();
}
