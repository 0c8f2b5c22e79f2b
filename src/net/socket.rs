//! A TCP socket that one task reads and writes while another keeps an eye on it.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use parking_lot::Mutex;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;

use super::outbox::{self, SMALL_WRITE};
use super::shortcut::Books;

#[cfg(target_os = "linux")]
const MORE_TO_COME: i32 = libc::MSG_MORE;
#[cfg(not(target_os = "linux"))]
const MORE_TO_COME: i32 = 0;
/// How long the last bytes of a closed connection may wait for a slow reader.
const LAST_BYTES_PATIENCE: Duration = Duration::from_mins(1);

/// The shared part of a [`Socket`].
#[derive(Debug)]
pub struct Wire {
    pub(super) tcp: TcpStream,
    pub(super) wide: AtomicBool,
    /// Some of its bytes are in the outbox.
    has_posted: AtomicBool,
    /// Bytes from the outbox or a shortcut that the kernel had no room for. They go before any other.
    backlog: Mutex<Vec<u8>>,
    has_backlog: AtomicBool,
    has_failed: AtomicBool,
    books: OnceLock<Box<Mutex<Books>>>,
}

impl Wire {
    /// Whether the buffers that read from it have grown large.
    pub fn is_wide(&self) -> bool {
        self.wide.load(Relaxed)
    }

    /// Asks the kernel, which can know of a close that the event loop has not yet seen.
    pub fn is_silent(&self) -> bool {
        SockRef::from(&self.tcp)
            .peek(&mut [MaybeUninit::uninit()])
            .is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }

    /// Resolves when the other side has closed, even with bytes still unread.
    pub(super) async fn closed(&self) {
        // Nothing registers for priority data, so this interest is met only by the close that it implies.
        #[cfg(target_os = "linux")]
        let _ = self.tcp.ready(Interest::PRIORITY).await;
        #[cfg(not(target_os = "linux"))]
        std::future::pending::<()>().await;
    }

    pub(super) fn books(&self) -> &Mutex<Books> {
        self.books.get_or_init(Box::default)
    }

    /// Whether a shortcut answers its reads.
    pub(super) fn is_diverted(&self) -> bool {
        self.books.get().is_some_and(|books| books.lock().is_diverted())
    }

    /// Resolves once the kernel has all that was written before.
    pub(super) async fn caught_up(&self) -> io::Result<()> {
        if self.has_posted.load(Relaxed) {
            outbox::flush();
        }
        while self.has_backlog.load(Relaxed) && !self.try_send_backlog() {
            self.tcp.writable().await?;
        }
        if self.has_failed.load(Relaxed) { Err(io::ErrorKind::BrokenPipe.into()) } else { Ok(()) }
    }

    /// For a wire that has just [`Self::caught_up`].
    pub(super) fn leave_for_next_write(&self, bytes: Vec<u8>) {
        *self.backlog.lock() = bytes;
        self.has_backlog.store(true, Relaxed);
    }

    pub(super) fn send_posted(self: Arc<Self>, bytes: &[u8]) {
        self.has_posted.store(false, Relaxed);
        let had_backlog = self.has_backlog.load(Relaxed);
        // If only the close is left to come, it can share a packet with these bytes.
        let flags = if Arc::strong_count(&self) == 1 { MORE_TO_COME } else { 0 };
        let sent = match (!had_backlog)
            .then(|| self.tcp.try_io(Interest::WRITABLE, || SockRef::from(&self.tcp).send_with_flags(bytes, flags)))
        {
            Some(Ok(sent)) => sent,
            Some(Err(error)) if error.kind() != io::ErrorKind::WouldBlock => {
                return self.has_failed.store(true, Relaxed);
            }
            _ => 0,
        };
        if sent < bytes.len() {
            self.backlog.lock().extend_from_slice(&bytes[sent..]);
            self.has_backlog.store(true, Relaxed);
            if !had_backlog {
                tokio::spawn(self.send_backlog());
            }
        }
    }

    /// The socket's owner believes these bytes sent, and may never write again.
    async fn send_backlog(self: Arc<Self>) {
        while !self.try_send_backlog() {
            match tokio::time::timeout(LAST_BYTES_PATIENCE, self.tcp.writable()).await {
                Ok(Ok(())) => {}
                Err(_) if Arc::strong_count(&self) > 1 => {}
                _ => return self.reset_on_close(),
            }
        }
    }

    /// Whether none is left.
    fn try_send_backlog(&self) -> bool {
        let mut backlog = self.backlog.lock();
        while !backlog.is_empty() {
            match self.tcp.try_write(&backlog) {
                Ok(sent) => drop(backlog.drain(..sent)),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return false,
                Err(_) => {
                    self.has_failed.store(true, Relaxed);
                    break;
                }
            }
        }
        *backlog = Vec::new();
        self.has_backlog.store(false, Relaxed);
        true
    }

    /// Makes the close a reset, for a client that would take a clean close for the end of the body.
    pub(super) fn reset_on_close(&self) {
        let _ = SockRef::from(&self.tcp).set_linger(Some(Duration::ZERO));
    }
}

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
        let no = || AtomicBool::new(false);
        let wire = Wire {
            tcp,
            wide: no(),
            has_posted: no(),
            backlog: Mutex::default(),
            has_backlog: no(),
            has_failed: no(),
            books: OnceLock::new(),
        };
        Self {
            wire: Arc::new(wire),
            is_backend: false,
            was_bulk: false,
            reader: Waker::noop().clone(),
            is_awaited: false,
        }
    }

    pub fn to_backend(tcp: TcpStream) -> io::Result<Self> {
        tune(&SockRef::from(&tcp))?;
        Ok(Self { is_backend: true, ..Self::from_client(tcp) })
    }

    pub fn wire(&self) -> &Arc<Wire> {
        &self.wire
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
        while self.wire.has_backlog.load(Relaxed) && !self.wire.try_send_backlog() {
            ready!(self.wire.tcp.poll_write_ready(cx))?;
        }
        Poll::Ready(Ok(()))
    }

    /// Ready once the kernel has all that was written before.
    fn poll_caught_up(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.wire.has_posted.load(Relaxed) {
            outbox::flush();
        }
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
