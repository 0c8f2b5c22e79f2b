//! Opens a connection to a peer.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::timeout;

use super::connection::Protocol;
use super::peer::{Address, Lease};
use super::resolve::resolve;
use super::{Connection, Pool, http1, http2};
use crate::counts::Moment;
use crate::net::tls::{Alpn, BackendTls};
use crate::net::{Socket, Stream};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// How a request must travel.
#[derive(Clone, Copy, Debug)]
pub struct Transport<'a> {
    /// The name to verify, and the route's own settings. `None` is plain.
    pub tls: Option<(&'a str, Option<&'a BackendTls>)>,
    /// `Either` needs TLS, whose handshake then decides.
    pub versions: Alpn,
}

/// What a pooled connection must share with a request besides its peer, which fixes the name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Security {
    Plain,
    Tls,
    CustomTls(u64),
}

impl Transport<'_> {
    pub(super) fn security(&self) -> Security {
        match self.tls {
            None => Security::Plain,
            Some((_, None)) => Security::Tls,
            Some((_, Some(custom))) => Security::CustomTls(custom.id()),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum DialError {
    /// Worth trying again, here or elsewhere.
    #[error(transparent)]
    Refused(#[from] io::Error),
    /// The peer is no longer an endpoint.
    #[error("the pod is gone")]
    Gone,
    #[error("TLS: {0}")]
    Tls(io::Error),
    #[error("HTTP/2: {0}")]
    NotHttp2(h2::Error),
}

impl Pool {
    /// A new connection, or a stream on the HTTP/2 connection that another request has just made.
    pub async fn dial(
        self: &Arc<Self>,
        lease: &Lease,
        transport: &Transport<'_>,
        connect_timeout: Duration,
    ) -> Result<Connection, DialError> {
        if !lease.await_redial().await {
            return Err(DialError::Gone);
        }
        let (peer, began) = (&lease.peer, Moment::now());
        let state = self.shelf(peer);
        let mut _only_dialler = None;
        if transport.versions == Alpn::Http2 || (transport.versions == Alpn::Either && !state.chose_http1.load(Relaxed))
        {
            let turn = state.dialling.lock().await;
            if let Some(connection) = self.reuse(lease, &Transport { versions: Alpn::Http2, ..*transport }, false) {
                return Ok(connection);
            } else if peer.is_failing() && peer.since() >= began {
                return Err(io::Error::from(io::ErrorKind::ConnectionRefused).into());
            }
            _only_dialler =
                Some(turn).filter(|_| transport.versions == Alpn::Http2 || !state.chose_http1.load(Relaxed));
        }
        let socket = Socket::to_backend(connect(&peer.address, connect_timeout).await?)?;
        let protocol = match transport {
            Transport { tls: None, versions: Alpn::Http1 } => Protocol::Http1(
                http1::Connection::start(
                    Stream::plain(socket, self.options.memory),
                    Security::Plain,
                    self.options.memory,
                )
                .await?,
            ),
            _ => Box::pin(timeout(HANDSHAKE_TIMEOUT, self.shake_hands(socket, lease, transport)))
                .await
                .map_err(io::Error::from)??,
        };
        peer.note_connected();
        Ok(Connection { protocol, is_reused: false })
    }

    async fn shake_hands(
        self: &Arc<Self>,
        socket: Socket,
        lease: &Lease,
        transport: &Transport<'_>,
    ) -> Result<Protocol, DialError> {
        let memory = self.options.memory;
        let (stream, is_http2) = match transport.tls {
            None => (Stream::plain(socket, memory), true),
            Some((name, custom)) => {
                let tls =
                    self.options.tls.connect(name, transport.versions, custom, socket).await.map_err(|error| {
                        match error.kind() {
                            io::ErrorKind::UnexpectedEof
                            | io::ErrorKind::ConnectionReset
                            | io::ErrorKind::ConnectionAborted => DialError::Refused(error),
                            _ => DialError::Tls(error),
                        }
                    })?;
                let is_http2 = transport.versions == Alpn::Http2 || tls.get_ref().1.alpn_protocol() == Some(b"h2");
                if transport.versions == Alpn::Either {
                    self.shelf(&lease.peer).chose_http1.store(!is_http2, Relaxed);
                }
                (Stream::tls(tls, memory), is_http2)
            }
        };
        if !is_http2 {
            return Ok(Protocol::Http1(http1::Connection::start(stream, transport.security(), memory).await?));
        }
        let mut connection = http2::Connection::start(stream, transport.security(), memory).await?;
        let stream = connection.stream().ok_or_else(|| io::Error::other("the backend allows no streams"))?;
        self.keep_http2(&lease.peer, connection);
        Ok(Protocol::Http2(stream))
    }
}

async fn connect(address: &Address, limit: Duration) -> io::Result<TcpStream> {
    let attempt = async |address: SocketAddr| match limit {
        Duration::ZERO => TcpStream::connect(address).await,
        limit => timeout(limit, TcpStream::connect(address)).await?,
    };
    match address {
        Address::Pod(address) => attempt(*address).await,
        Address::Service(service) => {
            let mut result = Err(io::Error::other(format!("cannot resolve {}", service.host)));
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
