//! Services in other clusters, and the links to those clusters' peer ports.
//!
//! A [`Remote`] is one such Service. It is reached through a [`Link`], which keeps HTTP/2 connections over mutual TLS.

mod connection;
mod failure;
mod link;
mod listing;
mod service;

pub use connection::Target;
pub use failure::{Reason, RemoteFailure, Setback};
pub use link::Link;
pub use listing::{ListedPort, Listing};
pub use service::{Remote, RemotePort};
