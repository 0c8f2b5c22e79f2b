//! Requests to a Service, one after another, each on a new connection.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::kube_proxy::KubeProxy;
use crate::support::{Call, Connection, eventually, soon};

const PAUSE: Duration = Duration::from_millis(5);

pub struct Load {
    /// How many requests each endpoint has served.
    served: Arc<Mutex<HashMap<SocketAddr, usize>>>,
    stop: CancellationToken,
    task: JoinHandle<Losses>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Losses {
    /// The Service had no ready endpoint.
    pub unrouted: usize,
    pub failed: Vec<String>,
}

/// Sends one request, and expects the app's own reply, which is its name.
pub async fn request(endpoint: SocketAddr, app: &str) -> Result<(), String> {
    let mut connection = Connection::plain(endpoint, false).await.map_err(|error| format!("{endpoint}: {error}"))?;
    let reply = connection.try_send(Call::get(app, "/")).await.map_err(|error| format!("{endpoint}: {error}"))?;
    if reply.text() == app { Ok(()) } else { Err(format!("{endpoint}: {} {}", reply.status, reply.text())) }
}

impl Load {
    pub fn start(proxy: &KubeProxy, app: &str) -> Self {
        let (served, stop) = (Arc::<Mutex<HashMap<_, _>>>::default(), CancellationToken::new());
        let (proxy, app, counts, stopped) = (proxy.clone(), app.to_owned(), Arc::clone(&served), stop.clone());
        let task = tokio::spawn(async move {
            let mut losses = Losses::default();
            while !stopped.is_cancelled() {
                match proxy.pick(&app) {
                    None => losses.unrouted += 1,
                    Some(endpoint) => match request(endpoint, &app).await {
                        Ok(()) => *counts.lock().entry(endpoint).or_default() += 1,
                        Err(error) => losses.failed.push(error),
                    },
                }
                tokio::time::sleep(PAUSE).await;
            }
            losses
        });
        Self { served, stop, task }
    }

    /// Waits until this endpoint has served some more requests.
    pub async fn until_served_by(&self, endpoint: SocketAddr) {
        let count = || self.served.lock().get(&endpoint).copied().unwrap_or_default();
        let before = count();
        eventually(&format!("requests through {endpoint}"), async || count() >= before + 5).await;
    }

    pub async fn stop(self) -> Losses {
        self.stop.cancel();
        soon("the last request", self.task).await.unwrap()
    }
}
