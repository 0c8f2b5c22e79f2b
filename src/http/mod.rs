//! The HTTP proxy. [`request`] tells a request's path from top to bottom, and [`service`] puts it on a connection.

mod affinity;
mod body;
mod cache;
mod cached;
mod cause;
mod error;
mod exchange;
mod filters;
mod forward;
mod headers;
mod hold;
mod options;
mod origin;
mod proxy;
mod reply;
mod request;
mod response;
mod server;
mod service;

pub use options::{Defaults, Options, Phase};
pub use proxy::Proxy;
pub use service::Entrance;
