//! Every pairing of a client's protocol with a backend's, each starting cold.

use std::sync::Arc;

use futures_util::future::join_all;
use http::Version;
use rustls::ClientConfig;
use serde_json::json;
use tempfile::TempDir;

use crate::shop::{HOST, Shop};
use crate::support::{
    Authority, Connection, Object, Pod, PodBuilder, Wakegate, endpoint_slice, route, route_policy, service,
    write_atomically,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wire {
    Http1,
    H2c,
    TlsHttp1,
    TlsHttp2,
}

impl Wire {
    pub const ALL: [Self; 4] = [Self::Http1, Self::H2c, Self::TlsHttp1, Self::TlsHttp2];
    pub const PLAIN: [Self; 2] = [Self::Http1, Self::H2c];
    pub const HTTP1: [Self; 2] = [Self::Http1, Self::TlsHttp1];
    pub const HTTP2: [Self; 2] = [Self::H2c, Self::TlsHttp2];

    pub fn is_tls(self) -> bool {
        matches!(self, Self::TlsHttp1 | Self::TlsHttp2)
    }

    pub fn version(self) -> Version {
        match self {
            Self::Http1 | Self::TlsHttp1 => Version::HTTP_11,
            Self::H2c | Self::TlsHttp2 => Version::HTTP_2,
        }
    }

    fn alpn(self) -> &'static [&'static str] {
        match self {
            Self::Http1 | Self::TlsHttp1 => &["http/1.1"],
            Self::H2c | Self::TlsHttp2 => &["h2", "http/1.1"],
        }
    }
}

pub struct Rig {
    pub front: Wire,
    pub back: Wire,
    pub shop: Shop,
    pub authority: Authority,
    folder: TempDir,
}

/// Runs `test` on each pairing side by side, and checks that it leaves nothing in flight.
pub async fn each_pairing(fronts: &[Wire], backs: &[Wire], test: impl AsyncFn(&Rig)) {
    let test = &test;
    let run = |front, back| async move {
        let rig = Rig::start(front, back).await;
        test(&rig).await;
        rig.shop.wait_idle().await;
        println!("passed: {front:?} to {back:?}");
    };
    for &front in fronts {
        join_all(backs.iter().map(|&back| run(front, back))).await;
    }
}

impl Rig {
    pub async fn start(front: Wire, back: Wire) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let authority = Authority::new("test");
        let (cert, key) = authority.issue(&[HOST]).write(folder.path(), "tls");
        write_atomically(&folder.path().join("ca/ca.crt"), authority.pem());
        let mut launch = Wakegate::interceptor()
            .env("KEDA_HTTP_PROXY_TLS_ENABLED", "true")
            .env("KEDA_HTTP_PROXY_TLS_CERT_PATH", cert)
            .env("KEDA_HTTP_PROXY_TLS_KEY_PATH", key)
            .env("KEDA_HTTP_TLS_CA_DIRS", folder.path().join("ca"));
        let mut objects = vec![route("shop"), endpoint_slice("shop", &[])];
        objects.push(match back {
            Wire::H2c => service("shop").app_protocol("kubernetes.io/h2c"),
            _ => service("shop"),
        });
        match (front.is_tls(), back.is_tls()) {
            (true, false) => launch = launch.env("WAKEGATE_TLS_TO_BACKENDS", "false"),
            (false, true) => {
                objects.push(route_policy("shop").spec(json!({"tls": {"backend": {}}})));
            }
            _ => {}
        }
        Self { front, back, shop: Shop::launch(launch, objects).await, authority, folder }
    }

    pub fn ca_file(&self) -> String {
        format!("{}/ca/ca.crt", self.folder.path().display())
    }

    pub fn client_config(&self) -> Arc<ClientConfig> {
        self.authority.client_config(self.front.alpn(), None)
    }

    pub fn address(&self) -> std::net::SocketAddr {
        if self.front.is_tls() { self.shop.proxy_tls() } else { self.shop.proxy() }
    }

    pub fn scheme(&self) -> &'static str {
        if self.front.is_tls() { "https" } else { "http" }
    }

    pub async fn connect(&self) -> Connection {
        let connection = if self.front.is_tls() {
            Connection::tls(self.address(), HOST, self.client_config()).await
        } else {
            Connection::plain(self.address(), self.front == Wire::H2c).await
        };
        connection.unwrap()
    }

    /// A pod that speaks the backend's protocol.
    pub fn pod(&self) -> PodBuilder {
        if !self.back.is_tls() {
            return Pod::builder();
        }
        let identity = self.authority.issue(&["shop.default"]);
        Pod::builder().tls(identity.server_config(self.back.alpn(), None))
    }

    /// Drives `client`, and makes `pod` ready only once its `requests` are being held.
    pub async fn wake_for<T>(&self, requests: u64, pod: &Pod, client: impl Future<Output = T>) -> T {
        let wake = async {
            self.shop.wait_in_flight("shop", requests).await;
            assert_eq!(pod.connections(), 0);
            let slice = endpoint_slice("shop", &[pod.address()]);
            self.shop.manifests.apply([slice]);
        };
        tokio::join!(Box::pin(client), wake).0
    }
}
