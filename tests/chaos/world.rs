//! The cluster's side: two workloads, two interceptors, and what happens to them.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::time::sleep;

use crate::app::App;
use crate::clients::Entrance;
use crate::ledger::{Ledger, PodNumber};
use crate::support::{
    Authority, Cluster, Object, Pod, Wakegate, endpoint_slice, eventually, pod_address, route, service, workload,
};

/// The first speaks HTTP/1.1 and the second h2c.
pub const WORKLOADS: [&str; 2] = ["plain", "multiplexed"];

#[derive(Clone, Copy, Debug)]
pub enum Event {
    DrainPod(usize),
    KillPod(usize),
    ScaleToZeroAndBack(usize),
    ChurnRoutes,
    RestartApiServer,
    RollInterceptor,
}

impl Event {
    pub const ALL: [Self; 9] = [
        Self::DrainPod(0),
        Self::DrainPod(1),
        Self::KillPod(0),
        Self::KillPod(1),
        Self::ScaleToZeroAndBack(0),
        Self::ScaleToZeroAndBack(1),
        Self::ChurnRoutes,
        Self::RestartApiServer,
        Self::RollInterceptor,
    ];
}

pub struct World<'c> {
    cluster: &'c Cluster,
    ledger: Arc<Ledger>,
    entrance: Arc<Entrance>,
    /// The first lives through the whole run.
    interceptors: Vec<Wakegate>,
    pods: [Vec<(App, Pod)>; 2],
    last_number: PodNumber,
    certificates: TempDir,
}

impl<'c> World<'c> {
    pub async fn start(cluster: &'c Cluster, ledger: Arc<Ledger>) -> Self {
        let (authority, certificates) = (Authority::new("chaos"), tempfile::tempdir().unwrap());
        authority.issue(&["chaos.test"]).write(certificates.path(), "tls");
        let mut world = Self {
            cluster,
            ledger,
            entrance: Arc::new(Entrance { replicas: Vec::new().into(), authority }),
            interceptors: Vec::new(),
            pods: Default::default(),
            last_number: 0,
            certificates,
        };
        cluster.install_crds().await;
        cluster.apply(workload("marker", &[])).await;
        cluster.apply([service(WORKLOADS[0]), service(WORKLOADS[1]).app_protocol("kubernetes.io/h2c")]).await;
        cluster.apply(WORKLOADS.map(route)).await;
        for which in [0, 0, 1, 1] {
            world.add_pod(which, pod_address());
            world.publish(which).await;
        }
        for _ in 0..2 {
            world.interceptors.push(world.start_interceptor().await);
        }
        world.publish_interceptors();
        world
    }

    pub fn entrance(&self) -> &Arc<Entrance> {
        &self.entrance
    }

    pub fn memory_kib(&self) -> u64 {
        self.interceptors[0].memory_kib("RssAnon")
    }

    pub async fn wait_idle(&self) {
        for interceptor in &self.interceptors {
            interceptor.wait_idle().await;
            assert_eq!(interceptor.logs_with(&["panicked"]), [""; 0]);
        }
    }

    pub async fn suffer(&mut self, event: Event, random: &mut Rng) {
        match event {
            Event::DrainPod(which) => {
                let (_, old) = self.pods[which].remove(0);
                self.add_pod(which, pod_address());
                self.publish(which).await;
                self.retire(old).await;
            }
            Event::KillPod(which) => {
                let (app, pod) = self.pods[which].remove(0);
                let stuck = app.stuck.get_or_init(AtomicUsize::default);
                eventually("requests to die with the pod", async || stuck.load(Ordering::Relaxed) >= 2).await;
                let began = Instant::now();
                pod.kill().await;
                self.ledger.killed(app.workload, app.pod, began);
                // Kubernetes takes a while to notice, and the dead pod stays ready until then.
                sleep(Duration::from_millis(random.u64(50..400))).await;
                self.add_pod(which, pod_address());
                self.publish(which).await;
            }
            Event::ScaleToZeroAndBack(which) => self.scale_to_zero_and_back(which, random).await,
            Event::ChurnRoutes => self.churn_routes(random).await,
            Event::RestartApiServer => {
                self.cluster.restart_api_server().await;
                self.catch_up().await;
            }
            Event::RollInterceptor => {
                let new = self.start_interceptor().await;
                let old = std::mem::replace(&mut self.interceptors[1], new);
                old.terminate();
                self.publish_interceptors();
                assert_eq!(old.exit().await.code(), Some(0));
            }
        }
    }

