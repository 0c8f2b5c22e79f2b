//! `RoutePolicy`, of `wakegate.dev/v1alpha1`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::common::{ConfigMapKey, HeaderMatch, StaticResponse};

/// The shape of a Go duration that is not negative.
const DURATION: &str = r"^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$";
const TIME_OF_DAY: &str = "^(([01]?[0-9]|2[0-3]):[0-5][0-9]|24:00)$";

/// How routes and adopted Services in this namespace sleep, wake and admit clients. Every section is optional.
/// Where several policies have one target, each section comes from the oldest policy that has it.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.targetRefs) || has(self.targetSelector)",
    "message": "set 'targetRefs' or 'targetSelector'",
}]))]
pub struct Spec {
    /// The routes, Ingresses and adopted Services that this applies to, by name.
    #[schemars(length(min = 1, max = 64))]
    pub target_refs: Option<Vec<TargetRef>>,
    /// The routes, Ingresses and adopted Services that this applies to, by their labels. Empty, it selects them all.
    pub target_selector: Option<LabelSelector>,
    /// How an adopted Service, or the backends of an Ingress, are scaled.
    pub scale: Option<Scale>,
    /// Hours in which the app is kept awake, with or without traffic.
    #[schemars(length(min = 1, max = 16))]
    pub awake: Option<Vec<Hours>>,
    /// Timeouts for requests. Those that a route sets itself come first.
    pub timeouts: Option<Timeouts>,
    /// When the app counts as idle.
    pub idle: Option<Idle>,
    /// Keeps each browser on one pod.
    pub affinity: Option<Affinity>,
    /// Bounds the requests on each pod, and queues the rest.
    pub limits: Option<Limits>,
    /// Requests that are never counted, so that they neither wake the app nor keep it awake.
    #[schemars(length(max = 32))]
    pub dont_wake: Option<Vec<DontWake>>,
    /// How the app is woken.
    pub wake: Option<Wake>,
    /// Shows browsers a page while the app wakes.
    pub waiting_page: Option<WaitingPage>,
    /// Routes in this namespace that stay active while this one is. `service:NAME` names a
    /// Service that is adopted or behind an Ingress.
    #[schemars(length(max = 64), inner(length(min = 1, max = 261)))]
    pub wake_with: Option<Vec<String>>,
    /// Sends idempotent requests again when the app answers with certain statuses.
    pub retry: Option<Retry>,
    /// Keeps replies in a shared HTTP cache. Empty, it follows the app's headers.
    pub cache: Option<Cache>,
    /// Only clients in these networks are served, with or without TLS.
    #[serde(rename = "allowCIDRs")]
    #[schemars(length(min = 1, max = 1024), inner(length(min = 1, max = 64)))]
    pub allow_cidrs: Option<Vec<String>>,
    /// TLS towards clients and towards the app.
    pub tls: Option<Tls>,
    /// Lets other clusters use a Service, through the interceptors' peer port.
    pub export: Option<Export>,
}

/// Which other clusters may use the Service, and wake its app.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct Export {
    /// DNS names or URIs. A peer's certificate must have one of them among its subject alternative names.
    #[schemars(length(min = 1, max = 64), inner(length(min = 1, max = 2048)))]
    pub to: Vec<String>,
}

/// An object in this namespace.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct TargetRef {
    /// The object's kind.
    pub kind: TargetKind,
    /// The object's name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
}

#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
pub enum TargetKind {
    InterceptorRoute,
    #[serde(rename = "HTTPScaledObject")]
    HttpScaledObject,
    Ingress,
    Service,
}

/// Matches the objects whose labels meet every condition given.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LabelSelector {
    /// Labels that must have these values.
    #[schemars(extend("maxProperties" = 32))]
    pub match_labels: Option<BTreeMap<String, String>>,
    /// Other conditions on labels.
    #[schemars(length(max = 32))]
    pub match_expressions: Option<Vec<Requirement>>,
}

/// A condition on one label.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct Requirement {
    /// The label's name.
    #[schemars(length(min = 1, max = 317))]
    pub key: String,
    /// `In` and `NotIn` need values. `Exists` and `DoesNotExist` take none.
    pub operator: Operator,
    /// The values to compare with.
    #[schemars(length(max = 256))]
    pub values: Option<Vec<String>>,
}

#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

