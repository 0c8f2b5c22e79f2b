//! Watches the bytes that pass between hyper's HTTP/1 server and a client.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::head_scan::HeadScan;
use super::stream::Part;
use super::{Client, MAX_HEAD_BYTES, Reservation, Stream};

/// A head that is unfinished at more than this is read only if there is memory to spare.
const ORDINARY_HEAD: usize = 32 * 1024;

/// What a connection's loop learns from beneath hyper and from above it.
pub(super) struct State {
    pub(super) client: Arc<Client>,
    pub(super) is_unflushed: AtomicBool,
    pub(super) is_http10: AtomicBool,
    pub(super) has_read_body: AtomicBool,
}

impl State {
    pub(super) fn new(client: &Arc<Client>) -> Arc<Self> {
        let no = || AtomicBool::new(false);
        Arc::new(Self { client: Arc::clone(client), is_unflushed: no(), is_http10: no(), has_read_body: no() })
    }
}

/// The stream as hyper gets it.
pub(super) struct Tap {
    pub(super) stream: Stream,
    state: Arc<State>,
    scan: HeadScan,
    /// [`Client::begun`] when this head began.
    scanning_for: u32,
    head_bytes: usize,
    large_head: Option<Reservation>,
    pub(super) was_refused: bool,
}

impl Tap {
    pub(super) fn new(stream: Stream, state: &Arc<State>) -> Self {
        let (state, scanning_for) = (Arc::clone(state), state.client.begun());
        Self {
            stream,
            state,
            scan: HeadScan::default(),
            scanning_for,
            head_bytes: 0,
            large_head: None,
            was_refused: false,
        }
    }

    fn note_head(&mut self, bytes: &[u8]) -> io::Result<()> {
        let client = &self.state.client;
        if std::mem::replace(&mut self.scanning_for, client.begun()) != client.begun() {
            (self.scan, self.head_bytes) = (HeadScan::default(), 0);
        }
        // What is left of an abandoned body could be taken for a head.
        if !client.left_unread.load(Relaxed) {
            self.scan.feed(bytes);
        }
        client.declared_length.store(self.scan.has_length, Relaxed);
        self.head_bytes += bytes.len();
        if self.head_bytes > ORDINARY_HEAD && !self.scan.has_seen_end && self.large_head.is_none() {
            let memory = client.seat.shared.options.capacity.memory;
            self.large_head = memory.reserve_spare(MAX_HEAD_BYTES as usize);
            self.was_refused = self.large_head.is_none();
        }
        if self.was_refused { Err(io::ErrorKind::OutOfMemory.into()) } else { Ok(()) }
    }
}

impl AsyncRead for Tap {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        let part = if self.state.client.is_busy() { Part::Body } else { Part::Head };
        ready!(self.stream.poll_read_part(cx, buf, part))?;
        if part == Part::Body {
            self.state.has_read_body.store(true, Relaxed);
            return Poll::Ready(Ok(()));
        }
        Poll::Ready(self.note_head(&buf.filled()[before..]))
    }
}

impl AsyncWrite for Tap {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.state.is_unflushed.store(true, Relaxed);
        Pin::new(&mut self.stream).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.state.is_unflushed.store(true, Relaxed);
        Pin::new(&mut self.stream).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// hyper flushes only when its own buffer is empty.
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
        self.state.is_unflushed.store(false, Relaxed);
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // Unless this is a tunnel or TLS, the close that follows says the same.
        let client = &self.state.client;
        if client.is_busy() || client.tls.is_some() {
            Pin::new(&mut self.stream).poll_shutdown(cx)
        } else {
            self.poll_flush(cx)
        }
    }
}
