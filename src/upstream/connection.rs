//! One request's use of a connection to a backend, in either version of HTTP.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use http::Response;

use super::send::HeaderDeadline;
use super::{Failure, Keeper, Lease, Outgoing, ResponseBody, http1, http2};
use crate::clock::Moment;

#[derive(Debug)]
pub(super) enum Protocol {
    Http1(Box<http1::Connection>),
    Http2(http2::Stream),
}

#[derive(Debug)]
pub struct Connection {
    pub(super) protocol: Protocol,
    pub(super) is_reused: bool,
}

impl Connection {
    pub fn is_reused(&self) -> bool {
        self.is_reused
    }

    /// How much the backend can put into the kernel's buffer in answer to a request. HTTP/2 is always read at once.
    pub fn receive_buffer_size(&self) -> usize {
        match &self.protocol {
            Protocol::Http1(connection) => connection.receive_buffer_size,
            Protocol::Http2(_) => 0,
        }
    }

    /// The address that was dialled.
    pub fn remote(&self) -> IpAddr {
        match &self.protocol {
            Protocol::Http1(connection) => connection.remote,
            Protocol::Http2(stream) => stream.remote,
        }
    }

    /// Once the whole request is sent, the head of its response has `header_timeout` to come, unless that is zero.
    /// The response's body takes over the lease, and gives the connection to `keeper` at its end.
    pub async fn send(
        self,
        request: Outgoing<'_>,
        lease: &mut Option<Lease>,
        keeper: Keeper,
        now: Moment,
        header_timeout: Duration,
    ) -> Result<Response<ResponseBody>, Failure> {
        let deadline = HeaderDeadline { timeout: header_timeout, began: now, sent: request.body.sent_at() };
        let peer = lease.as_ref().map(|lease| Arc::clone(&lease.peer));
        let health = peer.as_ref().map(|peer| &peer.health);
        health.inspect(|health| health.note_sent(now));
        let result = match self.protocol {
            Protocol::Http1(mut connection) => (connection.send(request, deadline).await)
                .map(|response| response.map(|body| ResponseBody::http1(body, connection, lease.take(), keeper))),
            Protocol::Http2(stream) => (Box::pin(stream.send(request.take(), deadline)).await)
                .map(|(response, rest)| ResponseBody::http2(response, rest, lease.take())),
        };
        match (&result, health) {
            (Ok(response), Some(health)) => health.note_answer(response.status().is_server_error()),
            (Err(Failure::Broken(_) | Failure::Malformed(_) | Failure::TimedOut), Some(health)) => {
                health.note_failure(Moment::now(), !self.is_reused);
            }
            _ => {}
        }
        result
    }
}
