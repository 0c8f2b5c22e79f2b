//! The control plane: where objects come from, and what is made of them.

#[path = "../support/mod.rs"]
mod support;

mod check;
mod cluster;
mod crds;
mod explain;
mod faults;
mod files;
mod fixtures;
mod hosts;
mod ingress;
mod policies;
mod problems;
