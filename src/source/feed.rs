//! Applies what the watches or the files say to the store, a burst at a time.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::error::Error;
use super::metrics::ExportedStaleness;
use super::options::{Options, Origin};
use crate::health::Health;
use crate::manifests;
use crate::manifests::Loader;
use crate::model::{Decoder, Id, Key, Kind, Object, Purpose, Secret, Set, Unusable, Update, is_shown};
use crate::store::{Availability, Budget, Changes, Epoch, Event, Need, Store, Subscription};
use crate::watch::{SecretRequests, Watch, fetch_secrets};

/// How many events may wait, and how many are applied in one step. A step never waits for more events to come.
const BURST: usize = 128;

/// An object as the API server sent it.
pub struct Seen<'a> {
    pub kind: Kind,
    pub key: &'a Key,
    /// `None` when it was deleted.
    pub json: Option<&'a str>,
}

/// A list under way.
#[derive(Default)]
struct Listing {
    began: Epoch,
    /// Kept back until the list ends, so that no half of it is ever published.
    changed: Vec<Update>,
}

pub struct Feed {
    pub store: Store,
    decoder: Decoder,
    events: mpsc::Receiver<Event>,
    listings: Vec<Listing>,
    secret_requests: Arc<SecretRequests>,
    /// Asked for, and not yet fetched or given up on. The first table waits for these.
    awaited_secrets: Set<Key>,
    synced: bool,
    tasks: JoinSet<()>,
    staleness: Option<ExportedStaleness>,
}

impl Feed {
    pub fn start(
        options: Options,
        purpose: Purpose,
        subscriptions: Vec<Subscription>,
        health: &Health,
    ) -> Result<Self, Error> {
        let (sender, events) = mpsc::channel(BURST);
        let decoder = Decoder::new(purpose, options.ingress_class.as_deref());
        let mut feed = Self::idle(subscriptions.clone(), decoder.clone(), events);
        match options.origin {
            Origin::Manifests(path) => {
                let loader = Loader { subscriptions, decoder };
                feed.replace(manifests::follow(path, loader, sender, health.add("manifests".into()))?);
            }
            Origin::Cluster(client) => {
                let required = subscriptions.iter().filter(|to| to.need == Need::Required).count();
                let unlisted = Arc::new(AtomicUsize::new(required));
                for (index, subscription) in subscriptions.into_iter().enumerate() {
                    let (client, decoder, events) = (client.clone(), decoder.clone(), sender.clone());
                    let reporter = health.add(subscription.name());
                    let unlisted = Arc::clone(&unlisted);
                    feed.tasks.spawn(Watch { client, subscription, index, decoder, events, reporter, unlisted }.run());
                }
                feed.tasks.spawn(fetch_secrets(client, Arc::clone(&feed.secret_requests), sender));
            }
        }
        feed.staleness = Some(ExportedStaleness::new(health));
        Ok(feed)
    }

    /// The store that one reading of some manifests makes.
    pub fn once(loader: Loader, updates: Vec<Update>) -> (Store, Changes) {
        let mut feed = Self::idle(loader.subscriptions, loader.decoder, mpsc::channel(1).1);
        feed.replace(updates);
        let changes = std::mem::take(&mut feed.store.changes);
        (feed.store, changes)
    }

    pub(super) fn idle(subscriptions: Vec<Subscription>, decoder: Decoder, events: mpsc::Receiver<Event>) -> Self {
        Self {
            listings: subscriptions.iter().map(|_| Listing::default()).collect(),
            store: Store::new(subscriptions, decoder.ingress_class.as_deref()),
            decoder,
            events,
            secret_requests: Arc::default(),
            awaited_secrets: Set::default(),
            synced: false,
            tasks: JoinSet::new(),
            staleness: None,
        }
    }

