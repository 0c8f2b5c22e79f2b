//! One `CONNECT` stream of a link, as a connection.
//!
//! `END_STREAM` stands for a TCP close of one direction, and a reset of the stream for a TCP reset (RFC 9113, 8.5).
//! A reset with `NO_ERROR` after `END_STREAM` is a close of both directions.

use std::fmt::{self, Debug};
use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::future::BoxFuture;
use h2::{Reason, SendStream};
use http_body::Body;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::runtime::Handle;

use super::Inbox;
use super::outbox::Outbox;
use crate::net::io::{self as net_io, SharedSocket, Socket, StallTimer};
use crate::net::memory::{Capacity, Memory};

/// Which end of a tunnel this is.
pub enum End {
    /// The peer has opened it. The permit is held until all that was written has been passed on.
    FromClient(Arc<dyn Send + Sync + Debug>),
    /// We have opened it. The function says whether its link still takes new work.
    ToBackend(Box<dyn Fn() -> bool + Send + Sync>),
}

/// Joins the two halves of a stream.
pub fn tunnel(inbox: Inbox, stream: SendStream<Bytes>, capacity: &Capacity, end: End) -> Socket {
    let is_to_backend = matches!(end, End::ToBackend(_));
    let (permit, is_link_open, write_timeout) = match end {
        End::FromClient(permit) => (Some(permit), None, capacity.stall_timeout),
        // The peer reads nothing while the app wakes, and has its own limit for an app that stalls.
        End::ToBackend(is_link_open) => (None, Some(is_link_open), Duration::ZERO),
    };
    let sender = Arc::new(Sender {
        stream: Mutex::new(stream),
        outbox: Outbox::new(capacity.memory),
        memory: capacity.memory,
        write_timeout: Mutex::new(write_timeout),
        is_aborted: AtomicBool::new(false),
        has_large_buffers: AtomicBool::new(false),
        is_link_open,
    });
    let (shared, unread, stall) = (sender.clone(), Bytes::new(), StallTimer::default());
    Socket::in_tunnel(Tunnel { inbox, unread, sender, shared, stall, is_shut: false, permit }, is_to_backend)
}

#[derive(Debug)]
struct Tunnel {
    inbox: Inbox,
    unread: Bytes,
    sender: Arc<Sender>,
    /// The same as `sender`.
    shared: Arc<dyn SharedSocket>,
    stall: StallTimer,
    is_shut: bool,
    permit: Option<Arc<dyn Send + Sync + Debug>>,
}

struct Sender {
    stream: Mutex<SendStream<Bytes>>,
    outbox: Arc<Outbox>,
    memory: Memory,
    write_timeout: Mutex<Duration>,
    is_aborted: AtomicBool,
    has_large_buffers: AtomicBool,
    is_link_open: Option<Box<dyn Fn() -> bool + Send + Sync>>,
}

impl Sender {
    fn check_not_aborted(&self) -> io::Result<()> {
        if self.is_aborted() { Err(ErrorKind::ConnectionAborted.into()) } else { Ok(()) }
    }

    fn send(&self, data: Bytes, is_last: bool) -> io::Result<()> {
        self.stream.lock().send_data(data, is_last).map_err(|error| io::Error::new(ErrorKind::ConnectionReset, error))
    }

    /// Waits until `is_ready` is true of the outbox, for as long as the peer makes some progress.
    fn poll_outbox(
        &self,
        cx: &mut Context<'_>,
        stall: &mut StallTimer,
        is_ready: fn(&Outbox) -> bool,
    ) -> Poll<io::Result<()>> {
        self.check_not_aborted()?;
        if self.outbox.poll_until(cx, is_ready).is_ready() {
            stall.note_progress();
            return Poll::Ready(Ok(()));
        }
        let stalled = ready!(stall.poll(cx, *self.write_timeout.lock(), Some(self.memory)));
        self.abort();
        Poll::Ready(Err(stalled.into()))
    }
}

impl net_io::Tunnel for Tunnel {
    fn shared(&self) -> &Arc<dyn SharedSocket> {
        &self.shared
    }

    fn poll_emptied(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.sender.poll_outbox(cx, &mut self.stall, Outbox::is_empty)
    }
}