/// What goes into the ScaledObject that the operator writes. Empty, the app sleeps when it is idle, and otherwise runs
/// the number of pods that it had before.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!(has(self.concurrency) && has(self.rate))", "message": "set 'concurrency' or 'rate', not both"},
    {"rule": "!(has(self.min) && has(self.max) && self.min > self.max)", "message": "'min' must not be above 'max'"},
]))]
pub struct Scale {
    /// The fewest pods. The default is 0, which lets the app sleep.
    #[schemars(range(min = 0))]
    pub min: Option<i32>,
    /// The most pods. The default is the number that the app had before, and at least 10 with `concurrency` or `rate`.
    #[schemars(range(min = 1))]
    pub max: Option<i32>,
    /// How long the app has to be idle before it sleeps. The default is 5m.
    #[schemars(regex(pattern = DURATION))]
    pub idle_after: Option<String>,
    /// The requests and TCP connections in flight that one pod should have. The default is 100.
    #[schemars(range(min = 1))]
    pub concurrency: Option<i32>,
    /// The requests and new TCP connections per second that one pod should get.
    #[schemars(range(min = 1))]
    pub rate: Option<i32>,
}

/// A span of wall-clock time on some days of the week.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Hours {
    /// The days on which the span begins. The default is every day.
    #[schemars(length(min = 1, max = 7))]
    pub days: Option<Vec<Day>>,
    /// When it begins, as "HH:MM" in quotes.
    #[schemars(regex(pattern = TIME_OF_DAY))]
    pub from: String,
    /// When it ends. A time before `from` is on the next day.
    #[schemars(regex(pattern = TIME_OF_DAY))]
    pub to: String,
    /// The name of a time zone, such as Europe/Berlin or UTC.
    #[schemars(length(min = 1, max = 64))]
    pub time_zone: String,
}

#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
pub enum Day {
    Mon,
    Tue,
    Wed,
    Thu,
    Fri,
    Sat,
    Sun,
}

/// An HTTP GET. Any answer but 2xx keeps the app awake.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct Ask {
    /// The path to ask for.
    #[schemars(length(max = 1024), regex(pattern = "^/"))]
    pub path: String,
    /// A port of the pod that speaks plain HTTP. The default is the port that gets the app's requests.
    #[schemars(range(min = 1, max = 65535))]
    pub port: Option<i32>,
    /// How often each interceptor replica asks. The default is 30s, and the least is 1s.
    #[schemars(regex(pattern = DURATION))]
    pub every: Option<String>,
    /// The longest that the answers can keep an app without traffic awake. The default is 24h.
    #[schemars(regex(pattern = DURATION))]
    pub limit: Option<String>,
}

/// Each takes the place of the interceptor's default. `0s` turns it off.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Timeouts {
    /// The longest wait for a ready pod.
    #[schemars(regex(pattern = DURATION))]
    pub readiness: Option<String>,
    /// The longest time for a whole request.
    #[schemars(regex(pattern = DURATION))]
    pub request: Option<String>,
    /// The longest wait for the app's response headers, not counting the wake.
    #[schemars(regex(pattern = DURATION))]
    pub response_header: Option<String>,
}

/// Limits that each interceptor replica applies by itself.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Limits {
    /// The most requests in flight on one pod, from each interceptor replica.
    #[schemars(range(min = 1))]
    pub per_pod: Option<i32>,
    /// The most requests that wait. Any more get a 503.
    #[schemars(range(min = 0))]
    pub max_queued: Option<i32>,
}

/// Matches a request that meets every condition given.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.userAgent) || has(self.methods) || has(self.pathPrefix) || has(self.headers) || has(self.sourceCIDRs)",
    "message": "set at least one of 'userAgent', 'methods', 'pathPrefix', 'headers' and 'sourceCIDRs'",
}]))]
pub struct DontWake {
    /// A regular expression, searched for in the User-Agent.
    #[schemars(length(min = 1, max = 4096))]
    pub user_agent: Option<String>,
    /// Any of these methods.
    #[schemars(length(min = 1, max = 16), inner(regex(pattern = "^[A-Z][A-Z-]*$")))]
    pub methods: Option<Vec<String>>,
    /// A path prefix, by whole segments.
    #[schemars(length(min = 1))]
    pub path_prefix: Option<String>,
    /// Headers that must all be present.
    #[schemars(length(min = 1, max = 16))]
    pub headers: Option<Vec<HeaderMatch>>,
    /// Any of these client networks.
    #[serde(rename = "sourceCIDRs")]
    #[schemars(length(min = 1, max = 1024), inner(length(min = 1, max = 64)))]
    pub source_cidrs: Option<Vec<String>>,
    /// The reply while the app sleeps. By default an empty 503.
    pub response: Option<StaticResponse>,
}

