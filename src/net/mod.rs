//! Listeners, workers, client connections, TLS and drain.

mod accept;
mod backlog;
mod capacity;
mod client;
mod connection;
mod deferral;
pub mod digest;
mod flow;
mod head_scan;
mod http1;
mod http2;
mod memory;
mod outbox;
mod pipe;
mod server;
mod shortcut;
mod socket;
mod stream;
mod tap;
mod timer;
pub mod tls;
mod wire;

pub use capacity::Capacity;
pub use client::{Client, OpenRequest};
pub use flow::Flow;
pub use memory::{Memory, Reservation};
pub use server::{Listener, Options, Server};
pub use shortcut::Shortcut;
pub use socket::Socket;
pub use stream::{NARROW_READ, Stream, WIDE_READ};
pub use timer::TimerWatch;
pub use wire::Wire;

pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// The largest head of a request or a response, in either version of HTTP.
pub const MAX_HEAD_BYTES: u32 = 96 * 1024;
/// The most fields in a head.
pub const MAX_HEAD_FIELDS: usize = 256;
/// What hyper is told. At exactly 256 its scratch space is the size of its buffers, and the allocator then
/// makes idle buffers of pages that the scratch space has dirtied: 8 KiB more for each held request.
pub const PARSED_HEAD_FIELDS: usize = MAX_HEAD_FIELDS + 1;
