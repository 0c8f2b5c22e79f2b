//! The part of a socket that is shared: with whoever keeps an eye on it, the outbox, and shortcuts.

use std::io;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::net::SendFlags;
use socket2::SockRef;
use tokio::net::TcpStream;

use super::shortcut::Books;
use super::{Memory, Reservation, outbox};

#[cfg(target_os = "linux")]
const MORE_TO_COME: SendFlags = SendFlags::MORE;
#[cfg(not(target_os = "linux"))]
const MORE_TO_COME: SendFlags = SendFlags::empty();
/// How long the last bytes of a closed connection may wait for a slow reader.
const LAST_BYTES_PATIENCE: Duration = Duration::from_mins(1);

#[derive(Debug, Default)]
struct Backlog {
    bytes: Vec<u8>,
    _memory: Option<Reservation>,
}

#[derive(Debug)]
pub struct Wire {
    pub(super) tcp: TcpStream,
    pub(super) wide: AtomicBool,
    /// Some of its bytes are in the outbox.
    pub(super) has_posted: AtomicBool,
    /// Bytes from the outbox or a shortcut that the kernel had no room for. They go before any other.
    backlog: Mutex<Backlog>,
    has_backlog: AtomicBool,
    pub(super) has_failed: AtomicBool,
    /// Made by its first shortcut.
    pub(super) books: OnceLock<Box<Mutex<Books>>>,
}

impl Wire {
    pub(super) fn new(tcp: TcpStream) -> Self {
        let no = || AtomicBool::new(false);
        let (backlog, books) = Default::default();
        Self { tcp, wide: no(), has_posted: no(), backlog, has_backlog: no(), has_failed: no(), books }
    }

    /// Whether the buffers that read from it have grown large.
    pub fn is_wide(&self) -> bool {
        self.wide.load(Relaxed)
    }

    /// Asks the kernel, which can know of a close that the event loop has not yet seen.
    pub fn is_silent(&self) -> bool {
        let peeked = SockRef::from(&self.tcp).peek(&mut [MaybeUninit::uninit()]);
        peeked.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }

    /// Resolves when the other side has closed, even with bytes still unread.
    pub(super) async fn closed(&self) {
        // Nothing registers for priority data, so this interest is met only by the close that it implies.
        #[cfg(target_os = "linux")]
        let _ = self.tcp.ready(tokio::io::Interest::PRIORITY).await;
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

    /// Sends what it has in the outbox, for a write that must not overtake that.
    pub(super) fn flush_posted(&self) {
        if self.has_posted.load(Relaxed) {
            outbox::flush();
        }
    }

    /// Resolves once the kernel has all that was written before. It leaves the socket's one write waker to its owner.
    pub(super) async fn caught_up(&self) -> io::Result<()> {
        self.flush_posted();
        while !self.try_send_backlog() {
            self.tcp.writable().await?;
        }
        if self.has_failed.load(Relaxed) { Err(io::ErrorKind::BrokenPipe.into()) } else { Ok(()) }
    }

    /// For a wire that has just [`Self::caught_up`].
    pub(super) fn leave_for_next_write(&self, bytes: Vec<u8>, memory: Memory) {
        *self.backlog.lock() = Backlog { _memory: Some(memory.charge(bytes.len())), bytes };
        self.has_backlog.store(true, Relaxed);
    }

    pub(super) fn send_posted(self: Arc<Self>, bytes: &[u8]) {
        self.has_posted.store(false, Relaxed);
        let had_backlog = self.has_backlog.load(Relaxed);
        // If only the close is left to come, it can share a packet with these bytes.
        let flags = if Arc::strong_count(&self) == 1 { MORE_TO_COME } else { SendFlags::empty() };
        let sent = match (!had_backlog).then(|| rustix::net::send(&self.tcp, bytes, flags)) {
            Some(Ok(sent)) => sent,
            Some(Err(error)) if error != Errno::WOULDBLOCK => {
                return self.has_failed.store(true, Relaxed);
            }
            _ => 0,
        };
        if sent < bytes.len() {
            self.backlog.lock().bytes.extend_from_slice(&bytes[sent..]);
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
    pub(super) fn try_send_backlog(&self) -> bool {
        if !self.has_backlog.load(Relaxed) {
            return true;
        }
        let mut backlog = self.backlog.lock();
        while !backlog.bytes.is_empty() {
            match self.tcp.try_write(&backlog.bytes) {
                Ok(sent) => drop(backlog.bytes.drain(..sent)),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return false,
                Err(_) => {
                    self.has_failed.store(true, Relaxed);
                    break;
                }
            }
        }
        *backlog = Backlog::default();
        self.has_backlog.store(false, Relaxed);
        true
    }

    /// Makes the close a reset, for a client that would take a clean close for the end of the body.
    pub(super) fn reset_on_close(&self) {
        let _ = SockRef::from(&self.tcp).set_linger(Some(Duration::ZERO));
    }
}
