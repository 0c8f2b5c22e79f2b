//! The operator and the chart, against a real API server.

#[path = "../support/mod.rs"]
mod support;

mod autoscalers;
mod backend_scaling;
mod chart;
mod conditions;
mod election;
mod endpoints;
mod fixtures;
mod hosts;
mod ingress;
mod install;
mod scale;
mod scaled_objects;
mod stock_charts;
mod workloads;
