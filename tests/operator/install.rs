//! The chart, installed by Helm and by kustomize, with each role run as rendered.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::autoscalers::an_edit_of_the_metric_prompts_keda;
use crate::chart::{EXTRAS, chart};
use crate::endpoints::{metrics_reader, scrape};
use crate::fixtures::*;
use crate::ingress::{ingress, until_addresses};
use crate::support::{
    Authority, Call, Cluster, Connection, Metrics, Object, Pod, Tool, endpoint_slice, eventually, http_scaled_object,
    namespace, repository, route, route_policy, service, with_cluster,
};
use crate::workloads::Roles;

const NAMESPACE: &str = "wakegate";
const ADMIN_SERVICE: &str = "wakegate-interceptor-admin";

struct Tools {
    helm: Tool,
    kubectl: Tool,
    grpcurl: Tool,
    curl: Tool,
}

#[test]
fn each_form_of_the_chart_installs_and_its_roles_work_under_its_rbac() {
    let [helm, kubectl, grpcurl, curl] = ["helm", "kubectl", "grpcurl", "curl"].map(Tool::new);
    let tools = Tools { helm, kubectl, grpcurl, curl };
    with_cluster(async |cluster| {
        let restricted = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
        cluster.apply([namespace(NAMESPACE).with(restricted), namespace("a"), namespace("b")]).await;
        cluster.apply([monitoring_crd("ServiceMonitor"), monitoring_crd("PrometheusRule")]).await;
        install_keda(cluster).await;

        cluster_wide(cluster, &tools).await;
        namespaced_with_ingress(cluster, &tools).await;

        cluster.run(&tools.helm, &["uninstall", "wakegate", "-n", NAMESPACE, "--no-hooks"]).await.success();
        assert!(cluster.list("apps/v1", "Deployment").await.is_empty());
        assert!(cluster.get(&http_scaled_object("shop")).await.is_some(), "routes outlive the release");

        let deploy = repository("deploy").display().to_string();
        cluster.run(&tools.kubectl, &["apply", "--server-side", "-k", &deploy]).await.success();
        check_pods_and_services(cluster, &deployments(cluster).await).await;
    });
}

fn monitoring_crd(kind: &str) -> Value {
    let plural = kind.to_lowercase() + "s";
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.monitoring.coreos.com")},
        "spec": {
            "group": "monitoring.coreos.com",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    })
}

async fn install(cluster: &Cluster, tools: &Tools, values: &str) -> Roles {
    let image = "image.repository=wakegate";
    let arguments = ["upgrade", "--install", "wakegate", &chart(), "-n", NAMESPACE, "--set", image, "--set", values];
    cluster.run(&tools.helm, &arguments).await.success();
    let deployments = deployments(cluster).await;
    check_pods_and_services(cluster, &deployments).await;
    Roles::start(cluster, &tools.grpcurl, &deployments, ADMIN_SERVICE).await
}

fn in_release(api_version: &str, kind: &str, name: &str) -> Value {
    object(api_version, kind, &format!("wakegate-{name}")).in_namespace(NAMESPACE)
}

async fn deployments(cluster: &Cluster) -> [Value; 3] {
    let get = async |role| cluster.get(&in_release("apps/v1", "Deployment", role)).await.unwrap();
    [get("interceptor").await, get("scaler").await, get("operator").await]
}

/// Pod Security only warns of a Deployment, so each template is offered as a pod.
async fn check_pods_and_services(cluster: &Cluster, deployments: &[Value; 3]) {
    let templates = deployments.each_ref().map(|it| &it["spec"]["template"]);
    let path = format!("/api/v1/namespaces/{NAMESPACE}/pods?dryRun=All");
    for template in templates {
        let pod = in_release("v1", "Pod", "pod").with(template.clone());
        let reply = cluster.request("POST", &path, Some(("application/json", &pod))).await;
        assert_eq!(reply.status, 201, "{}", reply.text());
        let lax = pod.spec(json!({"securityContext": null}));
        assert_eq!(cluster.request("POST", &path, Some(("application/json", &lax))).await.status, 403);
    }
    for service in cluster.list("v1", "Service").await.iter().filter(|it| it["metadata"]["namespace"] == NAMESPACE) {
        let selector = service["spec"]["selector"].as_object().unwrap();
        let selects = |pod: &&Value| selector.iter().all(|(name, value)| pod["metadata"]["labels"][name] == *value);
        let [pod] = templates.into_iter().filter(selects).collect::<Vec<_>>()[..] else {
            panic!("not one role: {service}")
        };
        let declared = list(&pod["spec"]["containers"][0]["ports"]);
        for port in list(&service["spec"]["ports"]) {
            assert!(declared.iter().any(|it| it["name"] == port["targetPort"]), "{port} leads nowhere");
        }
    }
}

async fn stop_with_nothing_forbidden(roles: Roles) {
    for replica in roles.all() {
        let mut logs = replica.process.logs();
        logs.retain(|line| ["forbidden", "not permitted"].iter().any(|word| line.to_lowercase().contains(word)));
        assert!(logs.is_empty(), "{logs:#?}");
    }
    roles.stop().await;
}

