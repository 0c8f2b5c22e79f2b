//! Finds a request an HTTP connection to its peer: one that is open already, or a new one.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::timeout;

use super::connect::connect;
use super::connection::Protocol;
use super::transport::Security;
use super::{Connection, DialError, Lease, Pinned, Pool, Transport, http1, http2};
use crate::clock::Moment;
use crate::net::io::{Socket, Stream};
use crate::net::tls::Alpn;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

impl Pinned {
    /// The client's own connection, if it has one to this backend. The lease then moves to that connection's pod.
    pub fn reuse(&self, lease: &mut Lease, transport: &Transport<'_>) -> Option<Connection> {
        Some(Connection { protocol: Protocol::Http1(self.take(lease, transport.security())?), is_reused: true })
    }
}

impl Pool {
    /// A connection that is open already. For a request that cannot be sent twice, `must_be_open` spends a system
    /// call on making sure that the backend has not just closed it.
    pub fn reuse(&self, lease: &Lease, transport: &Transport<'_>, must_be_open: bool) -> Option<Connection> {
        let (peer, security) = (&lease.peer, transport.security());
        let stream = (transport.versions != Alpn::Http1).then(|| self.take_http2(peer, security)).flatten();
        let protocol = match stream {
            Some(stream) => Protocol::Http2(stream),
            None if transport.versions == Alpn::Http2 => return None,
            None => Protocol::Http1(self.take_http1(peer, security, must_be_open)?),
        };
        Some(Connection { protocol, is_reused: true })
    }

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
        let state = self.idle_pool(peer);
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
        let dialer = &self.options.dialer;
        let (socket, remote) = connect(&peer.address, dialer, transport.chosen_by, connect_timeout).await?;
        let memory = dialer.capacity.memory;
        let protocol = match transport {
            Transport { tls: None, versions: Alpn::Http1, .. } => Protocol::Http1(
                http1::Connection::start(Stream::plain(socket, memory), remote, Security::Plain, memory).await?,
            ),
            _ => Box::pin(timeout(HANDSHAKE_TIMEOUT, self.shake_hands(socket, remote, lease, transport)))
                .await
                .map_err(io::Error::from)??,
        };
        peer.note_connected();
        Ok(Connection { protocol, is_reused: false })
    }

    async fn shake_hands(
        self: &Arc<Self>,
        socket: Socket,
        remote: IpAddr,
        lease: &Lease,
        transport: &Transport<'_>,
    ) -> Result<Protocol, DialError> {
        let memory = self.options.dialer.capacity.memory;
        let (stream, is_http2) = match transport.tls {
            None => (Stream::plain(socket, memory), true),
            Some((name, custom)) => {
                let tls = self.options.dialer.tls.connect(name, transport.versions, custom, socket).await.map_err(
                    |error| match error.kind() {
                        io::ErrorKind::UnexpectedEof
                        | io::ErrorKind::ConnectionReset
                        | io::ErrorKind::ConnectionAborted => DialError::Refused(error),
                        _ => DialError::Tls(error),
                    },
                )?;
                let is_http2 = transport.versions == Alpn::Http2 || tls.get_ref().1.alpn_protocol() == Some(b"h2");
                if transport.versions == Alpn::Either {
                    self.idle_pool(&lease.peer).chose_http1.store(!is_http2, Relaxed);
                }
                (Stream::tls(tls, memory), is_http2)
            }
        };
        if !is_http2 {
            return Ok(Protocol::Http1(http1::Connection::start(stream, remote, transport.security(), memory).await?));
        }
        let mut connection = http2::Connection::start(stream, remote, transport.security(), memory).await?;
        let stream = connection.stream().ok_or_else(|| io::Error::other("the backend allows no streams"))?;
        self.keep_http2(&lease.peer, connection);
        Ok(Protocol::Http2(stream))
    }
}
