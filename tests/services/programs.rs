//! Real programs in front of a sleeping Service, and behind it.

use std::net::SocketAddr;

use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::rig::{Rig, adopted, app, with_rig};
use crate::support::{
    Call, LISTEN, NEVER_READY, Object, Output, Pod, Process, RawClient, Tool, deployment, eventually, pod_address,
};

#[test]
fn real_clients_wake_an_app_through_its_service() {
    with_rig("", async |rig| {
        tokio::join!(Box::pin(behind_traefik(rig)), Box::pin(postgres(rig)), Box::pin(a_server_that_speaks_first(rig)));
    });
}

async fn behind_traefik(rig: &Rig<'_>) {
    rig.deploy_asleep(app("shop", 0), adopted("shop")).await;
    let backend = json!({"service": {"name": "shop", "port": {"number": 80}}});
    let rule =
        json!({"host": "shop.test", "http": {"paths": [{"path": "/", "pathType": "Prefix", "backend": backend}]}});
    let ingress = json!({"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "metadata": {"name": "shop"}, "spec": {"rules": [rule]}});
    rig.cluster.apply([ingress]).await;

    let (address, mut command) = (pod_address(), Tool::new("traefik").command().into_std());
    command.env("KUBECONFIG", rig.cluster.kubeconfig()).arg(format!("--entrypoints.web.address={address}")).args([
        "--providers.kubernetesingress",
        "--providers.providersThrottleDuration=100ms",
        "--global.checkNewVersion=false",
        "--global.sendAnonymousUsage=false",
    ]);
    let _traefik = Process::spawn("traefik", command);
    eventually("Traefik to listen", async || TcpStream::connect(address).await.is_ok()).await;
    assert!(rig.kubelet.pods("shop").await.is_empty());
    // Traefik answers 404 until it has read the Ingress.
    let first = eventually("Traefik's route", async || {
        Some(Call::get("shop.test", "/").send(address).await).filter(|reply| reply.status != 404)
    })
    .await;
    assert_eq!((first.status, first.text(), first.header("x-keda-http-cold-start")), (200, "shop", Some("true")));
}

/// Deploys a sleeping app whose server the test starts, behind a port that is not HTTP.
async fn deploy_raw(rig: &Rig<'_>, name: &'static str, probe: Value) {
    let container = json!({"readinessProbe": probe});
    let workload = deployment(name, container, &[(LISTEN, "never"), (NEVER_READY, "")]);
    let ports = json!([{"name": name, "port": 5432, "targetPort": "http"}]);
    rig.deploy_asleep(workload, adopted(name).spec(json!({"ports": ports}))).await;
}

/// PostgreSQL refuses to run as root, which is who a test is inside its namespace.
fn as_nobody(program: &str) -> tokio::process::Command {
    let mut command = Tool::new("unshare").command();
    command.args(["--map-user=65534", "--map-group=65534"]).arg(Tool::new(program).path());
    command
}

async fn postgres(rig: &Rig<'_>) {
    Postgres::deploy(rig).await.assert_a_query_wakes_it(rig, rig.proxy.expose("postgres").await).await;
}

/// A database that sleeps behind the Service `postgres`.
pub struct Postgres(TempDir);

impl Postgres {
    pub async fn deploy(rig: &Rig<'_>) -> Self {
        let data = tempfile::tempdir().unwrap();
        let options = ["--username=app", "--auth=trust", "--no-sync", "--no-locale"];
        Output::of(as_nobody("initdb").args(options).arg(data.path())).await.success();
        std::fs::write(data.path().join("pg_hba.conf"), "host all app 10.244.0.0/16 trust\n").unwrap();
        deploy_raw(rig, "postgres", json!({"exec": {"command": ["pg_isready"]}})).await;
        Self(data)
    }

    /// `service` is the address at which psql looks for it.
    pub async fn assert_a_query_wakes_it(&self, rig: &Rig<'_>, service: SocketAddr) {
        assert!(rig.kubelet.pods("postgres").await.is_empty());
        let (psql, url) = (Tool::new("psql"), format!("postgresql://app@{service}/postgres"));
        let (output, server) = tokio::join!(psql.run([&url, "-Atc", "select 6 * 7"]), async {
            let pod = rig.kubelet.address_of("postgres").await;
            let mut command = as_nobody("postgres").into_std();
            command.arg("-D").arg(self.0.path()).args([
                "-h",
                &pod.ip().to_string(),
                "-p",
                &pod.port().to_string(),
                "-k",
                "",
                "-F",
            ]);
            let server = Process::spawn("postgres", command);
            server.wait_log(&["ready to accept connections"]).await;
            // The stand-in kubelet runs no command, so the test gives the verdict of `pg_isready`.
            let status = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
            let path = rig.cluster.path_of(&rig.kubelet.pods("postgres").await[0]).await + "/status";
            assert_eq!(
                rig.cluster.request("PATCH", &path, Some(("application/merge-patch+json", &status))).await.status,
                200
            );
            server
        });
        server.signal(Signal::INT);
        server.exit().await;
        assert_eq!(output.success(), "42\n");
    }
}

async fn a_server_that_speaks_first(rig: &Rig<'_>) {
    deploy_raw(rig, "mail", json!({"tcpSocket": {"port": "http"}})).await;
    let mut client = RawClient::connect(rig.proxy.expose("mail").await).await;
    let _server = Pod::builder().at(rig.kubelet.address_of("mail").await).raw(|mut stream| async move {
        let (mut reader, mut writer) = stream.split();
        // A probe may hang up at any point.
        let _ = writer.write_all(b"220 ready\r\n").await;
        let _ = tokio::io::copy(&mut reader, &mut writer).await;
    });
    assert_eq!(client.read_until("\r\n").await, "220 ready\r\n");
    client.write("QUIT\r\n").await;
    client.stream.shutdown().await.unwrap();
    assert_eq!(client.read_to_end().await, "QUIT\r\n");
}