    /// Waits for changes. The first call returns once everything has been listed. Cancel-safe.
    ///
    /// With [`Purpose::Reviewing`], `tap` sees every version of the kinds that the operator
    /// writes or reads, and any of those ends the wait, even if the store did not change.
    pub async fn changes(&mut self, mut tap: impl FnMut(Seen<'_>)) -> Changes {
        let mut tapped = false;
        loop {
            self.synced = self.synced
                || (self.awaited_secrets.is_empty()
                    && self.store.subscriptions.iter().all(|(_, state)| state.is_some()));
            if self.synced && (tapped || !self.store.changes.is_empty()) {
                return std::mem::take(&mut self.store.changes);
            }
            let mut burst = Vec::new();
            if self.events.recv_many(&mut burst, BURST).await == 0 {
                // Every sender has ended, so what is known is all that will be.
                std::future::pending::<()>().await;
            }
            for event in burst {
                self.apply(event, &mut |seen| {
                    tapped = true;
                    tap(seen);
                });
            }
            self.review_secrets();
        }
    }

    fn apply(&mut self, event: Event, tap: &mut impl FnMut(Seen<'_>)) {
        match event {
            Event::ListBegan(index) => self.listings[index] = self.begin_list(),
            Event::Page(index, updates) => {
                // The operator's view must agree with what its tap has seen, and it serves no traffic.
                let keep_back = self.synced && self.decoder.purpose != Purpose::Reviewing;
                for update in updates {
                    if !keep_back {
                        self.put(update, tap);
                    } else if !self.store.confirm(&update) {
                        self.listings[index].changed.push(update);
                    }
                }
            }
            Event::ListEnded(index, availability) => self.end_list(index, availability, tap),
            Event::Updated(update) => self.put(update, tap),
            Event::Deleted(kind, key) => self.delete(&(kind, key), tap),
            Event::SecretTouched(key) if self.store.is_named(&key) => self.secret_requests.add(&key),
            Event::SecretTouched(_) => {}
            Event::SecretFetched(key, secret) => {
                self.awaited_secrets.swap_remove(&key);
                if self.store.is_named(&key) {
                    self.store.put(self.decoder.secret(key, *secret));
                }
            }
            Event::Replaced(updates) => self.replace(updates),
        }
    }

    fn put(&mut self, update: Update, tap: &mut impl FnMut(Seen<'_>)) {
        let (kind, key) = &update.id;
        if let Some(error) = &update.error {
            tracing::warn!(%kind, object = %key, error, "ignoring an object that cannot be read");
        }
        if let Some(json) = &update.json {
            tap(Seen { kind: *kind, key, json: Some(json) });
        }
        self.store.put(update);
    }

    fn delete(&mut self, id: &Id, tap: &mut impl FnMut(Seen<'_>)) {
        if self.store.remove(id).is_some() && self.decoder.purpose == Purpose::Reviewing && is_shown(id.0) {
            tap(Seen { kind: id.0, key: &id.1, json: None });
        }
    }

    fn begin_list(&mut self) -> Listing {
        Listing { began: self.store.begin_epoch(), changed: Vec::new() }
    }

    fn end_list(&mut self, index: usize, availability: Availability, tap: &mut impl FnMut(Seen<'_>)) {
        let mut listing = std::mem::take(&mut self.listings[index]);
        if availability != Availability::Available {
            listing = self.begin_list();
        }
        let (subscription, state) = &mut self.store.subscriptions[index];
        self.store.changes.availability |= state.replace(availability) != Some(availability);
        let subscription = subscription.clone();
        if subscription.kind == Kind::Secret {
            // Any of them may have changed while the watch was away.
            let named = self.store.named_secrets().filter(|key| subscription.contains(key));
            for key in named.cloned().collect::<Vec<_>>() {
                self.fetch_secret(key);
            }
            return;
        }
        let gone = self.store.unseen_since(subscription.kind, listing.began).filter(|key| subscription.contains(key));
        for key in gone.cloned().collect::<Vec<_>>() {
            self.delete(&(subscription.kind, key), tap);
        }
        for update in listing.changed {
            self.put(update, tap);
        }
    }

    /// Fetches Secrets that have come to be named, and forgets those that no longer are.
    fn review_secrets(&mut self) {
        for key in std::mem::take(&mut self.store.secrets_to_review) {
            if !self.store.is_named(&key) {
                self.awaited_secrets.swap_remove(&key);
                self.store.remove(&(Kind::Secret, key));
            } else if self.store.get(Kind::Secret, &key).is_none() {
                self.fetch_secret(key);
            }
        }
    }

    fn fetch_secret(&mut self, key: Key) {
        if self.store.availability(Kind::Secret, key.namespace()) == Some(Availability::Available) {
            self.secret_requests.add(&key);
            self.awaited_secrets.insert(key);
        }
    }

    fn replace(&mut self, updates: Vec<Update>) {
        self.store.is_from_files = true;
        for (_, state) in &mut self.store.subscriptions {
            *state = Some(Availability::Available);
        }
        let present: Set<Id> = updates.iter().map(|update| update.id.clone()).collect();
        let known = Kind::ALL.into_iter().filter(|kind| *kind != Kind::Secret);
        let known = known.flat_map(|kind| self.store.all(kind).map(move |(key, _)| (kind, key.clone())));
        for id in known.filter(|id| !present.contains(id)).collect::<Vec<_>>() {
            self.store.remove(&id);
        }
        let (mut secrets, mut budget) = (Vec::new(), Budget::default());
        for update in updates {
            match update.object {
                Object::Secret(_) => secrets.push(update),
                _ => self.store.put(budget.admit(update)),
            }
        }
        // Only now is it known which Secrets are named.
        let missing = self.store.named_secrets().filter(|key| {
            self.store.availability(Kind::Secret, key.namespace()).is_some()
                && !present.contains(&(Kind::Secret, (*key).clone()))
        });
        secrets.extend(missing.map(|key| self.decoder.secret(key.clone(), Secret::unusable(Unusable::Missing))));
        for update in secrets {
            if self.store.is_named(&update.id.1) {
                self.store.put(update);
            }
        }
        self.review_secrets();
    }
}
