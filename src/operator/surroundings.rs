//! What the store knows that bears on the scaling of one Service. No I/O.

use std::sync::Arc;

use super::workloads::may_overlap;
use crate::compile::scale_of;
use crate::model::{Adoption, Id, Key, Kind, Map, Object, ScaledObject, private_name, service_subject};
use crate::routing::Scale;
use crate::store::{Availability, Store};
use crate::wake::SERVICE_MARK;

/// The policy whose `scale` applies, and that section unless it has a mistake.
type Wish = (Key, Option<Scale>);

#[derive(Hash)]
pub struct Neighbour {
    pub key: Key,
    pub selector: Arc<str>,
    pub adoption: Option<Adoption>,
    pub wish: Option<Wish>,
}

#[derive(Hash)]
pub struct Surroundings {
    pub key: Key,
    /// The Service itself, and the others that might select the same pods, in order of name.
    pub services: Vec<Neighbour>,
    /// The users' in the namespace, and ours for these Services, in order of name.
    pub scaled_objects: Vec<(Key, Arc<ScaledObject>)>,
    pub has_keda: bool,
    /// A kind that the decision depends on, and that the operator may not read.
    pub hidden: Option<Kind>,
}

impl Surroundings {
    pub fn of(store: &Store, key: &Key) -> Self {
        let namespace = key.namespace();
        let mut services = Vec::new();
        if let Some(own) = store.service(key).and_then(|service| service.selector.as_ref()) {
            let wishes = backend_wishes(store, store.in_namespace(Kind::Ingress, namespace).map(|(key, _)| key));
            services.extend(overlapping(store, namespace, own).map(|(key, selector, adoption)| {
                let own_wish = adoption.and_then(|_| scale_of(store, &(Kind::Service, key.clone())));
                let wish = own_wish.map(|(policy, scale)| (policy.clone(), scale)).or_else(|| wishes.get(key).cloned());
                Neighbour { key: key.clone(), selector: Arc::clone(selector), adoption, wish }
            }));
        }
        // A private Service carries only what its adopted Service sends it.
        let private: Vec<_> = services.iter().map(|service| private_name(service.key.name())).collect();
        services.retain(|service| service.key == *key || private.iter().all(|name| name != service.key.name()));
        services.sort_by(|one, other| one.key.cmp(&other.key));

        let all = store.in_namespace(Kind::ScaledObject, namespace).filter_map(|(key, object)| match object {
            Object::ScaledObject(scaled_object) => Some((key.clone(), Arc::clone(scaled_object))),
            _ => None,
        });
        // Leaving out ours for other apps spares this Service a job whenever one of them changes.
        let subjects: Vec<_> = services.iter().map(|it| &it.key).chain([key]).map(service_subject).collect();
        let is_relevant =
            |it: &ScaledObject| it.generated.is_none() || it.subjects.iter().any(|it| subjects.contains(it));
        let mut scaled_objects: Vec<_> = all.filter(|(_, it)| is_relevant(it)).collect();
        scaled_objects.sort_by(|one, other| one.0.cmp(&other.0));
        let is_hidden = |kind: &Kind| store.availability(*kind, namespace) == Some(Availability::Forbidden);
        Self {
            key: key.clone(),
            services,
            scaled_objects,
            has_keda: store.availability(Kind::ScaledObject, namespace) != Some(Availability::NotInstalled),
            hidden: [Kind::ScaledObject, Kind::RoutePolicy, Kind::Service].into_iter().find(is_hidden),
        }
    }

    pub fn own(&self) -> Option<&Neighbour> {
        self.services.iter().find(|service| service.key == self.key)
    }

    /// The ScaledObjects with a trigger for the Service.
    pub fn naming(&self) -> impl Iterator<Item = &(Key, Arc<ScaledObject>)> {
        let subject = service_subject(&self.key);
        self.scaled_objects.iter().filter(move |(_, it)| it.subjects.contains(&subject))
    }
}

/// The Services that the triggers of a ScaledObject name.
pub fn services_of(scaled_object: &ScaledObject) -> impl Iterator<Item = Key> {
    scaled_object.subjects.iter().filter_map(|it| Some(it.sibling(it.name().strip_prefix(SERVICE_MARK)?)))
}

fn overlapping<'s>(
    store: &'s Store,
    namespace: &str,
    own: &str,
) -> impl Iterator<Item = (&'s Key, &'s Arc<str>, Option<Adoption>)> {
    store.in_namespace(Kind::Service, namespace).filter_map(move |(key, object)| {
        let Object::Service(service) = object else { return None };
        service.selector.as_ref().filter(|it| may_overlap(own, it)).map(|selector| (key, selector, service.adoption))
    })
}

/// The backends of those Ingresses that have a `scale`. Of several Ingresses with one backend, the oldest decides.
pub fn backend_wishes<'k>(store: &Store, ingresses: impl IntoIterator<Item = &'k Key>) -> Map<Key, Wish> {
    let scaled = ingresses
        .into_iter()
        .filter_map(|key| Some((key, store.ingress(key)?, scale_of(store, &(Kind::Ingress, key.clone()))?)));
    let mut scaled: Vec<_> = scaled.collect();
    scaled.sort_by_key(|(key, ingress, _)| (ingress.created, *key));
    let mut wishes = Map::default();
    for (_, ingress, (policy, scale)) in scaled {
        for backend in ingress.backends.iter().filter_map(|(backend, _)| backend.as_ref()) {
            wishes.entry(backend.service.clone()).or_insert_with(|| (policy.clone(), scale));
        }
    }
    wishes
}

/// The adopted Services whose scaling may differ after a change of this object.
pub fn affected(store: &Store, (kind, key): &Id) -> Vec<Key> {
    let sharing = |key: &Key| -> Vec<Key> {
        let own = store.service(key).and_then(|service| service.selector.as_ref());
        let others = own.into_iter().flat_map(|own| overlapping(store, key.namespace(), own));
        others.filter(|(.., adoption)| adoption.is_some()).map(|(key, ..)| key.clone()).collect()
    };
    match kind {
        Kind::Service => sharing(key),
        Kind::Ingress => {
            let backends = store.ingress(key).into_iter().flat_map(|ingress| &ingress.backends);
            backends.filter_map(|(backend, _)| backend.as_ref()).flat_map(|it| sharing(&it.service)).collect()
        }
        // Neither need name the Services that it concerns, and a deleted one can no longer be asked.
        Kind::RoutePolicy | Kind::ScaledObject => {
            let services = store.in_namespace(Kind::Service, key.namespace());
            let adopted = services.filter(|(_, it)| matches!(it, Object::Service(it) if it.adoption.is_some()));
            adopted.map(|(key, _)| key.clone()).collect()
        }
        _ => Vec::new(),
    }
}