    async fn scale_to_zero_and_back(&mut self, which: usize, random: &mut Rng) {
        let old = std::mem::take(&mut self.pods[which]);
        self.publish(which).await;
        for (_, pod) in old {
            self.retire(pod).await;
        }
        // The first pod is called ready before it listens.
        let address = pod_address();
        self.cluster.apply([endpoint_slice(WORKLOADS[which], &[address])]).await;
        sleep(Duration::from_millis(random.u64(..200))).await;
        self.add_pod(which, address);
        self.add_pod(which, pod_address());
        self.publish(which).await;
    }

    /// Neighbours, some unusable, come and go under new names, and the busy routes are edited.
    async fn churn_routes(&self, random: &mut Rng) {
        let neighbour = |number| {
            let readiness = if number % 4 == 0 { "soon" } else { "5s" };
            let rules = json!([{"hosts": ["*.test", "plain.test"], "paths": [{"value": format!("/n{number}")}]}]);
            route(&format!("neighbour-{}", random.u32(..)))
                .spec(json!({"rules": rules, "timeouts": {"readiness": readiness}}))
        };
        let neighbours: Vec<Value> = (0..20).map(neighbour).collect();
        self.cluster.apply(neighbours.clone()).await;
        for (neighbour, name) in neighbours.iter().zip(WORKLOADS.iter().cycle()) {
            let hosts = [format!("{name}.test"), format!("alias-{}.test", random.u32(..))];
            self.cluster.apply([route(name).spec(json!({"rules": [{"hosts": hosts}]}))]).await;
            self.cluster.delete(neighbour).await;
        }
    }

    fn add_pod(&mut self, which: usize, address: SocketAddr) {
        self.last_number += 1;
        let app = App {
            workload: WORKLOADS[which],
            pod: self.last_number,
            ledger: self.ledger.clone(),
            stuck: Arc::default(),
        };
        let pod = Pod::builder().at(address).forgetful().max_streams(8);
        self.pods[which].push((app.clone(), pod.serve(move |request| app.clone().answer(request))));
    }

    async fn publish(&self, which: usize) {
        let addresses: Vec<SocketAddr> = self.pods[which].iter().map(|(_, pod)| pod.address()).collect();
        self.cluster.apply([endpoint_slice(WORKLOADS[which], &addresses)]).await;
    }

    /// Stops a pod that has left its slice once the interceptors have let go of it.
    async fn retire(&self, pod: Pod) {
        self.catch_up().await;
        eventually("the pod's connections to close", async || {
            let accepted = pod.connections();
            sleep(Duration::from_millis(100)).await;
            pod.open_connections() == 0 && pod.connections() == accepted
        })
        .await;
    }

    /// Returns when every interceptor has seen all slices so far, as a watch keeps their order.
    async fn catch_up(&self) {
        let marker = Pod::start("marker");
        self.cluster.apply([endpoint_slice("marker", &[marker.address()])]).await;
        for interceptor in &self.interceptors {
            assert_eq!(interceptor.get("marker.test", "/").await.text(), "marker");
        }
    }

    async fn start_interceptor(&self) -> Wakegate {
        Wakegate::interceptor()
            .kubeconfig(self.cluster.kubeconfig())
            .env("KEDA_HTTP_SHUTDOWN_DELAY", "2s")
            .env("KEDA_HTTP_PROXY_TLS_ENABLED", "true")
            .env("KEDA_HTTP_PROXY_TLS_CERT_PATH", self.certificates.path().join("tls.crt"))
            .env("KEDA_HTTP_PROXY_TLS_KEY_PATH", self.certificates.path().join("tls.key"))
            .env("WAKEGATE_TLS_TO_BACKENDS", "false")
            .env("WAKEGATE_MEMORY_LIMIT", "64Mi")
            .start()
            .await
    }

    fn publish_interceptors(&self) {
        let addresses = self.interceptors.iter().map(|one| (one.proxy(), one.proxy_tls()));
        *self.entrance.replicas.write() = addresses.collect();
    }
}
