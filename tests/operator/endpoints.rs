//! The operator's command line, probes and metrics.

use std::net::SocketAddr;

use serde_json::json;

use crate::fixtures::*;
use crate::support::{Authority, Call, Cluster, Connection, Object, Tool, Wakegate, eventually, fetch, with_cluster};

#[tokio::test]
async fn a_bad_setting_is_one_line_that_names_it() {
    let service = "KEDA_HTTP_OPERATOR_EXTERNAL_SCALER_SERVICE";
    let launch = || Wakegate::operator().env(service, "scaler");
    for (launch, named) in [
        (Wakegate::operator(), service),
        (launch().arg("--metrics-bind-address=8080"), "--metrics-bind-address"),
        (launch().env("WAKEGATE_PUBLISH_SERVICE", "proxy"), "WAKEGATE_PUBLISH_SERVICE"),
        (launch().env("KEDA_HTTP_OPERATOR_LEADER_ELECTION_RENEW_DEADLINE", "20s"), "_RENEW_DEADLINE (20s)"),
        (launch().env("KEDA_HTTP_OPERATOR_LEADER_ELECTION_RETRY_PERIOD", "0"), "_RETRY_PERIOD"),
    ] {
        let output = launch.run().await;
        assert_ne!(output.code, Some(0));
        assert!(output.stderr.lines().count() == 1 && output.stderr.contains(named), "{named}: {}", output.stderr);
    }
}

#[test]
fn secured_metrics_need_a_token_that_may_read_them() {
    let curl = Tool::new("curl");
    with_cluster(async |cluster| {
        let secured = || operator(cluster).args(["--metrics-secure=true", "--metrics-auth=true"]);
        let running = secured().arg("--metrics-bind-address=:8080").start().await;
        let address = running.address("metrics");
        assert_eq!(address.port(), 8443);
        for path in ["/healthz", "/readyz"] {
            assert_eq!(fetch(running.address("probes"), path).await.status, 200, "even without the CRDs");
        }

        let (reader, stranger) = (metrics_reader(cluster).await, cluster.token("default", "stranger").await);
        let (status, body) = scrape(&curl, address, &reader).await;
        assert!(status == 200 && body.contains("wakegate_operator_pending_objects"), "{status} {body}");
        for (token, expected) in [("", 401), ("nonsense", 401), (&stranger, 403)] {
            let (status, body) = scrape(&curl, address, token).await;
            assert!(status == expected && !body.contains("wakegate_"), "{status} {body}");
        }

        let (folder, old, new) = (tempfile::tempdir().unwrap(), Authority::new("old"), Authority::new("new"));
        let with_folder = || secured().arg(format!("--metrics-cert-dir={}", folder.path().display()));
        let empty = with_folder().run().await;
        assert!(empty.code == Some(1) && empty.stderr.contains("tls.crt"), "{empty:?}");
        old.issue(&["operator.test"]).write(folder.path(), "tls");
        let running = with_folder().start().await;
        let connect = async |authority: &Authority| {
            let config = authority.client_config(&["h2", "http/1.1"], None);
            Connection::tls(running.address("metrics"), "operator.test", config).await.ok()
        };
        let call = Call::get("operator.test", "/metrics").header("authorization", &format!("bearer {reader}"));
        assert_eq!(connect(&old).await.unwrap().send(call).await.status, 200);
        new.issue(&["operator.test"]).write(folder.path(), "tls");
        eventually("the new certificate", async || connect(&new).await).await;

        cluster.stop_api_server();
        assert_eq!(scrape(&curl, address, &stranger).await.0, 503);
    });
}

/// The token of an account that may get `/metrics`.
pub async fn metrics_reader(cluster: &Cluster) -> String {
    let named =
        |kind| object("rbac.authorization.k8s.io/v1", kind, "reader").with(json!({"metadata": {"namespace": null}}));
    let role = named("ClusterRole").with(json!({"rules": [{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}]}));
    let binding = named("ClusterRoleBinding").with(json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "reader"},
        "subjects": [{"kind": "ServiceAccount", "name": "reader", "namespace": "default"}],
    }));
    cluster.apply([role, binding]).await;
    let token = cluster.token("default", "reader").await;
    let review = json!({"spec": {
        "user": "system:serviceaccount:default:reader",
        "nonResourceAttributes": {"path": "/metrics", "verb": "get"},
    }});
    eventually("the binding to take effect", async || {
        let path = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
        cluster.request("POST", path, Some(("application/json", &review))).await.json()["status"]["allowed"] == true
    })
    .await;
    token
}

/// Takes any certificate, as Prometheus does with a self-signed one.
pub async fn scrape(curl: &Tool, address: SocketAddr, token: &str) -> (u16, String) {
    let (url, header) = (format!("https://{address}/metrics"), format!("Authorization: Bearer {token}"));
    let output = curl.run(["-sSk", "-w", "\n%{http_code}", "-H", &header, &url]).await.success();
    let (body, status) = output.rsplit_once('\n').unwrap();
    (status.parse().unwrap(), body.to_owned())
}
