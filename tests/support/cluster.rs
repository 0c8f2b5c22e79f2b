//! A real API server with RBAC. Unless a test starts a [`super::Kubelet`], nothing else of Kubernetes runs:
//! the test writes the EndpointSlices, and no controller collects garbage.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use parking_lot::Mutex;
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::control_plane::{self, ADMIN_TOKEN, Ports};
use super::{
    Authority, Call, Connection, Output, Process, Reply, Tool, eventually, eventually_within, full, isolated,
    repository, yaml,
};

/// Names a folder of CRDs, such as the add-on's own, that replace ours of the same name.
const OTHER_CRDS: &str = "WAKEGATE_TEST_CRDS";

/// Runs the body of a plain `#[test]` against a cluster of its own, in an [`isolated`] network.
/// It has no CRDs until [`Cluster::install_crds`].
pub fn with_cluster(test: impl AsyncFnOnce(&Cluster)) {
    isolated(async { test(&Cluster::start(0).await).await });
}

/// The same with two clusters that share nothing but the network.
pub fn with_two_clusters(test: impl AsyncFnOnce(&Cluster, &Cluster)) {
    isolated(async {
        let (one, other) = tokio::join!(Cluster::start(0), Cluster::start(1));
        test(&one, &other).await;
    });
}

pub struct Cluster {
    ports: Ports,
    api_server: Mutex<Option<Process>>,
    etcd: Process,
    authority: Authority,
    connection: Mutex<Option<Connection>>,
    /// By API version and kind: the plural, and whether it is namespaced.
    resources: Mutex<HashMap<(String, String), (String, bool)>>,
    folder: TempDir,
}

impl Cluster {
    async fn start(index: u16) -> Self {
        let (folder, ports) = (tempfile::tempdir().unwrap(), Ports::of(index));
        let authority = Authority::new("test cluster");
        control_plane::write_credentials(folder.path(), &authority);
        let cluster = Self {
            ports,
            api_server: Mutex::default(),
            etcd: control_plane::start_etcd(folder.path(), ports),
            authority,
            connection: Mutex::default(),
            resources: Mutex::default(),
            folder,
        };
        cluster.start_api_server().await;
        eventually("the default namespace", async || {
            let path = "/api/v1/namespaces/default";
            cluster.request("GET", path, None).await.status == 200
        })
        .await;
        cluster
    }

    /// Kills the API server. etcd keeps the objects.
    pub fn stop_api_server(&self) {
        *self.api_server.lock() = None;
        *self.connection.lock() = None;
    }

    /// Starts the API server and waits until it is ready.
    pub async fn start_api_server(&self) {
        *self.api_server.lock() = Some(control_plane::start_api_server(self.folder.path(), self.ports));
        eventually_within(Duration::from_mins(3), "the API server", async || {
            let running = self.api_server.lock().as_ref().unwrap().is_running();
            assert!(running && self.etcd.is_running(), "the cluster died");
            let ready = self.try_request("GET", "/readyz", None).await;
            ready.is_some_and(|reply| reply.status == 200)
        })
        .await;
    }

    pub async fn restart_api_server(&self) {
        self.stop_api_server();
        self.start_api_server().await;
    }

    pub(super) fn start_controllers(&self) -> Process {
        control_plane::start_controllers(self.folder.path(), &self.kubeconfig())
    }

    /// Freezes the API server with its sockets open, or lets it go on.
    pub fn pause_api_server(&self, paused: bool) {
        let signal = if paused { Signal::STOP } else { Signal::CONT };
        self.api_server.lock().as_ref().unwrap().signal(signal);
    }

    pub fn address(&self) -> SocketAddr {
        self.ports.api_server
    }

    /// Installs every CRD of `config/crds`.
    pub async fn install_crds(&self) {
        self.install_crds_where(|_| true).await;
    }

