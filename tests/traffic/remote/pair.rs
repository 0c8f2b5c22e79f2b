//! West exports the Service `shop`, and East imports it. It has a port for HTTP, one for gRPC and one for raw TCP.

use std::net::SocketAddr;

use hyper::body::Incoming;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpStream;

use crate::support::{
    Authority, BodySender, Call, Connection, EAST, Launch, Manifests, Object, RawClient, Reply, WEST, Wakegate, Wire,
    body_channel, endpoint_slice, eventually, export, fetch, next_data, peer_secret, pod_address, remote_service,
    service, write_peer_files,
};

/// The key of the Service's counts, in either cluster.
pub const COUNTS: &str = "service:shop";
const PORTS: [(&str, u16); 3] = [("http", 80), ("grpc", 81), ("sql", 5432)];

pub struct Pair {
    pub authority: Authority,
    pub certificates: TempDir,
    pub west: Wakegate,
    pub west_objects: Manifests,
    pub wire: Wire,
    pub east: Wakegate,
    pub east_objects: Manifests,
    /// East's addresses for the three ports.
    pub http: SocketAddr,
    pub grpc: SocketAddr,
    pub raw: SocketAddr,
}

/// West's Service. It is not adopted, so it has no ports of its own on the interceptor.
pub fn exported() -> Value {
    let ports = PORTS.map(|(name, port)| json!({"name": name, "port": port}));
    service("shop").spec(json!({"selector": {"app": "shop"}, "ports": ports}))
}

/// Each of the Service's ports leads to the one port of these pods.
pub fn pods(pods: &[SocketAddr]) -> Value {
    let ports = PORTS.map(|(name, _)| json!({"name": name, "port": pods.first().map_or(1, SocketAddr::port)}));
    endpoint_slice("shop", pods).with(json!({"ports": ports}))
}

/// An address that stays free, with a port of its own.
fn free_port(beside: SocketAddr) -> SocketAddr {
    // Ports below the ephemeral range are taken only by tests, each on an address of its own.
    SocketAddr::new(beside.ip(), beside.port() - 10_000)
}

impl Pair {
    pub async fn start(ready: &[SocketAddr]) -> Self {
        Self::launch(ready, |launch| launch).await
    }

    /// `adjust` applies to both interceptors. It returns once East has found the way open.
    pub async fn launch(ready: &[SocketAddr], adjust: impl Fn(Launch) -> Launch) -> Self {
        let (authority, certificates) = (Authority::new("peers"), tempfile::tempdir().unwrap());
        write_peer_files(certificates.path(), &authority.issue(&[WEST]), &authority);
        let west_objects = Manifests::new([exported(), pods(ready), export("shop", EAST)]);
        let west = adjust(exporter(&west_objects, &certificates)).start().await;
        let wire = Wire::to(west.address("peer"));

        let first = free_port(pod_address());
        let [http, grpc, raw] = [0, 1, 2].map(|offset| SocketAddr::new(first.ip(), first.port() + offset));
        let ports = PORTS.iter().zip([http, grpc, raw]);
        let ports: Vec<_> =
            ports.map(|((name, port), at)| json!({"name": name, "port": port, "nodePort": at.port()})).collect();
        let east_objects = Manifests::new([
            service("shop").spec(json!({"ports": ports})),
            remote_service("shop", wire.address()),
            peer_secret(&authority.issue(&[EAST]), &authority),
        ]);
        let east = Wakegate::interceptor().manifests(&east_objects).arg("--remote-services");
        let east = adjust(east.env("WAKEGATE_BIND_ADDRESS", first.ip().to_string())).start().await;
        let has_ports = async || fetch(east.admin(), "/ports").await.json()["ports"].as_object().unwrap().len() == 3;
        eventually("East's ports", has_ports).await;
        let pair = Self { authority, certificates, west, west_objects, wire, east, east_objects, http, grpc, raw };
        pair.until_open().await;
        pair
    }

    pub async fn another_west(&self) -> Wakegate {
        exporter(&self.west_objects, &self.certificates).start().await
    }

    /// What East's last check of a RemoteService has found.
    pub async fn finding(&self, name: &str) -> Value {
        fetch(self.east.admin(), "/remotes").await.json()[format!("default/{name}")]["result"].take()
    }

    /// Waits until East's check succeeds, and returns what West says.
    pub async fn until_open(&self) -> Value {
        eventually("an open way", async || self.finding("shop").await.get("Ok").cloned()).await
    }

    /// Waits until East's check fails for this reason, and returns the message.
    pub async fn until_failure(&self, name: &str, reason: &str) -> String {
        eventually(reason, async || {
            let failure = self.finding(name).await["Err"].take();
            (failure["reason"] == reason).then(|| failure["message"].as_str().unwrap().to_owned())
        })
        .await
    }

    pub async fn get(&self, path: &str) -> Reply {
        fetch(self.http, path).await
    }

    /// A raw connection to a pod that echoes, which has shown that it works.
    pub async fn session(&self) -> RawClient {
        let mut client = RawClient::connect(self.raw).await;
        assert_echoes(&mut client).await;
        client
    }

    /// A response that has begun, and that lasts for as long as its upload does. The pod must have the usual `/echo`.
    pub async fn open_stream(&self) -> (BodySender, Incoming) {
        let (upload, body) = body_channel();
        upload.send("first").await;
        let call = Call::new("POST", "shop", "/echo").body(body);
        let mut response = Connection::http1(self.http).await.open(call).await.unwrap().into_body();
        assert_eq!(next_data(&mut response).await.unwrap(), "first");
        (upload, response)
    }

    pub async fn connect(&self) -> TcpStream {
        TcpStream::connect(self.raw).await.unwrap()
    }

    pub async fn handshakes(&self) -> u64 {
        self.west.metrics().await.count("wakegate_peer_handshakes_total", &[("result", "accepted")])
    }
}

pub async fn assert_echoes(client: &mut RawClient) {
    client.write("ping\n").await;
    assert_eq!(client.read_until("\n").await, "ping\n");
}

pub fn exporter(objects: &Manifests, certificates: &TempDir) -> Launch {
    let launch = Wakegate::interceptor().manifests(objects).env("WAKEGATE_PEER_PORT", "0");
    launch.env("WAKEGATE_PEER_TLS_DIR", certificates.path())
}
