//! Reading and writing a connection's bytes.

mod buffers;
mod flow;
mod options;
mod pipe;
mod shared;
mod shared_tcp;
mod socket;
mod stall;
mod stream;
mod tcp;
mod writer;

pub use buffers::{prepare_backend_socket, promised_receive_buffer};
pub use flow::Flow;
pub use options::configure;
pub use pipe::Pipe;
pub use shared::SharedSocket;
pub use socket::{Socket, Tunnel};
pub use stall::{StallTimer, Stalled};
pub use stream::{NARROW_READ, Stream, WIDE_READ};
