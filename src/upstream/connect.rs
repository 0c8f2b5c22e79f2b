//! Opens a TCP connection to a peer, if the route may go there.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::timeout;

use super::peer::Address;
use super::resolve::resolve;
use super::{DialError, Egress};
use crate::clock::or_never;

/// Returns the connection and the address that it leads to. `limit` is for each address; zero is no limit.
pub(super) async fn connect(
    address: &Address,
    egress: &Egress,
    chosen_by: Option<&str>,
    limit: Duration,
) -> Result<(TcpStream, SocketAddr), DialError> {
    // The check is on the address that is dialled, so no DNS answer can get round it.
    let attempt = async |address: SocketAddr| -> Result<_, DialError> {
        egress.check(address)?;
        if let Some(namespace) = chosen_by {
            egress.check_guard(namespace, address.ip())?;
        }
        Ok((timeout(or_never(limit), TcpStream::connect(address)).await.map_err(io::Error::from)??, address))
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
