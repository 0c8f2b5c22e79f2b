//! Follows whole objects of a built-in kind, for the controllers that write them.
//!
//! Nothing is kept but names, so each caller keeps only what it needs of an object.

use std::collections::HashSet;
use std::fmt::Debug;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use k8s_openapi::NamespaceResourceScope;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;

use crate::model::{Key, SERVICE_LABEL};
use crate::store::Scope;

/// Each watch ends after this long, so that a dead one is noticed.
const WATCH_SECONDS: u32 = 20;
/// A page is held whole, and an EndpointSlice may have a thousand endpoints.
const PAGE: u32 = 50;
const RETRY: Duration = Duration::from_secs(1);

pub enum Change<K> {
    /// The latest version of an object, without its managed fields. `None` says that it is gone.
    Object(Key, Option<Box<K>>),
    /// Every scope has been listed. This comes once.
    Listed,
}

/// The changes to the objects in `scopes` that match the label selector, which may be empty. The stream never ends.
pub fn follow<K>(client: &Client, scopes: &[Scope], labels: &str) -> BoxStream<'static, Change<K>>
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let watches = stream::select_all(scopes.iter().map(|scope| follow_one(client.clone(), scope, labels)));
    let (first, mut unlisted) = (scopes.is_empty().then_some(Change::Listed), scopes.len());
    let changes = watches.filter(move |change| {
        let is_listed = matches!(change, Change::Listed);
        unlisted -= usize::from(is_listed);
        std::future::ready(!is_listed || unlisted == 0)
    });
    stream::iter(first).chain(changes).chain(stream::pending()).boxed()
}

fn follow_one<K>(client: Client, scope: &Scope, labels: &str) -> BoxStream<'static, Change<K>>
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let config = watcher::Config::default().timeout(WATCH_SECONDS).page_size(PAGE).labels(labels);
    let (api, config) = match scope {
        Scope::AllExcept(ignored) => {
            let terms: Vec<_> = ignored.iter().map(|name| format!("metadata.namespace!={name}")).collect();
            (Api::all(client), config.fields(&terms.join(",")))
        }
        Scope::Namespace(name) => (Api::namespaced(client, name), config),
        Scope::Object(key) => {
            (Api::namespaced(client, key.namespace()), config.fields(&format!("metadata.name={}", key.name())))
        }
        Scope::Service(key) => {
            (Api::namespaced(client, key.namespace()), config.labels(&format!("{SERVICE_LABEL}={}", key.name())))
        }
    };
    let state = (watcher::watcher(api, config).boxed(), Names::default());
    let batches = stream::unfold(state, |(mut events, mut names)| async move {
        let mut is_failing = false;
        loop {
            match events.next().await? {
                Ok(event) => return Some((stream::iter(names.changes(event)), (events, names))),
                // The watcher lists again by itself when its version has expired.
                Err(watcher::Error::WatchError(status)) if status.code == 410 => {}
                Err(error) => {
                    if !std::mem::replace(&mut is_failing, true) {
                        tracing::warn!(kind = %K::kind(&()), %error, "cannot watch; will retry");
                    }
                    tokio::time::sleep(RETRY).await;
                }
            }
        }
    });
    batches.flatten().boxed()
}

/// The names that were passed on. They tell what was deleted while the watch was away.
#[derive(Default)]
struct Names {
    present: HashSet<Key>,
    /// Present before the list under way, and not yet in it.
    unconfirmed: HashSet<Key>,
    is_listed: bool,
}

impl Names {
    fn changes<K: Resource>(&mut self, event: Event<K>) -> Vec<Change<K>> {
        let key_of = |object: &K| Key::new(&object.namespace().unwrap_or_default(), &object.name_any());
        match event {
            Event::Init => {
                self.unconfirmed.extend(self.present.drain());
                Vec::new()
            }
            Event::Apply(mut object) | Event::InitApply(mut object) => {
                let key = key_of(&object);
                let key = self.present.get(&key).cloned().or_else(|| self.unconfirmed.take(&key)).unwrap_or(key);
                self.present.insert(key.clone());
                object.meta_mut().managed_fields = None;
                vec![Change::Object(key, Some(Box::new(object)))]
            }
            Event::Delete(object) => {
                let key = key_of(&object);
                self.present.remove(&key);
                vec![Change::Object(key, None)]
            }
            Event::InitDone => {
                let gone = std::mem::take(&mut self.unconfirmed).into_iter().map(|key| Change::Object(key, None));
                gone.chain((!std::mem::replace(&mut self.is_listed, true)).then_some(Change::Listed)).collect()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Service;
    use serde_json::json;

    use super::*;

    #[test]
    fn what_a_new_list_lacks_is_gone() {
        let service = |name| serde_json::from_value(json!({"metadata": {"namespace": "a", "name": name}})).unwrap();
        let first = [Event::Init, Event::InitApply(service("x")), Event::InitApply(service("y")), Event::InitDone];
        let second = [Event::Init, Event::Init, Event::InitApply(service("y")), Event::InitDone];
        let mut names = Names::default();
        let changes = first.into_iter().chain(second).flat_map(|event| names.changes::<Service>(event));
        let told = changes.map(|change| match change {
            Change::Object(key, object) => format!("{key} {}", object.is_some()),
            Change::Listed => "listed".into(),
        });
        assert_eq!(told.collect::<Vec<_>>(), ["a/x true", "a/y true", "listed", "a/y true", "a/x false"]);
    }
}
