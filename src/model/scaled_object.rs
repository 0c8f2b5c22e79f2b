//! KEDA's ScaledObjects: what each one scales, on what, and whether it works.

use std::fmt;

use serde_json::Value;

use super::key::Key;
use crate::wake::SERVICE_MARK;

/// KEDA gives these reasons when a poll of a scaler fails, and takes them back at the next poll that works.
const PASSING_REASONS: [&str; 2] = ["TriggerError", "PartialTriggerError"];
const PAUSED_REPLICAS: &str = "autoscaling.keda.sh/paused-replicas";
/// `paused-scale-in` is not among them, because it does not stand against a wake.
const PAUSE_SWITCHES: [&str; 2] = ["autoscaling.keda.sh/paused", "autoscaling.keda.sh/paused-scale-out"];
/// The annotation with which `wakegate wake` asks for an app, until a time in RFC 3339.
pub const AWAKE_UNTIL: &str = "wakegate.dev/awake-until";
/// Marks the ScaledObjects that the operator writes for Services, and records how many pods the workload had before.
pub const REPLICAS_AT_TAKEOVER: &str = "wakegate.dev/replicas-at-takeover";

#[derive(Hash)]
pub struct ScaledObject {
    /// The keys of the counts that its triggers name.
    pub subjects: Vec<Key>,
    /// Why it is not Ready, unless the reason will pass by itself.
    pub failure: Option<Box<str>>,
    pub workload: Workload,
    /// What KEDA raises the workload to from zero. It is 0 if KEDA would not.
    pub first_replicas: u32,
    /// KEDA never takes the workload to zero.
    pub keeps_pods: bool,
    pub awake_until: Option<jiff::Timestamp>,
    pub pause: Option<Pause>,
    /// The hosts of the scalers that those triggers call.
    pub scaler_hosts: Box<[Box<str>]>,
    /// It has a trigger that is not wakegate's, and that can keep the workload from zero.
    pub has_other_activity: bool,
    /// Set if the operator wrote it for Services.
    pub generated: Option<Generated>,
}

#[derive(Clone, Copy, Hash)]
pub struct Generated {
    pub replicas_at_takeover: u32,
    /// What the workload is left with once the ScaledObject has gone.
    pub parting_replicas: u32,
    /// It is kept so that anyone's edit of the spec shows as a change.
    generation: u32,
}

/// An annotation that stops KEDA from scaling up on demand.
#[derive(Clone, Copy, Hash)]
pub struct Pause {
    pub annotation: &'static str,
    /// A workload at zero stays there.
    pub keeps_zero: bool,
}

/// An object with a `/scale` subresource, in its ScaledObject's namespace.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Workload {
    /// The API version and the kind, unless it is a Deployment, as nearly all are.
    other_type: Option<Box<(String, String)>>,
    pub name: Box<str>,
}

impl Workload {
    const DEPLOYMENT: (&str, &str) = ("apps/v1", "Deployment");

    pub fn new(api_version: &str, kind: &str, name: &str) -> Self {
        let is_other = (api_version, kind) != Self::DEPLOYMENT;
        Self { other_type: is_other.then(|| Box::new((api_version.into(), kind.into()))), name: name.into() }
    }

    pub fn api_version(&self) -> &str {
        self.other_type.as_ref().map_or(Self::DEPLOYMENT.0, |other| &other.0)
    }

    pub fn kind(&self) -> &str {
        self.other_type.as_ref().map_or(Self::DEPLOYMENT.1, |other| &other.1)
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}", self.kind(), self.name)
    }
}

impl ScaledObject {
    pub(super) fn decode(key: &Key, json: &str) -> Self {
        Self::of(key, &serde_json::from_str(json).unwrap_or_default())
    }

