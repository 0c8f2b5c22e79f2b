//! `InterceptorRoute`, of `http.keda.sh/v1beta1`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::common::{HeaderMatch, StaticResponse, default_granularity, default_window};

/// Which requests go to a Service, and how they are counted for scaling.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    /// The Service that gets the traffic.
    pub target: Target,
    /// A request that matches any rule takes this route. With no rules, none does.
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    pub rules: Option<Vec<Rule>>,
    /// What KEDA scales on.
    pub scaling_metric: ScalingMetric,
    /// What requests get while the Service has no ready pod. By default they are held.
    pub cold_start: Option<ColdStart>,
    /// Requests that are never counted and never wake the app. The first match wins.
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    pub static_routes: Option<Vec<StaticRoute>>,
    /// Timeouts that replace the interceptor's own.
    pub timeouts: Option<Timeouts>,
}

/// A port of a Service.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = super::common::exactly_one_port)]
pub struct Target {
    /// A Service in this namespace.
    #[schemars(length(min = 1))]
    pub service: String,
    /// The Service's port, by number.
    #[schemars(range(min = 1, max = 65535))]
    pub port: Option<i32>,
    /// The Service's port, by name.
    #[schemars(length(min = 1))]
    pub port_name: Option<String>,
}

/// Matches a request with any of its hosts, any of its paths and all of its headers.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct Rule {
    /// Exact names, wildcards such as `*.example.com`, or `*`. Left out, every host matches.
    #[schemars(extend("x-kubernetes-list-type" = "set"))]
    pub hosts: Option<Vec<String>>,
    /// Path prefixes. The longest wins. Left out, every path matches.
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    pub paths: Option<Vec<PathMatch>>,
    /// Headers that must all be present.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub headers: Option<Vec<HeaderMatch>>,
}

/// A path prefix.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct PathMatch {
    /// Matches whole segments: `/api` takes `/api/x` but not `/apix`.
    #[schemars(length(min = 1))]
    pub value: String,
}

/// One or both metrics.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.concurrency) || has(self.requestRate)",
    "message": "set 'concurrency', 'requestRate' or both",
}]))]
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
    #[schemars(range(min = 1))]
    pub target_value: i32,
}

/// A target for requests per second.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RequestRate {
    /// Requests per second for each pod.
    #[schemars(range(min = 1))]
    pub target_value: i32,
    /// The time over which the rate is averaged.
    #[serde(default = "default_window")]
    pub window: String,
    /// The step by which the window slides.
    #[serde(default = "default_granularity")]
    pub granularity: String,
}

/// Behaviour while no pod is ready.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.fallback) || has(self.placeholder) || has(self.maxPendingRequests) || has(self.overflow)",
    "message": "set at least one of 'fallback', 'placeholder', 'maxPendingRequests' and 'overflow'",
}]))]
pub struct ColdStart {
    /// Where requests go once the readiness timeout has passed.
    pub fallback: Option<Fallback>,
    /// A reply given at once, while the app wakes.
    pub placeholder: Option<Placeholder>,
    /// The most requests that each interceptor holds for this route.
    #[schemars(range(min = 1))]
    pub max_pending_requests: Option<i32>,
    /// What requests past that limit get: `Reject` (a 503, the default) or `Placeholder`.
    pub overflow: Option<Overflow>,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize, JsonSchema)]
pub enum Overflow {
    Reject,
    Placeholder,
}

/// A second Service.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct Fallback {
    /// The Service to fall back to.
    pub service: FallbackService,
}

/// A port of a Service.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = super::common::exactly_one_port)]
pub struct FallbackService {
    /// A Service in this namespace.
    #[schemars(length(min = 1))]
    pub name: String,
    /// The Service's port, by number.
    #[schemars(range(min = 1, max = 65535))]
    pub port: Option<i32>,
    /// The Service's port, by name.
    #[schemars(length(min = 1))]
    pub port_name: Option<String>,
}

/// A stand-in for the app.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct Placeholder {
    /// The reply.
    pub response: StaticResponse,
}

/// A part of the route that has a fixed reply.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StaticRoute {
    /// A request that matches any rule is answered here.
    #[schemars(length(min = 1), extend("x-kubernetes-list-type" = "atomic"))]
    pub rules: Vec<Rule>,
    /// The reply.
    pub response: StaticResponse,
    /// `Always` never asks the app. `WhenUnavailable` forwards while a pod is ready.
    #[serde(default)]
    pub response_mode: ResponseMode,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum ResponseMode {
    Always,
    #[default]
    WhenUnavailable,
}

/// Durations such as `30s`. `0s` turns one off.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Timeouts {
    /// The longest wait for a ready pod. With a fallback, `0s` means 30s.
    pub readiness: Option<String>,
    /// The longest time for a whole request.
    pub request: Option<String>,
    /// The longest wait for the app's response headers, not counting the wake.
    pub response_header: Option<String>,
}
