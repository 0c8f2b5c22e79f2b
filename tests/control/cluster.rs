//! Watching a real API server.

use serde_json::{Value, json};

use crate::fixtures::{answering, ingress, problems, serves, tls_secret, wait_problem, wait_status, wait_text};
use crate::support::{
    Authority, Object, Pod, Wakegate, config_map, endpoint_slice, eventually, fetch, http_scaled_object, namespace,
    route, route_policy, service, with_cluster, workload,
};

/// Lets the ServiceAccount `default/gate` read these resources in one namespace.
fn grant(namespace: &str, resources: &[&str]) -> [Value; 2] {
    let metadata = json!({"name": resources.join("-"), "namespace": namespace});
    let head = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": metadata});
    let rule = json!({"apiGroups": ["*"], "resources": resources, "verbs": ["get", "list", "watch"]});
    let binding = json!({
        "kind": "RoleBinding",
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": metadata["name"]},
        "subjects": [{"kind": "ServiceAccount", "name": "gate", "namespace": "default"}],
    });
    [head.clone().with(json!({"kind": "Role", "rules": [rule]})), head.with(binding)]
}

#[test]
fn a_list_of_namespaces_needs_only_roles_and_kinds_may_come_later() {
    with_cluster(async |cluster| {
        cluster.install_crds_where(|name| name.starts_with("httpscaledobjects")).await;
        let pod = Pod::start("pod");
        for name in ["a", "b", "c"] {
            cluster.apply([namespace(name)]).await;
            let objects = [service(name), endpoint_slice(name, &[pod.address()]), http_scaled_object(name)];
            cluster.apply(objects.map(|object| object.in_namespace(name))).await;
            cluster.apply(grant(name, &["services", "httpscaledobjects", "interceptorroutes"])).await;
        }
        cluster.apply(grant("a", &["endpointslices"])).await;
        let launch = Wakegate::interceptor().kubeconfig(cluster.kubeconfig_for("default", "gate").await);
        let gate = launch.env("KEDA_HTTP_WATCH_NAMESPACE", "a,b").spawn();

        gate.wait_log(&["endpointslices/b", "cannot list", "forbidden"]).await;
        let admin = gate.listener("admin").await;
        assert_eq!([fetch(admin, "/readyz").await.status, fetch(admin, "/healthz").await.status], [503, 503]);
        cluster.apply(grant("b", &["endpointslices"])).await;
        gate.wait_ready().await;
        assert_eq!([gate.get("a.test", "/").await.text(), gate.get("b.test", "/").await.text()], ["pod", "pod"]);
        assert_eq!(gate.get("c.test", "/").await.status, 404);
        let health = fetch(admin, "/healthz?verbose").await;
        assert!(
            health.text().contains("skipped: not installed") && health.text().contains("skipped: not permitted"),
            "{}",
            health.text()
        );

        cluster.install_crds().await;
        cluster.apply(grant("a", &["configmaps", "routepolicies"])).await;
        let response = json!({"bodyFromConfigMap": {"name": "pages"}});
        let late = route("late").spec(json!({"staticRoutes": [{"rules": [{}], "response": response}]}));
        let guard = route_policy("a")
            .spec(json!({"targetRefs": [{"kind": "HTTPScaledObject", "name": "a"}], "allowCIDRs": ["192.0.2.1"]}));
        cluster
            .apply(
                [late, guard, config_map("pages", &json!({"index.html": "page"}))]
                    .map(|object| object.in_namespace("a")),
            )
            .await;
        wait_text(&gate, "late.test", "page").await;
        wait_status(&gate, "a.test", 403).await;
        for watch in ["interceptorroutes/a", "configmaps/a", "configmaps/b"] {
            assert_eq!(gate.logs_with(&[watch, "skipped"]).len(), 1, "{watch}");
        }
    });
}

#[test]
fn a_replica_that_may_not_read_installed_policies_is_not_ready_and_one_that_loses_the_right_keeps_them() {
    with_cluster(async |cluster| {
        cluster.install_crds().await;
        cluster.apply([answering("shop"), route_policy("shop").spec(json!({"allowCIDRs": ["192.0.2.1"]}))]).await;
        cluster.apply(grant("default", &["services", "endpointslices", "httpscaledobjects", "configmaps"])).await;
        let launch = Wakegate::interceptor().kubeconfig(cluster.kubeconfig_for("default", "gate").await);
        let gate = launch.env("KEDA_HTTP_WATCH_NAMESPACE", "default").spawn();
        let admin = gate.listener("admin").await;

        gate.wait_log(&["needs list and watch on interceptorroutes.http.keda.sh"]).await;
        cluster.apply(grant("default", &["interceptorroutes"])).await;
        let report = eventually("the routes to be listed", async || {
            Some(fetch(admin, "/readyz?verbose").await)
                .filter(|it| it.text().contains("[+]interceptorroutes/default ok"))
        })
        .await;
        let right = "[-]routepolicies/default syncing: the RoutePolicy CRD is installed, so this account needs list and \
                     watch on routepolicies.wakegate.dev";
        assert!(report.status == 503 && report.text().contains(right), "{}", report.text());

        let [role, binding] = grant("default", &["routepolicies"]);
        cluster.apply([role, binding.clone()]).await;
        gate.wait_ready().await;
        assert_eq!(gate.get("shop.test", "/").await.status, 403);

        // An open watch outlives its right, so the server has to end it.
        cluster.delete(&binding).await;
        cluster.restart_api_server().await;
        eventually("the loss to show", async || {
            let report = fetch(admin, "/readyz?verbose").await;
            assert_eq!(report.status, 200);
            report.text().lines().any(|line| line.contains("stale for") && line.contains("routepolicies.wakegate.dev"))
        })
        .await;
        assert_eq!(gate.get("shop.test", "/").await.status, 403);
    });
}

