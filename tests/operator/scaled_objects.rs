//! The ScaledObject of an HTTPScaledObject, through its whole life.

use serde_json::{Value, json};

use crate::fixtures::*;
use crate::support::{Cluster, Object, Wakegate, http_scaled_object, service, with_cluster};

const SKIP: &str = "httpscaledobject.keda.sh/skip-scaledobject-creation";
const ORPHAN: &str = "httpscaledobject.keda.sh/orphan-scaledobject";
const KEDA_LABEL: &str = "scaledobject.keda.sh/name";

#[test]
fn the_operator_keeps_a_scaled_object_for_each_http_scaled_object() {
    with_cluster(async |cluster| {
        cluster.install_crds().await;
        let running = operator(cluster).start().await;
        waits_for_keda(cluster).await;
        follows_its_owner(cluster).await;
        repairs_drift(cluster).await;
        skips_and_orphans(cluster).await;
        leaves_a_foreign_one_alone(cluster).await;
        reports_a_refusal(cluster).await;
        replaces_the_owner_of_a_predecessor(cluster).await;
        drop(running);

        let left = left_by_the_add_on(cluster, "old", "http-add-on-operator").await;
        let doomed = left_by_the_add_on(cluster, "doomed", "operator").await;
        let kept = left_by_the_add_on(cluster, "kept", "operator").await;
        cluster.delete(&doomed).await;
        cluster.patch(&kept, &annotation(ORPHAN, "true")).await;
        cluster.delete(&kept).await;
        let running = operator(cluster).start().await;
        takes_over_from_the_add_on(cluster, &left).await;
        until_gone(cluster, &doomed).await;
        until_gone(cluster, &kept).await;
        assert!(owners(&cluster.get(&scaled_object("kept")).await.unwrap()).is_empty());
        until_idle(&running).await;
        drop(running);

        writes_nothing_when_nothing_changed(cluster, &operator(cluster).start().await).await;
    });
}

fn annotation(name: &str, value: impl Into<Value>) -> Value {
    json!({"metadata": {"annotations": {name: value.into()}}})
}

fn owners(object: &Value) -> &[Value] {
    list(&object["metadata"]["ownerReferences"])
}

/// Applies an HTTPScaledObject and its Service, and returns its ScaledObject.
async fn create(cluster: &Cluster, owner: &Value) -> Value {
    let name = text(&owner["metadata"]["name"]);
    cluster.apply([service(name), owner.clone()]).await;
    until_condition(cluster, owner, "Ready", "True").await;
    cluster.get(&scaled_object(name)).await.expect("Ready means that it is written")
}

async fn waits_for_keda(cluster: &Cluster) {
    let owner = http_scaled_object("early");
    cluster.apply([service("early"), owner.clone()]).await;
    let stored = until_not_ready(cluster, &owner, "KedaNotInstalled").await;
    assert_eq!(condition(&stored, "Accepted")["status"], "True");

    install_keda(cluster).await;
    let stored = until_condition(cluster, &owner, "Ready", "True").await;
    assert_eq!(condition(&stored, "Scaled")["status"], "True");
}

async fn follows_its_owner(cluster: &Cluster) {
    let last_applied = annotation("kubectl.kubernetes.io/last-applied-configuration", "{}");
    let owner = http_scaled_object("shop")
        .with(json!({"metadata": {"labels": {"team": "a"}, "annotations": {"note": "b"}}}))
        .with(last_applied)
        .spec(json!({
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "StatefulSet"},
            "replicas": {"min": 0, "max": 7},
            "scaledownPeriod": 60,
            "initialCooldownPeriod": 5,
        }));
    let written = create(cluster, &owner).await;
    let bare = json!({
        "scaleTargetRef": {"name": "shop"},
        "pollingInterval": 15,
        "advanced": {"restoreToOriginalReplicaCount": true},
        "triggers": [{"type": "external-push", "metadata": {"scalerAddress": SCALER_ADDRESS, "httpScaledObject": "shop", "scalingMetric": "concurrency=100"}}],
    });
    let full = bare.clone().with(json!({
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "StatefulSet"},
        "minReplicaCount": 0,
        "maxReplicaCount": 7,
        "cooldownPeriod": 60,
        "initialCooldownPeriod": 5,
    }));
    assert_eq!(written["spec"], full);
    assert_eq!(written["metadata"]["labels"], json!({"team": "a"}));
    assert_eq!(written["metadata"]["annotations"], json!({"note": "b"}));
    let stored = cluster.get(&owner).await.unwrap();
    assert_eq!(owners(&written), [reference_to(&stored)]);
    assert_eq!(stored["status"]["targetWorkload"], "apps/v1/StatefulSet/shop");
    assert_eq!(stored["status"]["targetService"], "shop:80");
    assert!(stored["metadata"]["finalizers"].is_null());

    // A change of labels alone leaves the generation as it is.
    cluster.patch(&owner, &json!({"metadata": {"labels": {"team": "c"}}})).await;
    until(cluster, &written, "the new label", |it| it["metadata"]["labels"]["team"] == "c").await;

    cluster.patch(&owner, &json!({"metadata": {"labels": null}})).await;
    cluster.apply([http_scaled_object("shop")]).await;
    let written = until(cluster, &written, "removed fields to go", |it| it["spec"] == bare).await;
    assert!(written["metadata"]["labels"].is_null() && written["metadata"]["annotations"].is_null());
}

