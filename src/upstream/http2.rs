//! HTTP/2 to a backend. It uses h2 directly, since hyper hides the stream limit and which streams were refused.

use std::future::poll_fn;
use std::io;
use std::net::IpAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use h2::client::{Builder, SendRequest};
use h2::{Reason, RecvStream, SendStream};
use http::header::{HOST, TRANSFER_ENCODING};
use http::request::Parts;
use http::uri::{Authority, Scheme};
use http::{Request, Response, Uri, Version};
use http_body::{Body, Frame};
use tokio_util::task::AbortOnDropHandle;

use super::send::{HeaderDeadline, LazyTimer};
use super::transport::Security;
use super::{DialError, Failure, RequestBody};
use crate::net;
use crate::net::head::MAX_HEAD_BYTES;
use crate::net::memory::Memory;

/// Streams on one connection, whatever the backend allows.
const MAX_STREAMS: u32 = 1024;
/// How much of a body is kept until the response comes, in case the backend refuses the stream.
const REPLAYABLE_BYTES: usize = 16 * 1024;

/// Counts as one open stream while it lives.
#[derive(Clone, Debug, Default)]
struct Slot(Arc<()>);

/// Dropping it closes the connection, once its streams have ended.
#[derive(Debug)]
pub(super) struct Connection {
    sender: SendRequest<Bytes>,
    slots: Slot,
    remote: IpAddr,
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
        let (sender, mut connection) = Builder::new()
            .enable_push(false)
            .max_header_list_size(MAX_HEAD_BYTES)
            .max_send_buffer_size(memory.backend_window() as usize)
            .initial_window_size(memory.backend_window())
            // Room for every stream, so that one slow client never stalls the others.
            .initial_connection_window_size(MAX_STREAMS * memory.backend_window())
            .handshake(stream.without_read_limit())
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
        let memory = memory.charge(Memory::HTTP2 + if security == Security::Plain { 0 } else { Memory::TLS });
        tokio::spawn(futures_util::FutureExt::map(connection, |_| drop(memory)));
        Ok(Self { sender, slots: Slot::default(), remote, security, idle_sweeps: 0 })
    }

    /// False after a GOAWAY or an error.
    pub(super) fn is_open(&mut self) -> bool {
        !matches!(self.sender.poll_ready(&mut Context::from_waker(Waker::noop())), Poll::Ready(Err(_)))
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
    is_tls: bool,
    pub(super) remote: IpAddr,
}

impl Stream {
    pub(super) async fn send(
        mut self,
        request: Request<RequestBody>,
        deadline: HeaderDeadline,
    ) -> Result<(Response<RecvStream>, OpenStream), Failure> {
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
        let mut upload = Upload {
            is_over: body.is_end_stream(),
            body,
            stream,
            unsent: Bytes::new(),
            copy: Some(Vec::new()),
            copied: 0,
        };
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
        match (response, upload.copy.take()) {
            (Ok(response), _) => {
                let upload = (!upload.is_over).then(|| {
                    let slot = self.slot.clone();
                    AbortOnDropHandle::new(tokio::spawn(async move {
                        let _ = poll_fn(|cx| upload.poll(cx)).await;
                        drop(slot);
                    }))
                });
                Ok((response, OpenStream { _slot: self.slot, upload }))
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

/// Moves a request's body into its stream as fast as the backend's window allows.
struct Upload {
    body: RequestBody,
    stream: SendStream<Bytes>,
    unsent: Bytes,
    is_over: bool,
    /// All that was taken from the body, until that is too much or no longer needed.
    copy: Option<Vec<Frame<Bytes>>>,
    copied: usize,
}

impl Upload {
    /// Fails only for the client's part. What goes wrong with the stream shows in its response.
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        while !self.is_over {
            if !self.unsent.is_empty() {
                ready!(self.poll_send_data(cx));
                continue;
            }
            let frame = match Pin::new(&mut self.body).poll_frame(cx) {
                Poll::Ready(frame) => frame,
                Poll::Pending => {
                    let _ = ready!(self.stream.poll_reset(cx));
                    break;
                }
            };
            match frame.map(|frame| frame.map(Frame::into_data)) {
                Some(Ok(Ok(data))) => {
                    self.copied += data.len().max(64);
                    // A copy, since holding the chunk itself would stop the body's flow.
                    self.keep(|| Frame::data(Bytes::copy_from_slice(&data)));
                    self.unsent = data;
                }
                Some(Ok(Err(frame))) => {
                    let trailers = frame.into_trailers().unwrap_or_default();
                    self.keep(|| Frame::trailers(trailers.clone()));
                    let _ = self.stream.send_trailers(trailers);
                    break;
                }
                None => {
                    let _ = self.stream.send_data(Bytes::new(), true);
                    break;
                }
                Some(Err(_)) => {
                    self.stream.send_reset(Reason::CANCEL);
                    self.is_over = true;
                    return Poll::Ready(Err(Failure::ClientBody));
                }
            }
        }
        self.is_over = true;
        Poll::Ready(Ok(()))
    }

    fn poll_send_data(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.stream.reserve_capacity(self.unsent.len());
        while self.stream.capacity() == 0 {
            if !matches!(ready!(self.stream.poll_capacity(cx)), Some(Ok(_))) {
                self.is_over = true;
                return Poll::Ready(());
            }
        }
        let piece = match self.stream.capacity() {
            room if room < self.unsent.len() => self.unsent.split_to(room),
            _ => std::mem::take(&mut self.unsent),
        };
        let is_last = self.unsent.is_empty() && self.body.is_end_stream();
        self.is_over = self.stream.send_data(piece, is_last).is_err() || is_last;
        Poll::Ready(())
    }

    fn keep(&mut self, frame: impl FnOnce() -> Frame<Bytes>) {
        match &mut self.copy {
            Some(copy) if self.copied <= REPLAYABLE_BYTES => copy.push(frame()),
            _ => self.copy = None,
        }
    }
}
