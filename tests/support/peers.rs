//! What joins two clusters: their certificates, their objects, and the network between them.

use std::net::SocketAddr;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::copy_bidirectional;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{Authority, Identity, Object, Pod, route_policy, write_atomically};

/// The names in the certificates of the exporting cluster and of the importing one.
pub const WEST: &str = "west.test";
pub const EAST: &str = "east.test";

/// Fills a peer port's folder.
pub fn write_peer_files(folder: &Path, identity: &Identity, trusted: &Authority) {
    identity.write(folder, "tls");
    write_atomically(&folder.join("ca.crt"), trusted.pem());
}

/// The Secret `west`, which every [`remote_service`] names.
pub fn peer_secret(identity: &Identity, trusted: &Authority) -> Value {
    let files = [("tls.crt", &identity.cert_pem), ("tls.key", &identity.key_pem), ("ca.crt", &trusted.pem())];
    let data: Value = files.into_iter().map(|(name, pem)| (name, STANDARD.encode(pem))).collect();
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "west", "namespace": "default"}, "data": data})
}

/// Imports the peer's Service of the same name.
pub fn remote_service(name: &str, peer: SocketAddr) -> Value {
    json!({
        "apiVersion": "wakegate.dev/v1alpha1",
        "kind": "RemoteService",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {
            "peer": {"address": peer.to_string(), "secretName": "west", "serverName": WEST},
            "service": {"namespace": "default", "name": name},
        },
    })
}

/// A policy that exports a Service.
pub fn export(service: &str, to: &str) -> Value {
    route_policy(service).spec(json!({"targetRefs": [{"kind": "Service", "name": service}], "export": {"to": [to]}}))
}

/// A TCP load balancer in front of a peer port, with the network that leads to it.
pub struct Wire {
    relay: Pod,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    /// Without one, new connections are closed.
    target: Mutex<Option<SocketAddr>>,
    /// These apply to the connections that are open when they are cancelled.
    cut: Mutex<CancellationToken>,
    silence: Mutex<CancellationToken>,
    is_paused: watch::Sender<bool>,
    turned_away: AtomicUsize,
}

impl Wire {
    pub fn to(target: SocketAddr) -> Self {
        let state = Arc::new(State { target: Mutex::new(Some(target)), ..State::default() });
        let shared = Arc::clone(&state);
        Self { relay: Pod::raw(move |client| Arc::clone(&shared).relay(client)), state }
    }

    pub fn address(&self) -> SocketAddr {
        self.relay.address()
    }

    /// Where new connections go.
    pub fn lead_to(&self, target: SocketAddr) {
        *self.state.target.lock() = Some(target);
    }

    /// Closes every connection, and every new one until [`Self::lead_to`].
    pub fn cut(&self) {
        *self.state.target.lock() = None;
        std::mem::take(&mut *self.state.cut.lock()).cancel();
    }

    /// The connections that are open stay so, and carry nothing more.
    pub fn silence(&self) {
        std::mem::take(&mut *self.state.silence.lock()).cancel();
    }

    /// While it is paused, what is sent waits on the way.
    pub fn set_paused(&self, is_paused: bool) {
        self.state.is_paused.send_replace(is_paused);
    }

    pub fn connections(&self) -> usize {
        self.relay.connections()
    }

    pub fn turned_away(&self) -> usize {
        self.state.turned_away.load(SeqCst)
    }
}

impl State {
    async fn relay(self: Arc<Self>, mut client: TcpStream) {
        let (cut, silence, target) = (self.cut.lock().clone(), self.silence.lock().clone(), *self.target.lock());
        let Some(target) = target else {
            self.turned_away.fetch_add(1, SeqCst);
            return;
        };
        let Ok(mut server) = TcpStream::connect(target).await else { return };
        server.set_nodelay(true).unwrap();
        let (mut copied, mut is_paused) =
            (pin!(copy_bidirectional(&mut client, &mut server)), self.is_paused.subscribe());
        let paced = async {
            loop {
                is_paused.wait_for(|is_paused| !is_paused).await.unwrap();
                tokio::select! {
                    biased;
                    _ = is_paused.changed() => {}
                    _ = &mut copied => return,
                }
            }
        };
        let relayed = async {
            if silence.run_until_cancelled(paced).await.is_none() {
                std::future::pending::<()>().await;
            }
        };
        cut.run_until_cancelled(relayed).await;
    }
}