async fn repairs_drift(cluster: &Cluster) {
    let owner = http_scaled_object("drift").spec(json!({"replicas": {"max": 3}}));
    let written = create(cluster, &owner).await;
    let theirs = json!({"metadata": {"labels": {KEDA_LABEL: "drift"}}, "spec": {"idleReplicaCount": 0}});
    let spec = cluster.patch(&written, &theirs).await["spec"].clone();

    for drift in [
        json!({"spec": {"maxReplicaCount": 50}}),
        json!({"spec": {"maxReplicaCount": null, "advanced": null}}),
        json!({"spec": {"triggers": [{"type": "cron", "metadata": {}}]}}),
        json!({"metadata": {"ownerReferences": null}}),
    ] {
        cluster.patch(&written, &drift).await;
        let is_whole = |it: &Value| it["spec"] == spec && owners(it) == owners(&written);
        let repaired = until(cluster, &written, &format!("the repair of {drift}"), is_whole).await;
        assert_eq!(repaired["metadata"]["labels"][KEDA_LABEL], "drift");
    }
    cluster.delete(&written).await;
    until(cluster, &written, "a new one", |it| it["metadata"]["uid"] != written["metadata"]["uid"]).await;
}

async fn skips_and_orphans(cluster: &Cluster) {
    let owner = http_scaled_object("skip");
    let written = create(cluster, &owner).await;
    cluster.patch(&owner, &annotation(SKIP, "true")).await;
    until_gone(cluster, &written).await;
    let stored = until_condition(cluster, &owner, "Scaled", "False").await;
    assert_eq!(condition(&stored, "Ready")["status"], "True");
    cluster.patch(&owner, &annotation(SKIP, "false")).await;
    let written = until(cluster, &written, "its return", |_| true).await;

    cluster.patch(&owner, &annotation(ORPHAN, "true").with(annotation(SKIP, "true"))).await;
    let orphan = until(cluster, &written, "the orphaning", |it| owners(it).is_empty()).await;
    assert_eq!((&orphan["metadata"]["uid"], &orphan["spec"]), (&written["metadata"]["uid"], &written["spec"]));
    cluster.patch(&owner, &json!({"metadata": {"annotations": null}})).await;
    until(cluster, &written, "the adoption", |it| owners(it) == owners(&written)).await;
}

async fn leaves_a_foreign_one_alone(cluster: &Cluster) {
    let controller = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "x", "uid": "1", "controller": true});
    for (name, owners) in [("by-hand", json!(null)), ("by-controller", json!([controller]))] {
        let foreign = user_scaled_object(name, json!({"httpScaledObject": name}));
        let foreign = foreign.with(json!({"metadata": {"ownerReferences": owners}}));
        cluster.apply([foreign.clone()]).await;
        let before = cluster.get(&foreign).await;
        let owner = http_scaled_object(name);
        cluster.apply([service(name), owner.clone()]).await;
        until_not_ready(cluster, &owner, "ScaledObjectNotOwned").await;
        until_event(cluster, &owner, "Warning", "ScaledObjectNotOwned").await;

        cluster.patch(&owner, &annotation(SKIP, "true")).await;
        let stored = until_condition(cluster, &owner, "Ready", "True").await;
        assert_eq!(condition(&stored, "Scaled")["status"], "True");
        assert_eq!(cluster.get(&foreign).await, before);
    }
}

async fn reports_a_refusal(cluster: &Cluster) {
    let owner = http_scaled_object("refused");
    cluster.apply([service("refused"), owner.clone().spec(json!({"replicas": {"max": 0}}))]).await;
    let stored = until_not_ready(cluster, &owner, "ScaledObjectFailed").await;
    assert!(text(&condition(&stored, "Ready")["message"]).contains("maxReplicaCount"), "{stored}");

    cluster.apply([owner.clone().spec(json!({"scaleTargetRef": {"name": null}}))]).await;
    until_not_ready(cluster, &owner, "NoScaleTarget").await;
    create(cluster, &owner).await;
}

