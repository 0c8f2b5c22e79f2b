//! Every app that is in use, by Service and port.

use std::hash::Hash;
use std::sync::{Arc, Weak};

use dashmap::DashMap;
use smallvec::SmallVec;

use super::App;

/// The default grows with the node's cores, and no request uses this map.
const SHARDS: usize = 8;

type Ports<P> = SmallVec<[(P, Weak<App>); 1]>;

/// The references are weak, so an app is kept up to date for exactly as long as a route or a caller has it.
pub struct Apps<S, P>(DashMap<S, Ports<P>>);

impl<S: Eq + Hash, P> Default for Apps<S, P> {
    fn default() -> Self {
        Self(DashMap::with_shard_amount(SHARDS))
    }
}

impl<S: Clone + Eq + Hash, P: Clone + PartialEq> Apps<S, P> {
    pub fn get_or_make(&self, service: &S, port: &P, make: impl FnOnce() -> Arc<App>) -> Arc<App> {
        let mut ports = self.0.entry(service.clone()).or_default();
        ports.iter().filter(|(known, _)| known == port).find_map(|(_, app)| app.upgrade()).unwrap_or_else(|| {
            let app = make();
            ports.push((port.clone(), Arc::downgrade(&app)));
            app
        })
    }

    /// The apps on the ports of one Service.
    pub fn of_service(&self, service: &S) -> Vec<(P, Arc<App>)> {
        let Some(ports) = self.0.get(service) else { return Vec::new() };
        ports.iter().filter_map(|(port, app)| Some((port.clone(), app.upgrade()?))).collect()
    }

    pub fn services(&self) -> usize {
        self.0.len()
    }

    /// Forgets the apps that nothing uses any more.
    pub fn sweep(&self) {
        self.0.retain(|_, ports| {
            ports.retain(|(_, app)| app.strong_count() > 0);
            !ports.is_empty()
        });
    }
}
