//! One backend for each Service port in use, kept up to date without touching the table.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Weak};

use smallvec::SmallVec;

use crate::source::key::{Key, Kind};
use crate::source::maps::Map;
use crate::source::model::{Object, Port, ServicePort};
use crate::source::store::Store;
use crate::upstream::{Backend, Endpoints, ServiceAddress};

type Ports = SmallVec<[(Port, Weak<Backend>); 1]>;

#[derive(Default)]
pub struct Backends {
    /// Weak, so that a backend is fed for exactly as long as a route or a held request has it.
    by_service: Map<Key, Ports>,
    releases: usize,
}

impl Backends {
    pub fn reserve(&mut self, services: usize) {
        self.by_service.reserve(services);
    }

    pub fn get(&mut self, store: &Store, ServicePort { service, port }: &ServicePort) -> Arc<Backend> {
        let known = self.by_service.entry(service.clone()).or_default();
        if let Some(backend) =
            known.iter().filter(|(known, _)| known == port).find_map(|(_, backend)| backend.upgrade())
        {
            return backend;
        }
        let backend = Arc::new(Backend::new(service.namespace(), service.name()));
        backend.set(endpoints(store, service, port, &backend));
        known.push((port.clone(), Arc::downgrade(&backend)));
        backend
    }

    pub fn refresh(&self, store: &Store, service: &Key) {
        for (port, backend) in self.by_service.get(service).into_iter().flatten() {
            if let Some(backend) = backend.upgrade() {
                backend.set(endpoints(store, service, port, &backend));
            }
        }
    }

    /// A route has gone. Dead entries are swept seldom enough to cost a constant for each.
    pub fn note_release(&mut self) {
        self.releases += 1;
        if self.releases > self.by_service.len() / 2 {
            self.releases = 0;
            self.by_service.retain(|_, known| {
                known.retain(|(_, backend)| backend.strong_count() > 0);
                !known.is_empty()
            });
        }
    }
}

fn endpoints(store: &Store, key: &Key, port: &Port, backend: &Backend) -> Endpoints {
    let service = match store.get(Kind::Service, key) {
        Some(Object::Service(service)) => Some(service),
        _ => None,
    };
    let declared = service.and_then(|service| service.port(port));
    let (number, name) = match port {
        Port::Number(number) => (Some(*number), declared.map(|port| &port.name)),
        Port::Name(name) => (declared.map(|port| port.number), Some(name)),
    };
    let external_name = service.and_then(|service| service.external_name.as_ref());
    let mut endpoints = Endpoints {
        service: number.map(|port| ServiceAddress { host: Arc::clone(external_name.unwrap_or(backend.name())), port }),
        port_missing: service.is_some() && number.is_none(),
        protocol: declared.map(|port| port.protocol).unwrap_or_default(),
        ..Endpoints::default()
    };
    if external_name.is_some() {
        return Endpoints { ready: 1, ..endpoints };
    }

    // A dual-stack pod is in two slices and must count once, so one family is used.
    let preferred = service.is_some_and(|service| service.prefers_ipv6);
    let has_preferred = store.slices(key).flat_map(|slice| &slice.ready).any(|address| address.is_ipv6() == preferred);
    let in_family = |address: &&IpAddr| !has_preferred || address.is_ipv6() == preferred;
    let mut addresses = SmallVec::<[&IpAddr; 8]>::new();
    for slice in store.slices(key) {
        let ready = slice.ready.iter().filter(in_family);
        addresses.extend(ready.clone());
        if let Some(port) = slice.ports.iter().find(|port| Some(&port.name) == name) {
            endpoints.pods.extend(ready.map(|address| SocketAddr::new(*address, port.number)));
        }
    }
    // So must a pod that is moving from one slice to another.
    addresses.sort_unstable();
    addresses.dedup();
    Endpoints { ready: addresses.len(), ..endpoints }
}
