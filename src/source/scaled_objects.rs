//! The ScaledObjects that the scaler may act for. They have a feed of their own, so the scaler never waits for them.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;

use super::error::Error;
use super::feed::Feed;
use super::options::Options;
use crate::health::Health;
use crate::model::{Key, Kind, Purpose, ScaledObject, Workload};
use crate::store::Need;

/// A route seldom has more than one.
const MOST_FOR_A_ROUTE: usize = 8;

type Named = (Key, Arc<ScaledObject>);

/// Empty while ScaledObjects are not installed or may not be read.
#[derive(Default)]
pub struct ScaledObjects {
    by_subject: Mutex<HashMap<Key, Box<[Named]>>>,
    /// The subjects that an annotation keeps awake, and until when.
    requested: Mutex<HashMap<Box<str>, Timestamp>>,
}

impl ScaledObjects {
    /// Keeps the collection current until it is dropped.
    pub async fn follow(&self, options: Options) -> Result<Infallible, Error> {
        let subscriptions = options.subscriptions(&[(Kind::ScaledObject, Need::Optional)]);
        let mut feed = Feed::start(options, Purpose::Scaling, subscriptions, &Health::default())?;
        loop {
            let changes = feed.changes(|_| {}).await;
            let mut subjects: Vec<Key> = changes.objects.into_iter().map(|(_, subject)| subject).collect();
            if changes.are_first {
                subjects = feed.store.scaled_subjects().cloned().collect();
            }
            let mut by_subject = self.by_subject.lock();
            for subject in subjects {
                let found = feed.store.scaled_objects(&subject).into_iter().take(MOST_FOR_A_ROUTE);
                let found: Box<[_]> = found.map(|(key, object)| (key.clone(), Arc::clone(object))).collect();
                match found.iter().filter_map(|(_, object)| object.awake_until).max() {
                    Some(until) => self.requested.lock().insert(subject.as_str().into(), until),
                    None => self.requested.lock().remove(subject.as_str()),
                };
                if found.is_empty() {
                    by_subject.remove(&subject);
                } else {
                    by_subject.insert(subject, found);
                }
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.by_subject.lock().is_empty()
    }

    pub fn first_naming(&self, subject: &Key) -> Option<Arc<ScaledObject>> {
        Some(Arc::clone(&self.by_subject.lock().get(subject)?.first()?.1))
    }

    /// The time until which an annotation keeps `subject` awake, unless it has passed.
    pub fn awake_until(&self, subject: &str) -> Option<Timestamp> {
        self.requested.lock().get(subject).copied().filter(|until| Timestamp::now() < *until)
    }

    /// The subjects that an annotation keeps awake now.
    pub fn requested(&self) -> HashSet<Box<str>> {
        let (now, mut requested) = (Timestamp::now(), self.requested.lock());
        requested.retain(|_, until| now < *until);
        requested.keys().cloned().collect()
    }

    /// The ScaledObjects that have a trigger for `subject` and pass `filter`, each with its workload.
    pub fn naming(&self, subject: &Key, filter: impl Fn(&ScaledObject) -> bool) -> Vec<(Key, Workload)> {
        let by_subject = self.by_subject.lock();
        let found = by_subject.get(subject).into_iter().flatten().filter(|(_, object)| filter(object));
        found.map(|(key, object)| (key.clone(), object.workload.clone())).collect()
    }
}