async fn cluster_wide(cluster: &Cluster, tools: &Tools) {
    let roles = install(cluster, tools, EXTRAS).await;
    let address = roles.wake(cluster, &tools.grpcurl, "default", "shop").await;
    assert_eq!(address, "wakegate-scaler.wakegate:9090");
    let own = cluster.get(&in_release("keda.sh/v1alpha1", "ScaledObject", "interceptor")).await.unwrap();
    assert_eq!(own["spec"]["triggers"][0]["metadata"]["scalerAddress"], address);

    // Each of the operator's writes, once.
    let (owner, doomed) = (http_scaled_object("shop"), http_scaled_object("doomed"));
    until_condition(cluster, &owner, "ResolvedRefs", "True").await;
    until_event(cluster, &owner, "Normal", "Reconciled").await;
    cluster.apply([service("cart"), route("cart"), route_policy("cart").spec(json!({"retry": {}}))]).await;
    until(cluster, &in_release("v1", "ConfigMap", "host-claims"), "the claim", |it| {
        it["data"]["default"] == "cart.test\nshop.test\n"
    })
    .await;
    an_edit_of_the_metric_prompts_keda(cluster, "cart").await;
    until_condition(cluster, &route("cart"), "Ready", "True").await;
    until_condition(cluster, &route_policy("cart"), "Ready", "True").await;
    cluster.apply([doomed.clone().with(json!({"metadata": {"finalizers": [FINALIZER]}}))]).await;
    let written = until(cluster, &scaled_object("doomed"), "its ScaledObject", |_| true).await;
    let skip = json!({"metadata": {"annotations": {"httpscaledobject.keda.sh/skip-scaledobject-creation": "true"}}});
    cluster.patch(&doomed, &skip).await;
    until_gone(cluster, &written).await;
    cluster.delete(&doomed).await;
    until_gone(cluster, &doomed).await;

    let token = metrics_reader(cluster).await;
    let (status, mut exported) = scrape(&tools.curl, roles.operator.address("metrics"), &token).await;
    assert_eq!(status, 200);
    for replica in [&roles.interceptor, &roles.scaler] {
        exported += &Metrics::scrape(replica.address("metrics")).await.text;
    }
    check_queries(cluster, &exported).await;
    stop_with_nothing_forbidden(roles).await;
}

/// The alerts and the dashboard may use only metrics that the roles export.
async fn check_queries(cluster: &Cluster, exported: &str) {
    let alerts = cluster.get(&in_release("monitoring.coreos.com/v1", "PrometheusRule", "alerts")).await.unwrap();
    let dashboard = cluster.get(&in_release("v1", "ConfigMap", "dashboard")).await.unwrap();
    let dashboard: Value = serde_json::from_str(text(&dashboard["data"]["wakegate.json"])).unwrap();
    let rules = list(&alerts["spec"]["groups"][0]["rules"]);
    let targets: Vec<&Value> = list(&dashboard["panels"]).iter().flat_map(|panel| list(&panel["targets"])).collect();
    assert!(!rules.is_empty() && !targets.is_empty());

    for query in rules.iter().chain(targets).map(|it| text(&it["expr"])) {
        let words = query.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let prefixes = ["wakegate_", "interceptor_", "leader_", "process_"];
        let names: Vec<&str> = words.filter(|word| prefixes.iter().any(|prefix| word.starts_with(prefix))).collect();
        assert!(!names.is_empty(), "{query}");
        for name in names {
            let family = ["_bucket", "_sum", "_count"].iter().find_map(|end| name.strip_suffix(end)).unwrap_or(name);
            assert!(exported.contains(&format!("# TYPE {family} ")), "no metric {name}");
        }
    }
}

async fn namespaced_with_ingress(cluster: &Cluster, tools: &Tools) {
    let roles =
        install(cluster, tools, "watchNamespaces={a,b},ingress.enabled=true,operator.metrics.secure=false").await;
    roles.wake(cluster, &tools.grpcurl, "b", "blog").await;
    let proxy = roles.interceptor.address("proxy");
    assert_eq!(Call::get("shop.test", "/").send(proxy).await.status, 404);
    let account = "--as=system:serviceaccount:wakegate:wakegate-interceptor";
    for (namespace, answer) in [("a", "yes"), ("default", "no"), (NAMESPACE, "no")] {
        let output = cluster.run(&tools.kubectl, &["auth", "can-i", "list", "secrets", "-n", namespace, account]).await;
        assert_eq!(output.stdout.trim(), answer, "{namespace}");
    }

    let (pod, authority) = (Pod::start("site"), Authority::new("site"));
    let identity = authority.issue(&["site.test"]);
    let data = json!({"tls.crt": STANDARD.encode(identity.cert_pem), "tls.key": STANDARD.encode(identity.key_pem)});
    let secret = object("v1", "Secret", "site").with(json!({"type": "kubernetes.io/tls", "data": data}));
    let site = ingress("site", "wakegate")
        .spec(json!({"tls": [{"hosts": ["site.test"], "secretName": "site"}]}))
        .in_namespace("a");
    let app = [secret, service("site"), endpoint_slice("site", &[pod.address()]), site.clone()];
    cluster.apply(app.map(|object| object.in_namespace("a"))).await;
    let address = json!({"ip": "192.0.2.1"});
    set_status(cluster, &in_release("v1", "Service", "ingress"), json!({"loadBalancer": {"ingress": [address]}})).await;
    until_addresses(cluster, &site, &[address]).await;
    eventually("the site over TLS", async || {
        let config = authority.client_config(&["h2"], None);
        let mut connection = Connection::tls(roles.interceptor.address("proxy-tls"), "site.test", config).await.ok()?;
        (connection.send(Call::get("site.test", "/")).await.text() == "site").then_some(())
    })
    .await;

    cluster.patch(&in_release("v1", "ConfigMap", "settings"), &json!({"data": {"logRequests": "true"}})).await;
    eventually("the live setting", async || {
        Call::get("site.test", "/logged").send(proxy).await;
        !roles.interceptor.process.logs_with(&["/logged"]).is_empty()
    })
    .await;
    stop_with_nothing_forbidden(roles).await;
}