/// No garbage collector runs here, as if it were late.
async fn replaces_the_owner_of_a_predecessor(cluster: &Cluster) {
    let owner = http_scaled_object("again");
    create(cluster, &owner).await;
    cluster.delete(&owner).await;
    let written = create(cluster, &owner).await;
    assert_eq!(owners(&written), [reference_to(&cluster.get(&owner).await.unwrap())]);
}

fn reference_to(owner: &Value) -> Value {
    json!({
        "apiVersion": "http.keda.sh/v1alpha1",
        "kind": "HTTPScaledObject",
        "name": owner["metadata"]["name"],
        "uid": owner["metadata"]["uid"],
        "controller": true,
        "blockOwnerDeletion": true,
    })
}

/// An HTTPScaledObject with the finalizer, and a ScaledObject that was created, not applied, and
/// that KEDA and a user have since added to.
async fn left_by_the_add_on(cluster: &Cluster, name: &str, manager: &str) -> Value {
    let labels = json!({"team": "a", "tier": "b"});
    let owner = http_scaled_object(name)
        .with(json!({"metadata": {"labels": labels}}))
        .spec(json!({"replicas": {"min": 1, "max": 9}, "scaledownPeriod": 60}));
    cluster.apply([service(name), owner.clone()]).await;
    let stored = cluster.patch(&owner, &json!({"metadata": {"finalizers": [FINALIZER]}})).await;

    let metadata =
        json!({"labels": labels, "annotations": {"gone": "long ago"}, "ownerReferences": [reference_to(&stored)]});
    let created =
        user_scaled_object(name, json!({"httpScaledObject": name})).with(json!({"metadata": metadata})).spec(json!({
            "pollingInterval": 15,
            "minReplicaCount": 1,
            "maxReplicaCount": 9,
            "cooldownPeriod": 60,
            "initialCooldownPeriod": 30,
            "advanced": {"restoreToOriginalReplicaCount": true},
        }));
    let path = format!("/apis/keda.sh/v1alpha1/namespaces/default/scaledobjects?fieldManager={manager}");
    assert_eq!(cluster.request("POST", &path, Some(("application/json", &created))).await.status, 201);
    let theirs = json!({
        "metadata": {"labels": {KEDA_LABEL: name}, "finalizers": ["finalizer.keda.sh"]},
        "spec": {"idleReplicaCount": 0},
    });
    cluster.patch(&created, &theirs).await;
    owner
}

async fn takes_over_from_the_add_on(cluster: &Cluster, owner: &Value) {
    let old = scaled_object("old");
    let stale_is_gone = |it: &Value| it["spec"]["initialCooldownPeriod"].is_null();
    let taken = until(cluster, &old, "a field removed under the add-on to go", stale_is_gone).await;
    assert!(taken["metadata"]["annotations"].is_null());
    assert_eq!(taken["spec"]["cooldownPeriod"], 60);

    let removal =
        json!({"metadata": {"labels": {"tier": null}}, "spec": {"scaledownPeriod": null, "replicas": {"min": null}}});
    cluster.apply([owner.clone().with(removal)]).await;
    let taken = until(cluster, &old, "removed fields to go", |it| it["spec"]["cooldownPeriod"].is_null()).await;
    assert!(taken["spec"]["minReplicaCount"].is_null());
    assert_eq!((&taken["spec"]["maxReplicaCount"], &taken["spec"]["idleReplicaCount"]), (&json!(9), &json!(0)));
    assert_eq!(taken["metadata"]["labels"], json!({"team": "a", KEDA_LABEL: "old"}));
    assert_eq!(taken["metadata"]["finalizers"], json!(["finalizer.keda.sh"]));
    until_condition(cluster, owner, "Ready", "True").await;
}

async fn writes_nothing_when_nothing_changed(cluster: &Cluster, restarted: &Wakegate) {
    catch_up(cluster, restarted, "first").await;
    set_status(cluster, &scaled_object("shop"), json!({"lastActiveTime": "2026-01-01T00:00:00Z"})).await;
    catch_up(cluster, restarted, "second").await;
    assert_eq!(writes(restarted, "ScaledObject").await, 0);
    let reads = [("controller", "httpscaledobject")];
    assert_eq!(restarted.metrics().await.count("controller_runtime_reconcile_total", &reads), 0);
}
