//! Events. They are a courtesy: one that cannot be written is logged and never retried.

use std::collections::HashSet;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::client::{Client, Error};
use super::values::{fingerprint, timestamp};
use crate::model::{Key, Kind};

/// The longest that a namespace that refused an Event gets no other.
const FORBIDDEN_PAUSE: Duration = Duration::from_mins(10);

pub struct Event<'a> {
    pub is_warning: bool,
    pub reason: &'a str,
    pub message: &'a str,
    /// The same Event with the same occasion is stored once, even across a restart.
    pub occasion: &'a Value,
}

pub struct Recorder {
    /// The add-on's chart allows Events only in the operator's own namespace.
    forbidden: Mutex<(HashSet<String>, Instant)>,
}

impl Recorder {
    pub fn new() -> Self {
        Self { forbidden: Mutex::new((HashSet::new(), Instant::now())) }
    }

    pub async fn record(&self, client: &Client, (kind, key): (Kind, &Key), object: &Value, event: Event<'_>) {
        let (reason, detail) = (event.reason, event.message);
        if event.is_warning {
            tracing::warn!(%kind, object = %key, reason, detail, "object needs attention");
        } else {
            tracing::info!(%kind, object = %key, reason, detail, "object changed state");
        }
        let namespace = key.namespace();
        if self.is_forbidden(namespace) {
            return;
        }
        let body = body(kind, key, object, &event);
        match client.create_event(namespace, &body).await {
            Ok(()) | Err(Error::Conflict) => {}
            Err(error) if error.is(403) => {
                if self.forbidden.lock().0.insert(namespace.to_owned()) {
                    tracing::info!(namespace, %error, "Events are not permitted here");
                }
            }
            Err(error) => tracing::warn!(%kind, object = %key, %error, "cannot write an Event"),
        }
    }

    fn is_forbidden(&self, namespace: &str) -> bool {
        let mut forbidden = self.forbidden.lock();
        if forbidden.1.elapsed() > FORBIDDEN_PAUSE {
            *forbidden = (HashSet::new(), Instant::now());
        }
        forbidden.0.contains(namespace)
    }
}

fn body(kind: Kind, key: &Key, object: &Value, event: &Event<'_>) -> Value {
    let uid = &object["metadata"]["uid"];
    let id = fingerprint(&(uid, event.occasion, event.reason, event.message));
    // Leaves room for the suffix within the 253 characters of a name.
    let stem = &key.name()[..key.name().floor_char_boundary(230)];
    let now = timestamp();
    json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": format!("{}.{id:016x}", stem.trim_end_matches(['-', '.']))},
        "involvedObject": {
            "apiVersion": kind.api_version(),
            "kind": kind.name(),
            "namespace": key.namespace(),
            "name": key.name(),
            "uid": uid,
        },
        "type": if event.is_warning { "Warning" } else { "Normal" },
        "reason": event.reason,
        "message": event.message,
        "source": {"component": "wakegate-operator"},
        "reportingComponent": "wakegate.dev/operator",
        "count": 1,
        "firstTimestamp": now,
        "lastTimestamp": now,
    })
}
