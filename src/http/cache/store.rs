//! The stored replies, and the fetches under way for them.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use quick_cache::{Weighter, unsync};
use tokio::{sync::watch, time::Instant};

use super::{entry::Entry, key::Key, metrics::METRICS};

/// Replies kept for one URL. The oldest gives way.
const MAX_VARIANTS: usize = 16;

/// How long, and for how many URLs, it is remembered that waiting for another's fetch was in vain.
const UNSHARED_FOR: Duration = Duration::from_mins(2);
const MAX_UNSHARED: usize = 1024;

/// A URL's replies, newest first.
pub(super) type Variants = Arc<[Arc<Entry>]>;

#[derive(Clone)]
struct BySize;

impl Weighter<Key, Variants> for BySize {
    fn weight(&self, _: &Key, variants: &Variants) -> u64 {
        variants.iter().map(|entry| entry.reply.weight() as u64).sum()
    }
}

pub(super) struct Store(Mutex<State>);

struct State {
    replies: unsync::Cache<Key, Variants, BySize>,
    /// By URL. Bounded by the requests in flight.
    fetching: HashMap<Key, Fetching>,
    /// Closed when the leading fetch ends.
    leaders: HashMap<Key, watch::Sender<()>>,
    unshared: unsync::Cache<Key, Instant>,
}

#[derive(Default)]
struct Fetching {
    fetches: usize,
    invalidations: u64,
}

/// A request's part in fetching something that others may want too.
pub(super) enum Turn {
    Lead(Lead),
    /// Closes when the leader is done.
    Follow(watch::Receiver<()>),
    Alone,
}

impl Store {
    pub fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self(Mutex::new(State {
            replies: unsync::Cache::with_weighter(capacity as u64, BySize),
            fetching: HashMap::new(),
            leaders: HashMap::new(),
            unshared: unsync::Cache::new(MAX_UNSHARED),
        })))
    }

    pub fn get(&self, url: &Key) -> Option<Variants> {
        self.0.lock().replies.get(url).cloned()
    }

    /// Drops the URL's replies, and those on their way, which may predate the change.
    pub fn invalidate(&self, url: &Key) {
        let mut state = self.0.lock();
        state.replies.remove(url);
        if let Some(fetching) = state.fetching.get_mut(url) {
            fetching.invalidations += 1;
        }
        state.report();
    }

    /// `flight` names the requests that one reply is expected to serve.
    pub fn turn(self: &Arc<Self>, flight: Key, may_lead: bool) -> Turn {
        let mut state = self.0.lock();
        if state.unshared.get(&flight).is_some_and(|since| since.elapsed() < UNSHARED_FOR) {
            return Turn::Alone;
        }
        state.lead(self, flight, may_lead)
    }

    /// Leads a background refresh, unless a fetch is already under way.
    pub fn try_lead(self: &Arc<Self>, flight: Key) -> Option<Lead> {
        let turn = self.0.lock().lead(self, flight, true);
        if let Turn::Lead(lead) = turn { Some(lead) } else { None }
    }

    /// Stops requests from queueing behind each other for a reply that they cannot share.
    pub fn mark_unshared(&self, flight: Key) {
        self.0.lock().unshared.insert(flight, Instant::now());
    }

    pub fn mark_shared(&self, flight: &Key) {
        self.0.lock().unshared.remove(flight);
    }

    /// Call before the request is sent.
    pub fn begin(self: &Arc<Self>, url: Key) -> Slot {
        let mut state = self.0.lock();
        let fetching = state.fetching.entry(url).or_default();
        fetching.fetches += 1;
        Slot { store: self.clone(), url, invalidations: fetching.invalidations }
    }
}

impl State {
    fn lead(&mut self, store: &Arc<Store>, flight: Key, may_lead: bool) -> Turn {
        if let Some(leader) = self.leaders.get(&flight) {
            Turn::Follow(leader.subscribe())
        } else if may_lead {
            self.leaders.insert(flight, watch::Sender::new(()));
            Turn::Lead(Lead { store: store.clone(), flight })
        } else {
            Turn::Alone
        }
    }

    fn replace(&mut self, url: Key, variant: &Key, new: Option<Entry>) {
        let old = self.replies.peek(&url).into_iter().flat_map(|variants| variants.iter());
        let others = old.filter(|entry| entry.variant != *variant).cloned();
        // One URL must stay well within the capacity, or the cache would refuse all its replies.
        let mut room = self.replies.capacity() / 2;
        let mut first = true;
        let fits = |entry: &Arc<Entry>| {
            room = room.saturating_sub(entry.reply.weight() as u64);
            std::mem::take(&mut first) || room > 0
        };
        let variants: Variants =
            new.map(Arc::new).into_iter().chain(others).take(MAX_VARIANTS).take_while(fits).collect();
        if variants.is_empty() {
            self.replies.remove(&url);
        } else {
            self.replies.insert(url, variants);
        }
        self.report();
    }

    fn report(&self) {
        METRICS.bytes.set(self.replies.weight().cast_signed());
        METRICS.urls.set(self.replies.len().try_into().unwrap_or(i64::MAX));
    }
}

/// The duty to fetch for others. They go on when it is dropped.
pub(super) struct Lead {
    store: Arc<Store>,
    flight: Key,
}

impl Drop for Lead {
    fn drop(&mut self) {
        self.store.0.lock().leaders.remove(&self.flight);
    }
}

/// The right to store the reply to one fetch. It lapses when the URL is invalidated.
pub(super) struct Slot {
    store: Arc<Store>,
    url: Key,
    invalidations: u64,
}

impl Slot {
    pub fn fill(&self, entry: Entry) {
        let mut state = self.store.0.lock();
        if state.fetching.get(&self.url).is_some_and(|fetching| fetching.invalidations == self.invalidations) {
            let variant = entry.variant;
            state.replace(self.url, &variant, Some(entry));
        }
    }

    /// Drops a reply that the backend has since replaced.
    pub fn discard(&self, variant: &Key) {
        self.store.0.lock().replace(self.url, variant, None);
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut state = self.store.0.lock();
        if let Some(fetching) = state.fetching.get_mut(&self.url) {
            fetching.fetches -= 1;
            if fetching.fetches == 0 {
                state.fetching.remove(&self.url);
            }
        }
    }
}
