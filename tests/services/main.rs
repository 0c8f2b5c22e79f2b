//! Services that ask for wakegate: the chart's three roles under its RBAC, Kubernetes' real controllers, and stand-ins
//! for the kubelet and kube-proxy.
//!
//! No KEDA runs, so a test puts an app to sleep itself. Starting a cluster is slow, so each test runs several apps.

#[path = "../support/mod.rs"]
mod support;

mod giving_back;
mod kube_proxy;
mod load;
mod programs;
mod refusals;
mod remote;
mod rig;
mod rollout;
mod scaling;
mod takeover;
