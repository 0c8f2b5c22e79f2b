//! The part of a socket that others can look at while a library owns its reads and writes.

use std::io;
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Context;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use socket2::SockRef;
use tokio::net::TcpStream;

use super::buffers::{Buffer, Direction};
use crate::net::memory::{Capacity, Memory};

#[derive(Debug)]
pub struct SharedSocket {
    pub(super) tcp: TcpStream,
    pub(super) memory: Memory,
    pub(super) state: Mutex<State>,
    pub(super) has_large_buffers: AtomicBool,
    is_aborted: AtomicBool,
}

#[derive(Debug)]
pub(super) struct State {
    pub(super) receive: Buffer,
    pub(super) send: Buffer,
    pub(super) write_timeout: Duration,
}

impl SharedSocket {
    pub(super) fn new(tcp: TcpStream, capacity: &Capacity, has_fixed_receive_buffer: bool) -> Self {
        let memory = capacity.memory;
        let state = State {
            receive: Buffer::new(Direction::Receive, memory, has_fixed_receive_buffer),
            send: Buffer::new(Direction::Send, memory, false),
            write_timeout: capacity.stall_timeout,
        };
        let (has_large_buffers, is_aborted) = Default::default();
        Self { tcp, memory, state: Mutex::new(state), has_large_buffers, is_aborted }
    }

    /// Whether the buffers that it is read into have grown large.
    pub fn has_large_buffers(&self) -> bool {
        self.has_large_buffers.load(Relaxed)
    }

    /// Whether the peer has neither sent nor closed. The kernel can know of a close before the event loop does.
    pub fn is_silent(&self) -> bool {
        let peeked = SockRef::from(&self.tcp).peek(&mut [MaybeUninit::uninit()]);
        peeked.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }

    /// Whether bytes or a close have arrived. If not, the task is woken when they do.
    pub fn poll_readable(&self, cx: &mut Context<'_>) -> bool {
        self.tcp.poll_read_ready(cx).is_ready()
    }

    /// Resolves when the peer has closed, even if some of its bytes are still unread.
    pub async fn closed(&self) {
        // Nothing registers for priority data, so only a close satisfies this interest.
        #[cfg(target_os = "linux")]
        let _ = self.tcp.ready(tokio::io::Interest::PRIORITY).await;
        #[cfg(not(target_os = "linux"))]
        std::future::pending::<()>().await;
    }

    /// Resolves when the peer has sent a reset, or has stopped answering keep-alive probes.
    pub async fn failed(&self) {
        let _ = self.tcp.ready(tokio::io::Interest::ERROR).await;
    }

    /// Says that the next write is a message of its own, and no part of a bulk transfer.
    pub fn note_small_write(&self) {
        self.state.lock().send.begin_message();
    }

    /// Says that a new message begins, so that many small ones are not taken for a bulk transfer.
    pub fn begin_message(&self) {
        let state = &mut *self.state.lock();
        state.receive.begin_message();
        state.send.begin_message();
    }

    /// Says that all that has arrived has been read, by a reader that never stops reading.
    pub fn note_drained(&self) {
        self.state.lock().receive.begin_message();
    }

    /// Says that bytes are waiting which will not be read for now, so that the buffer may fill up.
    pub fn note_unread(&self) {
        let receive = &mut self.state.lock().receive;
        if !receive.is_charged() {
            receive.settle(&SockRef::from(&self.tcp), self.memory);
        }
    }

    pub fn receive_buffer_size(&self) -> usize {
        SockRef::from(&self.tcp).recv_buffer_size().unwrap_or_default()
    }

    /// Sets how long a write may make no progress. Zero is no limit.
    pub fn set_write_timeout(&self, timeout: Duration) {
        self.state.lock().write_timeout = timeout;
    }

    /// Makes the close a reset, which discards what is unsent and cannot be taken for the end of a body.
    pub fn reset_on_close(&self) {
        self.is_aborted.store(true, Relaxed);
        let _ = SockRef::from(&self.tcp).set_linger(Some(Duration::ZERO));
    }

    /// Makes reads fail and wakes whoever waits for the socket, from any thread. The peer gets a reset.
    pub fn abort(&self) {
        self.reset_on_close();
        // Shutting down the sending side would send an orderly FIN. This side alone wakes the owner just as well.
        let _ = SockRef::from(&self.tcp).shutdown(Shutdown::Read);
    }

    pub(super) fn check_not_aborted(&self) -> io::Result<()> {
        if self.is_aborted.load(Relaxed) { Err(io::ErrorKind::ConnectionAborted.into()) } else { Ok(()) }
    }

    /// Asks the kernel, whatever the event loop has last seen. A failed socket counts as writable.
    pub(super) fn is_writable(&self) -> bool {
        !matches!(poll(&mut [PollFd::new(&self.tcp, PollFlags::OUT)], Some(&Timespec::default())), Ok(0))
    }
}
