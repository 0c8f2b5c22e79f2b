//! A RemoteService's status, and the Events that tell of its changes.

use serde_json::{Value, json};

use super::verdict::PARTLY_REACHABLE;
use crate::model::{Key, Kind};
use crate::operator::client::Error;
use crate::operator::conditions::{Condition, READY};
use crate::operator::events::Event;
use crate::operator::route::Context;
use crate::operator::status::{Schema, Update};
use crate::operator::values::text;

/// Writes the status if it differs from that of `object`. `ports` are the local Service's.
pub async fn write(
    context: &Context<'_>,
    key: &Key,
    object: &Value,
    conditions: &[Condition],
    ports: &[u16],
) -> Result<(), Error> {
    let generation = object["metadata"]["generation"].as_i64().unwrap_or_default();
    let Update { entries, news } = Update::of(object, conditions, generation, Schema::Standard);
    let ports: Vec<_> = ports.iter().map(u16::to_string).collect();
    let status =
        json!({"phase": phase(conditions), "path": path(key, object), "ports": ports.join(","), "conditions": entries});
    if object["status"] == status {
        return Ok(());
    }
    context.client.set_status(Kind::RemoteService, key, object, status).await?;
    // The steps on the way to Ready are no news.
    for news in news.into_iter().filter(|it| it.is_warning || (it.name == READY && it.holds.is_some())) {
        let Condition { is_warning, reason, ref message, .. } = *news;
        let event = Event { is_warning, reason, message, occasion: &object["metadata"]["resourceVersion"] };
        context.recorder.record(&context.client, (Kind::RemoteService, key), object, event).await;
    }
    Ok(())
}

fn phase(conditions: &[Condition]) -> &'static str {
    match conditions.iter().find(|it| it.name == READY).map(|ready| (ready.holds, ready.reason)) {
        Some((Some(true), _)) => "Ready",
        Some((Some(false), PARTLY_REACHABLE)) => "Degraded",
        Some((Some(false), _)) => "Unavailable",
        _ => "Pending",
    }
}

fn path(key: &Key, object: &Value) -> String {
    let (peer, service) = (&object["spec"]["peer"], &object["spec"]["service"]);
    let [address, namespace, name] = [&peer["address"], &service["namespace"], &service["name"]].map(text);
    format!("{}.{} -> {address} -> {name}.{namespace}", key.name(), key.namespace())
}
