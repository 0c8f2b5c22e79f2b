//! Sockets, listeners, TLS and the memory budget. Nothing here parses a protocol above TLS.

pub mod digest;
pub mod head;
pub mod io;
pub mod listen;
pub mod memory;
pub mod tls;

pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
