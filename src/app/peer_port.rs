//! Opens the port at which other clusters reach the exported Services.

use std::net::IpAddr;
use std::sync::Arc;

use super::service_ports::Protocols;
use super::{Result, bind};
use crate::net::listen::{Listener, Server};
use crate::net::memory::{Capacity, cost};
use crate::net::tls::PeerAcceptor;
use crate::peer::{Exports, Port};

pub struct PeerPort {
    pub address: Option<IpAddr>,
    pub port: u16,
    pub acceptor: Arc<PeerAcceptor>,
    pub exports: Exports,
}

impl PeerPort {
    /// A peer's tunnel is served like a connection to the Service's own port.
    pub fn open(self, server: &Server, capacity: Capacity, protocols: Arc<Protocols>) -> Result<Listener> {
        let socket = bind("peer", self.address, self.port)?;
        self.exports.egress.protect(socket.local_addr()?);
        let port = Arc::new(Port {
            acceptor: self.acceptor,
            exports: self.exports,
            capacity,
            serve: Box::new(move |accepted, port| Box::pin(Arc::clone(&protocols).serve(accepted, port))),
        });
        Ok(server.listen(socket, cost::CONNECTION + cost::TLS, move |accepted| Arc::clone(&port).serve(accepted))?)
    }
}
