//! A TCP socket as its owner reads and writes it.

use std::io::{self, IoSlice};
use std::net::Shutdown;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;

use super::Wire;
use super::outbox::{self, SMALL_WRITE};

#[derive(Debug)]
pub struct Socket {
    wire: Arc<Wire>,
    is_backend: bool,
    /// The last write was large, so the kernel may have no room for the next.
    was_bulk: bool,
    /// Whom the event loop will wake when there is something to read, while `is_awaited`.
    reader: Waker,
    is_awaited: bool,
}

impl Socket {
    pub(super) fn from_client(tcp: TcpStream) -> Self {
        let wire = Arc::new(Wire::new(tcp));
        Self { wire, is_backend: false, was_bulk: false, reader: Waker::noop().clone(), is_awaited: false }
    }

    pub fn to_backend(tcp: TcpStream) -> io::Result<Self> {
        tune(&SockRef::from(&tcp))?;
        Ok(Self { is_backend: true, ..Self::from_client(tcp) })
    }

    pub fn wire(&self) -> &Arc<Wire> {
        &self.wire
    }

    pub(super) fn is_backend(&self) -> bool {
        self.is_backend
    }

    /// hyper asks several times for each request, and tokio takes a lock each time to note the same waker.
    fn poll_readable(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let tcp = &self.wire.tcp;
        if self.is_awaited && self.reader.will_wake(cx.waker()) && tcp.try_io(Interest::READABLE, || Ok(())).is_err() {
            return Poll::Pending;
        }
        let readable = tcp.poll_read_ready(cx);
        // Without budget, `Pending` only asks for a yield, and no waker was noted.
        self.is_awaited = readable.is_pending() && tokio::task::coop::has_budget_remaining();
        if self.is_awaited {
            self.reader.clone_from(cx.waker());
        }
        readable
    }

    fn poll_backlog(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.wire.try_send_backlog() {
            ready!(self.wire.tcp.poll_write_ready(cx))?;
        }
        Poll::Ready(Ok(()))
    }

    /// Ready once the kernel has all that was written before.
    fn poll_caught_up(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.wire.flush_posted();
        self.poll_backlog(cx)
    }

    fn poll_send(&mut self, cx: &mut Context<'_>, pieces: &[IoSlice<'_>], length: usize) -> Poll<io::Result<usize>> {
        ready!(self.poll_backlog(cx))?;
        if self.wire.has_failed.load(Relaxed) {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        } else if let Some(zeros @ 1..) = self.wire.books.get().map(|books| books.lock().swallow(pieces, length)) {
            self.was_bulk = true;
            return Poll::Ready(Ok(zeros));
        } else if length <= SMALL_WRITE && !self.was_bulk {
            self.wire.has_posted.store(true, Relaxed);
            outbox::post(&self.wire, pieces);
            return Poll::Ready(Ok(length));
        }
        ready!(self.poll_caught_up(cx))?;
        let tcp = &self.wire.tcp;
        loop {
            match tcp.try_io(Interest::WRITABLE, || SockRef::from(tcp).send_vectored(pieces)) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => ready!(tcp.poll_write_ready(cx))?,
                result => {
                    self.was_bulk = length > SMALL_WRITE;
                    return Poll::Ready(result);
                }
            }
        }
    }
}

/// Accepted sockets inherit this from their listener.
pub(super) fn tune(socket: &SockRef<'_>) -> io::Result<()> {
    socket.set_tcp_nodelay(true)?;
    // Finds a peer whose node died, which would otherwise count as in flight for ever.
    let keepalive = TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(10));
    socket.set_tcp_keepalive(&keepalive.with_retries(3))
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if self.wire.is_diverted() {
            // The shortcut uses up the event loop's wake.
            self.is_awaited = false;
            return self.wire.books().lock().poll_read(cx, buf).map(Ok);
        }
        loop {
            ready!(self.poll_readable(cx))?;
            let tcp = &self.wire.tcp;
            match tcp.try_read_buf(buf) {
                Ok(read) => {
                    if read > 0 && buf.remaining() > 0 {
                        // A short read emptied the socket; saying so saves the read that would find that out.
                        // No event can slip in between, as the event loop runs on this same thread.
                        let _ = tcp.try_io(Interest::READABLE, || Err::<(), _>(io::ErrorKind::WouldBlock.into()));
                    }
                    return Poll::Ready(Ok(()));
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return Poll::Ready(Err(error)),
            }
        }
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
        let length = bufs.iter().map(|buf| buf.len()).sum();
        // A backend may answer and close before it has read the upload. The answer is still there to read,
        // and if there is none the read reports the failure.
        self.poll_send(cx, bufs, length).map(|sent| if self.is_backend { sent.or(Ok(length)) } else { sent })
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// What is in the outbox counts as flushed: it goes out before this worker next waits.
    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if let Some(books) = self.wire.books.get() {
            books.lock().note_flushed();
        }
        self.poll_backlog(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_caught_up(cx))?;
        Poll::Ready(SockRef::from(&self.wire.tcp).shutdown(Shutdown::Write))
    }
}
