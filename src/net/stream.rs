//! A connection's bytes, plain or through TLS, in reads that are as large as the memory budget allows.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio_rustls::TlsStream;

use super::{Memory, Reservation, Socket, Wire};

/// hyper grows its buffer to the size of its reads, so capping the reads caps the buffer.
const NARROW_READ: usize = 16 * 1024;
pub const WIDE_READ: usize = 256 * 1024;
/// One chunk being written, and the next one waiting.
const WIDE_COST: usize = 2 * WIDE_READ;

#[derive(Debug)]
enum Transport {
    Plain(Socket),
    Tls(Box<TlsStream<Socket>>),
}

macro_rules! on_transport {
    ($stream:expr, $io:ident => $call:expr) => {
        match &mut $stream.transport {
            Transport::Plain($io) => $call,
            Transport::Tls($io) => $call,
        }
    };
}

#[derive(Debug)]
pub struct Stream {
    transport: Transport,
    unread: Bytes,
    memory: Memory,
    wide: Option<Reservation>,
}

impl Stream {
    pub fn plain(socket: Socket, memory: Memory) -> Self {
        Self { transport: Transport::Plain(socket), unread: Bytes::new(), memory, wide: None }
    }

    pub fn tls(tls: impl Into<TlsStream<Socket>>, memory: Memory) -> Self {
        let mut tls = tls.into();
        tls.get_mut().1.set_buffer_limit(Some(2 * NARROW_READ));
        Self { transport: Transport::Tls(Box::new(tls)), unread: Bytes::new(), memory, wide: None }
    }

    pub fn wire(&self) -> &Arc<Wire> {
        match &self.transport {
            Transport::Plain(socket) => socket.wire(),
            Transport::Tls(tls) => tls.get_ref().0.wire(),
        }
    }

    /// Puts bytes back, to be read first.
    pub(super) fn unread(&mut self, bytes: Bytes) {
        self.unread = if self.unread.is_empty() { bytes } else { [bytes, self.unread.clone()].concat().into() };
    }

    /// Gives up large reads, once the buffer that they filled is gone.
    pub fn narrow(&mut self) {
        self.wide = None;
        self.wire().wide.store(false, Relaxed);
    }
}

impl AsyncRead for Stream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if !self.unread.is_empty() {
            let length = self.unread.len().min(buf.remaining());
            buf.put_slice(&self.unread.split_to(length));
            return Poll::Ready(Ok(()));
        }
        let room = buf.remaining();
        if room <= NARROW_READ || self.wide.is_some() {
            return on_transport!(self, io => Pin::new(io).poll_read(cx, buf));
        }
        ready!(on_transport!(self, io => Pin::new(&mut io.take(NARROW_READ as u64)).poll_read(cx, buf)))?;
        if room - buf.remaining() == NARROW_READ {
            self.wide = self.memory.reserve_spare(WIDE_COST);
            self.wire().wide.store(self.wide.is_some(), Relaxed);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        on_transport!(self, io => Pin::new(io).poll_write(cx, buf))
    }

    fn poll_write_vectored(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bufs: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        on_transport!(self, io => Pin::new(io).poll_write_vectored(cx, bufs))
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
