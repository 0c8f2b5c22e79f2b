//! The ScaledObject that the operator writes for the workload behind one or more Services.
//!
//! KEDA allows a workload only one, so it is named after the workload, and has a trigger and an owner for each Service.

use std::time::Duration;

use serde_json::{Value, json};

use super::client::{Client, Error};
use super::managed_fields;
use super::workloads::{self, Candidate};
use crate::model::{Key, Kind, REPLICAS_AT_TAKEOVER, ScaledObject, Workload};
use crate::net::digest::digest;
use crate::routing::Scale;

/// KEDA puts `keda-hpa-` before the name, and the result may have 63 characters.
const LONGEST_NAME: usize = 54;
const SUFFIX: &str = "-wakegate";
const POLLING_INTERVAL: u8 = 15;
const DEFAULT_CONCURRENCY: u32 = 100;
/// The least that `max` defaults to for an app that is to scale with its load.
const DEFAULT_MAX: u32 = 10;
/// How long to wait for KEDA to let go of a deleted ScaledObject. A KEDA that takes longer is not scaling either.
const FINALIZER_WAIT: Duration = Duration::from_secs(2);

/// A Service whose traffic scales the workload.
pub struct Member {
    pub key: Key,
    pub uid: Value,
    pub scale: Scale,
}

pub fn name(workload: &Workload) -> String {
    let mut name = match workload.kind() {
        "Deployment" => workload.name.to_string(),
        kind => format!("{}-{}", workload.name, kind.to_lowercase()),
    };
    if name.len() + SUFFIX.len() > LONGEST_NAME {
        let [a, b, c, d, ..] = digest([&name]);
        name = format!("{name:.37}{:08x}", u32::from_be_bytes([a, b, c, d]));
    }
    name + SUFFIX
}

