//! Listeners, the workers that serve their connections, and the drain.

mod accept;
mod backlog;
mod client;
mod permit;
mod server;
mod state;

pub use accept::Accepted;
pub use client::{Client, OpenRequest};
pub use permit::ConnectionPermit;
pub use server::{Listener, Server};
