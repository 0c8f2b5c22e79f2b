//! The sending side of a socket.

use std::io::{self, IoSlice};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use rustix::net::SendFlags;
use socket2::SockRef;
use tokio::io::Interest;

use super::options::limit_unsent;
use super::shared_tcp::SharedTcp;
use super::{SharedSocket, StallTimer};

/// Any peer's first window takes this much, so it leaves the kernel at once.
const SURELY_SENT: usize = 4096;

#[derive(Debug)]
pub(super) struct Writer {
    pub(super) shared: Arc<SharedTcp>,
    stall: StallTimer,
    /// The bytes written since the kernel was last known to have sent everything.
    written: usize,
    /// The socket now counts as writable only when the kernel has sent everything.
    is_emptying: bool,
}

impl Writer {
    pub(super) fn new(shared: Arc<SharedTcp>) -> Self {
        Self { shared, stall: StallTimer::default(), written: 0, is_emptying: false }
    }

    /// A copy that can go on waiting for the socket to empty after this one is dropped.
    pub(super) fn successor(&self) -> Self {
        Self { shared: Arc::clone(&self.shared), stall: StallTimer::default(), ..*self }
    }

    pub(super) fn poll_send(&mut self, cx: &mut Context<'_>, bufs: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        self.poll_with(cx, |socket, is_smallest| {
            // Whatever the limits are, the kernel appends to its last packet until that has 64 KiB. This flag stops it.
            socket.send_vectored_with_flags(bufs, if is_smallest { SendFlags::EOR.bits().cast_signed() } else { 0 })
        })
    }

    /// Calls `write` until it takes some bytes. It is told whether the send buffer is at its smallest.
    pub(super) fn poll_with(
        &mut self,
        cx: &mut Context<'_>,
        mut write: impl FnMut(&SockRef<'_>, bool) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        loop {
            let shared = &self.shared;
            shared.check_not_aborted()?;
            let (socket, mut state) = (SockRef::from(&shared.tcp), shared.state.lock());
            match shared.tcp.try_io(Interest::WRITABLE, || write(&socket, state.send.is_smallest())) {
                Ok(written) => {
                    state.send.note(written, &socket, shared.memory);
                    self.stall.note_progress();
                    self.written = self.written.saturating_add(written);
                    return Poll::Ready(Ok(written));
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => drop(state),
                Err(error) => return Poll::Ready(Err(error)),
            }
            ready!(self.poll_writable(cx))?;
        }
    }

    /// Waits for room to write, for as long as the peer makes some progress.
    fn poll_writable(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let shared = &self.shared;
        if shared.tcp.poll_write_ready(cx)?.is_ready() {
            return Poll::Ready(Ok(()));
        }
        shared.check_not_aborted()?;
        let state = &mut *shared.state.lock();
        if !state.send.is_charged() {
            state.send.settle(&SockRef::from(&shared.tcp), shared.memory);
        }
        let stalled = ready!(self.stall.poll(cx, state.write_timeout, Some(shared.memory)));
        shared.reset_on_close();
        Poll::Ready(Err(stalled.into()))
    }

    /// Resolves once the kernel has sent all that was written, and the peer has acknowledged nearly all of it.
    /// Nothing may be written afterwards.
    pub(super) fn poll_emptied(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.shared.check_not_aborted()?;
        while self.written > SURELY_SENT {
            let shared = &self.shared;
            if !std::mem::replace(&mut self.is_emptying, true) {
                limit_unsent(&SockRef::from(&shared.tcp), 1);
                SockRef::from(&shared.tcp).set_send_buffer_size(0)?;
            }
            // Changing the options has made no event, so tokio must forget what it knows and the kernel is asked.
            let _ = shared.tcp.try_io(Interest::WRITABLE, || Err::<(), _>(io::ErrorKind::WouldBlock.into()));
            if shared.is_writable() {
                self.written = 0;
            } else {
                ready!(self.poll_writable(cx))?;
            }
        }
        Poll::Ready(Ok(()))
    }
}
