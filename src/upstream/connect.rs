//! Opens a connection to a peer, whatever kind of address it has.

use std::net::IpAddr;
use std::time::Duration;

use super::peer::Address;
use super::{Backend, DialError, Dialer, Lease};
use crate::net::io::Socket;

impl Backend {
    /// A connection of its own to the peer of one of this backend's leases, for a protocol that wakegate does not read.
    pub async fn connect(&self, lease: &Lease, dialer: &Dialer, limit: Duration) -> Result<Socket, DialError> {
        let is_foreign = self.outline().is_foreign;
        if is_foreign {
            self.check_endpoints(&dialer.egress)?;
        }
        if !lease.await_redial().await {
            return Err(DialError::Gone);
        }
        let (socket, _) = connect(&lease.peer.address, dialer, is_foreign.then(|| self.namespace()), limit).await?;
        lease.peer.note_connected();
        Ok(socket)
    }
}

/// Returns the connection and the address that was dialled for it. `limit` is for each address; zero is no limit.
pub(super) async fn connect(
    address: &Address,
    dialer: &Dialer,
    chosen_by: Option<&str>,
    limit: Duration,
) -> Result<(Socket, IpAddr), DialError> {
    let (socket, dialled) = match address {
        Address::Pod(address) => dialer.to_address(*address, chosen_by, limit).await?,
        Address::Service(name) => dialer.to_name(name, chosen_by, limit).await?,
        Address::Remote(port) => return Ok(Box::pin(port.remote.open(port.number, dialer)).await?),
    };
    Ok((socket, dialled.ip()))
}
