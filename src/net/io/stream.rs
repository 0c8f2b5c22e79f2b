//! A connection's bytes, plain or through TLS, in reads that are as large as the memory budget allows.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio_rustls::TlsStream;

use super::Socket;
use crate::net::memory::{Level, Memory, Reservation};

/// hyper grows its buffer to the size of its reads, so a cap on reads is a cap on the buffer. The budget pays for
/// each step up: one chunk that is being written, the next one, and the smaller buffers that were left behind.
pub const NARROW_READ: usize = 8 * 1024;
const MEDIUM_READ: usize = 32 * 1024;
pub const WIDE_READ: usize = 192 * 1024;
/// How much rustls may hold for a socket that takes no more: one record.
const TLS_BUFFER: usize = 17 * 1024;
/// The same for a link: its largest frame.
const LINK_BUFFER: usize = 65 * 1024;
const FULL_READS_TO_GO_WIDE: u8 = 3;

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
    read_limit: usize,
    /// How many reads in a row were as large as the limit.
    full_reads: u8,
    buffers: Option<Reservation>,
}

impl Stream {
    fn new(transport: Transport, memory: Memory) -> Self {
        Self { transport, unread: Bytes::new(), memory, read_limit: NARROW_READ, full_reads: 0, buffers: None }
    }

    pub fn plain(socket: Socket, memory: Memory) -> Self {
        Self::new(Transport::Plain(socket), memory)
    }

    pub fn tls(tls: impl Into<TlsStream<Socket>>, memory: Memory) -> Self {
        Self::with_tls_buffer(tls.into(), TLS_BUFFER, memory)
    }

    /// For a link between clusters, which carries the bytes of many connections.
    pub fn link(tls: impl Into<TlsStream<Socket>>, memory: Memory) -> Self {
        Self::with_tls_buffer(tls.into(), LINK_BUFFER, memory).without_read_limit()
    }

    fn with_tls_buffer(mut tls: TlsStream<Socket>, size: usize, memory: Memory) -> Self {
        match &mut tls {
            TlsStream::Client(tls) => tls.get_mut().1.set_buffer_limit(Some(size)),
            TlsStream::Server(tls) => tls.get_mut().1.set_buffer_limit(Some(size)),
        }
        Self::new(Transport::Tls(Box::new(tls)), memory)
    }

    pub fn socket(&self) -> &Socket {
        match &self.transport {
            Transport::Plain(socket) => socket,
            Transport::Tls(tls) => tls.get_ref().0,
        }
    }

    /// Puts bytes back, to be read first.
    pub fn unread(&mut self, bytes: Bytes) {
        self.unread = if self.unread.is_empty() { bytes } else { [bytes, self.unread.clone()].concat().into() };
    }

    /// Gives up large reads, once the buffer that they filled is gone.
    pub fn narrow(&mut self) {
        (self.read_limit, self.buffers) = (NARROW_READ, None);
        self.socket().shared().set_large_buffers(false);
    }

    /// For a reader whose buffer does not grow with its reads.
    pub fn without_read_limit(self) -> Self {
        Self { read_limit: usize::MAX, ..self }
    }

    #[cold]
    fn widen(&mut self) {
        self.full_reads = self.full_reads.saturating_add(1);
        let (limit, granted) = match self.read_limit {
            NARROW_READ => (MEDIUM_READ, self.memory.reserve(Level::Spare, 2 * MEDIUM_READ)),
            MEDIUM_READ if self.full_reads >= FULL_READS_TO_GO_WIDE => {
                (WIDE_READ, self.memory.reserve(Level::Luxury, 3 * WIDE_READ))
            }
            _ => return,
        };
        if granted.is_some() {
            (self.read_limit, self.buffers) = (limit, granted);
            self.socket().shared().set_large_buffers(limit == WIDE_READ);
        }
    }
}

impl AsMut<Self> for Stream {
    fn as_mut(&mut self) -> &mut Self {
        self
    }
}

impl AsyncRead for Stream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if !self.unread.is_empty() {
            let length = self.unread.len().min(buf.remaining());
            buf.put_slice(&self.unread.split_to(length));
            if self.unread.is_empty() {
                self.unread = Bytes::new();
            }
            return Poll::Ready(Ok(()));
        }
        let (room, limit) = (buf.remaining(), self.read_limit);
        if room <= limit {
            ready!(on_transport!(self, io => Pin::new(io).poll_read(cx, buf)))?;
        } else {
            ready!(on_transport!(self, io => Pin::new(&mut io.take(limit as u64)).poll_read(cx, buf)))?;
        }
        if room - buf.remaining() == limit {
            self.widen();
        } else {
            self.full_reads = 0;
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        on_transport!(self, io => Pin::new(io).poll_write(cx, buf))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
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
