//! Each role in place of the KEDA HTTP add-on's, with the arguments, environment, probes and RBAC
//! of its charts 0.11 and 0.15.

use serde_json::{Value, json};

use crate::endpoints::{metrics_reader, scrape};
use crate::fixtures::*;
use crate::support::{Cluster, Metrics, Object, Tool, eventually, http_scaled_object, namespace, route, with_cluster};
use crate::workloads::{Replica, Roles};

const ADMIN_SERVICE: &str = "keda-add-ons-http-interceptor-admin";
const SCALER_SERVICE: &str = "keda-add-ons-http-external-scaler";
const SCALER_ADDRESS: &str = "keda-add-ons-http-external-scaler.keda:9090";

#[derive(Clone, Copy, PartialEq)]
enum Chart {
    V0_11,
    V0_15,
}

#[test]
fn the_roles_run_under_the_add_ons_charts_and_their_upgrade() {
    let [grpcurl, curl] = ["grpcurl", "curl"].map(Tool::new);
    with_cluster(async |cluster| {
        cluster.apply([namespace("keda"), old_crd()]).await;
        install_keda(cluster).await;
        let old = http_scaled_object("old");

        cluster.apply(Chart::V0_11.rbac()).await;
        let roles = Roles::start(cluster, &grpcurl, &Chart::V0_11.deployments(), ADMIN_SERVICE).await;
        assert_eq!(roles.wake(cluster, &grpcurl, "default", "old").await, SCALER_ADDRESS);
        let is_ready = |it: &Value| condition(it, "Ready")["reason"] == "HTTPScaledObjectIsReady";
        let stored = until(cluster, &old, "Ready in the old form", is_ready).await;
        assert_eq!(list(&stored["status"]["conditions"]).len(), 1);
        assert_eq!(Metrics::scrape(([127, 0, 0, 1], 8080).into()).await.count("leader_election_master_status", &[]), 1);
        roles.stop().await;
        restart_changes_nothing(cluster, &stored).await;

        cluster.install_crds_where(|name| name.ends_with(".http.keda.sh")).await;
        cluster.apply(Chart::V0_15.rbac()).await;
        let roles = Roles::start(cluster, &grpcurl, &Chart::V0_15.deployments(), ADMIN_SERVICE).await;
        assert_eq!(roles.wake(cluster, &grpcurl, "default", "new").await, SCALER_ADDRESS);
        cluster.apply([route("plain")]).await;
        for object in [old, http_scaled_object("new"), route("plain")] {
            let stored = until_condition(cluster, &object, "Ready", "True").await;
            assert_eq!(condition(&stored, "ResolvedRefs")["status"], "Unknown", "it may not read Services");
        }
        let token = metrics_reader(cluster).await;
        assert_eq!(scrape(&curl, roles.operator.address("metrics"), &token).await.0, 200);
        assert!(
            cluster
                .get(&object("coordination.k8s.io/v1", "Lease", "http-add-on.keda.sh").in_namespace("keda"))
                .await
                .is_some()
        );
        assert_eq!(roles.operator.process.logs_with(&["Events are not permitted"]).len(), 1);
        roles.stop().await;
    });
}

async fn restart_changes_nothing(cluster: &Cluster, stored: &Value) {
    let operator = Replica::start(cluster, &Chart::V0_11.operator()).await.process;
    operator.wait_log(&["takes only the Ready condition"]).await;
    eventually("the operator to be idle", async || {
        Metrics::scrape(([127, 0, 0, 1], 8080).into()).await.count("wakegate_operator_pending_objects", &[]) == 0
    })
    .await;
    assert_eq!(cluster.get(stored).await.as_ref(), Some(stored));
    operator.terminate();
    operator.exit().await;
}

