//! A stand-in for kube-proxy. It watches the EndpointSlices and says where a connection to a Service goes.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Config, ResourceExt};
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use crate::support::Cluster;

/// It serves the namespace `default`.
#[derive(Clone)]
pub struct KubeProxy {
    state: Arc<Mutex<State>>,
    _watch: Arc<AbortOnDropHandle<()>>,
}

#[derive(Default)]
struct State {
    slices: BTreeMap<String, EndpointSlice>,
    /// For each Service, every change of its ready endpoints.
    history: HashMap<String, Vec<(Instant, Vec<SocketAddr>)>>,
    /// For each Service, the ready endpoints of the first slice that wakegate wrote.
    first_written: HashMap<String, Vec<SocketAddr>>,
}

fn service_of(slice: &EndpointSlice) -> &str {
    slice.labels().get("kubernetes.io/service-name").map_or("", String::as_str)
}

/// The ready endpoints, at the slice's first port.
fn ready_in(slice: &EndpointSlice) -> Vec<SocketAddr> {
    let Some(port) = slice.ports.iter().flatten().find_map(|port| port.port?.try_into().ok()) else {
        return Vec::new();
    };
    let ready = slice.endpoints.iter().filter(|it| it.conditions.as_ref().is_some_and(|it| it.ready == Some(true)));
    ready.map(|endpoint| SocketAddr::new(endpoint.addresses[0].parse().unwrap(), port)).collect()
}

impl State {
    fn apply(&mut self, slice: EndpointSlice, exists: bool) {
        let service = service_of(&slice).to_owned();
        if slice.labels().get("endpointslice.kubernetes.io/managed-by").is_some_and(|it| it == "wakegate.dev") {
            self.first_written.entry(service.clone()).or_insert_with(|| ready_in(&slice));
        }
        self.slices.remove(&slice.name_any());
        self.slices.extend(exists.then(|| (slice.name_any(), slice)));
        let mut ready: Vec<_> =
            self.slices.values().filter(|it| service_of(it) == service).flat_map(ready_in).collect();
        ready.sort();
        ready.dedup();
        self.history.entry(service).or_default().push((Instant::now(), ready));
    }
}

impl KubeProxy {
    pub async fn start(cluster: &Cluster) -> Self {
        let file = Kubeconfig::read_from(cluster.kubeconfig()).unwrap();
        let config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.unwrap();
        let slices = Api::namespaced(Client::try_from(config).unwrap(), "default");
        let state = Arc::<Mutex<State>>::default();
        let kept = Arc::clone(&state);
        let watch = watcher(slices, watcher::Config::default()).default_backoff().for_each(move |event| {
            match event {
                Ok(watcher::Event::Apply(slice) | watcher::Event::InitApply(slice)) => kept.lock().apply(slice, true),
                Ok(watcher::Event::Delete(slice)) => kept.lock().apply(slice, false),
                _ => {}
            }
            std::future::ready(())
        });
        Self { state, _watch: Arc::new(AbortOnDropHandle::new(tokio::spawn(watch))) }
    }

    /// The Service's ready endpoints, in order.
    pub fn endpoints(&self, service: &str) -> Vec<SocketAddr> {
        let state = self.state.lock();
        state
            .history
            .get(service)
            .and_then(|changes| changes.last())
            .map(|(_, ready)| ready.clone())
            .unwrap_or_default()
    }

    /// Where the next connection goes. Without an endpoint, kube-proxy rejects it.
    pub fn pick(&self, service: &str) -> Option<SocketAddr> {
        fastrand::choice(self.endpoints(service))
    }

    pub fn first_written(&self, service: &str) -> Option<Vec<SocketAddr>> {
        self.state.lock().first_written.get(service).cloned()
    }

    /// The length of each span after `since` in which the Service had no ready endpoint, and that has ended.
    pub fn gaps(&self, service: &str, since: Instant) -> Vec<Duration> {
        let (mut gaps, mut began) = (Vec::new(), None);
        for (at, ready) in self.state.lock().history[service].iter().filter(|(at, _)| *at >= since) {
            if ready.is_empty() {
                began = began.or(Some(*at));
            } else {
                gaps.extend(began.take().map(|began| *at - began));
            }
        }
        gaps
    }

    /// Gives the Service an address that other programs can dial.
    pub async fn expose(&self, service: &'static str) -> SocketAddr {
        let (listener, proxy) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), self.clone());
        let address = listener.local_addr().unwrap();
        tokio::spawn(async move {
            while let Ok((mut client, _)) = listener.accept().await {
                let Some(endpoint) = proxy.pick(service) else { continue };
                tokio::spawn(async move {
                    tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(endpoint).await?).await
                });
            }
        });
        address
    }
}
