//! `wakegate scaler`, called as KEDA calls it.

#[path = "../support/mod.rs"]
mod support;

mod activity;
mod adopted;
mod cluster;
mod demo;
mod fakes;
mod fleet;
mod keda;
mod keeping;
mod listener;
mod polled;
mod replicas;
mod setup;
mod triggers;
mod wire;