    /// Installs the CRDs of `config/crds` whose name (`PLURAL.GROUP`) passes `wanted`.
    pub async fn install_crds_where(&self, wanted: impl Fn(&str) -> bool) {
        let others = env::var_os(OTHER_CRDS).map(|folder| read_crds(Path::new(&folder)));
        let others = others.unwrap_or_default();
        let mut crds = read_crds(&repository("config/crds"));
        crds.retain(|crd| wanted(text(&crd["metadata"]["name"])));
        assert!(!crds.is_empty(), "no CRD to install");
        for crd in &mut crds {
            let same = |other: &&Value| other["metadata"]["name"] == crd["metadata"]["name"];
            if let Some(other) = others.iter().find(same) {
                *crd = other.clone();
            }
        }
        self.apply(crds).await;
    }

    /// Server-side applies each object in turn, and waits until any new CRD is served.
    pub async fn apply(&self, objects: impl IntoIterator<Item = Value>) {
        let objects: Vec<Value> = objects.into_iter().collect();
        for object in &objects {
            let reply = self.try_apply(object).await;
            assert!(reply.status < 300, "{object}: {}", reply.text());
        }
        for crd in objects.iter().filter(|object| is_crd(object)) {
            let spec = &crd["spec"];
            let (group, version) = (text(&spec["group"]), text(&spec["versions"][0]["name"]));
            self.resource(&format!("{group}/{version}"), text(&spec["names"]["kind"])).await;
        }
    }

    /// The API server's answer to applying `object`, for tests of what it refuses.
    pub async fn try_apply(&self, object: &Value) -> Reply {
        let path = self.path_of(object).await + "?fieldManager=test&force=true";
        let body = ("application/apply-patch+yaml", object);
        self.request("PATCH", &path, Some(body)).await
    }

    /// Sends a JSON merge patch to the object of the same kind, namespace and name.
    pub async fn patch(&self, object: &Value, change: &Value) -> Value {
        let body = ("application/merge-patch+json", change);
        let path = self.path_of(object).await;
        let reply = self.request("PATCH", &path, Some(body)).await;
        assert_eq!(reply.status, 200, "{}", reply.text());
        reply.json()
    }

    /// The stored object of the same kind, namespace and name.
    pub async fn get(&self, object: &Value) -> Option<Value> {
        let reply = self.request("GET", &self.path_of(object).await, None).await;
        assert!(matches!(reply.status, 200 | 404), "{}", reply.text());
        (reply.status == 200).then(|| reply.json())
    }

    /// Every object of a kind, in all namespaces.
    pub async fn list(&self, api_version: &str, kind: &str) -> Vec<Value> {
        let (plural, _) = self.resource(api_version, kind).await;
        let path = format!("{}/{plural}", group_path(api_version));
        let list = self.request("GET", &path, None).await.json();
        list["items"].as_array().expect("a list").clone()
    }

    pub async fn delete(&self, object: &Value) {
        let path = self.path_of(object).await;
        let reply = self.request("DELETE", &path, None).await;
        assert!(reply.status < 300, "{}", reply.text());
    }

    /// The URL path of an object.
    pub async fn path_of(&self, object: &Value) -> String {
        let (api_version, metadata) = (text(&object["apiVersion"]), &object["metadata"]);
        let (plural, namespaced) = self.resource(api_version, text(&object["kind"])).await;
        let (group, name) = (group_path(api_version), text(&metadata["name"]));
        if namespaced {
            let namespace = metadata["namespace"].as_str().unwrap_or("default");
            format!("{group}/namespaces/{namespace}/{plural}/{name}")
        } else {
            format!("{group}/{plural}/{name}")
        }
    }

    async fn resource(&self, api_version: &str, kind: &str) -> (String, bool) {
        let key = (api_version.to_owned(), kind.to_owned());
        if let Some(known) = self.resources.lock().get(&key) {
            return known.clone();
        }
        let found = eventually(&format!("{api_version} {kind} to be served"), async || {
            let reply = self.request("GET", &group_path(api_version), None).await;
            let group = (reply.status == 200).then(|| reply.json())?;
            let resource = group["resources"]
                .as_array()?
                .iter()
                .find(|resource| resource["kind"] == kind && !text(&resource["name"]).contains('/'))?;
            let plural = text(&resource["name"]).to_owned();
            Some((plural, resource["namespaced"] == true))
        })
        .await;
        self.resources.lock().insert(key, found.clone());
        found
    }

