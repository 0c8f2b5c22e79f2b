//! Services that cannot be carried, and those that ask only to be woken.

use serde_json::{Value, json};

use crate::load::request;
use crate::rig::{LINE, Rig, adopted, app, our_slice, private, record, wake_only, with_rig};
use crate::support::{Object, eventually, fetch, route_policy};

#[test]
fn a_refused_service_says_why_and_keeps_working() {
    with_rig("services.portsPerNamespace=3", async |rig| {
        let port =
            |name, number, protocol| json!({"name": name, "port": number, "protocol": protocol, "targetPort": 8080});
        let many: Vec<_> =
            (1..=4).map(|number| json!({"name": format!("p{number}"), "port": number, "targetPort": 8080})).collect();
        let foreign = private("clash").spec(json!({"selector": {"app": "someone-else"}}));
        rig.cluster.apply([foreign.clone()]).await;
        let cases = [
            ("headless", json!({"clusterIP": "None"}), "Headless"),
            ("udp", json!({"ports": [port("http", 80, "TCP"), port("quic", 80, "UDP")]}), "NotTcp"),
            ("local", json!({"internalTrafficPolicy": "Local"}), "LocalTrafficPolicy"),
            ("sticky", json!({"sessionAffinity": "ClientIP"}), "SessionAffinity"),
            ("clash", json!({}), "NameClash"),
            ("many", json!({"ports": many}), "TooManyPorts"),
        ];
        futures_util::future::join_all(cases.map(|(name, spec, reason)| follows_its_pods(rig, name, spec, reason)))
            .await;
        let get = async |object: Value| rig.cluster.get(&object).await.unwrap();
        assert_eq!(get(our_slice("udp")).await["ports"][1]["protocol"], "UDP");
        assert_eq!(get(our_slice("local")).await["endpoints"][0]["nodeName"], "node");
        assert_eq!(get(foreign).await["spec"]["selector"]["app"], "someone-else");
        assert_eq!(rig.cluster.get(&record()).await, None);

        let alias = adopted("alias").spec(json!({"type": "ExternalName", "externalName": "example.test"}));
        rig.cluster.apply([alias, adopted("bare").spec(json!({"selector": {"app": null, LINE: "true"}}))]).await;
        rig.until_condition("alias", "Ready", "ExternalName").await;
        rig.until_condition("bare", "Ready", "NoSelector").await;

        rig.cluster.apply([adopted("sticky").spec(json!({"sessionAffinity": "None"}))]).await;
        rig.until_condition("sticky", "Ready", "Reconciled").await;
        Box::pin(a_network_policy_needs_allowed_addresses(rig)).await;
    });
}

async fn follows_its_pods(rig: &Rig<'_>, name: &str, spec: Value, reason: &str) {
    rig.cluster.apply([app(name, 1), adopted(name).spec(spec)]).await;
    assert_eq!(rig.until_condition(name, "Ready", reason).await["status"], "False");
    rig.until_event(name, "Warning", reason).await;
    rig.until_pods(name, 1).await;
    rig.scale(name, 2).await;
    request(rig.until_pods(name, 2).await[1], name).await.unwrap();
    assert!(!rig.is_scaled(name).await);
}

async fn a_network_policy_needs_allowed_addresses(rig: &Rig<'_>) {
    // The policy names a label that the pods have and the Service's selector does not.
    let workload = app("bank", 0).spec(json!({"template": {"metadata": {"labels": {"tier": "data"}}}}));
    let through = rig.deploy_asleep(workload, adopted("bank")).await;
    rig.cluster
        .apply([json!({
            "apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "vault"},
            "spec": {"podSelector": {"matchLabels": {"tier": "data"}}, "policyTypes": ["Ingress"]},
        })])
        .await;
    let refusal = rig.until_condition("bank", "Ready", "NetworkPolicy").await;
    assert!(refusal["message"].as_str().unwrap().contains("vault"), "{refusal}");
    rig.until_pods("bank", 1).await;
    until_port_rests(rig, through.port()).await;
    assert!(!rig.is_scaled("bank").await && rig.is_scaled("sticky").await);

    let spec = json!({"targetRefs": [{"kind": "Service", "name": "bank"}], "allowCIDRs": ["10.244.0.0/16"]});
    rig.cluster.apply([route_policy("bank").spec(spec)]).await;
    rig.until_condition("bank", "Ready", "Reconciled").await;
    let again = rig.until_led_to("bank", &[&rig.release.interceptor]).await[0];
    assert_ne!(again.port(), through.port());
    request(again, "bank").await.unwrap();
}

async fn until_port_rests(rig: &Rig<'_>, port: u16) {
    eventually("the port to close", async || {
        let listening = fetch(rig.release.interceptor.admin(), "/ports").await.json();
        listening["ports"][port.to_string()].is_null()
    })
    .await;
    let record = rig.cluster.get(&record()).await.unwrap();
    assert!(record["data"][port.to_string()].as_str().unwrap().starts_with("free since "), "{record}");
}

#[test]
fn a_wake_only_service_has_our_slice_only_while_no_pod_is_ready() {
    with_rig("", async |rig| {
        rig.cluster.apply(wake_only("blog").into_iter().chain([app("blog", 0)])).await;
        for _ in 0..2 {
            let through = rig.until_led_to("blog", &[&rig.release.interceptor]).await[0];
            request(through, "blog").await.unwrap();
            eventually("our slice to go", async || rig.cluster.get(&our_slice("blog")).await.is_none()).await;
            request(through, "blog").await.expect("a request that was already on its way");
            rig.until_pods("blog", 1).await;
            rig.scale("blog", 0).await;
        }
        rig.until_condition("blog", "Ready", "Reconciled").await;
        assert_eq!(rig.cluster.get(&private("blog")).await, None);
        assert_eq!(rig.cluster.list("keda.sh/v1alpha1", "ScaledObject").await.len(), 1);
    });
}
