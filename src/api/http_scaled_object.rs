//! `HTTPScaledObject`, of `http.keda.sh/v1alpha1`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::common::{HeaderMatch, default_granularity, default_window};

/// The target that applies when an object names none.
pub const DEFAULT_TARGET: i64 = 100;

/// A route, and the workload that KEDA scales for it.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[expect(dead_code, reason = "the operator reads some fields as JSON; here they only make the schema")]
pub struct Spec {
    /// Exact names, wildcards such as `*.example.com`, or `*`. Left out, every host matches.
    pub hosts: Option<Vec<String>>,
    /// Path prefixes, by whole segments. The longest wins. Left out, every path matches.
    pub path_prefixes: Option<Vec<String>>,
    /// Headers that must all be present.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub headers: Option<Vec<HeaderMatch>>,
    /// The workload to scale and the Service that gets the traffic.
    pub scale_target_ref: ScaleTargetRef,
    /// Where requests go when the workload is not ready in time.
    pub cold_start_timeout_failover_ref: Option<FailoverRef>,
    /// Bounds on the number of pods.
    pub replicas: Option<Replicas>,
    /// What KEDA scales on. Set one metric; with both, the rate counts.
    pub scaling_metric: Option<ScalingMetric>,
    /// The older form of `scalingMetric.concurrency.targetValue`.
    pub target_pending_requests: Option<i32>,
    /// Seconds without traffic before the workload goes to zero.
    pub scaledown_period: Option<i32>,
    /// Seconds after creation during which the workload is not scaled to zero.
    pub initial_cooldown_period: Option<i32>,
    /// Timeouts that replace the interceptor's own.
    pub timeouts: Option<Timeouts>,
}

/// A workload and its Service.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = super::common::exactly_one_port)]
#[expect(dead_code, reason = "the operator reads some fields as JSON; here they only make the schema")]
pub struct ScaleTargetRef {
    /// The workload's API version. KEDA assumes `apps/v1`.
    pub api_version: Option<String>,
    /// The workload's kind. KEDA assumes `Deployment`.
    pub kind: Option<String>,
    /// The workload's name.
    pub name: Option<String>,
    /// A Service in this namespace.
    pub service: String,
    /// The Service's port, by number.
    pub port: Option<i32>,
    /// The Service's port, by name.
    pub port_name: Option<String>,
}

/// A second Service.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = super::common::exactly_one_port)]
pub struct FailoverRef {
    /// A Service in this namespace.
    pub service: String,
    /// The Service's port, by number.
    pub port: Option<i32>,
    /// The Service's port, by name.
    pub port_name: Option<String>,
    /// Seconds to wait for a ready pod first.
    #[serde(default = "default_failover_seconds")]
    pub timeout_seconds: i32,
}

/// Replica bounds.
#[derive(Debug, Deserialize, JsonSchema)]
#[expect(dead_code, reason = "the operator reads some fields as JSON; here they only make the schema")]
pub struct Replicas {
    /// The fewest pods. KEDA assumes 0.
    pub min: Option<i32>,
    /// The most pods. KEDA assumes 100.
    pub max: Option<i32>,
}

/// One of two metrics.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScalingMetric {
    /// Scale on requests in flight.
    pub concurrency: Option<Concurrency>,
    /// Scale on requests per second.
    pub request_rate: Option<RequestRate>,
}

/// A target for requests in flight.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Concurrency {
    /// Requests in flight for each pod.
    #[serde(default = "default_target")]
    pub target_value: i64,
}

/// A target for requests per second.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RequestRate {
    /// Requests per second for each pod.
    #[serde(default = "default_target")]
    pub target_value: i64,
    /// The time over which the rate is averaged.
    #[serde(default = "default_window")]
    pub window: String,
    /// The step by which the window slides.
    #[serde(default = "default_granularity")]
    pub granularity: String,
}

/// Durations such as `30s`. `0s` leaves the interceptor's own in force.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Timeouts {
    /// The longest wait for a ready pod.
    pub condition_wait: Option<String>,
    /// The longest wait for the app's response headers, not counting the wake.
    pub response_header: Option<String>,
}

fn default_target() -> i64 {
    DEFAULT_TARGET
}

fn default_failover_seconds() -> i32 {
    30
}
