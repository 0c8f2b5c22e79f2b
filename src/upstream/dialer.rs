//! Opens a TCP connection, if the route may go there.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use socket2::SockRef;
use tokio::net::TcpSocket;
use tokio::time::timeout;

use super::resolve::{ServiceAddress, resolve};
use super::{Egress, LinkTasks, Prohibited};
use crate::clock::or_never;
use crate::net::io::{Socket, prepare_backend_socket};
use crate::net::memory::Capacity;
use crate::net::tls::Connector;

/// What every outgoing connection is made with.
#[derive(Clone, Debug)]
pub struct Dialer {
    pub egress: Arc<Egress>,
    pub capacity: Capacity,
    pub tls: Connector,
    pub links: LinkTasks,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum TcpError {
    #[error(transparent)]
    Failed(#[from] io::Error),
    #[error(transparent)]
    Prohibited(#[from] Prohibited),
}

impl Dialer {
    /// `chosen_by` is the namespace of the tenant that has chosen the address, if one has. A `limit` of zero is none.
    pub(super) async fn to_address(
        &self,
        address: SocketAddr,
        chosen_by: Option<&str>,
        limit: Duration,
    ) -> Result<(Socket, SocketAddr), TcpError> {
        // The check is on the address that is dialled, so no DNS answer can get round it.
        self.egress.check(address)?;
        if let Some(namespace) = chosen_by {
            self.egress.check_guard(namespace, address.ip())?;
        }
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        let is_fixed = prepare_backend_socket(&SockRef::from(&socket), self.capacity.memory)?;
        let tcp = timeout(or_never(limit), socket.connect(address)).await.map_err(io::Error::from)??;
        Ok((Socket::to_backend(tcp, &self.capacity, is_fixed)?, address))
    }

    /// Tries a few of the name's addresses, each for up to `limit`.
    pub(super) async fn to_name(
        &self,
        name: &ServiceAddress,
        chosen_by: Option<&str>,
        limit: Duration,
    ) -> Result<(Socket, SocketAddr), TcpError> {
        let mut result = Err(io::Error::other(format!("cannot resolve {}", name.host)).into());
        for address in Box::pin(resolve(name)).await {
            result = self.to_address(address, chosen_by, limit).await;
            if result.is_ok() {
                break;
            }
        }
        result
    }
}
