//! Works out which addresses belong to Services that have access rules.
//!
//! Another namespace could otherwise get round those rules with a Service of its own that leads to the same place.

use std::net::IpAddr;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use crate::model::{Key, Kind, Object, Service, Set};
use crate::store::Store;
use crate::upstream::Guarded;

/// How good a namespace's claim to an address is. The least is the best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    /// Kubernetes gave it the address, as a cluster IP or as that of a pod.
    Assigned,
    /// It had the best claim when this was last worked out.
    Standing,
    /// It wrote the address into a slice that was created at this time.
    Written(i64),
}

#[derive(Default)]
pub struct Guards {
    /// The owner of each address that some guarded Service lists.
    owners: HashMap<IpAddr, Arc<str>>,
    /// The Services that have one of those addresses.
    claimants: HashSet<Key>,
}

impl Guards {
    /// Whether a change of this Service or its slices can change the result of [`Self::update`], which is costly.
    pub fn depend_on(&self, store: &Store, key: &Key, guarded: &Set<Key>) -> bool {
        let claims = |service| addresses(store, key, service).any(|(address, _)| self.owners.contains_key(&address));
        guarded.contains(key)
            || self.claimants.contains(key)
            || (!self.owners.is_empty() && store.service(key).is_some_and(claims))
    }

    /// Only the owner of an address can guard it. Anyone could otherwise cut off another's backend by listing its
    /// address. `services` are those that have access rules.
    pub fn update(&mut self, store: &Store, services: &Set<Key>) -> Guarded {
        let mut wanted = HashSet::default();
        for (key, service) in services.iter().filter_map(|key| Some((key, store.service(key)?))) {
            wanted.extend(addresses(store, key, service).map(|(address, _)| (key.namespace(), address)));
        }
        self.claimants.clear();
        if wanted.is_empty() {
            self.owners.clear();
            return Guarded::default();
        }

        let listed: HashSet<_> = wanted.iter().map(|(_, address)| *address).collect();
        let (mut best, mut guarded) = (HashMap::<IpAddr, (Claim, &str)>::default(), Guarded::default());
        let mut doors = Vec::new();
        for (key, service) in store.all(Kind::Service).filter_map(|(key, object)| Some((key, as_service(object)?))) {
            let namespace = key.namespace();
            for (address, claim) in addresses(store, key, service).filter(|(it, _)| listed.contains(it)) {
                self.claimants.insert(key.clone());
                let has_it = self.owners.get(&address).is_some_and(|owner| **owner == *namespace);
                let claim = (if has_it { claim.min(Claim::Standing) } else { claim }, namespace);
                best.entry(address).and_modify(|best| *best = claim.min(*best)).or_insert(claim);
                doors.push((namespace, address, service));
            }
        }
        self.owners = best.into_iter().map(|(address, (_, owner))| (address, owner.into())).collect();
        // Every Service of the owner that leads to a guarded pod is a way to that pod, whether or not a route names it.
        for (namespace, address, service) in doors {
            if let Some(owner) = self.owners.get(&address).filter(|owner| ***owner == *namespace)
                && wanted.contains(&(namespace, address))
            {
                guarded
                    .extend(service.cluster_ips.iter().chain([&address]).map(|address| (*address, Arc::clone(owner))));
            }
        }
        guarded
    }
}

fn as_service(object: &Object) -> Option<&Service> {
    match object {
        Object::Service(service) => Some(service),
        _ => None,
    }
}

/// Its cluster IPs and its endpoints. Pods that are not ready may still answer, so they count too.
fn addresses<'s>(store: &'s Store, key: &Key, service: &'s Service) -> impl Iterator<Item = (IpAddr, Claim)> {
    let endpoints = store.slices(key).flat_map(move |slice| {
        let claim = if service.selects(slice) { Claim::Assigned } else { Claim::Written(slice.created) };
        slice.ready.iter().chain(&slice.unready).map(move |address| (address.to_canonical(), claim))
    });
    endpoints.chain(service.cluster_ips.iter().map(|address| (*address, Claim::Assigned)))
}
