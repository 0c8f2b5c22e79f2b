//! A TCP socket that one task reads and writes while another keeps an eye on it.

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

/// The shared part of a [`Socket`].
#[derive(Debug)]
pub struct Wire {
    pub(super) tcp: TcpStream,
    pub(super) wide: AtomicBool,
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

    /// Makes the close a reset, for a client that would take a clean close for the end of the body.
    pub(super) fn reset_on_close(&self) {
        let _ = SockRef::from(&self.tcp).set_linger(Some(Duration::ZERO));
    }
}

#[derive(Debug)]
pub struct Socket {
    wire: Arc<Wire>,
    is_backend: bool,
}

impl Socket {
    pub(super) fn from_client(tcp: TcpStream) -> Self {
        Self { wire: Arc::new(Wire { tcp, wide: AtomicBool::new(false) }), is_backend: false }
    }

    pub fn to_backend(tcp: TcpStream) -> io::Result<Self> {
        tune(&SockRef::from(&tcp))?;
        Ok(Self { is_backend: true, ..Self::from_client(tcp) })
    }

    pub fn wire(&self) -> &Arc<Wire> {
        &self.wire
    }

    fn poll_send(
        &self,
        cx: &mut Context<'_>,
        length: usize,
        send: impl Fn(&TcpStream) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        loop {
            match send(&self.wire.tcp) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => ready!(self.wire.tcp.poll_write_ready(cx))?,
                // A backend may answer and close before it has read the upload. The answer is still there
                // to read, and if there is none the read reports the failure.
                Err(_) if self.is_backend => return Poll::Ready(Ok(length)),
                result => return Poll::Ready(result),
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
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let tcp = &self.wire.tcp;
        loop {
            ready!(tcp.poll_read_ready(cx))?;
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
        self.poll_send(cx, buf.len(), |tcp| tcp.try_write(buf))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if let [only] = bufs {
            return self.poll_write(cx, only);
        }
        self.poll_send(cx, bufs.iter().map(|buf| buf.len()).sum(), |tcp| tcp.try_write_vectored(bufs))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(SockRef::from(&self.wire.tcp).shutdown(Shutdown::Write))
    }
}
