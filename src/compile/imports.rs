//! Turns each RemoteService and its Secret into the way to a Service in another cluster.

use std::sync::Arc;

use super::lookup::Lookup;
use crate::model::{Class, Key, Kind, Map, Object, RemoteService, RemoteSpec};
use crate::net::tls::BackendTls;
use crate::peer::Import;
use crate::store::{Changes, Store};
use crate::upstream::{Link, Reason, Remote, RemoteFailure, Target};

/// Each one costs every replica a check every few seconds, and may cost it connections.
const MOST_IN_NAMESPACE: usize = 100;

#[derive(Default)]
pub struct Imports(Map<Key, Import>);

impl Imports {
    pub fn remote(&self, key: &Key) -> Option<&Arc<Remote>> {
        self.0.get(key).map(|import| &import.remote)
    }

    pub fn all(&self) -> Vec<Import> {
        self.0.values().cloned().collect()
    }

    /// Returns the keys of those that have come, gone or changed. A link that is still right keeps its connections.
    pub fn update(&mut self, store: &Store, changes: &Changes) -> Vec<Key> {
        let is_part = |kind: &Kind| matches!(kind, Kind::RemoteService | Kind::Secret);
        if !changes.are_first && !changes.availability && !changes.objects.iter().any(|(kind, _)| is_part(kind)) {
            return Vec::new();
        }
        let mut given: Vec<_> =
            store.all(Kind::RemoteService).filter_map(|(key, _)| Some((key, store.remote_service(key)?))).collect();
        given.sort_by_key(|(key, given)| (key.namespace(), given.created, *key));
        let former = std::mem::take(&mut self.0);
        let mut links = Map::<&str, Vec<Arc<Link>>>::default();
        for (key, import) in &former {
            links.entry(key.namespace()).or_default().push(Arc::clone(&import.remote.link));
        }
        for neighbours in given.chunk_by(|(one, _), (other, _)| one.namespace() == other.namespace()) {
            for (index, &(key, given)) in neighbours.iter().enumerate() {
                let (target, links) = (target(store, key, given, index), links.entry(key.namespace()).or_default());
                let link = links.iter().find(|link| *link.target() == target).cloned();
                let link = link.unwrap_or_else(|| Arc::clone(links.push_mut(Link::new(target).into())));
                self.0.insert(key.clone(), import(key, given, link));
            }
        }
        let keys = former.keys().filter(|key| !self.0.contains_key(*key)).chain(self.0.keys());
        keys.filter(|key| former.get(*key) != self.0.get(*key)).cloned().collect()
    }
}

fn import(key: &Key, given: &RemoteService, link: Arc<Link>) -> Import {
    let service = given.spec.as_ref().map_or(key, |spec| &spec.service);
    let remote = Remote { link, namespace: service.namespace().into(), name: service.name().into() };
    Import {
        namespace: key.namespace().into(),
        name: key.name().into(),
        revision: given.revision,
        remote: remote.into(),
    }
}

/// `older` is how many RemoteServices of the namespace come before this one.
fn target(store: &Store, key: &Key, given: &RemoteService, older: usize) -> Result<Target, RemoteFailure> {
    let RemoteSpec { address, secret, server_name, .. } =
        given.spec.as_ref().map_err(|error| Reason::Invalid.because(error))?;
    if older >= MOST_IN_NAMESPACE {
        return Err(Reason::TooManyImports.because(format!("a namespace may have {MOST_IN_NAMESPACE} RemoteServices")));
    }
    let mut lookup = Lookup::new(store);
    let (Some(identity), Some(roots)) = lookup.peer_certificates(secret) else {
        let problem = lookup.problems.pop().map(|problem| (problem.reason, problem.message));
        let (reason, message) = problem.unwrap_or_default();
        return Err(if reason == "Pending" { Reason::Pending } else { Reason::SecretUnusable }.because(message));
    };
    let tls = BackendTls::new(Some(roots), server_name.as_deref(), Some(identity));
    let tls = tls.map_err(|error| Reason::Invalid.because(error.to_string()))?;
    Ok(Target { namespace: key.namespace().into(), address: address.clone(), tls })
}

/// Finds the problems that show without asking the peer.
pub fn review(lookup: &mut Lookup<'_>, key: &Key, given: &RemoteService) {
    if let Err(error) = &given.spec {
        lookup.report(Class::Rejected, "Invalid", error);
    }
    if matches!(lookup.get(Kind::Service, key), Some(Object::Service(_))) && !lookup.store.is_imported(key) {
        let message = format!("Service {:?} exists and does not belong to this RemoteService", key.name());
        lookup.report(Class::Rejected, "NameClash", message);
    }
}
