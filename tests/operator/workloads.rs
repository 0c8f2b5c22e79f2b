//! Runs Deployments as a kubelet would, and sends a request through the three roles.

use std::net::{IpAddr, SocketAddr};

use serde_json::{Value, json};

use crate::fixtures::*;
use crate::support::{
    Call, Cluster, Object, Pod, Tool, Wakegate, add_host, endpoint_slice, eventually, http_scaled_object, pod_address,
    service,
};

/// One pod of a Deployment.
pub struct Replica {
    pub process: Wakegate,
    container: Value,
    ip: IpAddr,
}

impl Replica {
    /// Adds to the Deployment's own settings only its account's credentials and an address.
    pub async fn start(cluster: &Cluster, deployment: &Value) -> Self {
        let pod = &deployment["spec"]["template"]["spec"];
        let container = pod["containers"][0].clone();
        let words = list(&container["command"]).iter().chain(list(&container["args"]));
        let words: Vec<&str> = words.map(text).collect();
        assert_eq!(words[0], "/wakegate");
        let namespace = text(&deployment["metadata"]["namespace"]);
        let kubeconfig = cluster.kubeconfig_for(namespace, text(&pod["serviceAccountName"])).await;
        let ip = pod_address().ip();
        let mut launch =
            Wakegate::command(&words[1..]).env("KUBECONFIG", kubeconfig).env("WAKEGATE_BIND_ADDRESS", ip.to_string());
        for variable in list(&container["env"]) {
            launch = launch.env(text(&variable["name"]), variable["value"].as_str().unwrap_or_default());
        }
        Self { process: launch.spawn(), container, ip }
    }

    /// The address of a container port, given by name or number.
    pub fn address(&self, port: impl Into<Value>) -> SocketAddr {
        let port = port.into();
        let mut ports = list(&self.container["ports"]).iter();
        let declared = ports.find(|it| it["name"] == port || it["containerPort"] == port);
        let number = declared.unwrap_or_else(|| panic!("no container port {port}"))["containerPort"].as_u64();
        SocketAddr::new(self.ip, number.unwrap().try_into().unwrap())
    }

    /// Waits until every declared port is open and every declared probe passes.
    async fn until_probes_pass(&self, grpcurl: &Tool) {
        for port in list(&self.container["ports"]) {
            let address = self.address(port["containerPort"].clone());
            eventually(&format!("port {port}"), async || {
                assert!(self.process.is_running());
                tokio::net::TcpStream::connect(address).await.is_ok()
            })
            .await;
        }
        let probes = ["startupProbe", "livenessProbe", "readinessProbe"].map(|name| &self.container[name]);
        assert!(probes[1].is_object() && probes[2].is_object());
        for probe in probes.into_iter().filter(|probe| probe.is_object()) {
            eventually(&format!("the probe {probe}"), async || self.passes(probe, grpcurl).await).await;
        }
    }

    async fn passes(&self, probe: &Value, grpcurl: &Tool) -> bool {
        if let Some(grpc) = probe.get("grpc") {
            let (address, request) = (self.address(grpc["port"].clone()), json!({"service": grpc["service"]}));
            return call(grpcurl, address, "grpc.health.v1.Health/Check", &request).await["status"] == "SERVING";
        }
        let address = self.address(probe["httpGet"]["port"].clone());
        let call = Call::get(&address.to_string(), text(&probe["httpGet"]["path"]));
        call.header("user-agent", "kube-probe/1.34").send(address).await.status == 200
    }
}

/// The reply, or null after an error.
async fn call(grpcurl: &Tool, address: SocketAddr, method: &str, request: &Value) -> Value {
    let output = grpcurl.run(["-plaintext", "-d", &request.to_string(), &address.to_string(), method]).await;
    serde_json::from_str(&output.stdout).unwrap_or_default()
}

pub struct Roles {
    pub interceptor: Replica,
    pub scaler: Replica,
    pub operator: Replica,
}

impl Roles {
    /// `deployments` are the interceptor's, the scaler's and the operator's.
    pub async fn start(cluster: &Cluster, grpcurl: &Tool, deployments: &[Value; 3], admin_service: &str) -> Self {
        let roles = Self {
            interceptor: Replica::start(cluster, &deployments[0]).await,
            scaler: Replica::start(cluster, &deployments[1]).await,
            operator: Replica::start(cluster, &deployments[2]).await,
        };
        let admin = roles.interceptor.address("admin");
        let slice = endpoint_slice(admin_service, &[admin])
            .in_namespace(text(&deployments[0]["metadata"]["namespace"]))
            .with(json!({"ports": [{"name": "admin", "port": admin.port()}]}));
        cluster.apply([slice]).await;
        for replica in roles.all() {
            replica.until_probes_pass(grpcurl).await;
        }
        roles
    }

    pub fn all(&self) -> [&Replica; 3] {
        [&self.interceptor, &self.scaler, &self.operator]
    }

    /// Plays KEDA for a new sleeping app: asks the scaler by the operator's ScaledObject, and wakes
    /// the app for a held request. Returns that ScaledObject's `scalerAddress`.
    pub async fn wake(&self, cluster: &Cluster, grpcurl: &Tool, namespace: &str, name: &str) -> String {
        let pod = Pod::start(name);
        let port = pod.address().port();
        add_host(&format!("{name}.{namespace}"), pod.address().ip());
        let app = [
            service(name).spec(json!({"ports": [{"name": "http", "port": port}]})),
            endpoint_slice(name, &[]),
            http_scaled_object(name).spec(
                json!({"scaleTargetRef": {"port": port}, "timeouts": {"conditionWait": "2m", "responseHeader": "2m"}}),
            ),
        ];
        cluster.apply(app.map(|object| object.in_namespace(namespace))).await;
        let written = until(cluster, &scaled_object(name).in_namespace(namespace), "the ScaledObject", |_| true).await;
        let trigger = &written["spec"]["triggers"][0]["metadata"];

        let (key, admin) = (format!("{namespace}/{name}"), self.interceptor.address("admin"));
        eventually("the route", async || crate::support::fetch(admin, "/queue").await.json().get(&key).is_some()).await;
        let held = tokio::spawn(Call::get(&format!("{name}.test"), "/").send(self.interceptor.address("proxy")));
        let (scaler, request) =
            (self.scaler.address("grpc"), json!({"name": name, "namespace": namespace, "scalerMetadata": trigger}));
        eventually("the scaler to see the request", async || {
            call(grpcurl, scaler, "externalscaler.ExternalScaler/IsActive", &request).await["result"] == true
        })
        .await;
        cluster.apply([endpoint_slice(name, &[pod.address()]).in_namespace(namespace)]).await;
        assert_eq!(held.await.unwrap().text(), name);
        text(&trigger["scalerAddress"]).to_owned()
    }

    pub async fn stop(self) {
        for replica in self.all() {
            replica.process.terminate();
        }
        for replica in self.all() {
            assert!(replica.process.exit().await.success());
        }
    }
}
