//! The record of who owns each host.

use serde_json::json;

use crate::fixtures::*;
use crate::support::{Object, Wakegate, namespace, route, service, with_cluster};

#[test]
fn a_claim_survives_the_restart_of_every_role() {
    with_cluster(async |cluster| {
        cluster.install_crds().await;
        let site = |name: &str, host: &str| {
            let answer = json!([{"rules": [{}], "responseMode": "Always", "response": {"body": name}}]);
            route(name).in_namespace(name).spec(json!({"rules": [{"hosts": [host]}], "staticRoutes": answer}))
        };
        // By age, and by name within one second, the thief comes first.
        for (name, host) in [("thief", "thief.test"), ("owner", "shop.test")] {
            cluster.apply([namespace(name), service(name).in_namespace(name), site(name, host)]).await;
        }
        let record = object("v1", "ConfigMap", "claims");
        let launch = || operator(cluster).env("WAKEGATE_HOST_CLAIMS", "default/claims").start();
        let running = launch().await;
        until(cluster, &record, "the owner's claim", |it| it["data"]["owner"] == "shop.test\n").await;
        drop(running);

        let thief = site("thief", "shop.test");
        cluster.apply([thief.clone()]).await;
        let interceptor = || Wakegate::interceptor().kubeconfig(cluster.kubeconfig());
        assert_eq!(interceptor().start().await.get("shop.test", "/").await.text(), "thief", "age alone is not enough");
        let gate = interceptor().env("WAKEGATE_HOST_CLAIMS", "default/claims").start().await;
        assert_eq!(gate.get("shop.test", "/").await.text(), "owner");

        let _running = launch().await;
        let stored = until_not_ready(cluster, &thief, "HostClaimed").await;
        assert_eq!(condition(&stored, "Accepted")["status"], "False");
        until_event(cluster, &thief, "Warning", "HostClaimed").await;
        let in_line = json!({"owner": "shop.test\n", "thief": "shop.test 1\n"});
        until(cluster, &record, "the thief to wait in line", |it| it["data"] == in_line).await;
        cluster.delete(&record).await;
        until(cluster, &record, "the record to be written again", |it| it["data"] == in_line).await;

        cluster.delete(&site("owner", "shop.test")).await;
        until(cluster, &record, "the host to pass on", |it| it["data"] == json!({"thief": "shop.test\n"})).await;
        until_condition(cluster, &thief, "Ready", "True").await;
    });
}
