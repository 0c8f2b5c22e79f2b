//! Backends: their ready pods, the wait for one, the choice among them, and connections to them.

mod backend;
mod peer;

pub use backend::{AppProtocol, Backend, Endpoints, ServiceAddress};
