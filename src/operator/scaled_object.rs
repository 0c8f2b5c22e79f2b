//! The KEDA ScaledObject of an HTTPScaledObject: what it should be, and how to get it there.

use serde_json::{Map, Value, json};

use super::autoscaler::Targets;
use super::client::{Client, Error};
use super::conditions::Fault;
use super::managed_fields;
use super::values::{fingerprint, items, text};
use crate::api::values::is_name;
use crate::model::{Key, Kind};

const SKIP: &str = "httpscaledobject.keda.sh/skip-scaledobject-creation";
const ORPHAN: &str = "httpscaledobject.keda.sh/orphan-scaledobject";
/// Describes the owner. On a copy it would mislead the next `kubectl apply` to that copy.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const POLLING_INTERVAL: u8 = 15;

/// What an HTTPScaledObject asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wish {
    /// A ScaledObject with content of this fingerprint.
    Manage(u64),
    /// The same, but it names no workload.
    Incomplete,
    Skip,
    Orphan,
}

impl Wish {
    pub fn of(owner: &Value, scaler_address: &str) -> Self {
        let annotations = &owner["metadata"]["annotations"];
        if annotations[ORPHAN] == "true" {
            Self::Orphan
        } else if annotations[SKIP] == "true" {
            Self::Skip
        } else if text(&owner["spec"]["scaleTargetRef"]["name"]).is_empty() {
            Self::Incomplete
        } else {
            Self::Manage(content(&desired(owner, scaler_address)))
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Owner {
    /// The HTTPScaledObject of the same name, with the fingerprint of its UID.
    Namesake(u64),
    /// It has no owner, but exactly the shape that an operator gives it: it was orphaned, or
    /// restored from a backup.
    Lost,
    Other,
}

/// What is kept of a ScaledObject.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Existing {
    owner: Owner,
    /// The fingerprint of the fields that are ours.
    content: u64,
    has_add_on_fields: bool,
    deleting: bool,
    /// The routes that its triggers name.
    pub routes: Box<[(Kind, Key)]>,
    /// The HPA that KEDA has made for it.
    pub autoscaler: Option<Key>,
}

impl Existing {
    pub fn of(key: &Key, object: &Value) -> Self {
        let uid = namesake_reference(key, object).map(|reference| text(&reference["uid"]));
        let owner = match uid {
            Some(uid) => Owner::Namesake(fingerprint(&uid)),
            None if references(object).is_empty() && looks_generated(key, object) => Owner::Lost,
            None => Owner::Other,
        };
        Self {
            owner,
            content: content(&managed_fields::applied_by_us(object)),
            has_add_on_fields: uid.is_some_and(|uid| managed_fields::taken_over(object, uid).is_some()),
            deleting: object["metadata"]["deletionTimestamp"].is_string(),
            routes: items(&object["spec"]["triggers"])
                .iter()
                .filter_map(|trigger| route_of(key.namespace(), trigger))
                .collect(),
            autoscaler: object["status"]["hpaName"]
                .as_str()
                .filter(|name| is_name(name))
                .map(|name| Key::new(key.namespace(), name)),
        }
    }
}

/// The fingerprints of what was last applied and of what came of it. They differ when a webhook
/// edits the object, and applying again would then change nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Applied(u64, u64);

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    Leave,
    Refuse(Fault),
    Apply,
    Delete,
    /// Remove the owner reference.
    Release,
}

/// `uid` is the fingerprint of the HTTPScaledObject's.
pub fn plan(wish: Wish, uid: u64, existing: Option<&Existing>, last: Option<Applied>) -> Step {
    let refuse = |reason, message: &str| Step::Refuse(Fault::new(reason, message));
    let owned = existing.is_some_and(|it| matches!(it.owner, Owner::Namesake(_)) && !it.deleting);
    match (wish, existing) {
        (Wish::Orphan, _) if owned => Step::Release,
        (Wish::Skip, _) if owned => Step::Delete,
        (Wish::Orphan | Wish::Skip, _) => Step::Leave,
        (Wish::Incomplete, _) => {
            refuse("NoScaleTarget", "spec.scaleTargetRef.name is not set, so there is no workload to scale")
        }
        (Wish::Manage(_), None) => Step::Apply,
        // Its end is an event, and brings a new one.
        (Wish::Manage(_), Some(it)) if it.deleting => Step::Leave,
        (Wish::Manage(_), Some(it)) if it.owner == Owner::Other => refuse(
            "ScaledObjectNotOwned",
            &format!(
                "a ScaledObject of this name belongs to someone else and is left alone: \
                 delete it, or keep it and set the annotation {SKIP} to \"true\""
            ),
        ),
        (Wish::Manage(wanted), Some(it)) => {
            let current = it.content == wanted || last == Some(Applied(wanted, it.content));
            if current && it.owner == Owner::Namesake(uid) && !it.has_add_on_fields { Step::Leave } else { Step::Apply }
        }
    }
}

/// Writes the ScaledObject of `owner` over `live`, the one just read.
pub async fn apply(
    client: &Client,
    key: &Key,
    owner: &Value,
    live: Option<&Value>,
    scaler_address: &str,
) -> Result<(Existing, Applied), Error> {
    let kind = Kind::ScaledObject;
    let mut object = desired(owner, scaler_address);
    if let Some(live) = live {
        let uid = namesake_reference(key, live).map_or("", |reference| text(&reference["uid"]));
        let mut version = live["metadata"]["resourceVersion"].clone();
        if let Some(record) = managed_fields::taken_over(live, uid) {
            let patched = client.set_metadata(kind, key, live, "managedFields", record);
            version = patched.await?["metadata"]["resourceVersion"].clone();
        }
        object["metadata"]["resourceVersion"] = version;
    }
    // Force only over an object that was read and found to be ours.
    let written = client.apply(kind, key, &object, live.is_some()).await?;
    let existing = Existing::of(key, &written);
    let applied = Applied(content(&object), existing.content);
    Ok((existing, applied))
}

/// Lets the ScaledObject outlive its HTTPScaledObject.
pub async fn release(client: &Client, key: &Key, live: &Value) -> Result<(), Error> {
    let ours = namesake_reference(key, live);
    let others = references(live).iter().filter(|it| Some(*it) != ours);
    let others = others.cloned().collect();
    let patched = client.set_metadata(Kind::ScaledObject, key, live, "ownerReferences", others);
    patched.await.map(drop)
}

fn desired(owner: &Value, scaler_address: &str) -> Value {
    let (metadata, spec) = (&owner["metadata"], &owner["spec"]);
    let target = &spec["scaleTargetRef"];
    let given = |field: &str| target[field].as_str().filter(|value| !value.is_empty());
    let mut annotations = metadata["annotations"].as_object().cloned();
    if let Some(annotations) = &mut annotations {
        annotations.remove(LAST_APPLIED);
    }
    without_unset(json!({
        "apiVersion": Kind::ScaledObject.api_version(),
        "kind": "ScaledObject",
        "metadata": {
            "name": metadata["name"],
            "namespace": metadata["namespace"],
            "labels": metadata["labels"],
            "annotations": annotations,
            "ownerReferences": [{
                "apiVersion": Kind::HttpScaledObject.api_version(),
                "kind": "HTTPScaledObject",
                "name": metadata["name"],
                "uid": metadata["uid"],
                "controller": true,
                "blockOwnerDeletion": true,
            }],
        },
        "spec": {
            "scaleTargetRef": {
                "apiVersion": given("apiVersion"),
                "kind": given("kind"),
                "name": given("name"),
            },
            "pollingInterval": POLLING_INTERVAL,
            "cooldownPeriod": spec["scaledownPeriod"],
            "initialCooldownPeriod": spec["initialCooldownPeriod"],
            "minReplicaCount": spec["replicas"]["min"],
            "maxReplicaCount": spec["replicas"]["max"],
            "advanced": {"restoreToOriginalReplicaCount": true},
            "triggers": [{
                "type": "external-push",
                "metadata": {
                    "scalerAddress": scaler_address,
                    "httpScaledObject": metadata["name"],
                    // Nothing reads this. It makes an edit of the metric an edit of the spec, which KEDA acts on.
                    "scalingMetric": Targets::of(Kind::HttpScaledObject, owner).to_string(),
                },
            }],
        },
    }))
}

/// To apply a null or an empty map is to claim the field, so they are left out.
fn without_unset(value: Value) -> Value {
    let Value::Object(fields) = value else {
        return value;
    };
    let is_set = |value: &Value| !value.is_null() && !value.as_object().is_some_and(Map::is_empty);
    fields.into_iter().map(|(name, value)| (name, without_unset(value))).filter(|(_, value)| is_set(value)).collect()
}

fn content(object: &Value) -> u64 {
    let metadata = &object["metadata"];
    fingerprint(&[&metadata["labels"], &metadata["annotations"], &object["spec"]])
}

fn references(object: &Value) -> &[Value] {
    items(&object["metadata"]["ownerReferences"])
}

/// By name, as an HTTPScaledObject that was made anew may meet its predecessor's ScaledObject.
fn namesake_reference<'a>(key: &Key, object: &'a Value) -> Option<&'a Value> {
    references(object).iter().find(|reference| {
        reference["kind"] == "HTTPScaledObject"
            && text(&reference["apiVersion"]).starts_with("http.keda.sh/")
            && reference["name"] == key.name()
    })
}