/// When the app counts as idle.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Idle {
    /// A WebSocket, event stream or TCP connection that has carried no payload for this long stops counting, until
    /// its next message. Without it, each counts for as long as it is open.
    #[schemars(regex(pattern = DURATION))]
    pub connections_after: Option<String>,
    /// Asks each ready pod before an app without traffic is called idle.
    pub ask: Option<Ask>,
}

/// Keeps each browser on one pod, for as long as that pod is ready.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct Affinity {
    /// The name of the cookie that wakegate sets.
    #[schemars(length(min = 1, max = 128), regex(pattern = "^[A-Za-z0-9_.-]+$"))]
    pub cookie: String,
}

/// How the app is woken.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Wake {
    /// Whether wakegate runs a new pod's probes itself, and uses the pod before the kubelet calls it ready. The
    /// default is true. False holds for every route to the same Service port.
    pub probe_pods: Option<bool>,
}

/// A page for browser navigations that are held for long.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WaitingPage {
    /// How long a navigation is held before it gets the page.
    #[serde(default = "default_after")]
    #[schemars(regex(pattern = DURATION))]
    pub after: String,
    /// A page of your own. The key is `index.html` by default.
    pub body_from_config_map: Option<ConfigMapKey>,
}

/// Retries, with back-off and within the request's deadline.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Retry {
    /// The statuses that cause another try.
    #[serde(default = "default_on_status")]
    #[schemars(length(min = 1, max = 16), inner(range(min = 400, max = 599)))]
    pub on_status: Vec<i32>,
    /// The most tries in all, the first included.
    #[serde(default = "default_attempts")]
    #[schemars(range(min = 1, max = 10))]
    pub attempts: i32,
}

/// Caching by RFC 9111.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Cache {
    /// For how long past its freshness a copy is served while the app sleeps.
    #[schemars(regex(pattern = DURATION))]
    pub stale_while_asleep: Option<String>,
    /// Exceptions by path. The longest prefix wins.
    #[schemars(length(max = 64))]
    pub rules: Option<Vec<CacheRule>>,
}

/// How replies under one path are cached.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!(has(self.ttl) && has(self.never) && self.never)",
    "message": "set 'ttl' or 'never', not both",
}]))]
pub struct CacheRule {
    /// A path prefix, by whole segments.
    #[schemars(length(min = 1))]
    pub path_prefix: String,
    /// How long a reply stays fresh, whatever the app says. Private replies are still not stored.
    #[schemars(regex(pattern = DURATION))]
    pub ttl: Option<String>,
    /// Store nothing.
    pub never: Option<bool>,
}

/// TLS settings. Secrets are in this namespace, and are read only when an ingress class is set.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tls {
    /// A Secret with `tls.crt` and `tls.key`, served for the route's hosts.
    #[schemars(length(min = 1, max = 253))]
    pub secret_name: Option<String>,
    /// Asks clients for a certificate.
    pub client_certificates: Option<ClientCertificates>,
    /// The lowest version that clients may use, in quotes.
    pub min_version: Option<TlsVersion>,
    /// Whether clients may use HTTP/2. They may by default.
    pub http2: Option<bool>,
    /// Redirects plain HTTP to HTTPS.
    pub redirect: Option<bool>,
    /// Speaks TLS to the app.
    pub backend: Option<BackendTls>,
}

/// Client authentication.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClientCertificates {
    /// `Require` refuses clients without a certificate. `Optional` verifies one that is offered.
    #[serde(default)]
    pub mode: ClientCertificateMode,
    /// A Secret whose `ca.crt` holds the authorities to trust.
    #[schemars(length(min = 1, max = 253))]
    pub ca_secret_name: String,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum ClientCertificateMode {
    #[default]
    Require,
    Optional,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize, JsonSchema)]
pub enum TlsVersion {
    #[serde(rename = "1.2")]
    V1_2,
    #[serde(rename = "1.3")]
    V1_3,
}

/// TLS from the interceptor to the app.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[expect(clippy::struct_field_names, reason = "these are the API's names")]
pub struct BackendTls {
    /// A Secret whose `ca.crt` holds the authorities to trust, instead of the interceptor's.
    #[schemars(length(min = 1, max = 253))]
    pub ca_secret_name: Option<String>,
    /// The name to send and verify, instead of `<service>.<namespace>`.
    #[schemars(length(min = 1, max = 253))]
    pub server_name: Option<String>,
    /// A Secret with `tls.crt` and `tls.key`, offered as the client certificate.
    #[schemars(length(min = 1, max = 253))]
    pub client_secret_name: Option<String>,
}

fn default_after() -> String {
    "2s".into()
}

fn default_on_status() -> Vec<i32> {
    vec![503]
}

fn default_attempts() -> i32 {
    3
}
