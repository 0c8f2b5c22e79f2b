//! Builds the routes of a Service that is adopted, imported or exported: one for each of its TCP ports.

use std::sync::Arc;

use super::merge::is_exported;
use super::route::{Builder, route_id};
use crate::model::{Adoption, Assignment, Class, Key, Port, Service, ServicePort, service_subject};
use crate::routing::{Route, RouteKind, ServedPort};
use crate::upstream::ListedPort;

impl Builder<'_> {
    pub(super) fn service(&mut self, key: &Key, service: &Service) -> Vec<Route> {
        let store = self.lookup.store;
        let exported = is_exported(store, key).then(|| listed_ports(service));
        // While the operator lets go of a Service, callers still come to its ports.
        let mut is_called = store.has_ports(key) || store.is_imported(key) || exported.is_some();
        match service.obstacle.filter(|_| service.adoption.is_some()) {
            Some(obstacle) => {
                let message = format!("{obstacle}, so wakegate neither carries its traffic nor scales it");
                self.lookup.report(Class::Rejected, "Refused", message);
            }
            None => is_called |= service.adoption.is_some(),
        }
        if !is_called {
            return Vec::new();
        }
        let subject = service_subject(key);
        self.lookup.check_scaled_objects(&subject);
        let counts = self.counts.counts(subject.as_str());
        let must_dial_pods = service.adoption.map_or(store.has_ports(key), |adoption| adoption == Adoption::WakeOnly);
        let routes = service.ports.iter().map(|port| {
            let target = ServicePort { service: key.clone(), port: Port::Number(port.number) };
            let app = self.backends.get(store, &target);
            let served = ServedPort {
                name: Assignment { service: key.clone(), port: port.number }.to_string().into(),
                number: port.number,
                carriage: port.carriage,
                must_dial_pods,
                exported: exported.clone(),
            };
            let route = Route::new(route_id(RouteKind::Service, key), i64::MAX, [], Some(app), counts.clone());
            Route { port: Some(served.into()), ..route }
        });
        routes.collect()
    }
}

fn listed_ports(service: &Service) -> Arc<[ListedPort]> {
    let ports = service.ports.iter();
    ports
        .map(|it| ListedPort { name: it.name.clone(), port: it.number, app_protocol: it.app_protocol.clone() })
        .collect()
}
