//! The chart as it renders, with no cluster.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::fixtures::{list, text};
use crate::support::{Output, Tool, repository, yaml};

/// Turns on all that is optional, but Ingress.
pub const EXTRAS: &str = "networkPolicy.enabled=true,monitoring.serviceMonitor.enabled=true,\
    monitoring.alerts.enabled=true,monitoring.dashboard.enabled=true";

pub fn chart() -> String {
    repository("deploy/chart").display().to_string()
}

async fn template(helm: &Tool, values: &str) -> Output {
    helm.run(["template", "wakegate", &chart(), "-n", "system", "--set", "image.repository=image", "--set", values])
        .await
}

async fn render(helm: &Tool, values: &str) -> Vec<Value> {
    yaml(&template(helm, values).await.success())
}

fn of_kind<'a>(objects: &'a [Value], kind: &'a str) -> impl Iterator<Item = &'a Value> {
    objects.iter().filter(move |object| object["kind"] == kind)
}

fn granted(objects: &[Value]) -> Vec<&str> {
    let rules = objects.iter().flat_map(|object| list(&object["rules"]));
    rules.flat_map(|rule| list(&rule["resources"])).map(text).collect()
}

/// The name and text of every file under `folder`.
fn files(folder: &Path) -> Vec<(String, String)> {
    let mut found = Vec::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            found.extend(files(&path));
        } else {
            found.push((path.file_name().unwrap().display().to_string(), fs::read_to_string(&path).unwrap()));
        }
    }
    found.sort();
    found
}

#[tokio::test]
async fn the_generated_files_are_current() {
    let [_helm, shell, kubectl] = ["helm", "sh", "kubectl"].map(Tool::new);
    let (fresh, deploy) = (tempfile::tempdir().unwrap(), repository("deploy"));
    shell.run([&deploy.join("generate.sh"), fresh.path()]).await.success();
    let generated =
        |folder: &Path| (files(&folder.join("chart/files/crds")), fs::read(folder.join("manifests.yaml")).unwrap());
    assert!(generated(fresh.path()) == generated(&deploy), "deploy/ is out of date: run `make manifests`");

    let built = yaml(&kubectl.run([Path::new("kustomize"), &deploy]).await.success());
    assert_eq!(of_kind(&built, "CustomResourceDefinition").count(), files(&repository("config/crds")).len());
    let described = yaml(&fs::read_to_string(deploy.join("chart/Chart.yaml")).unwrap());
    assert_eq!(described[0]["appVersion"], env!("CARGO_PKG_VERSION"));
}

#[tokio::test]
async fn wrong_values_are_refused_by_name() {
    let helm = Tool::new("helm");
    helm.run(["lint", "--strict", &chart(), "--set", "image.repository=image", "--set", EXTRAS]).await.success();
    for (values, named) in [
        ("image.repository=", "image.repository"),
        ("interceptor.replica=3", "replica"),
        ("services.portRange.first=30000", "portRange"),
        ("peerPort.enabled=true", "peerPort.secretName"),
        ("remoteServices.enabled=true,services.enabled=false", "services.enabled"),
        ("watchNamespaces={Shop}", "watchNamespaces"),
        ("interceptor.liveSettings.requestTimeout=soon", "requestTimeout"),
        ("interceptor.autoscaling.minReplicas=0", "minReplicas"),
        ("interceptor.autoscaling.minReplicas=60", "maxReplicas"),
    ] {
        let output = template(&helm, values).await;
        assert!(output.code != Some(0) && output.stderr.contains(named), "{values}: {}", output.stderr);
    }
}

#[tokio::test]
async fn ingresses_and_secrets_are_granted_only_on_request() {
    let helm = Tool::new("helm");
    let is_sensitive = |resource: &&str| resource.starts_with("ingress") || ["secrets", "*"].contains(resource);
    let plain = render(&helm, &format!("{EXTRAS},interceptor.tls.secretName=certificate")).await;
    assert_eq!(granted(&plain).into_iter().find(is_sensitive), None);
    assert_eq!(of_kind(&plain, "IngressClass").count(), 0);
    assert_eq!(of_kind(&plain, "Job").count(), 0, "applying the uninstall hook would give every Service back");

    let with_ingress = render(&helm, "ingress.enabled=true").await;
    assert!(granted(&with_ingress).contains(&"secrets"));
    assert_eq!(of_kind(&with_ingress, "IngressClass").next().unwrap()["spec"]["controller"], "wakegate.dev/ingress");
}