fn looks_generated(key: &Key, object: &Value) -> bool {
    let spec = &object["spec"];
    let scales_on_namesake =
        |trigger: &Value| trigger["type"] == "external-push" && trigger["metadata"]["httpScaledObject"] == key.name();
    matches!(items(&spec["triggers"]), [trigger] if scales_on_namesake(trigger))
        && spec["pollingInterval"] == POLLING_INTERVAL
        && spec["advanced"]["restoreToOriginalReplicaCount"] == true
}

/// As the scaler reads it: the first key that is present counts, even if it is empty.
fn route_of(namespace: &str, trigger: &Value) -> Option<(Kind, Key)> {
    if !matches!(text(&trigger["type"]), "external" | "external-push") {
        return None;
    }
    [(Kind::InterceptorRoute, "interceptorRoute"), (Kind::HttpScaledObject, "httpScaledObject")]
        .into_iter()
        .find_map(|(kind, field)| Some((kind, trigger["metadata"][field].as_str()?.trim())))
        .filter(|(_, name)| !name.is_empty())
        .map(|(kind, name)| (kind, Key::new(namespace, name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trigger_is_read_as_the_scaler_reads_it() {
        let read = |metadata| route_of("ns", &serde_json::json!({"type": "external-push", "metadata": metadata}));
        let padded = serde_json::json!({"httpScaledObject": " shop "});
        assert_eq!(read(padded), Some((Kind::HttpScaledObject, Key::new("ns", "shop"))));
        assert_eq!(read(serde_json::json!({"interceptorRoute": "", "httpScaledObject": "shop"})), None);
    }

    fn owned(content: u64) -> Existing {
        Existing {
            owner: Owner::Namesake(7),
            content,
            has_add_on_fields: false,
            deleting: false,
            routes: [].into(),
            autoscaler: None,
        }
    }

    #[test]
    fn a_webhooks_edit_is_not_drift_but_any_later_change_is() {
        let last = Some(Applied(1, 2));
        assert_eq!(plan(Wish::Manage(1), 7, Some(&owned(2)), None), Step::Apply);
        assert_eq!(plan(Wish::Manage(1), 7, Some(&owned(2)), last), Step::Leave);
        assert_eq!(plan(Wish::Manage(1), 7, Some(&owned(3)), last), Step::Apply);
        assert_eq!(plan(Wish::Manage(4), 7, Some(&owned(2)), last), Step::Apply);
    }

    #[test]
    fn one_that_keda_is_still_finalizing_is_left_to_go() {
        let leaving = Existing { deleting: true, ..owned(2) };
        for wish in [Wish::Manage(1), Wish::Skip, Wish::Orphan] {
            assert_eq!(plan(wish, 7, Some(&leaving), None), Step::Leave);
        }
    }
}
