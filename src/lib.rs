//! A scale-to-zero HTTP proxy for Kubernetes, compatible with the KEDA HTTP add-on.
//!
//! The product is the `wakegate` binary; [`run`] is its whole supported Rust API.

mod admin;
mod api;
mod app;
mod cli;
mod clock;
mod compile;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod health;
mod http;
mod manifests;
mod membership;
mod model;
mod monitor;
mod net;
mod operator;
mod peer;
mod routing;
mod scaler;
mod source;
mod store;
mod tcp;
mod telemetry;
mod upstream;
mod wake;
mod watch;
mod workload;

pub use cli::run;
