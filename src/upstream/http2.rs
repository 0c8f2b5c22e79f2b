//! HTTP/2 to a backend. It uses h2 directly, since hyper hides the stream limit and which streams were refused.

use std::future::poll_fn;
use std::io;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use h2::Reason;
use h2::client::{Builder, SendRequest};
use http::header::{HOST, TRANSFER_ENCODING};
use http::request::Parts;
use http::uri::{Authority, Scheme};
use http::{Request, Response, Uri, Version};
use http_body::Body;
use tokio_util::task::AbortOnDropHandle;

use super::send::{HeaderDeadline, LazyTimer};
use super::transport::Security;
use super::upload::Upload;
use super::{DialError, Failure, RequestBody};
use crate::net;
use crate::net::h2::{Inbox, Inboxes, Reader, Side, Window};
use crate::net::head::MAX_HEAD_BYTES;
use crate::net::io::SharedSocket;
use crate::net::memory::{Memory, cost};

/// Streams on one connection, whatever the backend allows.
const MAX_STREAMS: u32 = 1024;

/// Counts as one open stream while it lives.
#[derive(Clone, Debug, Default)]
struct Slot(Arc<()>);

/// Dropping it closes the connection, once its streams have ended.
#[derive(Debug)]
pub(super) struct Connection {
    sender: SendRequest<Bytes>,
    slots: Slot,
    inboxes: Arc<Inboxes>,
    memory: Memory,
    remote: IpAddr,
    /// The socket, if it is a tunnel.
    tunnel: Option<Weak<dyn SharedSocket>>,
    pub(super) security: Security,
    pub(super) idle_sweeps: u8,
}

impl Connection {
    pub(super) async fn start(
        stream: net::io::Stream,
        remote: IpAddr,
        security: Security,
        memory: Memory,
    ) -> Result<Self, DialError> {
        let mut window = Window::new(memory, Side::Backend);
        let tunnel = stream.socket().shared().is_tunnel().then(|| Arc::downgrade(&stream.socket().share()));
        let (sender, mut connection) = Builder::new()
            .enable_push(false)
            .max_header_list_size(MAX_HEAD_BYTES)
            .initial_window_size(window.current())
            .initial_connection_window_size(window.for_connection(MAX_STREAMS))
            .handshake(Reader::new(stream.without_read_limit(), Side::Backend))
            .await
            .map_err(dial_error)?;
        // The backend's settings come before its answer to a ping, so its stream limit is known from here on.
        if let Some(mut pings) = connection.ping_pong() {
            tokio::select! {
                biased;
                ended = &mut connection => return Err(ended.map_or_else(dial_error, |()| io::Error::from(io::ErrorKind::UnexpectedEof).into())),
                pong = pings.ping(h2::Ping::opaque()) => pong.map_err(dial_error)?,
            };
        }
        let charge =
            memory.charge(cost::CONNECTION + cost::HTTP2 + if security == Security::Plain { 0 } else { cost::TLS });
        let inboxes = Inboxes::new(memory);
        let attended = Arc::clone(&inboxes);
        tokio::spawn(async move {
            let _ = poll_fn(|cx| {
                window.adjust(|size| connection.set_initial_window_size(size));
                attended.attend(cx, |cx| pin!(&mut connection).poll(cx))
            })
            .await;
            drop(charge);
        });
        Ok(Self { sender, slots: Slot::default(), inboxes, memory, remote, tunnel, security, idle_sweeps: 0 })
    }

    /// False after a GOAWAY or an error, its own or that of the link which carries it.
    pub(super) fn is_open(&mut self) -> bool {
        !matches!(self.sender.poll_ready(&mut Context::from_waker(Waker::noop())), Poll::Ready(Err(_)))
            && self.tunnel.as_ref().is_none_or(|tunnel| tunnel.upgrade().is_some_and(|tunnel| tunnel.is_silent()))
    }

    fn open_streams(&self) -> usize {
        Arc::strong_count(&self.slots.0) - 1
    }

    pub(super) fn is_in_use(&self) -> bool {
        self.open_streams() > 0
    }

    /// `None` at the stream limit.
    pub(super) fn stream(&mut self) -> Option<Stream> {
        self.idle_sweeps = 0;
        (self.open_streams() < self.sender.current_max_send_streams().min(MAX_STREAMS as usize)).then(|| Stream {
            sender: self.sender.clone(),
            slot: self.slots.clone(),
            inboxes: Arc::clone(&self.inboxes),
            memory: self.memory,
            remote: self.remote,
            is_tls: self.security != Security::Plain,
        })
    }
}

