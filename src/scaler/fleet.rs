//! Keeps one link open to each interceptor behind the admin Service.

use std::{
    collections::{HashMap, HashSet},
    convert::Infallible,
    net::SocketAddr,
    sync::Arc,
};

use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

use super::{
    Scaler,
    link::Link,
    tracker::{Presence, ReplicaId},
};
use crate::model::Endpoint;

struct Member {
    replica: ReplicaId,
    presence: Presence,
    redial: Arc<Notify>,
    _link: AbortOnDropHandle<Infallible>,
}

pub struct Fleet {
    scaler: Arc<Scaler>,
    members: HashMap<SocketAddr, Member>,
    listed_before: bool,
}

impl Fleet {
    pub fn new(scaler: Arc<Scaler>) -> Self {
        Self { scaler, members: HashMap::new(), listed_before: false }
    }

    /// Makes `endpoints` the whole fleet.
    pub fn set(&mut self, endpoints: &[Endpoint]) {
        let scaler = &self.scaler;
        let listed = interceptors(endpoints, scaler.options.admin_port);
        if listed.is_empty() && !(self.listed_before && self.members.is_empty()) {
            warn!("the admin Service has no endpoints, or none with a known port");
        }
        let left = self.members.extract_if(|at, _| !listed.contains_key(at));
        for (address, member) in left {
            info!(%address, "an interceptor has left");
            scaler.update(|state| state.tracker.leave(member.replica));
        }
        for (address, presence) in listed {
            let member = self.members.entry(address).or_insert_with(|| {
                let replica = scaler.update(|state| state.tracker.join(presence, self.listed_before));
                let redial = Arc::new(Notify::new());
                let link = Link::new(scaler.clone(), replica, address).run(redial.clone());
                Member { replica, presence, redial, _link: AbortOnDropHandle::new(tokio::spawn(link)) }
            });
            if member.presence != presence {
                member.presence = presence;
                scaler.update(|state| state.tracker.set_presence(member.replica, presence));
                // A pod that has just turned ready gets requests from now on.
                member.redial.notify_one();
            }
        }
        *scaler.replicas.lock() = self.members.keys().copied().collect();
        self.listed_before = true;
        scaler.fleet_changed.notify_one();
    }
}

/// One address for each pod: with two address families, each pod is listed twice.
fn interceptors(endpoints: &[Endpoint], port: Option<u16>) -> HashMap<SocketAddr, Presence> {
    let mut endpoints: Vec<_> = endpoints.iter().collect();
    // The choice must not depend on the order of the slices. An address that has passed from a
    // draining pod to a ready one counts as ready.
    endpoints.sort_by_key(|endpoint| (endpoint.address, endpoint.ready));
    let mut pods = HashSet::new();
    endpoints
        .into_iter()
        .filter(|endpoint| endpoint.pod.as_ref().is_none_or(|pod| pods.insert(pod)))
        .filter_map(|endpoint| {
            let port = port.or_else(|| admin_port(endpoint))?;
            let presence = if endpoint.terminating {
                Presence::Draining
            } else if endpoint.ready {
                Presence::Ready
            } else {
                Presence::Unready
            };
            Some((SocketAddr::new(endpoint.address, port), presence))
        })
        .collect()
}

fn admin_port(endpoint: &Endpoint) -> Option<u16> {
    match &*endpoint.ports {
        [(_, only)] => Some(*only),
        ports => ports.iter().find(|(name, _)| &**name == "admin").map(|(_, port)| *port),
    }
}