#[tokio::test]
async fn the_peer_port_and_imports_are_there_only_on_request() {
    let helm = Tool::new("helm");
    let plain = json!(render(&helm, EXTRAS).await).to_string();
    assert!(!plain.contains("WAKEGATE_PEER_PORT") && !plain.contains("WAKEGATE_REMOTE_SERVICES"));

    let exporter = render(&helm, "peerPort.enabled=true,peerPort.secretName=ours").await;
    let named = |kind, name| &of_kind(&exporter, kind).find(|it| it["metadata"]["name"] == name).unwrap()["spec"];
    let pod = &named("Deployment", "wakegate-interceptor")["template"]["spec"];
    assert_eq!(pod["volumes"], json!([{"name": "peer-certs", "secret": {"secretName": "ours"}}]));
    assert_eq!(pod["containers"][0]["volumeMounts"][0]["mountPath"], "/peer-certs");
    assert!(list(&pod["containers"][0]["ports"]).contains(&json!({"name": "peer", "containerPort": 15443})));
    assert_eq!(named("Service", "wakegate-peer")["ports"][0]["targetPort"], "peer");
    assert!(
        list(&named("NetworkPolicy", "wakegate-interceptor")["ingress"][0]["ports"]).contains(&json!({"port": 15443}))
    );
    assert!(!granted(&exporter).contains(&"secrets"));

    let importer = render(&helm, "remoteServices.enabled=true").await;
    assert_eq!(granted(&importer).iter().filter(|it| **it == "secrets").count(), 1, "only the interceptor reads them");
}

#[tokio::test]
async fn a_namespaced_release_needs_nothing_cluster_wide() {
    let helm = Tool::new("helm");
    let objects = render(&helm, "watchNamespaces={a,system},operator.metrics.secure=false,crds.install=false").await;
    let mut names: Vec<_> = objects
        .iter()
        .map(|it| [&it["kind"], &it["metadata"]["namespace"], &it["metadata"]["name"]].map(text))
        .collect();
    names.sort_unstable();
    assert!(names.iter().all(|[_, namespace, _]| !namespace.is_empty()), "{names:?}");
    assert!(names.windows(2).all(|pair| pair[0] != pair[1]), "{names:?}");
}

#[tokio::test]
async fn extra_settings_reach_the_pod() {
    let helm = Tool::new("helm");
    let values = "interceptor.extraEnv[0].name=KEDA_HTTP_DRAIN_TIMEOUT,interceptor.extraEnv[0].value=1m,\
        interceptor.tls.secretName=certificate,interceptor.priorityClassName=high,interceptor.tolerations[0].key=edge,\
        interceptor.extraVolumes[0].name=ca,interceptor.extraVolumeMounts[0].name=ca,operator.metrics.certSecretName=own";
    let objects = render(&helm, values).await;
    let pod = |name| {
        &of_kind(&objects, "Deployment").find(|it| it["metadata"]["name"] == name).unwrap()["spec"]["template"]["spec"]
    };
    let interceptor = pod("wakegate-interceptor");
    let container = &interceptor["containers"][0];
    let drain: Vec<_> = list(&container["env"]).iter().filter(|it| it["name"] == "KEDA_HTTP_DRAIN_TIMEOUT").collect();
    assert_eq!(drain, [&json!({"name": "KEDA_HTTP_DRAIN_TIMEOUT", "value": "1m"})]);
    assert_eq!(
        (&interceptor["priorityClassName"], &interceptor["tolerations"]),
        (&json!("high"), &json!([{"key": "edge"}]))
    );
    for mounts in [&interceptor["volumes"], &container["volumeMounts"]] {
        assert_eq!(list(mounts).iter().map(|it| text(&it["name"])).collect::<Vec<_>>(), ["certs", "ca"]);
    }
    assert_eq!(pod("wakegate-operator")["volumes"][0]["secret"]["secretName"], "own");
}