impl AsyncRead for Tunnel {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.sender.check_not_aborted()?;
        let room = buf.remaining();
        while buf.remaining() > 0 {
            if self.unread.is_empty() {
                let has_read = buf.remaining() < room;
                // An end or an error stays in the inbox, so the next read finds it.
                self.unread = match Pin::new(&mut self.inbox).poll_frame(cx) {
                    Poll::Ready(Some(Ok(frame))) => frame.into_data().unwrap_or_default(),
                    Poll::Ready(Some(Err(error))) if !has_read => {
                        return Poll::Ready(Err(io::Error::new(ErrorKind::ConnectionReset, error)));
                    }
                    Poll::Pending if !has_read => return Poll::Pending,
                    _ => break,
                };
            }
            let length = self.unread.len().min(buf.remaining());
            buf.put_slice(&self.unread[..length]);
            self.unread.advance(length);
            if self.unread.is_empty() {
                // An empty slice would keep its buffer alive.
                self.unread = Bytes::new();
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Tunnel {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Self { sender, stall, .. } = self.get_mut();
        ready!(sender.poll_outbox(cx, stall, Outbox::has_room))?;
        let chunk = sender.outbox.copy(bufs);
        let length = chunk.len();
        // h2 takes a run of empty frames for an attack.
        Poll::Ready(if length == 0 { Ok(0) } else { sender.send(chunk, false).map(|()| length) })
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.sender.check_not_aborted()?;
        let was_shut = std::mem::replace(&mut self.is_shut, true);
        Poll::Ready(if was_shut { Ok(()) } else { self.sender.send(Bytes::new(), true) })
    }
}

/// h2 resets a stream that is dropped while it is open, which is all that an abandoned backend needs. A client gets
/// what was written, for as long as it goes on reading.
impl Drop for Tunnel {
    fn drop(&mut self) {
        if self.sender.is_aborted() {
            return self.sender.abort();
        }
        let Some(permit) = self.permit.take() else { return };
        if !self.is_shut {
            let _ = self.sender.send(Bytes::new(), true);
        }
        if let Some(runtime) = Handle::try_current().ok().filter(|_| !self.sender.outbox.is_empty()) {
            let (sender, mut stall) = (Arc::clone(&self.sender), StallTimer::default());
            runtime.spawn(async move {
                let _ = poll_fn(|cx| sender.poll_outbox(cx, &mut stall, Outbox::is_empty)).await;
                drop(permit);
            });
        }
    }
}

impl SharedSocket for Sender {
    fn is_silent(&self) -> bool {
        self.is_link_open.as_ref().is_none_or(|is_open| is_open())
    }

    fn is_tunnel(&self) -> bool {
        true
    }

    fn poll_readable(&self, cx: &mut Context<'_>) -> bool {
        self.stream.lock().poll_reset(cx).is_ready()
    }

    fn closed(&self) -> BoxFuture<'_, ()> {
        Box::pin(poll_fn(|cx| self.stream.lock().poll_reset(cx).map(drop)))
    }

    fn failed(&self) -> BoxFuture<'_, ()> {
        Box::pin(poll_fn(|cx| match ready!(self.stream.lock().poll_reset(cx)) {
            Ok(Reason::NO_ERROR) => Poll::Pending,
            _ => Poll::Ready(()),
        }))
    }

    fn set_write_timeout(&self, timeout: Duration) {
        *self.write_timeout.lock() = timeout;
    }

    fn reset_on_close(&self) {
        self.is_aborted.store(true, Relaxed);
    }

    fn abort(&self) {
        self.reset_on_close();
        self.stream.lock().send_reset(Reason::CONNECT_ERROR);
    }

    fn is_aborted(&self) -> bool {
        self.is_aborted.load(Relaxed)
    }

    fn has_large_buffers(&self) -> bool {
        self.has_large_buffers.load(Relaxed)
    }

    fn set_large_buffers(&self, are_large: bool) {
        self.has_large_buffers.store(are_large, Relaxed);
    }
}

impl Debug for Sender {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Sender").field("outbox", &self.outbox).finish_non_exhaustive()
    }
}
