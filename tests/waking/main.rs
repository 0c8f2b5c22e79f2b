//! Whole wakes: the chart's three roles under its RBAC, Kubernetes' real controllers, and a stand-in kubelet.
//!
//! No KEDA runs, so every pod that appears was asked for by wakegate. Starting a cluster is slow, so each test runs
//! many apps side by side.

#[path = "../support/mod.rs"]
mod support;

mod commands;
mod port_forward;
mod probes;
mod raising;
mod rig;
mod shrinking;
mod stalls;
