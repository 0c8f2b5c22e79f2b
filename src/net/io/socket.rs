//! A TCP socket.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;

/// Sets the options that every socket gets. Accepted sockets inherit them from their listener.
pub fn configure(socket: &SockRef<'_>) -> io::Result<()> {
    socket.set_tcp_nodelay(true)?;
    // Keep-alive finds a peer whose node died, which would otherwise count as in flight for ever.
    let keepalive = TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(10));
    socket.set_tcp_keepalive(&keepalive.with_retries(3))
}

/// What can be asked of a socket while a library owns its reads and writes.
#[derive(Debug)]
pub struct SharedSocket {
    tcp: TcpStream,
    pub(super) has_large_buffers: AtomicBool,
}

impl SharedSocket {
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
        let _ = self.tcp.ready(Interest::PRIORITY).await;
        #[cfg(not(target_os = "linux"))]
        std::future::pending::<()>().await;
    }

    /// Makes the close a reset, for a peer that would take an orderly close for the end of a body.
    pub fn reset_on_close(&self) {
        let _ = SockRef::from(&self.tcp).set_linger(Some(Duration::ZERO));
    }
}

/// The owner's side of a socket. It must stay on the worker whose event loop it is registered with.
#[derive(Debug)]
pub struct Socket {
    shared: Arc<SharedSocket>,
    /// A backend may answer and close before it has read the upload. A failed write must not hide that answer,
    /// so writes report no error until all that the backend sent has been read.
    hides_write_errors: bool,
}

impl Socket {
    pub fn from_client(tcp: TcpStream) -> Self {
        let shared = Arc::new(SharedSocket { tcp, has_large_buffers: AtomicBool::new(false) });
        Self { shared, hides_write_errors: false }
    }

    pub fn to_backend(tcp: TcpStream) -> io::Result<Self> {
        configure(&SockRef::from(&tcp))?;
        Ok(Self { hides_write_errors: true, ..Self::from_client(tcp) })
    }

    pub fn shared(&self) -> &Arc<SharedSocket> {
        &self.shared
    }
}

impl AsyncRead for Socket {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        let tcp = &this.shared.tcp;
        loop {
            ready!(tcp.poll_read_ready(cx))?;
            match tcp.try_read_buf(buf) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => continue,
                Err(error) => return Poll::Ready(Err(error)),
                Ok(0) => this.hides_write_errors = false,
                // A short read has emptied the socket. Telling tokio saves the read that would find that out.
                // No event can slip in between, because the event loop runs on this same thread.
                Ok(_) if buf.remaining() > 0 => {
                    let _ = tcp.try_io(Interest::READABLE, || Err::<(), _>(io::ErrorKind::WouldBlock.into()));
                }
                Ok(_) => {}
            }
            return Poll::Ready(Ok(()));
        }
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let tcp = &self.shared.tcp;
        loop {
            match tcp.try_io(Interest::WRITABLE, || SockRef::from(tcp).send_vectored(bufs)) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => ready!(tcp.poll_write_ready(cx))?,
                Err(_) if self.hides_write_errors => return Poll::Ready(Ok(bufs.iter().map(|buf| buf.len()).sum())),
                result => return Poll::Ready(result),
            }
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(SockRef::from(&self.shared.tcp).shutdown(Shutdown::Write))
    }
}
