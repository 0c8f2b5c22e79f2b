//! The ScaledObjects that the scaler may act for. They have a feed of their own, so the scaler never waits for them.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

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
pub struct ScaledObjects(Mutex<HashMap<Key, Box<[Named]>>>);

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
            let mut by_subject = self.0.lock();
            for subject in subjects {
                let found = feed.store.scaled_objects(&subject).into_iter().take(MOST_FOR_A_ROUTE);
                let found: Box<[_]> = found.map(|(key, object)| (key.clone(), Arc::clone(object))).collect();
                if found.is_empty() {
                    by_subject.remove(&subject);
                } else {
                    by_subject.insert(subject, found);
                }
            }
        }
    }

    /// The ScaledObjects that have a trigger for `subject` and pass `filter`, each with its workload.
    pub fn naming(&self, subject: &Key, filter: impl Fn(&ScaledObject) -> bool) -> Vec<(Key, Workload)> {
        let by_subject = self.0.lock();
        let found = by_subject.get(subject).into_iter().flatten().filter(|(_, object)| filter(object));
        found.map(|(key, object)| (key.clone(), object.workload.clone())).collect()
    }
}
