//! One request's use of a connection to a backend, in either version of HTTP.

use std::net::IpAddr;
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

    pub fn is_http2(&self) -> bool {
        matches!(self.protocol, Protocol::Http2(_))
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
        let deadline = HeaderDeadline { timeout: header_timeout, began: now, upload: request.body.progress() };
        match self.protocol {
            Protocol::Http1(mut connection) => {
                let response = connection.send(request, deadline).await?;
                Ok(response.map(|body| ResponseBody::http1(body, connection, lease.take(), keeper)))
            }
            Protocol::Http2(stream) => {
                let (response, rest) = Box::pin(stream.send(request.take(), deadline)).await?;
                Ok(ResponseBody::http2(response, rest, lease.take()))
            }
        }
    }
}
