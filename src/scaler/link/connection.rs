//! An HTTP connection to an interceptor's admin port.

use std::{net::SocketAddr, time::Duration};

use bytes::Bytes;
use http::{Request, Response, header::HOST};
use http_body_util::Empty;
use hyper::{body::Incoming, client::conn::http1};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio_util::task::AbortOnDropHandle;

use crate::{admin::wire, net::BoxError};

/// For a dial, a whole poll, or the next bytes of a stream: three missed heartbeats.
const DEADLINE: Duration = wire::HEARTBEAT.saturating_mul(3);
const READ_BUFFER: usize = 64 * 1024;

pub async fn with_deadline<T, E: Into<BoxError>>(work: impl Future<Output = Result<T, E>>) -> Result<T, BoxError> {
    match tokio::time::timeout(DEADLINE, work).await {
        Ok(result) => result.map_err(Into::into),
        Err(_) => Err(format!("no answer within {DEADLINE:?}").into()),
    }
}

/// An HTTP/1.1 connection that closes when dropped.
pub struct Connection {
    address: SocketAddr,
    pub sender: http1::SendRequest<Empty<Bytes>>,
    _driver: AbortOnDropHandle<hyper::Result<()>>,
}

impl Connection {
    pub async fn open(address: SocketAddr) -> Result<Self, BoxError> {
        let socket = TcpStream::connect(address).await?;
        let (sender, driver) = http1::Builder::new().max_buf_size(READ_BUFFER).handshake(TokioIo::new(socket)).await?;
        Ok(Self { address, sender, _driver: AbortOnDropHandle::new(tokio::spawn(driver)) })
    }

    pub async fn get(&mut self, target: &str) -> Result<Response<Incoming>, BoxError> {
        let request = Request::get(target).header(HOST, self.address.to_string()).body(Empty::new())?;
        self.sender.ready().await?;
        Ok(self.sender.send_request(request).await?)
    }
}
