//! What the status page says about one route.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use serde::Serialize;

use super::list::{MAX_LISTED, listed};
use super::policy::PolicyStatus;
use crate::clock::Moment;
use crate::net::tls::Hosts;
use crate::routing::{Route, Rule};
use crate::wake::{Snapshot, Stall, Wake};

const PLOT_POINTS: usize = 30;

/// In the order in which routes are listed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Waking,
    Unusable,
    Awake,
    Asleep,
}

impl State {
    pub fn of(route: &Route, counts: &Snapshot) -> Self {
        match &route.target {
            None => Self::Unusable,
            Some(backend) if backend.is_ready() => Self::Awake,
            Some(app) if app.is_waking(Moment::now()) || counts.led || counts.held > 0 => Self::Waking,
            Some(_) => Self::Asleep,
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        match text {
            "waking" => Some(Self::Waking),
            "unusable" => Some(Self::Unusable),
            "awake" => Some(Self::Awake),
            "asleep" => Some(Self::Asleep),
            _ => None,
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RouteStatus<'a> {
    kind: &'static str,
    namespace: &'a str,
    name: &'a str,
    /// Its key in `/queue`.
    key: &'a str,
    state: State,
    rules: Vec<RuleStatus>,
    /// For an adopted Service, the port and how it is carried.
    port: Option<String>,
    service: Option<&'a str>,
    /// For an imported Service, where it leads.
    remote: Option<String>,
    fallback: Option<&'a str>,
    placeholder: bool,
    ready_pods: usize,
    pods: Vec<SocketAddr>,
    held: u32,
    in_flight: u32,
    requests: u64,
    requests_per_second: f64,
    recent_rates: Vec<f64>,
    kept_awake_by_another: bool,
    /// What in its policy keeps it awake.
    kept_awake_by: Option<std::sync::Arc<str>>,
    wakes: Vec<WakeStatus>,
    clients: Vec<ClientStatus>,
    certificates: BTreeSet<CertificateStatus>,
    policy: Option<PolicyStatus>,
}

#[derive(Serialize)]
struct RuleStatus {
    hosts: Vec<String>,
    paths: Vec<String>,
    /// Names only: a value may be a shared secret.
    headers: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct WakeStatus {
    started_at: Option<jiff::Timestamp>,
    seconds_ago: f64,
    took_seconds: Option<f64>,
    under_way: bool,
    timeline: Vec<StepStatus>,
    stall: Option<Arc<Stall>>,
    method: Box<str>,
    path: Box<str>,
    user_agent: Box<str>,
}

#[derive(Serialize)]
struct StepStatus {
    phase: &'static str,
    /// The time since the phase before.
    seconds: f64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ClientStatus {
    address: IpAddr,
    user_agent: Box<str>,
    active_seconds: u64,
}

/// Only what any client sees in a handshake.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
struct CertificateStatus {
    names: Vec<String>,
    not_after: Option<jiff::Timestamp>,
}

impl<'a> RouteStatus<'a> {
    pub fn new(route: &'a Route, hosts: &Hosts, now: Moment) -> Self {
        let counts = route.counts.snapshot(now);
        let endpoints = route.target.as_ref().map(|backend| backend.endpoints()).unwrap_or_default();
        let cold_start = route.cold_start.as_deref();
        let rules: Vec<_> = route.rules.iter().take(MAX_LISTED).map(RuleStatus::new).collect();
        let clients = route.counts.frequent_clients(now).into_iter().map(|client| ClientStatus {
            address: client.address,
            user_agent: client.user_agent,
            active_seconds: client.time.as_secs(),
        });
        Self {
            kind: route.id.kind.as_str(),
            namespace: &route.id.namespace,
            name: &route.id.name,
            key: route.counts.key(),
            state: State::of(route, &counts),
            certificates: certificates(&rules, hosts),
            rules,
            port: route.port.as_ref().map(|port| format!("port {}, {}", port.number, port.carriage.as_str())),
            service: route.target.as_ref().map(|backend| &**backend.name()),
            remote: endpoints.remote.as_ref().map(ToString::to_string),
            fallback: cold_start.and_then(|cold| cold.fallback.as_ref()).map(|backend| &**backend.name()),
            placeholder: cold_start.is_some_and(|cold| cold.placeholder.is_some()),
            ready_pods: endpoints.ready,
            pods: endpoints.pods.into_iter().take(MAX_LISTED).collect(),
            held: counts.held,
            in_flight: counts.in_flight,
            requests: counts.total,
            requests_per_second: counts.rate,
            recent_rates: route.counts.recent_rates(now, PLOT_POINTS),
            kept_awake_by_another: counts.led && route.counts.kept_by().is_none(),
            kept_awake_by: route.counts.kept_by(),
            wakes: route.target.iter().flat_map(|app| app.wakes()).map(|wake| WakeStatus::new(&wake, now)).collect(),
            clients: clients.collect(),
            policy: route.policy.as_deref().map(PolicyStatus::new),
        }
    }
}

impl RuleStatus {
    fn new(rule: &Rule) -> Self {
        Self {
            hosts: listed(rule.hosts()),
            paths: listed(rule.paths()),
            headers: listed(rule.headers().iter().map(|header| &header.name)),
        }
    }
}

impl WakeStatus {
    fn new(wake: &Wake, now: Moment) -> Self {
        Self {
            started_at: jiff::Timestamp::now().checked_sub(Moment::now().since(wake.started)).ok(),
            seconds_ago: now.since(wake.started).as_secs_f64(),
            took_seconds: wake.took().map(|took| took.as_secs_f64()),
            under_way: wake.is_under_way(now),
            timeline: wake
                .steps()
                .map(|step| StepStatus { phase: step.phase.label(), seconds: step.took.as_secs_f64() })
                .collect(),
            stall: wake.stall(),
            method: wake.cause.method.clone(),
            path: wake.cause.path.clone(),
            user_agent: wake.cause.user_agent.clone(),
        }
    }
}

fn certificates(rules: &[RuleStatus], hosts: &Hosts) -> BTreeSet<CertificateStatus> {
    let identities =
        rules.iter().flat_map(|rule| &rule.hosts).filter_map(|host| hosts.find(host)?.certificate.as_ref());
    identities
        .map(|identity| CertificateStatus {
            names: listed(identity.names()),
            not_after: jiff::Timestamp::from_second(identity.not_after()).ok(),
        })
        .collect()
}

/// The text that a search looks through.
pub fn searchable(route: &Route) -> String {
    let hosts = route.rules.iter().flat_map(Rule::hosts).map(ToString::to_string);
    std::iter::once(route.id.to_string()).chain(hosts).collect::<Vec<_>>().join(" ")
}
