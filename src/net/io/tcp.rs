//! A TCP socket whose buffers are paid for, and whose writes cannot stall for ever.

use std::fmt::Debug;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::net::Shutdown;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::time::{Instant, Sleep, sleep};

use super::shared_tcp::SharedTcp;
use super::writer::Writer;
use super::{Pipe, SharedSocket, configure};
use crate::net::memory::Capacity;

/// A buffer that has been empty and unused for this long is no longer charged.
const QUIET_AFTER: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Tcp {
    writer: Writer,
    /// This runs while a buffer is charged.
    quiet: Option<Pin<Box<Sleep>>>,
    /// A client's place in the count of connections, which a drain waits for.
    permit: Option<Arc<dyn Send + Sync + Debug>>,
}

impl Tcp {
    pub(super) fn from_client(tcp: TcpStream, capacity: &Capacity, permit: Arc<dyn Send + Sync + Debug>) -> Self {
        let writer = Writer::new(Arc::new(SharedTcp::new(tcp, capacity, false)));
        Self { writer, quiet: None, permit: Some(permit) }
    }

    pub(super) fn to_backend(tcp: TcpStream, capacity: &Capacity, has_fixed_receive_buffer: bool) -> io::Result<Self> {
        configure(&SockRef::from(&tcp))?;
        let writer = Writer::new(Arc::new(SharedTcp::new(tcp, capacity, has_fixed_receive_buffer)));
        Ok(Self { writer, quiet: None, permit: None })
    }

    pub(super) fn shared(&self) -> &Arc<SharedTcp> {
        &self.writer.shared
    }

    pub(super) fn splice_into(&mut self, pipe: &mut Pipe) -> io::Result<usize> {
        let shared = self.shared();
        shared.check_not_aborted()?;
        let moved = match pipe.fill_from(&shared.tcp) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => 0,
            moved => moved?,
        };
        shared.state.lock().receive.note(moved, &SockRef::from(&shared.tcp), shared.memory);
        Ok(moved)
    }

    pub(super) fn poll_empty_pipe(&mut self, cx: &mut Context<'_>, pipe: &mut Pipe) -> Poll<io::Result<()>> {
        while !pipe.is_empty() {
            ready!(self.writer.poll_with(cx, |socket, _| pipe.drain_into(&**socket)))?;
        }
        Poll::Ready(Ok(()))
    }

    /// Resolves once all that was written has left the kernel. Nothing may be written afterwards.
    pub(super) fn poll_emptied(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.writer.poll_emptied(cx)
    }

    /// Ends the charges for buffers that have emptied. It is called whenever the owner has nothing left to do.
    fn release_quiet_buffers(&mut self, cx: &mut Context<'_>) {
        let (shared, state) = (&self.writer.shared, &mut *self.writer.shared.state.lock());
        while state.receive.is_charged() || state.send.is_charged() {
            let timer = self.quiet.get_or_insert_with(|| Box::pin(sleep(QUIET_AFTER)));
            if timer.as_mut().poll(cx).is_pending() {
                return;
            }
            timer.as_mut().reset(Instant::now() + QUIET_AFTER);
            if !state.receive.take_activity() && state.receive.is_charged() && shared.is_silent() {
                state.receive.release();
            }
            if !state.send.take_activity() && state.send.is_charged() && shared.is_writable() {
                state.send.release();
            }
        }
        self.quiet = None;
    }
}

impl AsyncRead for Tcp {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        loop {
            let shared = &this.writer.shared;
            let tcp = &shared.tcp;
            if tcp.poll_read_ready(cx)?.is_pending() {
                this.release_quiet_buffers(cx);
                return Poll::Pending;
            }
            shared.check_not_aborted()?;
            let read = match tcp.try_read_buf(buf) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => continue,
                read => read?,
            };
            if read > 0 && buf.remaining() > 0 {
                // A short read has emptied the socket. Telling tokio saves the read that would find that out.
                // No event can slip in between, because the event loop runs on this same thread.
                let _ = tcp.try_io(Interest::READABLE, || Err::<(), _>(io::ErrorKind::WouldBlock.into()));
            }
            shared.state.lock().receive.note(read, &SockRef::from(tcp), shared.memory);
            return Poll::Ready(Ok(()));
        }
    }
}

impl AsyncWrite for Tcp {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.writer.poll_send(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.release_quiet_buffers(cx);
        Poll::Ready(Ok(()))
    }

    /// A socket that has been shut down always counts as writable, so it must be emptied first.
    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.writer.poll_emptied(cx))?;
        Poll::Ready(SockRef::from(&self.shared().tcp).shutdown(Shutdown::Write))
    }
}

/// After a close, the kernel would go on sending by itself. Those bytes would be in no budget, and would be lost if
/// the pod ended. So a socket with bytes left is kept open by a task of its own.
impl Drop for Tcp {
    fn drop(&mut self) {
        if self.writer.poll_emptied(&mut Context::from_waker(Waker::noop())).is_ready() {
            return;
        }
        let Some((permit, runtime)) = self.permit.take().zip(Handle::try_current().ok()) else {
            // A backend needs no more of a request that was abandoned.
            return self.shared().reset_on_close();
        };
        let mut writer = self.writer.successor();
        runtime.spawn(async move {
            let _ = poll_fn(|cx| writer.poll_emptied(cx)).await;
            drop((writer, permit));
        });
    }
}
