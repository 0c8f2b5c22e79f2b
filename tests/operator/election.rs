//! One leader among replicas.

use serde_json::{Value, json};

use crate::fixtures::*;
use crate::support::{Cluster, Object, Wakegate, eventually, route, service, with_cluster};

#[test]
fn only_the_holder_of_the_lease_acts() {
    with_cluster(async |cluster| {
        cluster.install_crds().await;
        let account = object("v1", "ServiceAccount", "first");
        let binding = object("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "first").with(json!({
            "metadata": {"namespace": null},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "ServiceAccount", "name": "first", "namespace": "default"}],
        }));
        // The add-on's operator died holding it, on a node whose clock is far ahead.
        let abandoned = lease().spec(json!({
            "holderIdentity": "add-on_1",
            "leaseDurationSeconds": 2,
            "leaseTransitions": 4,
            "renewTime": "2099-01-01T00:00:00.000000Z",
        }));
        cluster.apply([account, binding.clone(), abandoned]).await;

        let first = replica(cluster).env("KUBECONFIG", cluster.kubeconfig_for("default", "first").await).start().await;
        until_leading(&first, true).await;
        assert_eq!(spec(cluster).await["leaseTransitions"], 5);
        let second = replica(cluster).start().await;
        second.wait_log(&["waiting to lead"]).await;
        answer_for(cluster, "one").await;
        assert_eq!(writes(&second, "InterceptorRoute").await, 0);

        // It may still write everything but the Lease, so it has to stop of its own accord.
        let rules =
            json!([{"apiGroups": ["", "http.keda.sh", "keda.sh", "wakegate.dev"], "resources": ["*"], "verbs": ["*"]}]);
        let role = object("rbac.authorization.k8s.io/v1", "ClusterRole", "no-leases").with(json!({"rules": rules}));
        let lesser = binding.clone().with(json!({"metadata": {"name": "no-leases"}, "roleRef": {"name": "no-leases"}}));
        cluster.apply([role.with(json!({"metadata": {"namespace": null}})), lesser]).await;
        cluster.delete(&binding).await;
        until_leading(&second, true).await;
        assert!(!is_leading(&first).await, "two leaders");
        let before = writes(&first, "InterceptorRoute").await;
        answer_for(cluster, "two").await;
        assert_eq!(writes(&first, "InterceptorRoute").await, before);

        // Calls that hang are no excuse either.
        cluster.pause_api_server(true);
        until_leading(&second, false).await;
        cluster.pause_api_server(false);
        answer_for(cluster, "three").await;

        second.terminate();
        assert!(second.exit().await.success());
        assert_eq!(spec(cluster).await["holderIdentity"], "");
        cluster.apply([binding]).await;
        answer_for(cluster, "four").await;
        assert!(is_leading(&first).await);
    });
}

fn lease() -> Value {
    object("coordination.k8s.io/v1", "Lease", "http-add-on.keda.sh")
}

async fn spec(cluster: &Cluster) -> Value {
    cluster.get(&lease()).await.unwrap()["spec"].clone()
}

fn replica(cluster: &Cluster) -> crate::support::Launch {
    operator(cluster)
        .arg("--leader-elect")
        .env("KEDA_HTTP_OPERATOR_LEADER_ELECTION_LEASE_DURATION", "8s")
        .env("KEDA_HTTP_OPERATOR_LEADER_ELECTION_RENEW_DEADLINE", "5s")
        .env("KEDA_HTTP_OPERATOR_LEADER_ELECTION_RETRY_PERIOD", "250ms")
}

async fn is_leading(replica: &Wakegate) -> bool {
    replica.metrics().await.count("leader_election_master_status", &[("name", "http-add-on.keda.sh")]) == 1
}

async fn until_leading(replica: &Wakegate, leading: bool) {
    eventually("a change of leader", async || is_leading(replica).await == leading).await;
}

async fn answer_for(cluster: &Cluster, name: &str) {
    cluster.apply([service(name), route(name)]).await;
    until_condition(cluster, &route(name), "Ready", "True").await;
}
