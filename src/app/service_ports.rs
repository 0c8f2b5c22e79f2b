//! Keeps one listener open for each port of each Service that is adopted or imported.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio::sync::watch;

use super::{Result, bind};
use crate::admin::ports::Listening;
use crate::net::listen::{Accepted, Listener, Server};
use crate::net::memory::cost;
use crate::routing::Table;
use crate::source::WantedPorts;
use crate::upstream::Egress;
use crate::{http, tcp};

/// How soon a port that could not be opened is tried again.
const RETRY_AFTER: Duration = Duration::from_millis(250);

/// What a connection to a Service's port is handed to.
pub struct Protocols {
    pub table: Arc<ArcSwap<Table>>,
    pub http: Arc<http::Proxy>,
    pub tcp: tcp::Proxy,
}

impl Protocols {
    pub async fn serve(self: Arc<Self>, accepted: Accepted, port: Arc<str>) {
        let is_http = self.table.load().on_port(&port).is_some_and(|route| !route.is_raw_tcp());
        // Each is boxed, so that a connection takes only the memory that its own protocol needs.
        if is_http {
            Box::pin(Arc::clone(&self.http).serve(accepted, http::Entrance::ServicePort(port))).await;
        } else {
            Box::pin(self.tcp.serve(accepted, &port)).await;
        }
    }
}

pub struct ServicePorts {
    pub server: Arc<Server>,
    pub address: Option<IpAddr>,
    pub protocols: Arc<Protocols>,
    pub egress: Arc<Egress>,
    pub listening: watch::Sender<Listening>,
}

struct Open {
    name: Arc<str>,
    address: SocketAddr,
    _listener: Listener,
}

impl ServicePorts {
    /// Connections that a port has already accepted outlive it.
    pub async fn follow(self, mut wanted: watch::Receiver<WantedPorts>) -> Infallible {
        let (mut open, mut failing) = (BTreeMap::<u16, Open>::new(), Vec::new());
        loop {
            let ports = wanted.borrow_and_update().clone();
            for (_, closed) in open.extract_if(.., |port, open| ports.get(port) != Some(&open.name)) {
                self.egress.release(closed.address);
            }
            let failed_before = std::mem::take(&mut failing);
            for (port, name) in ports {
                if open.contains_key(&port) {
                    continue;
                }
                match self.open(port, &name) {
                    Ok(listener) => drop(open.insert(port, listener)),
                    Err(error) => {
                        if !failed_before.contains(&port) {
                            tracing::warn!(service = &*name, %error, "cannot open a Service's port; trying again");
                        }
                        failing.push(port);
                    }
                }
            }
            let ports = open.iter().map(|(port, open)| (*port, open.name.to_string())).collect();
            self.listening.send_modify(|listening| listening.ports = ports);
            tokio::select! {
                Ok(()) = wanted.changed() => {}
                () = tokio::time::sleep(RETRY_AFTER), if !failing.is_empty() => {}
                else => std::future::pending().await,
            }
        }
    }

    fn open(&self, port: u16, name: &Arc<str>) -> Result<Open> {
        let socket = bind("service", self.address, port)?;
        let (address, protocols, served) = (socket.local_addr()?, Arc::clone(&self.protocols), Arc::clone(name));
        let serve = move |accepted| Arc::clone(&protocols).serve(accepted, Arc::clone(&served));
        let listener = self.server.listen(socket, cost::CONNECTION, serve)?;
        // A route that led here would pass the Service's access rules as the interceptor itself, or make a loop.
        self.egress.protect(address);
        Ok(Open { name: Arc::clone(name), address, _listener: listener })
    }
}
