//! The scaler's front: each route's metric, which Services are adopted, and where the interceptors are.

use super::error::Error;
use super::feed::Feed;
use super::options::Options;
use crate::health::Health;
use crate::model::{Endpoint, Id, Key, Kind, Object, Purpose, Scaling, ServiceScaling, Set};
use crate::store::{Need, Scope, Subscription};

pub struct ScalerFeed {
    feed: Feed,
}

#[derive(Default)]
pub struct ScalerUpdate {
    /// The routes that changed; `None` for a deleted one. Two kinds may share a key.
    pub routes: Vec<(Kind, Key, Option<Scaling>)>,
    /// Those of them whose status says that a wake is stalled.
    pub stalled: Set<Id>,
    /// The Services that changed; `None` for one that is not adopted.
    pub services: Vec<(Key, Option<ServiceScaling>)>,
    /// Every endpoint of the admin Service, when any has changed.
    pub interceptors: Option<Vec<Endpoint>>,
}

impl ScalerFeed {
    /// Starts the watches on the current runtime, or reads the manifests.
    pub fn start(options: Options, admin_service: Key) -> Result<Self, Error> {
        let routes = [(Kind::HttpScaledObject, Need::IfInstalled), (Kind::InterceptorRoute, Need::IfInstalled)];
        let mut subscriptions = options.subscriptions(&routes);
        // Without a cluster there is no operator, and so no word on which Services may sleep.
        if options.origin.client().is_some() {
            subscriptions.extend(options.subscriptions(&[(Kind::Service, Need::Optional)]));
        }
        subscriptions.push(Subscription {
            kind: Kind::EndpointSlice,
            need: Need::Required,
            scope: Scope::Service(admin_service),
        });
        Ok(Self { feed: Feed::start(options, Purpose::Scaling, subscriptions, &Health::default())? })
    }

    /// Waits for changes. The first call gives everything. Cancel-safe.
    pub async fn next(&mut self) -> ScalerUpdate {
        let mut changes = self.feed.changes(|_| {}).await;
        let store = &self.feed.store;
        let mut update = ScalerUpdate::default();
        if changes.are_first {
            let all = |kind| store.all(kind).map(move |(key, _)| (kind, key.clone()));
            changes
                .objects
                .extend(all(Kind::HttpScaledObject).chain(all(Kind::InterceptorRoute)).chain(all(Kind::Service)));
        }
        if changes.are_first || changes.objects.iter().any(|(kind, _)| *kind == Kind::EndpointSlice) {
            let endpoints = store.all(Kind::EndpointSlice).flat_map(|(_, object)| match object {
                Object::Replicas(replicas) => &replicas.0[..],
                _ => &[],
            });
            update.interceptors = Some(endpoints.cloned().collect());
        }
        for (_, key) in changes.objects.iter().filter(|(kind, _)| *kind == Kind::Service) {
            let scaling = match store.get(Kind::Service, key) {
                Some(Object::ServiceScaling(scaling)) => Some(*scaling),
                _ => None,
            };
            update.services.push((key.clone(), scaling));
        }
        for (kind, key) in changes.objects.into_iter().filter(|(kind, _)| kind.is_route()) {
            let scaling = match store.get(kind, &key) {
                Some(Object::Scaling(decoded)) => {
                    update.stalled.extend(decoded.is_stalled.then(|| (kind, key.clone())));
                    Some(decoded.scaling)
                }
                _ => None,
            };
            update.routes.push((kind, key, scaling));
        }
        update
    }
}