/// Writes the ScaledObject over `live`, the one just read, unless that is up to date.
pub async fn apply(
    client: &Client,
    key: &Key,
    live: Option<&Value>,
    (candidate, members): (&Candidate, &[Member]),
    scaler_address: &str,
) -> Result<(), Error> {
    let recorded = live.and_then(|live| ScaledObject::of(key, live).generated).map(|it| it.replicas_at_takeover);
    let before = recorded.unwrap_or(candidate.replicas).max(1);
    let mut object = desired(key, &candidate.workload, before, members, scaler_address);
    if let Some(live) = live {
        let has_owners = live["metadata"]["ownerReferences"] == object["metadata"]["ownerReferences"];
        if has_owners && managed_fields::applied_by_us(live)["spec"] == object["spec"] {
            return Ok(());
        }
        object["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
    }
    // Force only over an object that was read and found to be ours.
    client.apply(Kind::ScaledObject, key, &object, live.is_some()).await?;
    tracing::info!(object = %key, workload = %candidate.workload, "applied the ScaledObject");
    Ok(())
}

/// The fewest pods while the app is awake, and the most.
fn range(scale: &Scale, before: u32) -> (u32, u32) {
    let least = scale.min.max(1);
    match scale.max {
        Some(max) => (least, max),
        None if scale.concurrency.or(scale.rate).is_some() => (least, DEFAULT_MAX.max(before).max(least)),
        None if scale.min > 0 => (least, before.max(least)),
        // Nobody has asked for another number of pods, and many apps, such as databases, would not survive one.
        None => (before, before),
    }
}

/// Where the Services' policies differ, the one that keeps more pods decides.
fn desired(key: &Key, workload: &Workload, before: u32, members: &[Member], scaler_address: &str) -> Value {
    let scales = || members.iter().map(|member| &member.scale);
    let ranges = || scales().map(|scale| range(scale, before));
    let least = ranges().map(|range| range.0).max().unwrap_or(before);
    let sleeps = scales().all(|scale| scale.min == 0);
    let idle_after = scales().map(|scale| scale.idle_after.as_secs()).max().unwrap_or_default();
    let idle_after = i32::try_from(idle_after).unwrap_or(i32::MAX);
    let owners =
        members.iter().map(|it| json!({"apiVersion": "v1", "kind": "Service", "name": it.key.name(), "uid": it.uid}));
    let triggers = members.iter().map(|Member { key, scale, .. }| {
        let (measure, target) = match scale.rate {
            Some(rate) => ("targetRate", rate),
            None => ("targetConcurrency", scale.concurrency.unwrap_or(DEFAULT_CONCURRENCY)),
        };
        let metadata = json!({"scalerAddress": scaler_address, "service": key.name(), measure: target.to_string()});
        json!({"type": "external-push", "metadata": metadata})
    });
    let mut object = json!({
        "apiVersion": Kind::ScaledObject.api_version(),
        "kind": "ScaledObject",
        "metadata": {
            "name": key.name(),
            "namespace": key.namespace(),
            "annotations": {REPLICAS_AT_TAKEOVER: before.to_string()},
            "ownerReferences": owners.collect::<Value>(),
        },
        "spec": {
            "scaleTargetRef": {"apiVersion": workload.api_version(), "kind": workload.kind(), "name": &*workload.name},
            "pollingInterval": POLLING_INTERVAL,
            "cooldownPeriod": idle_after,
            // Without this, KEDA's first poll would stop an app whose traffic has not reached wakegate yet.
            "initialCooldownPeriod": idle_after,
            "minReplicaCount": if sleeps && least == 1 { 0 } else { least },
            "maxReplicaCount": ranges().map(|range| range.1).max(),
            // Otherwise KEDA's finalizer would return the workload to the number that it first saw, which may be zero.
            "advanced": {"restoreToOriginalReplicaCount": false},
            "triggers": triggers.collect::<Value>(),
        },
    });
    if sleeps && least > 1 {
        object["spec"]["idleReplicaCount"] = 0.into();
    }
    object
}

/// Deletes a ScaledObject of ours, and leaves its workload with the pods that it had before.
pub async fn withdraw(client: &Client, key: &Key) -> Result<(), Error> {
    let Some(live) = client.get(Kind::ScaledObject, key).await? else { return Ok(()) };
    let ours = ScaledObject::of(key, &live);
    if ours.generated.is_none() {
        return Ok(());
    }
    // This comes first, because nothing is left to remind a later job once the ScaledObject has gone.
    restore(client, key, &ours).await?;
    if live["metadata"]["deletionTimestamp"].is_null() {
        delete(client, key).await?;
    }
    // Until it has run its finalizer, KEDA may still poll, and stop the app again.
    let gone = async {
        while client.get(Kind::ScaledObject, key).await?.is_some() {
            tokio::time::sleep(FINALIZER_WAIT / 20).await;
        }
        Ok::<_, Error>(())
    };
    tokio::time::timeout(FINALIZER_WAIT, gone).await.unwrap_or(Ok(()))?;
    restore(client, key, &ours).await
}

/// Raises the workload of a ScaledObject of ours to the pods that it had before, unless the user has paused it.
pub async fn restore(client: &Client, key: &Key, ours: &ScaledObject) -> Result<(), Error> {
    match ours.generated.filter(|_| ours.pause.is_none()) {
        Some(it) => workloads::raise(client, key.namespace(), &ours.workload, it.parting_replicas).await,
        None => Ok(()),
    }
}

/// Deletes a ScaledObject if it is ours, and leaves its workload as it is.
pub async fn delete(client: &Client, key: &Key) -> Result<(), Error> {
    let live = client.get(Kind::ScaledObject, key).await?;
    if let Some(live) = live.filter(|live| ScaledObject::of(key, live).generated.is_some()) {
        client.delete(Kind::ScaledObject, key, &live).await?;
        tracing::info!(object = %key, "deleted the ScaledObject");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_default_maximum_is_below_what_the_app_had() {
        let plain = Scale::default();
        for (scale, before, wanted) in [
            (plain, 3, (3, 3)),
            (Scale { min: 2, ..plain }, 1, (2, 2)),
            (Scale { min: 2, ..plain }, 5, (2, 5)),
            (Scale { rate: Some(5), ..plain }, 3, (1, 10)),
            (Scale { concurrency: Some(5), ..plain }, 40, (1, 40)),
            (Scale { max: Some(2), ..plain }, 40, (1, 2)),
        ] {
            assert_eq!(range(&scale, before), wanted, "{scale:?}");
        }
    }

    #[test]
    fn long_names_stay_apart_and_leave_room_for_kedas_prefix() {
        let [one, other] =
            ["a", "b"].map(|last| name(&Workload::new("apps/v1", "Deployment", &("x".repeat(60) + last))));
        assert!(one != other && one.len() == LONGEST_NAME, "{one} {other}");
    }
}
