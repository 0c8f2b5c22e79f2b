//! One HTTP/2 connection to a peer port.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use h2::SendStream;
use h2::client::SendRequest;
use http::{HeaderMap, Method, Request, StatusCode};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::io::AsyncBufReadExt;
use tokio::time::timeout;

use super::{Reason, RemoteFailure};
use crate::net::h2::{Inbox, Inboxes, link};
use crate::net::io::Stream;
use crate::net::tls::{self, Alpn, BackendTls};
use crate::upstream::dialer::{Dialer, TcpError};
use crate::upstream::link_task::Task;
use crate::upstream::resolve::ServiceAddress;

/// For each of the peer's addresses. It leaves time for one lost packet on a long way.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// For a whole new connection, and for the answer on a stream. A peer port answers without waiting for the app.
pub(super) const TIMEOUT: Duration = Duration::from_secs(5);

/// Where a link leads, and with which certificates.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// The namespace whose tenant has chosen the address.
    pub namespace: Arc<str>,
    pub address: ServiceAddress,
    pub tls: BackendTls,
}

/// The link holds one reference and each stream another. Once all are dropped, the connection closes.
#[derive(Debug)]
pub(super) struct Connection {
    sender: Mutex<SendRequest<Bytes>>,
    inboxes: Arc<Inboxes>,
    pub(super) address: IpAddr,
    /// When the peer's certificate expires, in Unix seconds.
    not_after: i64,
    is_retired: Arc<AtomicBool>,
}

pub(super) struct Answer {
    pub(super) status: StatusCode,
    pub(super) inbox: Inbox,
    pub(super) stream: SendStream<Bytes>,
}

impl Connection {
    pub(super) async fn dial(target: &Target, dialer: &Dialer) -> Result<Self, RemoteFailure> {
        let expiry = target.tls.client().and_then(|own| Timestamp::from_second(own.not_after()).ok());
        if let Some(expiry) = expiry.filter(|expiry| *expiry < Timestamp::now()) {
            return Err(Reason::CertificateExpired.because(format!("the Secret's tls.crt expired at {expiry}")));
        }
        timeout(TIMEOUT, Self::shake_hands(target, dialer)).await.unwrap_or_else(|_| Err(no_answer()))
    }

    async fn shake_hands(Target { namespace, address, tls }: &Target, dialer: &Dialer) -> Result<Self, RemoteFailure> {
        let (socket, dialled) = match dialer.to_name(address, Some(namespace), CONNECT_TIMEOUT).await {
            Ok(connected) => connected,
            Err(TcpError::Prohibited(why)) => return Err(prohibited(why)),
            Err(TcpError::Failed(error)) => {
                return Err(Reason::Unreachable.because(format!("cannot connect to the peer: {error}")));
            }
        };
        let connected = dialer.tls.connect(&address.host, Alpn::Http2, Some(tls), socket).await;
        let mut stream = connected.map_err(|error| RemoteFailure::of_handshake(&error))?;
        if stream.get_ref().1.alpn_protocol() != Some(b"h2") {
            return Err(RemoteFailure::not_a_peer());
        }
        // In TLS 1.3 a refusal of our certificate comes after the handshake, in place of the peer's settings. If we
        // wrote first, the peer's close would become a reset, which can destroy that alert.
        stream.fill_buf().await.map_err(|error| RemoteFailure::of_handshake(&error))?;
        let not_after = tls::expiry(stream.get_ref().1.peer_certificates().unwrap_or_default());

        let memory = dialer.capacity.memory;
        let (inboxes, is_retired) = (Inboxes::new(memory), Arc::default());
        let task = Task {
            stream: Stream::link(stream, memory),
            address: dialled,
            memory,
            inboxes: Arc::clone(&inboxes),
            is_retired: Arc::clone(&is_retired),
        };
        let sender = Mutex::new(dialer.links.spawn(task).await.ok_or_else(broke)?);
        Ok(Self { sender, inboxes, address: dialled.ip(), not_after, is_retired })
    }

    /// False after a GOAWAY, an error, a missed or late answer or the end of the peer's certificate. Open streams go on.
    pub(super) fn is_open(&self) -> bool {
        !self.is_retired.load(Relaxed)
            && !matches!(self.sender.lock().poll_ready(&mut Context::from_waker(Waker::noop())), Poll::Ready(Err(_)))
            && Timestamp::now().as_second() <= self.not_after
    }

    pub(super) fn streams(self: &Arc<Self>) -> usize {
        Arc::strong_count(self) - 1
    }

    /// The answer's status is 200 or 404. After anything else, the next request should try another of the peer's replicas.
    pub(super) async fn ask(&self, request: Request<()>) -> Result<Answer, RemoteFailure> {
        let answered = timeout(TIMEOUT, self.exchange(request)).await.unwrap_or_else(|_| Err(no_answer()));
        answered.inspect_err(|_| self.is_retired.store(true, Relaxed))
    }

    async fn exchange(&self, request: Request<()>) -> Result<Answer, RemoteFailure> {
        let (mut sender, has_no_body) = (self.sender.lock().clone(), request.method() != Method::CONNECT);
        let (response, stream) = sender.send_request(request, has_no_body).map_err(|_| broke())?;
        let (head, body) = response.await.map_err(|_| broke())?.into_parts();
        match head.status {
            _ if !head.headers.contains_key(link::MARK) => Err(RemoteFailure::not_a_peer()),
            status @ (StatusCode::OK | StatusCode::NOT_FOUND) => {
                Ok(Answer { status, inbox: self.inboxes.open(body, &HeaderMap::new()), stream })
            }
            status => Err(Reason::Unreachable.because(format!("the peer answers {status}"))),
        }
    }
}

pub(super) fn prohibited(why: crate::upstream::Prohibited) -> RemoteFailure {
    Reason::AddressProhibited.because(format!("the peer's address is {}", why.place()))
}

pub(super) fn no_answer() -> RemoteFailure {
    Reason::Unreachable.because(format!("the peer did not answer within {TIMEOUT:?}"))
}

fn broke() -> RemoteFailure {
    Reason::Unreachable.because("the connection to the peer closed before its answer")
}
