//! Fetches Secrets by name, so that those which nothing names never enter the process.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, timeout_at};

use super::request::{self, escape};
use crate::model::{Key, Kind, Secret, Unusable};
use crate::store::Event;

const FIRST_RETRY: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(5);
/// After this many failures a Secret is reported as unreadable, so that the first table stops waiting for it.
const TRIES: u8 = 3;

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
    // Failures in a row: of the Secrets that wait for the next round of retries, and of those in this round.
    let mut failed = foldhash::HashMap::<Key, u8>::default();
    let mut retried = failed.clone();
    let mut retry_at = Instant::now();
    loop {
        let mut news = Vec::new();
        if let Some(key) = requests.take() {
            let url = format!("{}/{}", request::collection(Kind::Secret, Some(key.namespace())), escape(key.name()));
            let failures = failed.remove(&key).max(retried.remove(&key)).unwrap_or(0).saturating_add(1);
            let secret = match request::read(&client, &url, request::JSON).await {
                Ok(json) => Some(Secret::decode(&json)),
                // A name that no Secret could have is a bad request.
                Err(failure) if matches!(failure.code(), Some(400 | 404)) => Some(Secret::unusable(Unusable::Missing)),
                // A busy server says nothing about the Secret, so this does not count as a try.
                Err(failure) if failure.code() == Some(429) => {
                    tokio::time::sleep(failure.retry_after().unwrap_or_default().max(FIRST_RETRY)).await;
                    requests.add(&key);
                    None
                }
                Err(failure) => {
                    tracing::warn!(secret = %key, %failure, "cannot read a Secret");
                    let unusable = match failure.code() {
                        Some(403) => Some(Unusable::Forbidden),
                        _ => (failures >= TRIES).then_some(Unusable::Unreadable),
                    };
                    let due = Instant::now() + if unusable.is_some() { RETRY } else { FIRST_RETRY };
                    retry_at = if failed.is_empty() { due } else { retry_at.min(due) };
                    failed.insert(key.clone(), failures);
                    unusable.map(Secret::unusable)
                }
            };
            news.extend(secret.map(|secret| Event::SecretFetched(key, secret.into())));
        } else if failed.is_empty() {
            requests.added.notified().await;
        } else if timeout_at(retry_at, requests.added.notified()).await.is_err() {
            // The feed asks again for those that are still named.
            retried = std::mem::take(&mut failed);
            news.extend(retried.keys().cloned().map(Event::SecretTouched));
        }
        for event in news {
            let _ = events.send(event).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use kube::client::Body;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_secret_that_keeps_failing_is_reported_and_still_retried() {
        let began = Instant::now();
        let server = tower::service_fn(move |_: http::Request<Body>| {
            let status = if began.elapsed() < 4 * RETRY { 500 } else { 404 };
            let response = http::Response::builder().status(status).body(Body::empty()).unwrap();
            std::future::ready(Ok::<_, Infallible>(response))
        });
        let (requests, (sender, mut events)) = (Arc::new(SecretRequests::default()), mpsc::channel(1));
        requests.add(&Key::new("ns", "tls"));
        tokio::spawn(fetch_secrets(Client::new(server, "ns"), Arc::clone(&requests), sender));
        let mut given_up = None;
        loop {
            assert!(began.elapsed() < 10 * RETRY);
            match events.recv().await.unwrap() {
                Event::SecretTouched(key) => requests.add(&key),
                Event::SecretFetched(_, secret) if matches!(secret.roots, Err(Unusable::Unreadable)) => {
                    given_up.get_or_insert(began.elapsed());
                }
                _ => break,
            }
        }
        assert!((2 * FIRST_RETRY..RETRY).contains(&given_up.unwrap()));
        assert!(began.elapsed() >= 4 * RETRY);
    }
}