/// The only CRD of chart 0.11, as far as it limits status.
fn old_crd() -> Value {
    let string = json!({"type": "string"});
    let reasons =
        ["ErrorCreatingAppScaledObject", "AppScaledObjectCreated", "PendingCreation", "HTTPScaledObjectIsReady"];
    let condition = json!({"type": "object", "required": ["status", "type"], "properties": {
        "type": {"type": "string", "enum": ["Ready"]},
        "reason": {"type": "string", "enum": reasons},
        "status": string, "message": string, "timestamp": string,
    }});
    let status =
        json!({"conditions": {"type": "array", "items": condition}, "targetService": string, "targetWorkload": string});
    let schema = json!({"type": "object", "properties": {
        "spec": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
        "status": {"type": "object", "properties": status},
    }});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "httpscaledobjects.http.keda.sh"},
        "spec": {
            "group": "http.keda.sh",
            "scope": "Namespaced",
            "names": {"kind": "HTTPScaledObject", "plural": "httpscaledobjects"},
            "versions": [{
                "name": "v1alpha1", "served": true, "storage": true,
                "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": schema},
            }],
        },
    })
}

impl Chart {
    fn pick<T>(self, old: T, new: T) -> T {
        if self == Self::V0_11 { old } else { new }
    }

    fn deployments(self) -> [Value; 3] {
        [self.interceptor(), self.scaler(), self.operator()]
    }

    fn interceptor(self) -> Value {
        let env = self.pick(
            "KEDA_HTTP_CURRENT_NAMESPACE=keda KEDA_HTTP_CONNECT_TIMEOUT=500ms KEDA_HTTP_KEEP_ALIVE=1s \
             KEDA_RESPONSE_HEADER_TIMEOUT=500ms KEDA_CONDITION_WAIT_TIMEOUT=20s KEDA_HTTP_FORCE_HTTP2=false \
             KEDA_HTTP_ENDPOINTS_CACHE_POLLING_INTERVAL_MS=250 KEDA_HTTP_MAX_IDLE_CONNS=100 \
             KEDA_HTTP_IDLE_CONN_TIMEOUT=90s KEDA_HTTP_TLS_HANDSHAKE_TIMEOUT=10s KEDA_HTTP_EXPECT_CONTINUE_TIMEOUT=1s",
            "KEDA_HTTP_MAX_IDLE_CONNS=1000 KEDA_HTTP_MAX_IDLE_CONNS_PER_HOST=200 KEDA_HTTP_SHUTDOWN_DELAY=5s \
             KEDA_HTTP_DRAIN_TIMEOUT=30s",
        );
        let env = format!("KEDA_HTTP_PROXY_PORT=8080 KEDA_HTTP_ADMIN_PORT=9090 {env}");
        let probes =
            ["/livez", "/readyz"].map(|path| json!({"httpGet": {"path": path, "port": self.pick("proxy", "admin")}}));
        deployment("interceptor", "", &env, &[("proxy", 8080), ("admin", 9090)], &probes)
    }

    fn scaler(self) -> Value {
        let telemetry = self.pick(
            "",
            "OTEL_PROM_EXPORTER_ENABLED=true OTEL_PROM_EXPORTER_PORT=2223 OTEL_EXPORTER_OTLP_METRICS_ENABLED=false \
             OTEL_EXPORTER_OTLP_TRACES_ENABLED=false OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=console",
        );
        let env = format!(
            "KEDA_HTTP_SCALER_PORT=9090 KEDA_HTTP_SCALER_TARGET_ADMIN_NAMESPACE=keda \
             KEDA_HTTP_SCALER_TARGET_ADMIN_SERVICE={ADMIN_SERVICE} KEDA_HTTP_SCALER_TARGET_ADMIN_PORT=9090 \
             KEDA_HTTP_SCALER_TARGET_ADMIN_DEPLOYMENT=keda-add-ons-http-interceptor \
             KEDA_HTTP_SCALER_STREAM_INTERVAL_MS=200 {telemetry}"
        );
        let ports = [("grpc", 9090), ("metrics", 2223)];
        let probes = ["liveness", "readiness"].map(|service| json!({"grpc": {"port": 9090, "service": service}}));
        deployment("scaler", "", &env, &ports[..self.pick(1, 2)], &probes)
    }

