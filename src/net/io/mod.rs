//! Reading and writing a connection's bytes.

mod flow;
mod socket;
mod stream;

pub use flow::Flow;
pub use socket::{SharedSocket, Socket, configure};
pub use stream::{NARROW_READ, Stream, WIDE_READ};
