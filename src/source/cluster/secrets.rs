//! Fetches Secrets by name, so that those which nothing names never enter the process.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, timeout_at};

use super::request::{self, escape};
use crate::source::feed::Event;
use crate::source::key::{Key, Kind};
use crate::source::model::{Secret, Unusable};

const RETRY: Duration = Duration::from_secs(5);

/// Names waiting to be fetched, first come first served, each at most once.
#[derive(Default)]
pub struct SecretRequests {
    queue: Mutex<(VecDeque<Key>, foldhash::HashSet<Key>)>,
    added: Notify,
}

impl SecretRequests {
    pub fn add(&self, key: &Key) {
        let (order, queued) = &mut *self.queue.lock();
        if queued.insert(key.clone()) {
            order.push_back(key.clone());
            self.added.notify_one();
        }
    }

    fn take(&self) -> Option<Key> {
        let (order, queued) = &mut *self.queue.lock();
        order.pop_front().inspect(|key| _ = queued.remove(key))
    }
}

/// Serves requests one at a time, so that an older version never overtakes a newer one.
pub async fn fetch_secrets(client: Client, requests: Arc<SecretRequests>, events: mpsc::Sender<Event>) {
    let mut failed = foldhash::HashSet::default();
    let mut retry_at = Instant::now();
    loop {
        let mut news = Vec::new();
        if let Some(key) = requests.take() {
            let url = format!("{}/{}", request::collection(Kind::Secret, Some(key.namespace())), escape(key.name()));
            let secret = match request::read(&client, &url, request::JSON).await {
                Ok(json) => Some(Secret::decode(&json)),
                // A name that no Secret could have is a bad request.
                Err(failure) if matches!(failure.code(), Some(400 | 404)) => Some(Secret::unusable(Unusable::Missing)),
                Err(failure) => {
                    tracing::warn!(secret = %key, %failure, "cannot read a Secret");
                    failed.insert(key.clone());
                    retry_at = Instant::now() + RETRY;
                    (failure.code() == Some(403)).then(|| Secret::unusable(Unusable::Forbidden))
                }
            };
            news.extend(secret.map(|secret| Event::SecretFetched(key, secret.into())));
        } else if failed.is_empty() {
            requests.added.notified().await;
        } else if timeout_at(retry_at, requests.added.notified()).await.is_err() {
            // The feed asks again for those that are still named.
            news.extend(failed.drain().map(Event::SecretTouched));
        }
        for event in news {
            let _ = events.send(event).await;
        }
    }
}
