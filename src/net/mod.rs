//! Sockets, listeners, TLS and the memory budget. Also what both sides of the proxy need of HTTP/2.

pub mod digest;
pub mod h2;
pub mod head;
pub mod io;
pub mod listen;
pub mod memory;
pub mod tls;

pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
