//! HTTP/1.1 to a backend.

use std::error::Error;
use std::future::poll_fn;
use std::io;
use std::net::IpAddr;
use std::pin::{Pin, pin};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::FutureExt;
use http::{Request, Response, StatusCode};
use http_body::{Body, Frame};
use hyper::body::Incoming;
use hyper::client::conn::TrySendError;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper_util::rt::TokioIo;

use super::client_body::ClientBodyError;
use super::driver::Driver;
use super::send::{HeaderDeadline, LazyTimer};
use super::transport::Security;
use super::{Failure, Outgoing, RequestBody};
use crate::net::head::{MAX_HEAD_BYTES, PARSED_HEAD_FIELDS};
use crate::net::io::{SharedSocket, Stalled, Stream, WIDE_READ};
use crate::net::memory::{Memory, cost};

/// Dropping it closes the connection, unless its response is complete and its upload is not.
#[derive(Debug)]
pub(super) struct Connection {
    sender: SendRequest<RequestBody>,
    driver: Driver,
    socket: Weak<dyn SharedSocket>,
    is_tunnel: bool,
    pub(super) remote: IpAddr,
    /// As it was when the connection was made.
    pub(super) receive_buffer_size: usize,
    timer: LazyTimer,
    pub(super) security: Security,
    pub(super) idle_sweeps: u8,
}

impl Connection {
    pub(super) async fn start(
        stream: Stream,
        remote: IpAddr,
        security: Security,
        memory: Memory,
    ) -> io::Result<Box<Self>> {
        let shared = stream.socket().share();
        let (socket, is_tunnel, receive_buffer_size) =
            (Arc::downgrade(&shared), shared.is_tunnel(), shared.receive_buffer_size());
        let (sender, connection) = Builder::new()
            // Go spells names this way, and some apps behind the add-on depend on it.
            .title_case_headers(true)
            .max_headers(PARSED_HEAD_FIELDS)
            .max_header_size(MAX_HEAD_BYTES as usize)
            .max_buf_size(WIDE_READ)
            .handshake(TokioIo::new(stream))
            .await
            .map_err(io::Error::other)?;
        let memory = memory.charge(cost::BACKEND + if security == Security::Plain { 0 } else { cost::TLS });
        let driver = Driver::new(connection.with_upgrades().map(|_| drop(memory)));
        Ok(Box::new(Self {
            sender,
            driver,
            socket,
            is_tunnel,
            remote,
            receive_buffer_size,
            timer: LazyTimer::default(),
            security,
            idle_sweeps: 0,
        }))
    }

    /// Catches up on what happened while no request was using it.
    pub(super) fn standing(&mut self) -> Standing {
        if self.driver.has_news() || !self.sender.is_ready() {
            self.driver.catch_up();
        }
        if self.sender.is_ready() {
            if self.is_tunnel && !self.is_silent() { Standing::Closed } else { Standing::Ready }
        } else if self.sender.is_closed() {
            Standing::Closed
        } else {
            self.driver.detach();
            Standing::Sending
        }
    }

    pub(super) fn poll_frame(
        &mut self,
        body: &mut Incoming,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        self.driver.poll(cx, |cx| Pin::new(&mut *body).poll_frame(cx))
    }

    pub(super) fn is_silent(&self) -> bool {
        self.socket.upgrade().is_some_and(|socket| socket.is_silent())
    }

    pub(super) fn has_large_buffers(&self) -> bool {
        self.socket.upgrade().is_some_and(|socket| socket.has_large_buffers())
    }

    pub(super) async fn send(
        &mut self,
        request: Outgoing<'_>,
        deadline: HeaderDeadline,
    ) -> Result<Response<Incoming>, Failure> {
        if let Some(socket) = self.socket.upgrade() {
            socket.begin_message();
            if !request.body.is_absent() {
                socket.set_write_timeout(request.body.send_timeout());
            }
        }
        let mut response = pin!(self.driver.quietly(|| self.sender.try_send_request(request.take())));
        let response = poll_fn(|cx| {
            if let Poll::Ready(result) = self.driver.poll(cx, |cx| response.as_mut().poll(cx)) {
                return Poll::Ready(result.map_err(failure));
            }
            deadline.poll_passed(&mut self.timer, &mut self.driver.context()).map(|()| Err(Failure::TimedOut))
        })
        .await?;
        // An upload or an upgrade must go on whether or not anyone reads the response.
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            self.driver.detach();
        } else if deadline.is_still_sending() {
            self.driver.spawn();
        }
        Ok(response)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    Ready,
    /// Still busy with its last request's body.
    Sending,
    Closed,
}

#[cold]
fn failure(mut error: TrySendError<Request<RequestBody>>) -> Failure {
    let unsent = error.take_message();
    let error = error.into_error();
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    let mut inner = causes.filter_map(|cause| cause.downcast_ref::<io::Error>()?.get_ref());
    if let Some(stalled) = inner.clone().find_map(|cause| cause.downcast_ref::<Stalled>()) {
        Failure::Stalled(*stalled)
    } else if inner.any(<dyn Error + Send + Sync>::is::<rustls::Error>) {
        // In TLS 1.3, a refusal of our certificate comes after the handshake.
        Failure::Tls(error.into())
    } else if let Some(request) = unsent {
        Failure::Unsent(Box::new(request))
    } else if let Some(cause) = error.source().and_then(<dyn Error>::downcast_ref::<ClientBodyError>) {
        Failure::ClientBody(*cause)
    } else if error.is_parse() {
        Failure::Malformed(error.into())
    } else {
        Failure::Broken(error.into())
    }
}
