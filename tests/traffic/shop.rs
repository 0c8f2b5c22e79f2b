//! The setting of most tests: an interceptor in front of one workload, `shop`.

use std::net::SocketAddr;
use std::ops::Deref;
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::{Value, json};
use tokio::task::JoinHandle;

use crate::support::{
    Call, Launch, Manifests, Object, Pod, Reply, Wakegate, endpoint_slice, eventually, route, service, workload,
};

pub const HOST: &str = "shop.test";
pub const COLD_START: &str = "x-keda-http-cold-start";

pub struct Shop {
    gate: Wakegate,
    pub manifests: Manifests,
    changes: AtomicU32,
}

impl Deref for Shop {
    type Target = Wakegate;

    fn deref(&self) -> &Wakegate {
        &self.gate
    }
}

impl Shop {
    pub async fn start(pods: &[SocketAddr]) -> Self {
        Self::with_route(pods, json!({})).await
    }

    /// `spec` is merged into the route's.
    pub async fn with_route(pods: &[SocketAddr], spec: Value) -> Self {
        Self::launch(Wakegate::interceptor(), shop(pods, spec)).await
    }

    pub async fn with_env(pods: &[SocketAddr], variables: &[(&str, &str)]) -> Self {
        let set = |launch: Launch, (name, value): &(&str, &str)| launch.env(name, value);
        let launch = variables.iter().fold(Wakegate::interceptor(), set);
        Self::launch(launch, shop(pods, json!({}))).await
    }

    /// With a single connection pool, for tests that count or reuse backend connections.
    pub async fn with_one_worker(pods: &[SocketAddr]) -> Self {
        Self::with_env(pods, &[("WAKEGATE_WORKERS", "1")]).await
    }

    pub async fn with_objects(objects: impl IntoIterator<Item = Value>) -> Self {
        Self::launch(Wakegate::interceptor(), objects).await
    }

    /// The cold `shop`, beside a workload `warm` on `pod`.
    pub async fn beside_warm(pod: &Pod, launch: Launch) -> Self {
        Self::launch(launch, [shop(&[], json!({})), workload("warm", &[pod.address()])].concat()).await
    }

    pub async fn launch(launch: Launch, objects: impl IntoIterator<Item = Value>) -> Self {
        let manifests = Manifests::new(objects);
        Self { gate: launch.manifests(&manifests).start().await, manifests, changes: AtomicU32::new(0) }
    }

    /// Applies `objects`, and returns once they and all earlier edits are in force.
    pub async fn apply(&self, objects: impl IntoIterator<Item = Value>) {
        let change = self.changes.fetch_add(1, Ordering::Relaxed).to_string();
        let marker = answering("marker", &change);
        self.manifests.apply(objects.into_iter().chain([marker]));
        eventually("the manifests to be reloaded", async || self.gate.get("marker.test", "/").await.text() == change)
            .await;
    }

    /// Makes exactly these pods ready.
    pub async fn scale(&self, pods: &[SocketAddr]) {
        self.apply([endpoint_slice("shop", pods)]).await;
    }

    pub fn visit(&self, target: &str) -> impl Future<Output = Reply> + use<> {
        self.gate.get(HOST, target)
    }

    /// Starts a request and returns once it is counted.
    pub async fn begin(&self, call: Call) -> JoinHandle<Reply> {
        let before = self.in_flight("shop").await;
        let request = tokio::spawn(self.send(call));
        self.wait_in_flight("shop", before + 1).await;
        request
    }

    /// Returns once a timer of this length has fired in the proxy, and so any shorter one before it.
    pub async fn let_time_pass(&self, duration: &str) {
        self.apply([service("clock"), route("clock").spec(json!({"timeouts": {"readiness": duration}}))]).await;
        assert_eq!(self.get("clock.test", "/").await.status, 504);
    }

    pub async fn counts(&self) -> Value {
        self.queue().await["default/shop"].clone()
    }

    /// Waits until exactly `count` requests have been recorded with this status.
    pub async fn wait_recorded(&self, code: &str, count: u64) {
        let labels = [("route_name", "shop"), ("code", code)];
        eventually(&format!("{count} recorded as {code}"), async || {
            let metrics = self.metrics().await;
            metrics.count("interceptor_request_count_total", &labels) == count
        })
        .await;
    }
}

/// The objects of the workload `shop`, with `spec` merged into the route's.
pub fn shop(pods: &[SocketAddr], spec: Value) -> Vec<Value> {
    let route = route("shop").spec(spec);
    vec![service("shop"), endpoint_slice("shop", pods), route]
}

/// A route that answers everything it matches with `body`, by itself.
pub fn answering(name: &str, body: &str) -> Value {
    route(name).spec(json!({"staticRoutes": [
        {"rules": [{}], "responseMode": "Always", "response": {"body": body}},
    ]}))
}

/// Checks a reply that the proxy made itself: it names a cause and no pod.
#[track_caller]
pub fn assert_own_reply(reply: &Reply, status: u16) {
    assert_eq!(reply.status, status, "{reply:?}");
    let cause = reply.header("proxy-status").unwrap_or_default();
    assert!(cause.starts_with("wakegate;"), "{reply:?}");
    let everything = format!("{reply:?}");
    assert!(!everything.contains("127.1."), "reveals a pod: {reply:?}");
}