    pub fn of(key: &Key, object: &Value) -> Self {
        let (metadata, spec) = (&object["metadata"], &object["spec"]);
        let triggers = || spec["triggers"].as_array().into_iter().flatten();
        let mut subjects: Vec<_> = triggers().filter_map(subject).map(|name| key.sibling(&name)).collect();
        subjects.sort();
        subjects.dedup();
        let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
        let failure = conditions.find(|it| it["type"] == "Ready" && it["status"] == "False").and_then(|ready| {
            let [reason, message] = ["reason", "message"].map(|field| ready[field].as_str().unwrap_or_default());
            (!PASSING_REASONS.contains(&reason)).then(|| format!("{reason:.100}: {message:.500}").into())
        });
        let target = |field: &str, default| {
            let given = spec["scaleTargetRef"][field].as_str().filter(|text| !text.is_empty());
            format!("{:.253}", given.unwrap_or(default))
        };
        let (api_version, kind) = Workload::DEPLOYMENT;
        let count = |field: &str| spec[field].as_u64().and_then(|count| u32::try_from(count).ok());
        let most = if metadata["deletionTimestamp"].is_null() { count("maxReplicaCount") } else { Some(0) };
        Self {
            subjects,
            failure,
            workload: Workload::new(&target("apiVersion", api_version), &target("kind", kind), &target("name", "")),
            first_replicas: count("minReplicaCount").unwrap_or_default().max(1).min(most.unwrap_or(100)),
            keeps_pods: count("idleReplicaCount").or(count("minReplicaCount")).unwrap_or_default() > 0,
            awake_until: metadata["annotations"][AWAKE_UNTIL].as_str().and_then(|time| time.trim().parse().ok()),
            pause: pause(&metadata["annotations"]),
            scaler_hosts: triggers().filter(|trigger| subject(trigger).is_some()).filter_map(scaler_host).collect(),
            // KEDA scales to zero whatever its triggers for CPU and memory say.
            has_other_activity: triggers()
                .any(|trigger| subject(trigger).is_none() && trigger["type"] != "cpu" && trigger["type"] != "memory"),
            generated: generated(metadata, count("maxReplicaCount")),
        }
    }
}

/// A copy that a user has made has no owner.
fn generated(metadata: &Value, most: Option<u32>) -> Option<Generated> {
    metadata["ownerReferences"].as_array()?.iter().find(|owner| owner["kind"] == "Service")?;
    let replicas_at_takeover = metadata["annotations"][REPLICAS_AT_TAKEOVER].as_str()?.parse().unwrap_or(1);
    Some(Generated {
        replicas_at_takeover,
        parting_replicas: replicas_at_takeover.min(most.unwrap_or(u32::MAX)).max(1),
        generation: metadata["generation"].as_u64().and_then(|it| it.try_into().ok()).unwrap_or_default(),
    })
}

/// As for the scaler, the first of these keys that is present counts.
fn subject(trigger: &Value) -> Option<String> {
    if !matches!(trigger["type"].as_str()?, "external" | "external-push") {
        return None;
    }
    [("interceptorRoute", ""), ("httpScaledObject", ""), ("service", SERVICE_MARK)]
        .into_iter()
        .find_map(|(field, mark)| Some(format!("{mark}{}", trigger["metadata"][field].as_str()?.trim())))
}

/// The address may have one of gRPC's schemes, as in `dns:///host:port`.
fn scaler_host(trigger: &Value) -> Option<Box<str>> {
    let authority = trigger["metadata"]["scalerAddress"].as_str()?.trim().rsplit('/').next()?;
    Some(format!("{:.253}", authority.split(':').next()?).into())
}

/// KEDA takes a switch with any value but a false one as set.
fn pause(annotations: &Value) -> Option<Pause> {
    if let Some(replicas) = annotations[PAUSED_REPLICAS].as_str() {
        let keeps_zero = !replicas.parse::<u32>().is_ok_and(|replicas| replicas > 0);
        return Some(Pause { annotation: PAUSED_REPLICAS, keeps_zero });
    }
    let is_on = |value: &str| !matches!(value, "0" | "f" | "F" | "false" | "FALSE" | "False");
    let annotation = PAUSE_SWITCHES.into_iter().find(|name| annotations[name].as_str().is_some_and(is_on))?;
    Some(Pause { annotation, keeps_zero: true })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_pause_but_that_of_scaling_in_stands_against_a_wake() {
        for (name, value, keeps_zero) in [
            ("paused", "true", Some(true)),
            ("paused", "yes", Some(true)),
            ("paused", "false", None),
            ("paused-replicas", "0", Some(true)),
            ("paused-replicas", "2", Some(false)),
            ("paused-scale-out", "true", Some(true)),
            ("paused-scale-in", "true", None),
        ] {
            let found = pause(&json!({format!("autoscaling.keda.sh/{name}"): value}));
            assert_eq!(found.map(|pause| pause.keeps_zero), keeps_zero, "{name}: {value}");
        }
    }
}
