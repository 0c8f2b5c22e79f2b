//! Scalers and interceptors on manifests.

use std::net::SocketAddr;

use serde_json::{Value, json};

use crate::{
    keda::Keda,
    support::{Launch, Manifests, Object, Wakegate, endpoint_slice, eventually, pod_address, route},
};

pub const ADMIN_SERVICE: &str = "admin";

pub fn admin_slice(interceptors: &[SocketAddr]) -> Value {
    endpoint_slice(ADMIN_SERVICE, interceptors)
}

/// A route that is scaled on its rate.
pub fn rate_route(name: &str, window: &str) -> Value {
    let rate = json!({"targetValue": 50, "window": window, "granularity": "1s"});
    route(name).spec(json!({"scalingMetric": {"concurrency": null, "requestRate": rate}}))
}

pub fn scaler() -> Launch {
    Wakegate::scaler()
        .env("KEDA_HTTP_SCALER_TARGET_ADMIN_NAMESPACE", "default")
        .env("KEDA_HTTP_SCALER_TARGET_ADMIN_SERVICE", ADMIN_SERVICE)
        .env("KEDA_HTTP_QUEUE_TICK_DURATION", "50ms")
        .env("KEDA_HTTP_SHUTDOWN_DELAY", "0s")
        .env("WAKEGATE_ACTIVITY_MEMORY", "2s")
}

/// An interceptor whose admin port is at `admin`, as in a pod of its own.
pub fn interceptor_at(admin: SocketAddr) -> Launch {
    Wakegate::interceptor()
        .env("WAKEGATE_BIND_ADDRESS", admin.ip().to_string())
        .env("KEDA_HTTP_ADMIN_PORT", admin.port().to_string())
}

/// `N` interceptors and a scaler that has heard from them all.
pub struct Stack<const N: usize> {
    pub manifests: Manifests,
    pub gates: [Wakegate; N],
    pub scaler: Wakegate,
    pub keda: Keda,
}

impl<const N: usize> Stack<N> {
    pub async fn start(objects: impl IntoIterator<Item = Value>) -> Self {
        Self::start_with(objects, |gate| gate, scaler()).await
    }

    pub async fn start_with(
        objects: impl IntoIterator<Item = Value>,
        gate: impl Fn(Launch) -> Launch,
        scaler: Launch,
    ) -> Self {
        let admins = [(); N].map(|()| pod_address());
        let manifests = Manifests::new(objects.into_iter().chain([admin_slice(&admins)]));
        let gates = admins.map(|at| gate(interceptor_at(at)).manifests(&manifests).spawn());
        for gate in &gates {
            gate.wait_ready().await;
        }
        let scaler = scaler.manifests(&manifests).start().await;
        wait_gauge(&scaler, "wakegate_scaler_fresh_replicas", N).await;
        let keda = Keda::when_ready(&scaler).await;
        Self { manifests, gates, scaler, keda }
    }
}

pub async fn metric(scaler: &Wakegate, name: &str) -> u64 {
    scaler.metrics().await.count(name, &[])
}

pub async fn wait_gauge(scaler: &Wakegate, name: &str, value: usize) {
    let what = format!("{name} to be {value}");
    eventually(&what, async || metric(scaler, name).await == value as u64).await;
}