    fn operator(self) -> Value {
        let args = self.pick(
            "--metrics-bind-address=127.0.0.1:8080 --leader-elect",
            "--metrics-bind-address=:8443 --metrics-secure=true --metrics-auth=true --leader-elect",
        );
        let prefix = self.pick("KEDAHTTP_OPERATOR", "KEDA_HTTP_OPERATOR");
        let env = format!(
            "{prefix}_EXTERNAL_SCALER_SERVICE={SCALER_SERVICE} {prefix}_EXTERNAL_SCALER_PORT=9090 \
             KEDA_HTTP_OPERATOR_NAMESPACE=keda KEDA_HTTP_OPERATOR_WATCH_NAMESPACE="
        );
        let ports = [("probes", 8081), ("metrics", 8443)];
        let probes = ["/healthz", "/readyz"].map(|path| json!({"httpGet": {"path": path, "port": "probes"}}));
        deployment("operator", args, &env, &ports[..self.pick(1, 2)], &probes)
    }

    fn rbac(self) -> Vec<Value> {
        let (read, all) = ("get list watch", "create delete get list patch update watch");
        let routes = self.pick("httpscaledobjects", "httpscaledobjects interceptorroutes");
        let under = |suffix| routes.split(' ').map(|kind| [kind, suffix].join("/")).collect::<Vec<_>>().join(" ");
        let slices = ("discovery.k8s.io", "endpointslices", read);
        let (status, finalizers) = (under("status"), under("finalizers"));
        [
            grant("ClusterRole", "interceptor", &[slices, ("", "services", read), ("http.keda.sh", routes, read)]),
            grant("ClusterRole", "scaler", &[slices, ("http.keda.sh", routes, read)]),
            grant(
                "ClusterRole",
                "operator",
                &[
                    ("http.keda.sh", routes, all),
                    ("http.keda.sh", &status, "get patch update"),
                    ("http.keda.sh", &finalizers, "update"),
                    ("keda.sh", "scaledobjects", all),
                    ("authentication.k8s.io", "tokenreviews", "create"),
                    ("authorization.k8s.io", "subjectaccessreviews", "create"),
                ],
            ),
            grant("Role", "operator", &[("", "events", "create patch"), ("coordination.k8s.io", "leases", all)]),
        ]
        .concat()
    }
}

/// The charts set no command; the one here is the entrypoint of the role's image.
fn deployment(role: &str, args: &str, env: &str, ports: &[(&str, u16)], probes: &[Value; 2]) -> Value {
    let entrypoint = format!("FROM base AS {role}\nENTRYPOINT ");
    let (_, rest) = include_str!("../../Dockerfile").split_once(&entrypoint).unwrap();
    let command: Value = serde_json::from_str(rest.lines().next().unwrap()).unwrap();
    let args = format!("{args} --zap-log-level=info --zap-encoder=console --zap-time-encoding=rfc3339");
    let env = env.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    let container = json!({
        "command": command,
        "args": args.split_whitespace().collect::<Value>(),
        "env": env.map(|(name, value)| json!({"name": name, "value": value})).collect::<Value>(),
        "ports": ports.iter().map(|(name, port)| json!({"name": name, "containerPort": port})).collect::<Value>(),
        "livenessProbe": probes[0],
        "readinessProbe": probes[1],
    });
    json!({
        "metadata": {"namespace": "keda"},
        "spec": {"template": {"spec": {"serviceAccountName": role, "containers": [container]}}},
    })
}

/// A role and its binding. A rule is a group, its resources and their verbs.
fn grant(kind: &str, account: &str, rules: &[(&str, &str, &str)]) -> Vec<Value> {
    let words = |text: &str| text.split(' ').collect::<Value>();
    let rule = |(group, resources, verbs): &(&str, &str, &str)| json!({"apiGroups": [group], "resources": words(resources), "verbs": words(verbs)});
    let place = json!({"metadata": {"namespace": (kind == "Role").then_some("keda")}});
    let named = |kind| object("rbac.authorization.k8s.io/v1", kind, account).with(place.clone());
    vec![
        named(kind).with(json!({"rules": rules.iter().map(rule).collect::<Value>()})),
        named(&format!("{kind}Binding")).with(json!({
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": account},
            "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": "keda"}],
        })),
    ]
}
