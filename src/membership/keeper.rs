//! Follows the slices that lead to interceptors, and patches this replica into or out of them.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::{Api, Patch, PatchParams};
use serde_json::Value;
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep_until, timeout};

use super::slice::{INTERCEPTORS, LEADS_TO_LABEL, MANAGER_LABEL, Slice};
use crate::admin::ports::Listening;
use crate::model::{Key, SLICE_MANAGER};
use crate::store::Scope;
use crate::watch::{Change, follow};

/// How long the operator has to add a serving replica. It must be well below the usual shutdown delay of 5 s, because
/// the replica that this one replaces may be waiting for it.
const JOIN_AFTER: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(500);
const TIMEOUT: Duration = Duration::from_secs(5);
const PATCHES: usize = 16;

pub struct Options {
    /// The pod's addresses, one for each family.
    pub addresses: Vec<IpAddr>,
    pub listening: watch::Receiver<Listening>,
    /// How long a stopping replica stays in a slice that has no other. Leaving at once would only lose requests.
    pub last_stays_for: Duration,
    /// Dropped once the replica has stopped serving and is in no slice.
    pub left: oneshot::Sender<()>,
}

struct Entry {
    slice: Slice,
    /// Since when the replica has served the slice's ports without being in it.
    missing_since: Option<Instant>,
    /// This version has been patched, and is not patched again before then.
    retry_at: Option<Instant>,
}

impl Entry {
    /// When the slice is to be patched, if it is.
    fn due(&mut self, listening: &Listening, stopped: Option<Instant>, last_stays_for: Duration) -> Option<Instant> {
        let is_missing = !self.slice.is_member && self.slice.is_served(listening);
        self.missing_since = is_missing.then(|| self.missing_since.unwrap_or_else(Instant::now));
        let due = match (stopped.filter(|_| self.slice.is_member), self.slice.has_others()) {
            (Some(stopped), true) => stopped,
            (Some(stopped), false) => stopped + last_stays_for,
            (None, true) => self.missing_since? + JOIN_AFTER,
            (None, false) => self.missing_since?,
        };
        Some(self.retry_at.map_or(due, |retry_at| retry_at.max(due)))
    }
}

/// Runs until the process ends.
pub async fn run(client: kube::Client, scopes: Vec<Scope>, options: Options) {
    let Options { addresses, mut listening, last_stays_for, left } = options;
    let labels = format!("{MANAGER_LABEL}={SLICE_MANAGER},{LEADS_TO_LABEL}={INTERCEPTORS}");
    let mut changes = follow::<EndpointSlice>(&client, &scopes, &labels).ready_chunks(64);
    let (mut entries, mut left) = (HashMap::<Key, Entry>::new(), Some(left));
    let (mut patches, mut patching) = (FuturesUnordered::new(), HashSet::new());
    let (mut has_served, mut stopped, mut is_listed, mut is_failing) = (false, None, false, false);
    loop {
        let now_listening = Listening::clone(&listening.borrow_and_update());
        has_served |= now_listening.serving;
        stopped = stopped.or_else(|| (has_served && !now_listening.serving).then(Instant::now));
        let mut next = None::<Instant>;
        for (key, entry) in &mut entries {
            match entry.due(&now_listening, stopped, last_stays_for) {
                Some(due) if due > Instant::now() => next = Some(next.map_or(due, |next| next.min(due))),
                Some(_) if patches.len() < PATCHES && patching.insert(key.clone()) => {
                    entry.retry_at = Some(Instant::now() + RETRY);
                    patches.push(patch(client.clone(), key.clone(), entry.slice.patch(!entry.slice.is_member)));
                }
                _ => {}
            }
        }
        if stopped.is_some() && is_listed && patches.is_empty() && !entries.values().any(|it| it.slice.is_member) {
            left.take();
        }

        tokio::select! {
            Some(changes) = changes.next() => for change in changes {
                let Change::Object(key, object) = change else { is_listed = true; continue };
                let missing_since = entries.remove(&key).and_then(|entry| entry.missing_since);
                if let Some(slice) = object.and_then(|object| Slice::of(&key, &object, &addresses)) {
                    entries.insert(key, Entry { slice, missing_since, retry_at: None });
                }
            },
            Some((key, result)) = patches.next() => {
                patching.remove(&key);
                if !std::mem::replace(&mut is_failing, result.is_err()) && let Err(error) = result {
                    tracing::warn!(slice = %key, error, "cannot join or leave an EndpointSlice; will retry");
                }
            }
            Ok(()) = listening.changed() => {}
            () = sleep_until(next.unwrap_or_else(Instant::now)), if next.is_some() => {}
        }
    }
}

async fn patch(client: kube::Client, key: Key, changes: Value) -> (Key, Result<(), String>) {
    let api = Api::<EndpointSlice>::namespaced(client, key.namespace());
    let result = match timeout(TIMEOUT, api.patch(key.name(), &PatchParams::default(), &Patch::Merge(changes))).await {
        Ok(Ok(_)) => Ok(()),
        // The watch will bring what has become of the slice.
        Ok(Err(kube::Error::Api(status))) if matches!(status.code, 404 | 409) => Ok(()),
        Ok(Err(error)) => Err(crate::telemetry::log::causes(&error)),
        Err(_) => Err(format!("no answer within {TIMEOUT:?}")),
    };
    (key, result)
}
