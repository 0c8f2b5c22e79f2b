//! What wakegate reads of a pod. Everything else, such as its variables, is dropped while it is decoded.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::wake::{PodSelection, TargetPort};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub uid: String,
    deletion_timestamp: Option<IgnoredAny>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: Option<IgnoredAny>,
    containers: Vec<ContainerSpec>,
    init_containers: Vec<ContainerSpec>,
    readiness_gates: Vec<IgnoredAny>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerSpec {
    name: String,
    ports: Vec<core::ContainerPort>,
    restart_policy: Option<String>,
    startup_probe: Option<core::Probe>,
    readiness_probe: Option<core::Probe>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    #[serde(rename = "podIPs")]
    pod_ips: Vec<core::PodIP>,
    conditions: Vec<core::PodCondition>,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ContainerStatus {
    pub name: String,
    ready: bool,
    started: bool,
    pub restart_count: u32,
    pub state: core::ContainerState,
    pub last_state: core::ContainerState,
}

/// A running container whose readiness is part of its pod's.
#[derive(Debug)]
pub struct Container {
    pub name: String,
    /// How long it has certainly been running.
    pub age: Duration,
    /// The startup probe and the readiness probe, each unless there is none or the kubelet has seen it pass.
    pub startup: Option<Probe>,
    pub readiness: Option<Probe>,
    pub is_ready: bool,
}

#[derive(Debug)]
pub struct Probe {
    /// `None` if only the kubelet can run it.
    pub action: Option<(u16, ProbeAction)>,
    pub initial_delay: Duration,
    pub period: Duration,
    pub timeout: Duration,
    pub success_threshold: u32,
}

#[derive(Debug)]
pub enum ProbeAction {
    Tcp,
    Http { is_tls: bool, path: String, headers: Vec<(String, String)> },
    Grpc { service: String },
}

impl Pod {
    pub fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub fn is_scheduled(&self) -> bool {
        self.spec.node_name.is_some()
    }

    pub fn is_ready(&self) -> bool {
        self.condition("Ready").is_some_and(|ready| ready.status == "True")
    }

    pub fn has_readiness_gates(&self) -> bool {
        !self.spec.readiness_gates.is_empty()
    }

    pub(super) fn condition(&self, name: &str) -> Option<&core::PodCondition> {
        self.status.conditions.iter().find(|condition| condition.type_ == name)
    }

    /// Init containers come first.
    pub(super) fn statuses(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.status.init_container_statuses.iter().chain(&self.status.container_statuses)
    }

    pub fn restarts(&self) -> u32 {
        self.statuses().fold(0, |sum, status| sum.saturating_add(status.restart_count))
    }

    /// The pod's first address, which is the one that the kubelet probes.
    pub fn ip(&self) -> Option<IpAddr> {
        self.ips().next()
    }

    fn ips(&self) -> impl Iterator<Item = IpAddr> {
        self.status.pod_ips.iter().filter_map(|entry| entry.ip.parse().ok())
    }

    /// Where an EndpointSlice will say that the pod serves the Service's port.
    pub fn endpoint(&self, selection: &PodSelection) -> Option<SocketAddr> {
        let port = match &selection.port {
            TargetPort::Number(number) => *number,
            TargetPort::Name(name) => self.lasting().find_map(|container| container.port_named(name))?,
        };
        Some(SocketAddr::new(self.ips().find(|ip| ip.is_ipv6() == selection.prefers_ipv6)?, port))
    }

    /// The containers and the sidecars, which are init containers that keep running.
    fn lasting(&self) -> impl Iterator<Item = &ContainerSpec> {
        let sidecars = self.spec.init_containers.iter().filter(|it| it.restart_policy.as_deref() == Some("Always"));
        self.spec.containers.iter().chain(sidecars)
    }

    /// Every container and sidecar, or `None` unless all of them are running.
    pub fn running(&self) -> Option<Vec<Container>> {
        let running = |spec: &ContainerSpec| {
            let status = self.statuses().find(|status| status.name == spec.name)?;
            let started = status.state.running.as_ref()?.started_at.as_ref();
            // The time is cut to whole seconds, so the container may have started up to a second later.
            let age =
                started.map(|at| jiff::Timestamp::now().duration_since(at.0) - jiff::SignedDuration::from_secs(1));
            Some(Container {
                name: spec.name.clone(),
                age: age.and_then(|age| age.try_into().ok()).unwrap_or_default(),
                startup: spec.startup_probe.as_ref().filter(|_| !status.started).map(|probe| spec.probe(probe)),
                readiness: spec.readiness_probe.as_ref().filter(|_| !status.ready).map(|probe| spec.probe(probe)),
                is_ready: status.ready,
            })
        };
        self.lasting().map(running).collect()
    }
}

impl Container {
    /// The longest that the kubelet takes to notice that the container has begun to pass its probes.
    pub fn kubelet_lag(&self) -> Duration {
        let lag = |probe: &Probe| probe.period.saturating_mul(probe.success_threshold) + probe.timeout;
        self.startup.iter().chain(&self.readiness).map(lag).fold(Duration::ZERO, Duration::saturating_add)
    }
}

impl ContainerSpec {
    fn port_named(&self, name: &str) -> Option<u16> {
        let is_tcp = |port: &&core::ContainerPort| matches!(port.protocol.as_deref(), None | Some("TCP"));
        self.ports.iter().filter(is_tcp).find(|port| port.name.as_deref() == Some(name))?.container_port.try_into().ok()
    }

    fn probe(&self, probe: &core::Probe) -> Probe {
        let number = |given: Option<i32>, default| given.and_then(|it| it.try_into().ok()).unwrap_or(default);
        let seconds = |given, default| Duration::from_secs(u64::from(number(given, default)));
        Probe {
            action: self.action(probe),
            initial_delay: seconds(probe.initial_delay_seconds, 0_u32),
            period: seconds(probe.period_seconds, 10),
            timeout: seconds(probe.timeout_seconds, 1),
            success_threshold: number(probe.success_threshold, 1),
        }
    }

    /// A probe with a `host` is left to the kubelet, because a tenant could aim it anywhere.
    fn action(&self, probe: &core::Probe) -> Option<(u16, ProbeAction)> {
        let port = |port: &IntOrString, host: Option<&str>| match port {
            _ if host.is_some_and(|host| !host.is_empty()) => None,
            IntOrString::Int(number) => u16::try_from(*number).ok(),
            IntOrString::String(name) => self.port_named(name),
        };
        if let Some(get) = &probe.http_get {
            let headers = get.http_headers.iter().flatten().map(|it| (it.name.clone(), it.value.clone())).collect();
            let (is_tls, path) = (get.scheme.as_deref() == Some("HTTPS"), get.path.clone().unwrap_or_default());
            Some((port(&get.port, get.host.as_deref())?, ProbeAction::Http { is_tls, path, headers }))
        } else if let Some(tcp) = &probe.tcp_socket {
            Some((port(&tcp.port, tcp.host.as_deref())?, ProbeAction::Tcp))
        } else {
            let grpc = probe.grpc.as_ref()?;
            Some((grpc.port.try_into().ok()?, ProbeAction::Grpc { service: grpc.service.clone().unwrap_or_default() }))
        }
    }
}
