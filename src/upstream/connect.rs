//! Opens a TCP connection to a peer, if the route may go there.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use socket2::SockRef;
use tokio::net::TcpSocket;
use tokio::time::timeout;

use super::peer::Address;
use super::resolve::resolve;
use super::{Backend, DialError, Egress, Lease};
use crate::clock::or_never;
use crate::net::io::{Socket, prepare_backend_socket};
use crate::net::memory::Capacity;

impl Backend {
    /// A connection of its own to the peer of one of this backend's leases, for a protocol that wakegate does not read.
    pub async fn connect(
        &self,
        lease: &Lease,
        egress: &Egress,
        capacity: &Capacity,
        limit: Duration,
    ) -> Result<Socket, DialError> {
        let is_foreign = self.outline().is_foreign;
        if is_foreign {
            self.check_endpoints(egress)?;
        }
        if !lease.await_redial().await {
            return Err(DialError::Gone);
        }
        let (socket, _) =
            connect(&lease.peer.address, egress, capacity, is_foreign.then(|| self.namespace()), limit).await?;
        lease.peer.note_connected();
        Ok(socket)
    }
}

/// Returns the connection and the address that it leads to. `limit` is for each address; zero is no limit.
pub(super) async fn connect(
    address: &Address,
    egress: &Egress,
    capacity: &Capacity,
    chosen_by: Option<&str>,
    limit: Duration,
) -> Result<(Socket, SocketAddr), DialError> {
    // The check is on the address that is dialled, so no DNS answer can get round it.
    let attempt = async |address: SocketAddr| -> Result<_, DialError> {
        egress.check(address)?;
        if let Some(namespace) = chosen_by {
            egress.check_guard(namespace, address.ip())?;
        }
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        let is_fixed = prepare_backend_socket(&SockRef::from(&socket), capacity.memory)?;
        let tcp = timeout(or_never(limit), socket.connect(address)).await.map_err(io::Error::from)??;
        Ok((Socket::to_backend(tcp, capacity, is_fixed)?, address))
    };
    match address {
        Address::Pod(address) => attempt(*address).await,
        Address::Service(service) => {
            let mut result = Err(io::Error::other(format!("cannot resolve {}", service.host)).into());
            for address in Box::pin(resolve(service)).await {
                result = attempt(address).await;
                if result.is_ok() {
                    break;
                }
            }
            result
        }
    }
}
