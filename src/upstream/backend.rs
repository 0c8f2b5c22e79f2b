//! One port of one Service, and whatever stands behind it now.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use arc_swap::ArcSwap;

use super::choice::Line;
use super::peer::{Address, Peer};
use crate::counts::{Moment, Nap};

/// Retries on a status may add one request in five, after a burst of a hundred.
const RETRY_COST: u32 = 5;
const MOST_RETRY_CREDIT: u32 = 100 * RETRY_COST;

/// What a Service port's `appProtocol` says that the backend speaks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AppProtocol {
    #[default]
    Http,
    /// `kubernetes.io/h2c`
    H2c,
    /// `https` or `kubernetes.io/wss`. Only Ingress mode goes by it; otherwise the listener decides on TLS.
    Https,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceAddress {
    /// `<service>.<namespace>`, or an ExternalName.
    pub host: Arc<str>,
    pub port: u16,
}

/// What the cluster says about a backend.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Endpoints {
    /// How many endpoints are ready, whether or not their slice has this port. 1 for an ExternalName.
    pub ready: usize,
    /// The ready pods that have this port. While empty, requests go through `service`.
    pub pods: Vec<SocketAddr>,
    /// `None` when the port's number is unknown: the Service lacks its name, or is missing.
    pub service: Option<ServiceAddress>,
    /// The Service exists and has no port of this name, which answers 500.
    pub port_missing: bool,
    pub protocol: AppProtocol,
}

/// The part of [`Endpoints`] that every request needs.
#[derive(Clone, Copy, Debug)]
pub struct Outline {
    pub is_ready: bool,
    pub port_missing: bool,
    pub protocol: AppProtocol,
}

#[derive(Debug, Default)]
pub(super) struct State {
    pub(super) ready: usize,
    /// Sorted by address.
    pub(super) pods: Box<[Arc<Peer>]>,
    /// Pods that left with requests in flight. If one comes back, those still count towards its limit.
    departed: Box<[Weak<Peer>]>,
    pub(super) service: Option<Arc<Peer>>,
    pub(super) port_missing: bool,
    pub(super) protocol: AppProtocol,
    /// The present stretch without a ready pod, or the last one.
    pub(super) nap: Nap,
}

/// Shared by the routes that name it, and kept across their edits, so waiters and connections survive.
#[derive(Debug)]
pub struct Backend {
    name: Arc<str>,
    pub(super) state: ArcSwap<State>,
    pub(super) line: Arc<Line>,
    /// Retries that may still be made, in fifths.
    retry_credit: AtomicU32,
}

impl Backend {
    /// Begins with no ready pod.
    pub fn new(namespace: &str, service: &str) -> Self {
        Self {
            name: format!("{service}.{namespace}").into(),
            state: ArcSwap::default(),
            line: Arc::default(),
            retry_credit: AtomicU32::new(MOST_RETRY_CREDIT),
        }
    }

    /// `<service>.<namespace>`
    pub fn name(&self) -> &Arc<str> {
        &self.name
    }

    pub fn is_ready(&self) -> bool {
        self.state.load().ready > 0
    }

    pub fn outline(&self) -> Outline {
        let state = self.state.load();
        Outline { is_ready: state.ready > 0, port_missing: state.port_missing, protocol: state.protocol }
    }

    /// The present stretch without a ready pod, or the last one.
    pub fn nap(&self) -> Nap {
        self.state.load().nap.clone()
    }

    pub fn earn_retry(&self) {
        let _ = self
            .retry_credit
            .fetch_update(Relaxed, Relaxed, |credit| (credit < MOST_RETRY_CREDIT).then_some(credit + 1));
    }

    pub fn spend_retry(&self) -> bool {
        self.retry_credit.fetch_update(Relaxed, Relaxed, |credit| credit.checked_sub(RETRY_COST)).is_ok()
    }

    pub fn endpoints(&self) -> Endpoints {
        let state = self.state.load();
        Endpoints {
            ready: state.ready,
            pods: state.pods.iter().filter_map(|peer| pod_address(peer)).collect(),
            service: state.service.as_ref().and_then(|peer| match &peer.address {
                Address::Service(address) => Some(address.clone()),
                Address::Pod(_) => None,
            }),
            port_missing: state.port_missing,
            protocol: state.protocol,
        }
    }

    /// Replaces the pods and wakes the waiters. Does nothing if nothing changed. One task calls this.
    pub fn set(&self, mut endpoints: Endpoints) {
        endpoints.pods.sort_unstable();
        endpoints.pods.dedup();
        if endpoints == self.endpoints() {
            return;
        }
        let (old, now) = (self.state.load_full(), Moment::now());
        let pods = endpoints.pods.iter().map(|&address| {
            match old.pods.binary_search_by_key(&Some(address), |peer| pod_address(peer)) {
                Ok(index) => Arc::clone(&old.pods[index]),
                Err(_) => {
                    match old.departed.iter().filter_map(Weak::upgrade).find(|peer| pod_address(peer) == Some(address))
                    {
                        Some(returned) => returned.reinstate(now),
                        None => Peer::new(Address::Pod(address), &self.line, now),
                    }
                }
            }
        });
        // A connection through the Service sticks to whichever pod it reached. Starting afresh on every
        // change leaves removed pods and finds new ones.
        let service = endpoints.service.map(|address| Peer::new(Address::Service(address), &self.line, now));
        let is_gone =
            |peer: &&Arc<Peer>| pod_address(peer).is_none_or(|address| endpoints.pods.binary_search(&address).is_err());
        let known = old.departed.iter().filter_map(Weak::upgrade).chain(old.pods.iter().cloned());
        let departed = known.filter(|peer| peer.in_flight() > 0 && is_gone(&peer)).map(|peer| Arc::downgrade(&peer));
        let falls_asleep = old.ready > 0 && endpoints.ready == 0;
        if endpoints.ready > 0 {
            old.nap.end(now);
        }
        self.state.store(Arc::new(State {
            ready: endpoints.ready,
            pods: pods.collect(),
            departed: departed.collect(),
            service,
            port_missing: endpoints.port_missing,
            protocol: endpoints.protocol,
            nap: if falls_asleep { Nap::default() } else { old.nap.clone() },
        }));
        self.line.changed.notify_waiters();
        for peer in old.pods.iter().filter(is_gone).chain(&old.service) {
            peer.retire();
        }
    }
}

fn pod_address(peer: &Peer) -> Option<SocketAddr> {
    match peer.address {
        Address::Pod(address) => Some(address),
        Address::Service(_) => None,
    }
}