#[test]
fn changes_are_followed_in_all_namespaces_but_the_ignored() {
    with_cluster(async |cluster| {
        cluster.install_crds().await;
        cluster.apply([namespace("hidden"), answering("hidden").in_namespace("hidden")]).await;
        // More than one page of a list.
        cluster.apply((0..260).map(|index| answering(&format!("r{index}")))).await;
        cluster.apply([answering("bad").spec(json!({"timeouts": {"readiness": "soon"}}))]).await;
        cluster.apply(workload("shop", &[])).await;
        let gate = Wakegate::interceptor()
            .kubeconfig(cluster.kubeconfig())
            .env("WAKEGATE_IGNORE_NAMESPACES", "hidden,kube-system")
            .start()
            .await;
        assert_eq!(gate.queue().await.as_object().unwrap().len(), 262);
        assert_eq!([gate.get("hidden.test", "/").await.status, gate.get("bad.test", "/").await.status], [404, 503]);
        assert_eq!(problems(&gate, "bad", "Invalid").await, 1);

        let explained =
            Wakegate::command(["explain", "shop.test", "--kubeconfig"]).arg(cluster.kubeconfig()).run().await.success();
        assert!(
            explained.contains("InterceptorRoute default/shop") && explained.contains("held until shop.default"),
            "{explained}"
        );
        let stranger = cluster.kubeconfig_for("default", "stranger").await;
        let refused = Wakegate::command(["explain", "shop.test", "--kubeconfig"]).arg(stranger).run().await;
        assert!(refused.code == Some(1) && refused.stderr.contains("forbidden"), "{}", refused.stderr);

        let tables = async || gate.metrics().await.count("wakegate_table_updates_total", &[]);
        let before = tables().await;
        let held = tokio::spawn(gate.get("shop.test", "/"));
        gate.wait_in_flight("shop", 1).await;
        let pod = Pod::start("pod");
        cluster.patch(&route("shop"), &json!({"metadata": {"annotations": {"team": "a"}}})).await;
        cluster.apply([endpoint_slice("shop", &[pod.address()])]).await;
        assert_eq!(held.await.unwrap().text(), "pod");
        cluster.delete(&route("r0")).await;
        wait_status(&gate, "r0.test", 404).await;
        assert_eq!(tables().await, before + 1, "annotations of others and pods need no new table");
        assert!(gate.queue().await["default/r0"].is_null());
    });
}

#[test]
fn secrets_and_settings_are_followed() {
    with_cluster(async |cluster| {
        cluster.install_crds().await;
        let authority = Authority::new("ca");
        let [first, rotated, later] = ["shop.test", "shop.test", "later.test"].map(|name| authority.issue(&[name]));
        let site = |name: &str| {
            let host = format!("{name}.test");
            ingress(name, &host, &[("Prefix", "/", "app")])
                .spec(json!({"tls": [{"hosts": [host], "secretName": name}]}))
        };
        cluster
            .apply([
                service("app"),
                site("shop"),
                site("absent"),
                tls_secret("shop", &first),
                tls_secret("later", &later),
            ])
            .await;
        let launch = Wakegate::interceptor().kubeconfig(cluster.kubeconfig()).env("WAKEGATE_INGRESS_CLASS", "wakegate");
        let gate = launch.env("WAKEGATE_SETTINGS_CONFIG_MAP", "settings").start().await;
        assert!(serves(&gate, &authority, "shop.test", &first).await, "ready only once its Secrets are read");
        assert_eq!(problems(&gate, "absent", "SecretNotFound").await, 1);

        cluster.apply([tls_secret("shop", &rotated), site("later")]).await;
        eventually("the rotation", async || serves(&gate, &authority, "shop.test", &rotated).await).await;
        eventually("a Secret that is named later", async || serves(&gate, &authority, "later.test", &later).await)
            .await;
        cluster.apply([tls_secret("shop", &first).with(json!({"stringData": {"tls.crt": "broken"}}))]).await;
        wait_problem(&gate, "shop", "InvalidSecret").await;
        assert!(serves(&gate, &authority, "shop.test", &rotated).await);
        cluster.delete(&tls_secret("later", &later)).await;
        wait_problem(&gate, "later", "SecretNotFound").await;
        assert!(!serves(&gate, &authority, "later.test", &later).await);

        let settings =
            config_map("settings", &json!({"readinessTimeout": "50ms"})).with(json!({"metadata": {"labels": null}}));
        cluster.apply([settings]).await;
        eventually("the new timeout", async || {
            let reply = tokio::time::timeout(std::time::Duration::from_secs(1), gate.get("shop.test", "/")).await;
            reply.is_ok_and(|reply| reply.status == 504)
        })
        .await;
    });
}
