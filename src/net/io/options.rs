//! Socket options.

use std::io;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};

/// The kernel takes no more from us while this much is waiting to be sent. What is in flight is not limited by it.
const UNSENT_BYTES: u32 = 32 * 1024;

/// Sets the options that every socket gets. Accepted sockets inherit them from their listener.
pub fn configure(socket: &SockRef<'_>) -> io::Result<()> {
    socket.set_tcp_nodelay(true)?;
    limit_unsent(socket, UNSENT_BYTES);
    // Keep-alive finds a peer whose node died, which would otherwise count as in flight for ever.
    let keepalive = TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(10));
    socket.set_tcp_keepalive(&keepalive.with_retries(3))
}

/// Sandboxes such as gVisor lack this option. The size of the send buffer is then the only bound.
pub(super) fn limit_unsent(socket: &SockRef<'_>, bytes: u32) {
    #[cfg(target_os = "linux")]
    let _ = socket.set_tcp_notsent_lowat(bytes);
    #[cfg(not(target_os = "linux"))]
    let _ = (socket, bytes);
}
