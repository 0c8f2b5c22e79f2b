//! The operator's front: whole objects as they pass, and diagnoses from a table of its own.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::error::Error;
use super::feed::{Feed, Seen};
use super::options::Options;
use crate::compile::Compiler;
use crate::health::Health;
use crate::model::{Diagnosis, Id, Key, Kind, Object, Purpose};
use crate::store::{Availability, Need, Store};
use crate::wake::Registry;

pub struct Reviewer {
    feed: Feed,
    compiler: Compiler,
    changed: Vec<Id>,
    /// The claims on hosts, or the ConfigMap that records them, may have changed since they were last compared.
    pub claims_changed: bool,
}

impl Reviewer {
    /// Starts the watches on the current runtime. They end when this is dropped.
    pub fn start(options: Options) -> Result<Self, Error> {
        let mut more = vec![Kind::RoutePolicy, Kind::Service, Kind::ScaledObject];
        // Pods matter only for telling that nothing will wake an Ingress's backend.
        more.extend(options.ingress_class.as_ref().map(|_| Kind::EndpointSlice));
        more.extend(options.service_ports.as_ref().map(|_| Kind::RemoteService));
        let more: Vec<_> = more.into_iter().map(|kind| (kind, Need::Optional)).collect();
        let subscriptions = options.for_routes(&more);
        let compiler = Compiler::new(Arc::new(Registry::new(false)), options.hosts.shared.clone(), true);
        let feed = Feed::start(options, Purpose::Reviewing, subscriptions, &Health::default())?;
        Ok(Self { feed, compiler, changed: Vec::new(), claims_changed: false })
    }

    /// Shows `tap` every version of the routes, policies and ScaledObjects, and returns
    /// the objects whose diagnosis may have changed, which may be none.
    ///
    /// The first call returns once everything has been listed. Cancel-safe.
    pub async fn next(&mut self, tap: impl FnMut(Seen<'_>)) -> Vec<(Kind, Key)> {
        let changes = self.feed.changes(tap).await;
        let applied = self.compiler.apply(&self.feed.store, &changes);
        self.claims_changed |= applied.claims_changed
            || changes.availability
            || changes.objects.iter().any(|(kind, _)| *kind == Kind::HostClaims);
        self.changed = changes.objects.into_iter().collect();
        applied.touched.into_iter().collect()
    }

    /// The objects that had changed when [`Self::next`] last returned.
    pub fn changed(&self) -> impl Iterator<Item = &Id> {
        self.changed.iter()
    }

    /// The data that the ConfigMap of claims should have, if it has other data.
    pub fn unrecorded_claims(&mut self, config_map: &Key) -> Option<BTreeMap<String, String>> {
        if !std::mem::take(&mut self.claims_changed)
            || self.availability(Kind::HostClaims, config_map.namespace()) != Availability::Available
        {
            return None;
        }
        let wanted = self.compiler.ownership.record();
        let is_recorded = match self.feed.store.get(Kind::HostClaims, config_map) {
            Some(Object::Files(stored)) => {
                stored.keys().eq(wanted.keys()) && stored.values().zip(wanted.values()).all(|(old, new)| old == new)
            }
            _ => wanted.is_empty(),
        };
        (!is_recorded).then_some(wanted)
    }

    /// `None` if the object is gone, or is an Ingress of another class.
    pub fn diagnose(&self, kind: Kind, key: &Key) -> Option<Diagnosis> {
        self.compiler.diagnose(&(kind, key.clone()))
    }

    pub fn store(&self) -> &Store {
        &self.feed.store
    }

    /// A kind that is not watched in this namespace counts as forbidden.
    pub fn availability(&self, kind: Kind, namespace: &str) -> Availability {
        self.feed.store.availability(kind, namespace).unwrap_or(Availability::Forbidden)
    }
}
