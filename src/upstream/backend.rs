//! One port of one Service, and whatever stands behind it now.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use arc_swap::ArcSwap;

use super::peer::{Address, Peer};
use super::vacancy::{Vacancy, Watch};
use super::{AppProtocol, Egress, Endpoints, Fault, Prohibited};
use crate::clock::Moment;

/// Retries on a status may add one request in five, after a burst of a hundred.
const RETRY_COST: u32 = 5;
const MOST_RETRY_CREDIT: u32 = 100 * RETRY_COST;

/// The part of [`Endpoints`] that every request needs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Outline {
    pub fault: Option<Fault>,
    pub protocol: AppProtocol,
    pub is_foreign: bool,
    pub is_remote: bool,
    /// It is in another cluster, which reads its port as HTTP.
    pub is_remote_http: bool,
}

#[derive(Debug, Default)]
pub(super) struct State {
    pub(super) ready: usize,
    /// Sorted by address.
    pub(super) pods: Box<[Arc<Peer>]>,
    /// Pods that left with requests in flight. If one comes back, those still count towards its limit.
    departed: Box<[Weak<Peer>]>,
    pub(super) service: Option<Arc<Peer>>,
    outline: Outline,
    pub(super) secret: u64,
}

#[derive(Debug)]
pub struct Backend {
    name: Arc<str>,
    namespace_length: usize,
    pub(super) state: ArcSwap<State>,
    vacancy: Arc<Vacancy>,
    /// How many responses its pods have begun.
    answers: Arc<AtomicU32>,
    /// Retries that may still be made, in fifths.
    retry_credit: AtomicU32,
}

impl Backend {
    /// Begins with no ready pod.
    pub fn new(namespace: &str, service: &str) -> Self {
        Self {
            name: format!("{service}.{namespace}").into(),
            state: ArcSwap::default(),
            namespace_length: namespace.len(),
            vacancy: Arc::default(),
            answers: Arc::default(),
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

    pub fn service(&self) -> &str {
        &self.name[..self.name.len() - self.namespace_length - 1]
    }

    /// Whether a request that one pod has failed could go to another.
    pub fn has_several_pods(&self) -> bool {
        self.state.load().ready > 1
    }

    pub fn namespace(&self) -> &str {
        &self.name[self.name.len() - self.namespace_length..]
    }

    pub fn outline(&self) -> Outline {
        self.state.load().outline
    }

    pub fn watch(&self) -> Watch {
        self.vacancy.watch()
    }

    /// Resolves when some pod is ready.
    pub async fn ready(&self) {
        let watch = self.watch();
        loop {
            let changed = watch.changed();
            if self.is_ready() {
                return;
            }
            changed.await;
        }
    }

    /// Checks every endpoint of a foreign backend. Through the Service's address, a request may reach any of them.
    pub fn check_endpoints(&self, egress: &Egress) -> Result<(), Prohibited> {
        self.state.load().pods.iter().filter_map(|peer| pod_address(peer)).try_for_each(|address| {
            egress.check(address)?;
            egress.check_guard(self.namespace(), address.ip())
        })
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
        let (service, remote) = match state.service.as_ref().map(|peer| &peer.address) {
            Some(Address::Service(address)) => (Some(address.clone()), None),
            Some(Address::Remote(port)) => (None, Some(port.clone())),
            Some(Address::Pod(_)) | None => (None, None),
        };
        Endpoints {
            ready: state.ready,
            pods: state.pods.iter().filter_map(|peer| pod_address(peer)).collect(),
            service,
            remote,
            fault: state.outline.fault,
            protocol: state.outline.protocol,
            is_foreign: state.outline.is_foreign,
            secret: state.secret,
        }
    }

    /// Replaces the pods and tells the line, unless nothing has changed. Only one task may call this.
    pub fn set(&self, mut endpoints: Endpoints) {
        endpoints.pods.sort_unstable();
        endpoints.pods.dedup();
        if endpoints == self.endpoints() {
            return;
        }
        let (old, now) = (self.state.load_full(), Moment::now());
        let pods = endpoints.pods.iter().map(|&address| {
            match old.pods.binary_search_by_key(&Some(address), |peer| pod_address(peer)) {
                Ok(index) if old.secret == endpoints.secret => Arc::clone(&old.pods[index]),
                // A Service that has been made anew gives its pods new tokens.
                _ => {
                    match old.departed.iter().filter_map(Weak::upgrade).find(|peer| pod_address(peer) == Some(address))
                    {
                        Some(returned) => returned.reinstate(now),
                        None => Peer::new(Address::Pod(address), &self.vacancy, &self.answers, now),
                    }
                }
            }
        });
        // A connection through the Service sticks to whichever pod it reached. Starting afresh on every
        // change leaves removed pods and finds new ones.
        let is_remote = endpoints.remote.is_some();
        let is_remote_http = endpoints.remote.as_ref().is_some_and(|port| port.is_http);
        let address = endpoints.remote.map(Address::Remote).or(endpoints.service.map(Address::Service));
        let service = address.map(|address| Peer::new(address, &self.vacancy, &self.answers, now));
        let is_gone =
            |peer: &&Arc<Peer>| pod_address(peer).is_none_or(|address| endpoints.pods.binary_search(&address).is_err());
        let known = old.departed.iter().filter_map(Weak::upgrade).chain(old.pods.iter().cloned());
        let departed = known.filter(|peer| peer.in_flight() > 0 && is_gone(&peer)).map(|peer| Arc::downgrade(&peer));
        self.state.store(Arc::new(State {
            ready: endpoints.ready,
            secret: endpoints.secret,
            pods: pods.collect(),
            departed: departed.collect(),
            service,
            outline: Outline {
                fault: endpoints.fault,
                protocol: endpoints.protocol,
                is_foreign: endpoints.is_foreign,
                is_remote,
                is_remote_http,
            },
        }));
        self.vacancy.announce();
        for peer in old.pods.iter().filter(is_gone).chain(&old.service) {
            peer.retire();
        }
    }
}

fn pod_address(peer: &Peer) -> Option<SocketAddr> {
    match peer.address {
        Address::Pod(address) => Some(address),
        Address::Service(_) | Address::Remote(_) => None,
    }
}
