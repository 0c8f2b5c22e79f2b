//! The part of a TCP socket that others can look at while a library owns its reads and writes.

use std::io;
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Context;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use socket2::SockRef;
use tokio::net::TcpStream;

use super::SharedSocket;
use super::buffers::{Buffer, Direction};
use crate::net::memory::{Capacity, Memory};

#[derive(Debug)]
pub(super) struct SharedTcp {
    pub(super) tcp: TcpStream,
    pub(super) memory: Memory,
    pub(super) state: Mutex<State>,
    has_large_buffers: AtomicBool,
    is_aborted: AtomicBool,
}

#[derive(Debug)]
pub(super) struct State {
    pub(super) receive: Buffer,
    pub(super) send: Buffer,
    pub(super) write_timeout: Duration,
}

impl SharedTcp {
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

    pub(super) fn check_not_aborted(&self) -> io::Result<()> {
        if self.is_aborted.load(Relaxed) { Err(io::ErrorKind::ConnectionAborted.into()) } else { Ok(()) }
    }

    /// Asks the kernel, whatever the event loop has last seen. A failed socket counts as writable.
    pub(super) fn is_writable(&self) -> bool {
        !matches!(poll(&mut [PollFd::new(&self.tcp, PollFlags::OUT)], Some(&Timespec::default())), Ok(0))
    }
}

impl SharedSocket for SharedTcp {
    /// The kernel can know of a close before the event loop does.
    fn is_silent(&self) -> bool {
        let peeked = SockRef::from(&self.tcp).peek(&mut [MaybeUninit::uninit()]);
        peeked.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }

    fn is_tunnel(&self) -> bool {
        false
    }

    fn poll_readable(&self, cx: &mut Context<'_>) -> bool {
        self.tcp.poll_read_ready(cx).is_ready()
    }

    fn closed(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            // Nothing registers for priority data, so only a close satisfies this interest.
            #[cfg(target_os = "linux")]
            let _ = self.tcp.ready(tokio::io::Interest::PRIORITY).await;
            #[cfg(not(target_os = "linux"))]
            std::future::pending::<()>().await;
        })
    }

    fn failed(&self) -> BoxFuture<'_, ()> {
        Box::pin(async { drop(self.tcp.ready(tokio::io::Interest::ERROR).await) })
    }

    fn set_write_timeout(&self, timeout: Duration) {
        self.state.lock().write_timeout = timeout;
    }

    fn reset_on_close(&self) {
        self.is_aborted.store(true, Relaxed);
        let _ = SockRef::from(&self.tcp).set_linger(Some(Duration::ZERO));
    }

    fn abort(&self) {
        self.reset_on_close();
        // Shutting down the sending side would send an orderly FIN. This side alone wakes the owner just as well.
        let _ = SockRef::from(&self.tcp).shutdown(Shutdown::Read);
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

    fn note_small_write(&self) {
        self.state.lock().send.begin_message();
    }

    fn begin_message(&self) {
        let state = &mut *self.state.lock();
        state.receive.begin_message();
        state.send.begin_message();
    }

    fn note_drained(&self) {
        self.state.lock().receive.begin_message();
    }

    fn note_unread(&self) {
        let receive = &mut self.state.lock().receive;
        if !receive.is_charged() {
            receive.settle(&SockRef::from(&self.tcp), self.memory);
        }
    }

    fn receive_buffer_size(&self) -> usize {
        SockRef::from(&self.tcp).recv_buffer_size().unwrap_or_default()
    }
}
