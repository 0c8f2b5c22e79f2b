//! Turns the store's objects into routes, backends and TLS settings, and finds their problems. No I/O.

mod access;
mod annotations;
mod backends;
mod claims;
mod compiler;
mod confine;
mod diagnose;
mod guards;
mod imports;
mod lookup;
mod merge;
mod node;
mod ownership;
mod policy;
mod policy_review;
mod route;
mod service;
mod tls;
mod wake_with;

#[cfg(test)]
pub use compiler::Applied;
pub use compiler::{Compiler, id_of, subject_of};
pub use guards::Guards;
pub use merge::{restricts_addresses, scale_of};
