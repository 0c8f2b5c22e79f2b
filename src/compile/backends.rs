//! One app for each Service port in use, kept up to date without touching the table.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use smallvec::SmallVec;

use super::imports::Imports;
use crate::model::{Key, Kind, Object, Port, Service, ServicePort};
use crate::routing::Carriage;
use crate::store::Store;
use crate::upstream::{Endpoints, Fault, RemotePort, ServiceAddress};
use crate::wake::{App, Apps, PodSelection, TargetPort, WakeSender};

#[derive(Default)]
pub struct Backends {
    apps: Apps<Key, Port>,
    releases: usize,
    /// Where new apps announce their wakes.
    pub monitor: Option<WakeSender>,
    pub imports: Imports,
}

impl Backends {
    pub fn get(&mut self, store: &Store, ServicePort { service, port }: &ServicePort) -> Arc<App> {
        self.apps.get_or_make(service, port, || {
            let app = Arc::new(App::new(service.namespace(), service.name()));
            if let Some(monitor) = &self.monitor {
                app.announce_wakes_to(monitor.clone());
            }
            app.set_pod_selection(pod_selection(store, service, port));
            app.set_endpoints(endpoints(store, &self.imports, service, port, app.name()));
            app
        })
    }

    pub fn refresh(&self, store: &Store, service: &Key) {
        for (port, app) in self.apps.of_service(service) {
            app.set_pod_selection(pod_selection(store, service, &port));
            app.set_endpoints(endpoints(store, &self.imports, service, &port, app.name()));
        }
    }

    /// A route has gone. Unused entries are swept so seldom that each removal costs a constant time.
    pub fn note_release(&mut self) {
        self.releases += 1;
        if self.releases > self.apps.services() / 2 {
            self.releases = 0;
            self.apps.sweep();
        }
    }
}

fn pod_selection(store: &Store, key: &Key, port: &Port) -> Option<PodSelection> {
    let service = store.service(key).filter(|service| !service.is_imported)?;
    let (labels, port) = (service.selector.clone().filter(|_| service.external_name.is_none())?, service.port(port)?);
    let port =
        port.target_name.clone().map_or(TargetPort::Number(port.target.unwrap_or(port.number)), TargetPort::Name);
    Some(PodSelection { labels, port, prefers_ipv6: service.prefers_ipv6 })
}

/// `dns_name` is the Service's own.
fn endpoints(store: &Store, imports: &Imports, key: &Key, port: &Port, dns_name: &Arc<str>) -> Endpoints {
    let Some(Object::Service(service)) = store.get(Kind::Service, key) else {
        // Its name is never looked up, because `shop.example` could be a host outside the cluster. Slices that have
        // come before their Service can still be used, if the route names their port.
        let name = if let Port::Name(name) = port { Some(&**name) } else { None };
        let (ready, pods) = ready_pods(store, key, false, name, None);
        let fault = pods.is_empty().then_some(Fault::NoService);
        return Endpoints {
            ready: if pods.is_empty() { 0 } else { ready },
            pods,
            fault,
            is_foreign: true,
            ..Endpoints::default()
        };
    };
    let declared = service.port(port);
    let number = match port {
        Port::Number(number) => Some(*number),
        Port::Name(_) => declared.map(|port| port.number),
    };
    let number = number.filter(|_| service.has_port(port));
    // Nothing translates the port on the way to an ExternalName or to a headless Service's pods.
    let target = declared.and_then(|port| port.target).or(number);
    let endpoints = Endpoints {
        fault: number.is_none().then_some(Fault::NoPort),
        protocol: declared.map(|port| port.protocol).unwrap_or_default(),
        is_foreign: is_foreign(store, key, service),
        secret: service.secret,
        ..Endpoints::default()
    };
    if store.is_imported(key) {
        // Its own address leads back to wakegate. Whether the app is awake is for the other cluster to know.
        let is_http = declared.is_some_and(|port| port.carriage != Carriage::Tcp);
        let remote = imports.remote(key).cloned().zip(number);
        let remote = remote.map(|(remote, number)| RemotePort { remote, number, is_http });
        let fault = endpoints.fault.or(remote.is_none().then_some(Fault::NoService));
        return Endpoints { ready: usize::from(remote.is_some()), remote, fault, is_foreign: true, ..endpoints };
    } else if let Some(host) = &service.external_name {
        let service = target.map(|port| ServiceAddress { host: Arc::clone(host), port });
        return Endpoints { ready: 1, service, ..endpoints };
    }

    let name = declared.map(|port| &*port.name);
    let (ready, pods) = ready_pods(store, key, service.prefers_ipv6, name, target.filter(|_| service.is_headless));
    // With no ready endpoint, kube-proxy falls back on terminating ones, which would escape the check on addresses.
    let may_stray =
        store.slices(key).any(|slice| !service.selects(slice) && !slice.unready.is_empty()) && pods.is_empty();
    let port = number.filter(|_| !service.is_headless && !may_stray);
    // An adopted Service's own address leads back to wakegate.
    let host = match store.private_service(key) {
        Some(private) => store.service(&private).map(|_| format!("{}.{}", private.name(), private.namespace()).into()),
        None => Some(Arc::clone(dns_name)),
    };
    Endpoints { ready, pods, service: host.zip(port).map(|(host, port)| ServiceAddress { host, port }), ..endpoints }
}

fn is_foreign(store: &Store, key: &Key, service: &Service) -> bool {
    service.external_name.is_some()
        || service.selector.is_none()
        || store.slices(key).any(|slice| !service.selects(slice))
}

/// How many endpoints are ready, and the addresses of those that have the port of this `name`.
/// `otherwise` is the port for slices that list none of that name.
fn ready_pods(
    store: &Store,
    key: &Key,
    prefers_ipv6: bool,
    name: Option<&str>,
    otherwise: Option<u16>,
) -> (usize, Vec<SocketAddr>) {
    // A dual-stack pod is in two slices and must count once, so only one family is used.
    let has_preferred =
        store.slices(key).flat_map(|slice| &slice.ready).any(|address| address.is_ipv6() == prefers_ipv6);
    let in_family = |address: &&IpAddr| !has_preferred || address.is_ipv6() == prefers_ipv6;
    let (mut addresses, mut pods) = (SmallVec::<[&IpAddr; 8]>::new(), Vec::new());
    for slice in store.slices(key) {
        let ready = slice.ready.iter().filter(in_family);
        addresses.extend(ready.clone());
        if let Some(port) =
            slice.ports.iter().find(|port| Some(&*port.name) == name).map(|port| port.number).or(otherwise)
        {
            pods.extend(ready.map(|address| SocketAddr::new(*address, port)));
        }
    }
    // A pod that is moving from one slice to another must count once too.
    addresses.sort_unstable();
    addresses.dedup();
    (addresses.len(), pods)
}
