//! Watches the bytes that pass between hyper's HTTP/1 server and a client.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::target::RequestLine;
use crate::net::head::MAX_HEAD_BYTES;
use crate::net::io::Stream;
use crate::net::listen::Client;
use crate::net::memory::{Level, Memory, Reservation};

/// A head that is still unfinished at this size is read on only if there is memory to spare.
const ORDINARY_HEAD: usize = 32 * 1024;

/// What a connection's loop learns from beneath hyper.
#[derive(Default)]
pub(super) struct Activity {
    pub(super) is_unflushed: AtomicBool,
    pub(super) has_read_body: AtomicBool,
}

/// The stream as hyper gets it.
pub(super) struct Tap {
    pub(super) stream: Stream,
    client: Arc<Client>,
    activity: Arc<Activity>,
    memory: Memory,
    head: Head,
    large_head: Option<Reservation>,
    pub(super) was_refused: bool,
}

/// The head that is being read.
#[derive(Clone, Copy)]
struct Head {
    /// The value of [`Client::begun`] when it began.
    number: u32,
    bytes: usize,
    line: RequestLine,
}

impl Head {
    fn next_of(client: &Client) -> Self {
        // What is left of an abandoned body could be taken for a request line, and its length must never change.
        let line = if client.has_unread_body() { RequestLine::Passed } else { RequestLine::Method };
        Self { number: client.begun(), bytes: 0, line }
    }
}

impl Tap {
    pub(super) fn new(stream: Stream, client: &Arc<Client>, activity: &Arc<Activity>, memory: Memory) -> Self {
        let (head, client, activity) = (Head::next_of(client), Arc::clone(client), Arc::clone(activity));
        Self { stream, client, activity, memory, head, large_head: None, was_refused: false }
    }

    fn poll_head(&mut self, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if self.head.number != self.client.begun() {
            self.head = Head::next_of(&self.client);
            self.stream.socket().shared().begin_message();
        }
        if self.head.bytes >= ORDINARY_HEAD && self.large_head.is_none() {
            self.large_head = self.memory.reserve(Level::Spare, MAX_HEAD_BYTES as usize);
            self.was_refused = self.large_head.is_none();
            if self.was_refused {
                return Poll::Ready(Err(io::ErrorKind::OutOfMemory.into()));
            }
        }
        let before = buf.filled().len();
        loop {
            ready!(Pin::new(&mut self.stream).poll_read(cx, buf))?;
            let (mut line, read) = (self.head.line, &buf.filled()[before..]);
            let Some(mended) = line.mend(read) else {
                (self.head.line, self.head.bytes) = (line, self.head.bytes + read.len());
                return Poll::Ready(Ok(()));
            };
            // The mended bytes are longer and may not fit, so they are put back and read like any others.
            buf.set_filled(before);
            self.stream.unread(mended.into());
        }
    }
}

impl AsyncRead for Tap {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if !self.client.is_busy() {
            return self.poll_head(cx, buf);
        }
        ready!(Pin::new(&mut self.stream).poll_read(cx, buf))?;
        self.activity.has_read_body.store(true, Relaxed);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Tap {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.activity.is_unflushed.store(true, Relaxed);
        Pin::new(&mut self.stream).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.activity.is_unflushed.store(true, Relaxed);
        Pin::new(&mut self.stream).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// hyper flushes only when its own buffer is empty.
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
        self.activity.is_unflushed.store(false, Relaxed);
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // Unless this is a tunnel or TLS, the close that follows has the same effect.
        let client = &self.client;
        if client.is_busy() || client.tls.is_some() {
            Pin::new(&mut self.stream).poll_shutdown(cx)
        } else {
            self.poll_flush(cx)
        }
    }
}
