//! One connection: a TCP socket, or a tunnel through a link between two clusters.

use std::fmt::Debug;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::tcp::Tcp;
use super::{Pipe, SharedSocket};
use crate::net::memory::Capacity;

/// A connection that another connection carries.
pub trait Tunnel: AsyncRead + AsyncWrite + Debug + Send + Sync + Unpin {
    fn shared(&self) -> &Arc<dyn SharedSocket>;

    /// Resolves once all that was written has been passed to the carrying connection.
    fn poll_emptied(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>>;
}

#[derive(Debug)]
enum Transport {
    Tcp(Tcp),
    Tunnel(Box<dyn Tunnel>),
}

macro_rules! on_transport {
    ($socket:expr, $io:ident => $call:expr) => {
        match &mut $socket.transport {
            Transport::Tcp($io) => $call,
            Transport::Tunnel($io) => $call,
        }
    };
}

/// The owner's side of a connection. It must stay on the worker whose event loop serves it.
#[derive(Debug)]
pub struct Socket {
    transport: Transport,
    /// A backend may answer and close before it has read the upload. A failed write must not hide that answer,
    /// so writes report no error until all that the backend sent has been read.
    hides_write_errors: bool,
}

impl Socket {
    /// `permit` is held until all that was written has left the kernel.
    pub fn from_client(tcp: TcpStream, capacity: &Capacity, permit: Arc<dyn Send + Sync + Debug>) -> Self {
        Self { transport: Transport::Tcp(Tcp::from_client(tcp, capacity, permit)), hides_write_errors: false }
    }

    pub fn to_backend(tcp: TcpStream, capacity: &Capacity, has_fixed_receive_buffer: bool) -> io::Result<Self> {
        let tcp = Tcp::to_backend(tcp, capacity, has_fixed_receive_buffer)?;
        Ok(Self { transport: Transport::Tcp(tcp), hides_write_errors: true })
    }

    pub fn in_tunnel(tunnel: impl Tunnel + 'static, is_to_backend: bool) -> Self {
        Self { transport: Transport::Tunnel(Box::new(tunnel)), hides_write_errors: is_to_backend }
    }

    pub fn shared(&self) -> &dyn SharedSocket {
        match &self.transport {
            Transport::Tcp(tcp) => &**tcp.shared(),
            Transport::Tunnel(tunnel) => &**tunnel.shared(),
        }
    }

    pub fn share(&self) -> Arc<dyn SharedSocket> {
        match &self.transport {
            Transport::Tcp(tcp) => tcp.shared().clone(),
            Transport::Tunnel(tunnel) => Arc::clone(tunnel.shared()),
        }
    }

    /// For an owner that reads and writes independently, and so misses no answer when a write fails.
    pub fn report_write_errors(&mut self) {
        self.hides_write_errors = false;
    }

    /// Only the kernel's own sockets can be spliced.
    pub fn can_splice(&self) -> bool {
        matches!(self.transport, Transport::Tcp(_))
    }

    /// Moves what has arrived into an empty pipe, without waiting. Zero says only that a read should follow.
    pub fn splice_into(&mut self, pipe: &mut Pipe) -> io::Result<usize> {
        match &mut self.transport {
            Transport::Tcp(tcp) => tcp.splice_into(pipe),
            Transport::Tunnel(_) => Ok(0),
        }
    }

    /// Sends all that the pipe holds.
    pub fn poll_empty_pipe(&mut self, cx: &mut Context<'_>, pipe: &mut Pipe) -> Poll<io::Result<()>> {
        match &mut self.transport {
            Transport::Tcp(tcp) => tcp.poll_empty_pipe(cx, pipe),
            Transport::Tunnel(_) => Poll::Ready(Err(io::ErrorKind::Unsupported.into())),
        }
    }

    /// Resolves once all that was written is on its way. Nothing may be written afterwards.
    pub fn poll_emptied(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        on_transport!(self, io => io.poll_emptied(cx))
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let room = buf.remaining();
        ready!(on_transport!(self, io => Pin::new(io).poll_read(cx, buf)))?;
        if buf.remaining() == room {
            self.hides_write_errors = false;
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Poll::Ready(match ready!(on_transport!(self, io => Pin::new(io).poll_write_vectored(cx, bufs))) {
            Err(_) if self.hides_write_errors && !self.shared().is_aborted() => {
                Ok(bufs.iter().map(|buf| buf.len()).sum())
            }
            result => result,
        })
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        on_transport!(self, io => Pin::new(io).poll_flush(cx))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        on_transport!(self, io => Pin::new(io).poll_shutdown(cx))
    }
}
