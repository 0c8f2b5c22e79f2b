//! HTTP/1.1 to a backend.

use std::error::Error;
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::task::Poll;

use http::{Request, Response};
use hyper::body::Incoming;
use hyper::client::conn::TrySendError;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper_util::rt::TokioIo;

use super::connection::{HeaderDeadline, LazyTimer};
use super::dial::Security;
use super::request_body::ClientBodyError;
use super::{Failure, RequestBody};
use crate::net::{MAX_HEAD_BYTES, MAX_HEAD_FIELDS, Memory, Stream, WIDE_READ, Wire};

/// Dropping it closes the connection, once any exchange on it is over.
#[derive(Debug)]
pub(super) struct Connection {
    sender: SendRequest<RequestBody>,
    wire: Weak<Wire>,
    timer: LazyTimer,
    pub(super) security: Security,
    pub(super) idle_sweeps: u8,
}

impl Connection {
    pub(super) async fn start(stream: Stream, security: Security, memory: Memory) -> io::Result<Box<Self>> {
        let wire = Arc::downgrade(stream.wire());
        let (sender, connection) = Builder::new()
            .max_headers(MAX_HEAD_FIELDS)
            .max_header_size(MAX_HEAD_BYTES as usize)
            .max_buf_size(WIDE_READ)
            .handshake(TokioIo::new(stream))
            .await
            .map_err(io::Error::other)?;
        let memory = memory.charge(Memory::HTTP1 + if security == Security::Plain { 0 } else { Memory::TLS });
        tokio::spawn(futures_util::FutureExt::map(connection.with_upgrades(), |_| drop(memory)));
        Ok(Box::new(Self { sender, wire, timer: LazyTimer::default(), security, idle_sweeps: 0 }))
    }

    pub(super) fn is_ready(&self) -> bool {
        self.sender.is_ready()
    }

    pub(super) fn is_closed(&self) -> bool {
        self.sender.is_closed()
    }

    pub(super) fn is_silent(&self) -> bool {
        self.wire.upgrade().is_some_and(|wire| wire.is_silent())
    }

    pub(super) fn is_wide(&self) -> bool {
        self.wire.upgrade().is_some_and(|wire| wire.is_wide())
    }

    pub(super) async fn send(
        &mut self,
        request: Request<RequestBody>,
        deadline: HeaderDeadline,
    ) -> Result<Response<Incoming>, Failure> {
        let mut response = pin!(self.sender.try_send_request(request));
        poll_fn(|cx| match response.as_mut().poll(cx) {
            Poll::Ready(result) => Poll::Ready(result.map_err(failure)),
            Poll::Pending => deadline.poll_passed(&mut self.timer, cx).map(|()| Err(Failure::TimedOut)),
        })
        .await
    }
}

#[cold]
fn failure(mut error: TrySendError<Request<RequestBody>>) -> Failure {
    let unsent = error.take_message();
    let error = error.into_error();
    let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
    // In TLS 1.3 a refusal of our certificate comes after the handshake.
    if causes.any(|cause| {
        cause
            .downcast_ref::<io::Error>()
            .is_some_and(|cause| cause.get_ref().is_some_and(|inner| inner.is::<rustls::Error>()))
    }) {
        Failure::Tls(error.into())
    } else if let Some(request) = unsent {
        Failure::Unsent(Box::new(request))
    } else if error.source().is_some_and(<dyn Error>::is::<ClientBodyError>) {
        Failure::ClientBody
    } else if error.is_parse() {
        Failure::Malformed(error.into())
    } else {
        Failure::Broken(error.into())
    }
}
