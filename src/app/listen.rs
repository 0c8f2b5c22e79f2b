//! Opens the roles' ports.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};

use socket2::{Domain, Socket, Type};

use super::Result;

/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;

/// Opens a non-blocking listener and logs its address. Without `ip` it is on all interfaces.
pub fn bind(listener: &'static str, ip: Option<IpAddr>, port: u16) -> Result<TcpListener> {
    let on = |ip: IpAddr| listen(SocketAddr::new(ip, port));
    let bound = match ip {
        Some(ip) => on(ip),
        // The node may have no IPv6.
        None => on(Ipv6Addr::UNSPECIFIED.into()).or_else(|error| match error.kind() {
            io::ErrorKind::AddrInUse => Err(error),
            _ => on(Ipv4Addr::UNSPECIFIED.into()),
        }),
    };
    let bound = bound.map_err(|error| {
        let place = ip.map(|ip| format!(" of {ip}")).unwrap_or_default();
        format!("cannot open the {listener} listener on port {port}{place}: {error}")
    })?;
    let address = bound.local_addr()?;
    tracing::info!(listener, %address, "listening");
    Ok(bound)
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}
