//! Writes the cause of a stalled wake where the app's owner looks: a condition on the route, and an Event.
//!
//! Every replica does this. Each write is decided on a fresh read and is conditional on it, so only one succeeds.

use std::collections::HashMap;
use std::convert::Infallible;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::Duration;

use http::Method;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::state::Scaler;
use crate::admin::wire::Stall;
use crate::model::{Id, Key, Kind, WAKE_STALLED};
use crate::wake::SERVICE_MARK;
use crate::workload::{Api, Error, path};

const INTERVAL: Duration = Duration::from_millis(500);
/// The pause after the API server has failed to answer.
const RETRY: Duration = Duration::from_secs(2);
/// The same Event is stored at most once in this many seconds.
const EVENT_SECONDS: i64 = 300;

pub(super) async fn run(scaler: &Scaler, api: Api) -> Infallible {
    // What was last written of each object. `None` says that its condition was cleared.
    let (mut written, mut has_told) = (HashMap::<Id, Option<Stall>>::new(), false);
    loop {
        sleep(INTERVAL).await;
        let wanted = wanted(scaler, &written);
        written.retain(|id, _| wanted.contains_key(id));
        for (id, stall) in wanted {
            if written.get(&id) == Some(&stall) {
                continue;
            }
            match Box::pin(write(&api, &id, stall.as_ref())).await {
                Err(error) if error.is(409) => continue,
                Err(error @ (Error::Unanswered(_) | Error::Refused { code: 429 | 500.., .. })) => {
                    tracing::debug!(object = %id.1, %error, "cannot report a stalled wake; will retry");
                    sleep(RETRY).await;
                    continue;
                }
                Err(error) if !error.is(404) && !std::mem::replace(&mut has_told, true) => {
                    tracing::info!(object = %id.1, %error, "cannot report stalled wakes in conditions and Events");
                }
                _ => {}
            }
            written.insert(id, stall);
        }
    }
}

/// What each object that is stalled, or that says so, should say.
fn wanted(scaler: &Scaler, written: &HashMap<Id, Option<Stall>>) -> HashMap<Id, Option<Stall>> {
    let state = &mut *scaler.state.lock();
    let subject = |key: Arc<str>| {
        let (namespace, name) = key.split_once('/')?;
        Some(match name.strip_prefix(SERVICE_MARK) {
            Some(service) => (Kind::Service, Key::new(namespace, service)),
            None => (state.catalog.kind_of(&key)?, Key::new(namespace, name)),
        })
    };
    let stalls = state.stalls.current(&state.tracker).into_iter();
    let mut wanted: HashMap<_, _> = stalls.filter_map(|(key, stall)| Some((subject(key)?, Some(stall)))).collect();
    let fleet = state.tracker.fleet_health();
    for id in &state.stalls.stored {
        // Another scaler may have heard of a stall first, so its word stands until the wake is known to be over.
        let is_over =
            fleet.fresh > 0 && fleet.stale == 0 && state.tracker.waking_replicas(id.1.as_str()).next().is_none();
        if is_over || written.contains_key(id) {
            wanted.entry(id.clone()).or_insert(None);
        }
    }
    wanted
}

async fn write(api: &Api, (kind, key): &Id, stall: Option<&Stall>) -> Result<(), Error> {
    let path = path(kind.api_version(), key.namespace(), &[kind.plural(), key.name()]);
    let object: Value = api.get(&path).await?;
    // A Service gets only the Event. Its conditions are the operator's, if it has any.
    if *kind != Kind::Service {
        let mut conditions = object["status"]["conditions"].as_array().cloned().unwrap_or_default();
        let before = conditions.extract_if(.., |it| it["type"] == WAKE_STALLED).last().unwrap_or_default();
        let Some(after) = condition(&before, stall) else { return Ok(()) };
        let is_news = after["reason"] != before["reason"];
        conditions.push(after);
        let metadata = json!({"resourceVersion": object["metadata"]["resourceVersion"]});
        let change = json!({"metadata": metadata, "status": {"conditions": conditions}});
        api.write(Method::PATCH, &format!("{path}/status"), &change).await?;
        if !is_news {
            return Ok(());
        }
    }
    let Some(stall) = stall else { return Ok(()) };
    api.write(
        Method::POST,
        &crate::workload::path("v1", key.namespace(), &["events"]),
        &event(*kind, key, &object, stall),
    )
    .await
    .or_else(|error| if error.is(409) { Ok(()) } else { Err(error) })
}

/// The condition that should replace `before`, unless that already says the same.
fn condition(before: &Value, stall: Option<&Stall>) -> Option<Value> {
    let was_stalled = before["status"] == "True";
    let (status, reason, message) = match stall {
        Some(stall) => ("True", &*stall.reason, stall.message.to_string()),
        None if was_stalled => {
            let [reason, message] = ["reason", "message"].map(|field| before[field].as_str().unwrap_or_default());
            ("False", "NotStalled", format!("the last stall was {reason}: {message:.1000}"))
        }
        None => return None,
    };
    let since = if was_stalled == stall.is_some() { before["lastTransitionTime"].clone() } else { timestamp().into() };
    let after = json!({"type": WAKE_STALLED, "status": status, "reason": reason, "message": message, "lastTransitionTime": since});
    (after != *before).then_some(after)
}

fn event(kind: Kind, key: &Key, object: &Value, stall: &Stall) -> Value {
    let (uid, period) = (&object["metadata"]["uid"], jiff::Timestamp::now().as_second() / EVENT_SECONDS);
    // Replicas arrive at the same name, so the API server keeps only one of their Events.
    let id = BuildHasherDefault::<DefaultHasher>::default().hash_one((uid.as_str(), &stall.reason, period));
    json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": format!("{}.{id:016x}", format!("{:.230}", key.name()).trim_end_matches(['-', '.']))},
        "involvedObject": {
            "apiVersion": kind.api_version(), "kind": kind.name(), "namespace": key.namespace(), "name": key.name(), "uid": uid,
        },
        "type": "Warning",
        "reason": stall.reason,
        "message": format!("a wake is stalled: {:.900}", stall.message),
        "source": {"component": "wakegate-scaler"},
        "reportingComponent": "wakegate.dev/scaler",
        "count": 1,
        "firstTimestamp": timestamp(),
        "lastTimestamp": timestamp(),
    })
}

fn timestamp() -> String {
    format!("{:.0}", jiff::Timestamp::now())
}
