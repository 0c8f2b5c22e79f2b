//! What a peer may reach.

use std::net::IpAddr;
use std::sync::Arc;

use arc_swap::ArcSwap;
use tokio::sync::watch;

use crate::routing::{Route, Table};
use crate::upstream::{Egress, ListedPort, Listing};

pub struct Exports {
    pub table: Arc<ArcSwap<Table>>,
    /// It changes with each new table, and is false until the first.
    pub published: watch::Receiver<bool>,
    pub egress: Arc<Egress>,
}

/// Only this cluster's log tells these apart. The peer gets the same answer for each.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(super) enum Denial {
    #[error("the Service or its port does not exist, or is not exported to any of the peer's names")]
    NotExported,
    #[error("the Service has an EndpointSlice that was written by hand, and could lead back to the peer")]
    NotOwnPods,
}

impl Exports {
    /// Until the first table, a missing export means nothing.
    pub(super) fn are_known(&self) -> bool {
        *self.published.borrow()
    }

    /// Whether a peer with these names may use the port `namespace/name:port`.
    pub(super) fn admit(&self, port: &str, names: &[Box<str>]) -> Result<(), Denial> {
        self.ports(self.table.load().on_port(port), names).map(drop)
    }

    /// What a peer with these names, at this address, is told of the Service `namespace/name`.
    pub(super) fn listing(&self, service: &str, names: &[Box<str>], address: IpAddr) -> Result<Listing, Denial> {
        let table = self.table.load();
        let route = table.export(service);
        let refusal = route.and_then(|route| route.refusal_for_tcp(address)).map(Into::into);
        Ok(Listing { ports: Arc::clone(self.ports(route, names)?), refusal })
    }

    /// An export ends at pods of this cluster, so imports and exports cannot form a loop.
    fn ports<'r>(&self, route: Option<&'r Arc<Route>>, names: &[Box<str>]) -> Result<&'r Arc<[ListedPort]>, Denial> {
        let ports = route.and_then(|route| route.exported_to(names)).ok_or(Denial::NotExported)?;
        let is_foreign =
            route.and_then(|route| route.target.as_ref()).is_some_and(|app| app.backend().outline().is_foreign);
        if is_foreign && !self.egress.is_from_files() { Err(Denial::NotOwnPods) } else { Ok(ports) }
    }
}