    /// Any request, as the administrator. A body comes with its content type.
    pub async fn request(&self, method: &str, path: &str, body: Option<(&str, &Value)>) -> Reply {
        let reply = self.try_request(method, path, body).await;
        reply.expect("an answer from the API server")
    }

    async fn try_request(&self, method: &str, path: &str, body: Option<(&str, &Value)>) -> Option<Reply> {
        let mut call = Call::new(method, "localhost", path).header("authorization", &format!("Bearer {ADMIN_TOKEN}"));
        if let Some((content_type, value)) = body {
            call = call.header("content-type", content_type);
            call = call.body(full(value.to_string()));
        }
        let known = self.connection.lock().as_ref().map(Connection::share);
        let mut connection = if let Some(open) = known.filter(|known| !known.is_closed()) {
            open
        } else {
            let config = self.authority.client_config(&["h2"], None);
            let new = Connection::tls(self.address(), "localhost", config).await.ok()?;
            *self.connection.lock() = Some(new.share());
            new
        };
        connection.try_send(call).await.ok()
    }

    /// The administrator's kubeconfig.
    pub fn kubeconfig(&self) -> PathBuf {
        self.kubeconfig_with(self.address(), ADMIN_TOKEN, "default")
    }

    /// The administrator's kubeconfig by way of a TCP relay on 127.0.0.1.
    pub fn kubeconfig_via(&self, relay: SocketAddr) -> PathBuf {
        self.kubeconfig_with(relay, ADMIN_TOKEN, "default")
    }

    /// A kubeconfig with exactly the rights of a ServiceAccount.
    pub async fn kubeconfig_for(&self, namespace: &str, account: &str) -> PathBuf {
        self.kubeconfig_with(self.address(), &self.token(namespace, account).await, namespace)
    }

    /// A bearer token of a ServiceAccount, which is created if need be.
    pub async fn token(&self, namespace: &str, account: &str) -> String {
        let account = json!({
            "apiVersion": "v1",
            "kind": "ServiceAccount",
            "metadata": {"name": account, "namespace": namespace},
        });
        let path = self.path_of(&account).await + "/token";
        if self.get(&account).await.is_none() {
            self.apply([account]).await;
        }
        let request = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest"});
        let body = ("application/json", &request);
        let reply = self.request("POST", &path, Some(body)).await;
        assert_eq!(reply.status, 201, "{}", reply.text());
        text(&reply.json()["status"]["token"]).to_owned()
    }

    fn kubeconfig_with(&self, server: SocketAddr, token: &str, namespace: &str) -> PathBuf {
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": {
                "server": format!("https://{server}"),
                "certificate-authority-data": STANDARD.encode(self.authority.pem()),
            }}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {
                "cluster": "test", "user": "test", "namespace": namespace,
            }}],
        });
        let file = tempfile::NamedTempFile::new_in(self.folder.path()).unwrap();
        fs::write(&file, config.to_string()).unwrap();
        file.keep().unwrap().1
    }

    /// Runs `kubectl` or `helm` as the administrator.
    pub async fn run(&self, tool: &Tool, arguments: &[&str]) -> Output {
        let mut command = tool.command();
        command.env("KUBECONFIG", self.kubeconfig());
        Output::of(command.env("HOME", self.folder.path()).args(arguments)).await
    }
}

fn text(value: &Value) -> &str {
    value.as_str().expect("a string field")
}

fn is_crd(object: &Value) -> bool {
    object["kind"] == "CustomResourceDefinition"
}

fn group_path(api_version: &str) -> String {
    let root = if api_version == "v1" { "api" } else { "apis" };
    format!("/{root}/{api_version}")
}

fn read_crds(folder: &Path) -> Vec<Value> {
    let files = fs::read_dir(folder).unwrap_or_else(|e| panic!("{}: {e}", folder.display()));
    files
        .map(|file| file.unwrap().path())
        .filter(|path| path.extension().is_some_and(|suffix| suffix == "yaml"))
        .flat_map(|path| yaml(&fs::read_to_string(path).unwrap()))
        .filter(is_crd)
        .collect()
}