fn dial_error(error: h2::Error) -> DialError {
    match error.get_io().map(io::Error::kind) {
        // In TLS 1.3 a refusal of our certificate comes after the handshake.
        Some(io::ErrorKind::InvalidData) => DialError::Tls(io::Error::other(error)),
        None if !error.is_remote() => DialError::NotHttp2(error),
        _ => DialError::Refused(io::Error::other(error)),
    }
}

/// A stream whose response has begun. Dropping it cancels what is left of the upload.
#[derive(Debug)]
pub(super) struct OpenStream {
    _slot: Slot,
    upload: Option<AbortOnDropHandle<()>>,
}

impl OpenStream {
    /// For when the response is complete, and the backend may still want the rest.
    pub(super) fn let_upload_finish(&mut self) {
        drop(self.upload.take().map(AbortOnDropHandle::detach));
    }
}

/// The right to send one request.
#[derive(Debug)]
pub(super) struct Stream {
    sender: SendRequest<Bytes>,
    slot: Slot,
    inboxes: Arc<Inboxes>,
    memory: Memory,
    is_tls: bool,
    pub(super) remote: IpAddr,
}

impl Stream {
    pub(super) async fn send(
        mut self,
        request: Request<RequestBody>,
        deadline: HeaderDeadline,
    ) -> Result<(Response<Inbox>, OpenStream), Failure> {
        let (head, body) = request.into_parts();
        let converted = convert(&head, self.is_tls).map_err(|error| Failure::Malformed(error.into()))?;
        let (response, stream) = match self.sender.send_request(converted, body.is_end_stream()) {
            Ok(opened) => opened,
            Err(error)
                if error.is_io()
                    || error.is_go_away()
                    || !matches!(
                        self.sender.poll_ready(&mut Context::from_waker(Waker::noop())),
                        Poll::Ready(Ok(()))
                    ) =>
            {
                return Err(Failure::Unsent(Box::new(Request::from_parts(head, body))));
            }
            Err(error) => return Err(Failure::Broken(error.into())),
        };
        let mut upload = Upload::new(body, stream, self.memory);
        // Once the response has begun, its inbox is counted instead.
        let counted = self.memory.count_stream();
        let (mut response, mut timer) = (pin!(response), LazyTimer::default());
        let response = poll_fn(|cx| {
            if let Poll::Ready(Err(failure)) = upload.poll(cx) {
                return Poll::Ready(Err(failure));
            }
            match response.as_mut().poll(cx) {
                Poll::Ready(response) => Poll::Ready(Ok(response)),
                Poll::Pending => deadline.poll_passed(&mut timer, cx).map(|()| Err(Failure::TimedOut)),
            }
        })
        .await?;
        drop(counted);
        match (response, upload.take_copy()) {
            (Ok(response), _) => {
                let upload = (!upload.is_over).then(|| {
                    let slot = self.slot.clone();
                    AbortOnDropHandle::new(tokio::spawn(async move {
                        let _ = poll_fn(|cx| upload.poll(cx)).await;
                        drop(slot);
                    }))
                });
                let (head, body) = response.into_parts();
                let body = self.inboxes.open(body, &head.headers);
                Ok((Response::from_parts(head, body), OpenStream { _slot: self.slot, upload }))
            }
            // A GOAWAY from the backend fails only the streams that it says it never began.
            (Err(error), Some(sent))
                if error.is_remote() && (error.is_go_away() || error.reason() == Some(Reason::REFUSED_STREAM)) =>
            {
                upload.body.put_back(sent);
                Err(Failure::Unsent(Box::new(Request::from_parts(head, upload.body))))
            }
            (Err(error), _) => Err(Failure::Broken(error.into())),
        }
    }
}

/// The same head with its `Host` as the authority.
fn convert(head: &Parts, is_tls: bool) -> Result<Request<()>, http::Error> {
    let mut request = Request::new(());
    *request.headers_mut() = head.headers.clone();
    request.headers_mut().remove(TRANSFER_ENCODING);
    let host = request.headers_mut().remove(HOST);
    let mut uri = head.uri.clone().into_parts();
    uri.scheme = Some(if is_tls { Scheme::HTTPS } else { Scheme::HTTP });
    uri.authority = host.map(|host| Authority::try_from(host.as_bytes())).transpose()?;
    *request.uri_mut() = Uri::from_parts(uri)?;
    *request.method_mut() = head.method.clone();
    *request.version_mut() = Version::HTTP_2;
    Ok(request)
}
