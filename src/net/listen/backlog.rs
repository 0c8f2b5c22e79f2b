//! The connections that the kernel has accepted on a listening socket.

use std::future::poll_fn;
use std::io;
use std::net::{self, IpAddr, Ipv4Addr};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use socket2::{SockRef, Socket};
use tokio::io::Interest;
use tokio::net::TcpStream;

/// tokio's listener learns that the queue is empty only from a failed accept, which on Linux costs as much as one
/// that succeeds. So the listening socket is wrapped in tokio's stream type, which can be told that it is not ready.
pub(super) struct Backlog(TcpStream);

impl Backlog {
    /// Must be called on the worker that is to accept.
    pub(super) fn of(listener: net::TcpListener) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        TcpStream::from_std(Socket::from(listener).into()).map(Self)
    }

    /// Cancel safe. The connection belongs to no event loop yet.
    pub(super) async fn next(&self) -> io::Result<(net::TcpStream, IpAddr)> {
        loop {
            poll_fn(|cx| self.0.poll_read_ready(cx)).await?;
            match self.0.try_io(Interest::READABLE, || self.take()) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                accepted => {
                    let _ = self.0.try_io(Interest::READABLE, || self.expect_more());
                    return accepted;
                }
            }
        }
    }

    /// Accepts without waiting, whether or not the event loop has seen the connection.
    pub(super) fn take(&self) -> io::Result<(net::TcpStream, IpAddr)> {
        let listener = SockRef::from(&self.0);
        #[cfg(target_os = "linux")]
        let (socket, address) = {
            use rustix::net::SocketFlags;
            listener.accept4((SocketFlags::NONBLOCK | SocketFlags::CLOEXEC).bits().cast_signed())?
        };
        #[cfg(not(target_os = "linux"))]
        let (socket, address) = listener.accept().and_then(|new| new.0.set_nonblocking(true).map(|()| new))?;
        let address = address.as_socket().map_or(Ipv4Addr::UNSPECIFIED.into(), |address| address.ip());
        Ok((socket.into(), address.to_canonical()))
    }

    fn expect_more(&self) -> io::Result<()> {
        match poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&Timespec::default())) {
            Ok(0) => Err(io::ErrorKind::WouldBlock.into()),
            _ => Ok(()),
        }
    }
}
