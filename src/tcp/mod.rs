//! Raw TCP on the ports of Services. [`connection`] tells a connection's path from top to bottom.

mod access;
mod connection;
mod hold;
mod options;
mod record;
mod relay;

pub use connection::Proxy;
pub use options::{Options, Timeouts};
