//! Builds the routes of an adopted Service: one for each of its TCP ports.

use super::route::{Builder, route_id};
use crate::model::{Adoption, Assignment, Class, Key, Port, Service, ServicePort};
use crate::routing::{Route, RouteKind, ServedPort};
use crate::wake::{SERVICE_MARK, service_key};

impl Builder<'_> {
    pub(super) fn service(&mut self, key: &Key, service: &Service) -> Vec<Route> {
        if let Some(obstacle) = service.obstacle {
            let message = format!("{obstacle}, so wakegate neither carries its traffic nor scales it");
            self.lookup.report(Class::Rejected, "Refused", message);
            // While the operator lets go of it, callers still come to its ports.
            if !self.lookup.store.has_ports(key) {
                return Vec::new();
            }
        }
        self.lookup.check_scaled_objects(&key.sibling(&format!("{SERVICE_MARK}{}", key.name())));
        let counts = self.counts.counts(&service_key(key.namespace(), key.name()));
        let routes = service.ports.iter().map(|port| {
            let target = ServicePort { service: key.clone(), port: Port::Number(port.number) };
            let app = self.backends.get(self.lookup.store, &target);
            let served = ServedPort {
                name: Assignment { service: key.clone(), port: port.number }.to_string().into(),
                number: port.number,
                carriage: port.carriage,
                must_dial_pods: service.adoption != Some(Adoption::Proxy),
            };
            let route = Route::new(route_id(RouteKind::Service, key), i64::MAX, [], Some(app), counts.clone());
            Route { port: Some(served.into()), ..route }
        });
        routes.collect()
    }
}
