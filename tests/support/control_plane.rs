//! The processes behind a test cluster, tuned to start cheaply.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;

use super::{Authority, Process, Tool};

/// The ports of one cluster. They are fixed, as each test has a network namespace to itself.
#[derive(Clone, Copy)]
pub struct Ports {
    pub api_server: SocketAddr,
    etcd: u16,
}

impl Ports {
    /// `index` counts the test's clusters.
    pub fn of(index: u16) -> Self {
        Self { api_server: (Ipv4Addr::LOCALHOST, 6443 + index).into(), etcd: 2379 + 2 * index }
    }
}

pub const ADMIN_TOKEN: &str = "admin-token";

/// Every group costs a watch cache at start-up, so those that no test needs are off.
const UNUSED_GROUPS: &str = "--runtime-config=certificates.k8s.io/v1=false,\
    node.k8s.io/v1=false,resource.k8s.io/v1=false,storage.k8s.io/v1=false";

pub fn write_credentials(folder: &Path, authority: &Authority) {
    let serving = authority.issue(&["localhost", "127.0.0.1", "10.244.0.1"]);
    serving.write(folder, "serving");
    authority.issue(&["accounts"]).write(folder, "accounts");
    fs::write(folder.join("ca.crt"), authority.pem()).unwrap();
    let admin = format!("{ADMIN_TOKEN},admin,admin,system:masters\n");
    fs::write(folder.join("tokens.csv"), admin).unwrap();
}

pub fn start_etcd(folder: &Path, Ports { etcd, .. }: Ports) -> Process {
    let arguments = [
        "--data-dir=etcd",
        "--unsafe-no-fsync",
        "--log-level=error",
        "--heartbeat-interval=50",
        "--election-timeout=250",
        &format!("--listen-client-urls=http://127.0.0.1:{etcd}"),
        &format!("--advertise-client-urls=http://127.0.0.1:{etcd}"),
        &format!("--listen-peer-urls=http://127.0.0.1:{}", etcd + 1),
    ];
    start("etcd", folder, &arguments)
}

pub fn start_api_server(folder: &Path, Ports { api_server, etcd }: Ports) -> Process {
    let arguments = [
        &format!("--etcd-servers=http://127.0.0.1:{etcd}"),
        &format!("--secure-port={}", api_server.port()),
        "--advertise-address=10.244.0.1",
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.96.0.0/16",
        "--tls-cert-file=serving.crt",
        "--tls-private-key-file=serving.key",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        "--service-account-issuer=https://localhost",
        "--service-account-key-file=accounts.crt",
        "--service-account-signing-key-file=accounts.key",
        "--disable-admission-plugins=ServiceAccount,DefaultStorageClass,RuntimeClass,\
            PersistentVolumeClaimResize",
        "--enable-priority-and-fairness=false",
        "--profiling=false",
        UNUSED_GROUPS,
    ];
    start("kube-apiserver", folder, &arguments)
}

/// The controllers that turn a Deployment into pods, and pods into EndpointSlices.
pub fn start_controllers(folder: &Path, kubeconfig: &Path) -> Process {
    let arguments = [
        &format!("--kubeconfig={}", kubeconfig.display()),
        "--leader-elect=false",
        "--secure-port=0",
        "--controllers=deployment-controller,replicaset-controller,statefulset-controller,endpointslice-controller,\
            garbage-collector-controller",
        "--kube-api-qps=200",
    ];
    start("kube-controller-manager", folder, &arguments)
}

fn start(program: &str, folder: &Path, arguments: &[&str]) -> Process {
    let tool = Tool::new(program);
    let mut command = tool.command().into_std();
    // Trades memory for the collector's share of the start-up.
    command.env("GOGC", "off").env("GOMEMLIMIT", "1GiB");
    command.current_dir(folder).args(arguments);
    Process::spawn(program, command).showing_only(5)
}
