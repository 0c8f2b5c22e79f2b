//! Answers one request of a peer: a `CONNECT` to a port of an exported Service, or a `GET` of that Service's ports.

use std::net::IpAddr;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use h2::server::SendResponse;
use h2::{RecvStream, SendStream};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Uri};
use tokio_util::sync::CancellationToken;

use super::exports::Exports;
use super::metrics::TUNNELS;
use crate::net::h2::link::{EXPORTS_PATH, MARK};
use crate::net::h2::{End, Inboxes, tunnel};
use crate::net::io::SharedSocket;
use crate::net::listen::{Accepted, ConnectionPermit};
use crate::net::memory::{Capacity, cost};
use crate::telemetry::log;

/// Serves a connection to the Service port of the given name.
pub type Serve = Box<dyn Fn(Accepted, Arc<str>) -> BoxFuture<'static, ()> + Send + Sync>;

/// One peer's connection, as its requests see it.
pub(super) struct Caller<'p> {
    pub(super) exports: &'p Exports,
    pub(super) serve: &'p Serve,
    pub(super) capacity: &'p Capacity,
    pub(super) address: IpAddr,
    pub(super) names: Box<[Box<str>]>,
    pub(super) permit: Arc<ConnectionPermit>,
    pub(super) inboxes: Arc<Inboxes>,
    /// Tells its tunnels to end as soon as they are idle.
    pub(super) drain: CancellationToken,
    /// Each with the name of its Service port. Some may have ended.
    pub(super) tunnels: Vec<(Arc<str>, Weak<dyn SharedSocket>)>,
}

impl Caller<'_> {
    pub(super) fn answer(&mut self, request: Request<RecvStream>, reply: SendResponse<Bytes>) {
        // A peer that ignores the GOAWAY must not go on with a certificate that has expired.
        if !self.exports.are_known() || self.drain.is_cancelled() {
            refuse(reply, StatusCode::SERVICE_UNAVAILABLE);
        } else if request.method() == Method::CONNECT {
            self.connect(request, reply);
        } else {
            self.list(&request, reply);
        }
    }

    fn connect(&mut self, request: Request<RecvStream>, mut reply: SendResponse<Bytes>) {
        let port: Arc<str> = port_name(request.uri()).unwrap_or_default().into();
        if let Err(denial) = self.exports.admit(&port, &self.names) {
            self.record(&port, "not_exported", Some(&denial));
            return refuse(reply, StatusCode::NOT_FOUND);
        }
        let Some(permit) = self.permit.for_tunnel(cost::CONNECTION, self.drain.clone()).map(Arc::new) else {
            self.record(&port, "overloaded", None);
            return refuse(reply, StatusCode::SERVICE_UNAVAILABLE);
        };
        // As with a TCP handshake, the answer does not wait for the app.
        let Some(stream) = respond(&mut reply, StatusCode::OK, false) else { return };
        self.record(&port, "opened", None);
        let inbox = self.inboxes.open(request.into_body(), &HeaderMap::new());
        let socket = tunnel(inbox, stream, self.capacity, End::FromClient(permit.clone()));
        if self.tunnels.len() == self.tunnels.capacity() {
            self.forget_ended();
        }
        self.tunnels.push((Arc::clone(&port), Arc::downgrade(&socket.share())));
        tokio::spawn((self.serve)(Accepted { socket, address: self.address, permit }, port));
    }

    fn list(&self, request: &Request<RecvStream>, mut reply: SendResponse<Bytes>) {
        let service = request.uri().path().strip_prefix(EXPORTS_PATH).filter(|_| request.method() == Method::GET);
        match self.exports.listing(service.unwrap_or_default(), &self.names, self.address) {
            Ok(listing) => {
                let body = serde_json::to_vec(&listing).unwrap_or_default();
                // This fails only if the peer has lost interest.
                let _ =
                    respond(&mut reply, StatusCode::OK, false).map(|mut stream| stream.send_data(body.into(), true));
            }
            Err(denial) => {
                tracing::debug!(client = %self.address, peer = ?self.names, service, %denial, "a peer's check is refused");
                refuse(reply, StatusCode::NOT_FOUND);
            }
        }
    }

    /// Resets the tunnels that the peer may no longer have.
    pub(super) fn close_withdrawn(&mut self) {
        self.forget_ended();
        let is_withdrawn = |(port, _): &mut (Arc<str>, _)| self.exports.admit(port, &self.names).is_err();
        let withdrawn: Vec<_> = self.tunnels.extract_if(.., is_withdrawn).collect();
        for (port, socket) in withdrawn {
            socket.upgrade().inspect(|socket| socket.abort());
            self.record(&port, "withdrawn", None);
        }
    }

    fn forget_ended(&mut self) {
        self.tunnels.retain(|(_, socket)| socket.strong_count() > 0);
    }

    fn record(&self, port: &str, result: &'static str, error: Option<&dyn std::fmt::Display>) {
        TUNNELS.with_label_values(&[result]).inc();
        let (client, error) = (self.address, error.map(tracing::field::display));
        if log::access_enabled() {
            tracing::info!(target: "access", %client, peer = self.names.join(" "), port, result, error, "tunnel");
        } else {
            tracing::debug!(%client, peer = self.names.join(" "), port, result, error, "tunnel");
        }
    }
}

/// Turns the authority `name.namespace:port` into `namespace/name:port`.
fn port_name(target: &Uri) -> Option<String> {
    let (name, namespace) = target.host()?.split_once('.')?;
    Some(format!("{namespace}/{name}:{}", target.port_u16()?))
}

fn respond(reply: &mut SendResponse<Bytes>, status: StatusCode, is_whole: bool) -> Option<SendStream<Bytes>> {
    let mut response = Response::new(());
    *response.status_mut() = status;
    response.headers_mut().insert(MARK, HeaderValue::from_static("1"));
    reply.send_response(response, is_whole).ok()
}

fn refuse(mut reply: SendResponse<Bytes>, status: StatusCode) {
    respond(&mut reply, status, true);
}
