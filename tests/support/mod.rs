//! What the end-to-end suites share: the real binary, manifests, pods, clients and a real API
//! server. Helpers panic on failure, with a message that says what was expected.
#![allow(dead_code, unused_imports, reason = "each test binary uses its own part of the harness")]

mod body;
mod browser;
mod certs;
mod client;
mod cluster;
mod control_plane;
mod dns;
mod kubelet;
mod manifests;
mod metrics;
mod network;
mod objects;
mod peers;
mod pod;
mod process;
mod release;
mod tools;
mod wait;
mod wakegate;

pub use body::{Body, BodySender, body_channel, full, next_data, noise};
pub use browser::Browser;
pub use certs::{Authority, Identity};
pub use client::{Call, Connection, RawClient, Reply, Stream, connect_tls, fetch};
pub use cluster::{Cluster, with_cluster, with_two_clusters};
pub use dns::NameServer;
pub use kubelet::{Kubelet, LISTEN, NEVER_READY, POD_PORT, STATUS};
pub use manifests::{Manifests, write_atomically};
pub use metrics::Metrics;
pub use network::{add_host, isolated, pod_address};
pub use objects::{
    Object, config_map, deployment, endpoint_slice, external_name, http_scaled_object, namespace, route, route_policy,
    scaled_object_for, selecting_service, service, workload, yaml,
};
pub use peers::{EAST, WEST, Wire, export, peer_secret, remote_service, write_peer_files};
pub use pod::{Pod, PodBuilder, Seen, read_head, respond};
pub use process::Process;
pub use release::Release;
pub use tools::{Output, Tool, repository};
pub use wait::{PATIENCE, eventually, eventually_within, soon};
pub use wakegate::{Launch, Wakegate};
