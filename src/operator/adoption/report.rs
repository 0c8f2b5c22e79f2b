//! An adopted Service's conditions, and the Events that tell of their changes.

use k8s_openapi::api::core::v1::Service;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition as Stored;
use serde_json::{Value, json};

use crate::model::{Key, Kind};
use crate::operator::client::Error;
use crate::operator::conditions::{Condition, READY, SCALED};
use crate::operator::events::Event;
use crate::operator::route::Context;
use crate::operator::values::timestamp;

pub const PORTS_ALLOCATED: &str = "PortsAllocated";
pub const ENDPOINTS_SYNCED: &str = "EndpointsSynced";

/// Whether the Service has wakegate's conditions. They are the last thing to go when it is given back.
pub fn is_marked(service: &Service) -> bool {
    stored(service, PORTS_ALLOCATED).is_some()
}

/// Whether its conditions say that the interceptors take its traffic.
pub fn is_carried(service: &Service) -> bool {
    [PORTS_ALLOCATED, ENDPOINTS_SYNCED].iter().all(|name| stored(service, name).is_some_and(|it| it.status == "True"))
}

/// Ready and then its parts. It repeats the first that is false, or else the first that is unknown.
pub fn with_ready<const N: usize>(parts: [Condition; N]) -> Vec<Condition> {
    let first = |holds| parts.iter().find(|part| part.holds == holds);
    let ready = match first(Some(false)).or_else(|| first(None)) {
        Some(part) => Condition { name: READY, ..part.clone() },
        None => Condition::fact(READY, Some(true), "Reconciled", "no fault found"),
    };
    [ready].into_iter().chain(parts).collect()
}

/// Writes the conditions that differ from those stored. Other controllers' conditions are left alone.
pub async fn write(context: &Context<'_>, key: &Key, service: &Service, conditions: &[Condition]) -> Result<(), Error> {
    let (mut entries, mut news) = (Vec::new(), Vec::<&Condition>::new());
    for condition in conditions {
        let Condition { name, reason, message, .. } = condition;
        let status = condition.holds.map_or("Unknown", |holds| if holds { "True" } else { "False" });
        let unchanged = stored(service, name).filter(|before| before.status == status);
        if unchanged.is_some_and(|before| before.reason == *reason && before.message == *message) {
            continue;
        }
        let since = unchanged.map_or_else(|| timestamp().into(), |before| json!(before.last_transition_time));
        entries.push(
            json!({"type": name, "status": status, "reason": reason, "message": message, "lastTransitionTime": since}),
        );
        if unchanged.is_none_or(|before| before.reason != *reason)
            && (condition.is_warning || (*name == READY && condition.holds.is_some()))
            && news.iter().all(|told| told.reason != *reason)
        {
            news.push(condition);
        }
    }
    if !entries.is_empty() {
        context.client.merge_conditions(Kind::Service, key, &json!(service.metadata.uid), &entries).await?;
    }
    for condition in news {
        record(context, key, service, condition.is_warning, condition.reason, &condition.message).await;
    }
    Ok(())
}

/// Removes the conditions of a Service that has been given back.
pub async fn erase(context: &Context<'_>, key: &Key, service: &Service) -> Result<(), Error> {
    if is_marked(service) {
        let entries =
            [READY, PORTS_ALLOCATED, ENDPOINTS_SYNCED, SCALED].map(|name| json!({"type": name, "$patch": "delete"}));
        context.client.merge_conditions(Kind::Service, key, &json!(service.metadata.uid), &entries).await?;
        record(context, key, service, false, "GivenBack", "wakegate no longer handles this Service").await;
    }
    Ok(())
}

async fn record(context: &Context<'_>, key: &Key, service: &Service, is_warning: bool, reason: &str, message: &str) {
    let object: Value = json!({"metadata": service.metadata});
    let event = Event { is_warning, reason, message, occasion: &object["metadata"]["resourceVersion"] };
    context.recorder.record(&context.client, (Kind::Service, key), &object, event).await;
}

fn stored<'a>(service: &'a Service, name: &str) -> Option<&'a Stored> {
    service.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == name)
}
