//! The only wiring: roles, runtimes, readiness and shutdown.

mod cgroup;
mod control;
pub mod interceptor;
mod listen;
pub mod operator;
mod operator_metrics;
mod peer_port;
mod process;
pub mod scaler;
mod selection;
mod service_ports;
pub mod settings;

pub use listen::bind;
pub use process::{Signals, block_on, raise_open_file_limit};
pub use selection::Selection;

/// What ends a command: its text is the process's last line.
pub type Result<T = ()> = std::result::Result<T, crate::net::BoxError>;
