//! Which fields of a ScaledObject are ours, by the API server's own record.

use serde_json::{Map, Value, json};

use super::values::{items, text};

pub const MANAGER: &str = "wakegate";

/// KEDA puts this label on every ScaledObject and needs it to stay.
const KEDA_LABEL: &str = "f:scaledobject.keda.sh/name";

/// The fields of `spec` that an HTTPScaledObject decides.
const SPEC_FIELDS: [&str; 7] = [
    "f:scaleTargetRef",
    "f:pollingInterval",
    "f:cooldownPeriod",
    "f:initialCooldownPeriod",
    "f:minReplicaCount",
    "f:maxReplicaCount",
    "f:triggers",
];

/// The object as we last applied it, less whatever others have changed or removed since.
pub fn applied_by_us(object: &Value) -> Value {
    let ours = entries(object).iter().find(|entry| is_ours(entry));
    ours.map_or(Value::Null, |entry| select(object, &entry["fieldsV1"]))
}

fn select(value: &Value, fields: &Value) -> Value {
    let fields = fields.as_object().into_iter().flatten();
    let selected: Map<String, Value> = fields
        .filter_map(|(name, within)| {
            let name = name.strip_prefix("f:")?;
            Some((name.to_owned(), select(&value[name], within)))
        })
        .collect();
    if selected.is_empty() { value.clone() } else { selected.into() }
}

/// The record with the add-on operator's fields made ours, if it has any.
///
/// That operator does not apply, so the API server counts its fields as another manager's and
/// would keep each one after it has gone from the HTTPScaledObject.
pub fn taken_over(object: &Value, owner_uid: &str) -> Option<Value> {
    let owner = format!("k:{}", json!({"uid": owner_uid}));
    let (theirs, others): (Vec<_>, Vec<_>) = entries(object).iter().partition(|entry| is_add_on(entry, &owner));
    if theirs.is_empty() {
        return None;
    }
    let (ours, mut record): (Vec<_>, Vec<_>) = others.into_iter().cloned().partition(is_ours);
    let mut fields = json!({});
    for entry in &ours {
        merge(&mut fields, &entry["fieldsV1"]);
    }
    for entry in theirs {
        merge(&mut fields, &inherited(&entry["fieldsV1"], &owner));
    }
    record.push(json!({
        "manager": MANAGER,
        "operation": "Apply",
        "apiVersion": object["apiVersion"],
        "fieldsType": "FieldsV1",
        "fieldsV1": fields,
    }));
    Some(record.into())
}

/// Its manager is named after its binary, so it is also known by having set the owner reference.
fn is_add_on(entry: &Value, owner: &str) -> bool {
    let fields = &entry["fieldsV1"];
    let set_owner = fields["f:metadata"]["f:ownerReferences"][owner].is_object();
    let has_its_name = entry["manager"] == "operator" && fields["f:spec"].is_object();
    entry["operation"] == "Update" && (set_owner || has_its_name)
}

/// Only what we would write ourselves. The rest is left without a manager, and so stays.
fn inherited(fields: &Value, owner: &str) -> Value {
    let mut kept = json!({});
    let mut keep = |path: &[&str], wanted: &dyn Fn(&str) -> bool| {
        let parent = path.iter().fold(fields, |fields, name| &fields[name]);
        for (name, within) in parent.as_object().into_iter().flatten() {
            if name != "." && wanted(name) {
                let wrap = |inner, name: &&str| json!({*name: inner});
                merge(&mut kept, &path.iter().rfold(json!({name: within}), wrap));
            }
        }
    };
    keep(&["f:metadata", "f:labels"], &|name| name != KEDA_LABEL);
    keep(&["f:metadata", "f:annotations"], &|_| true);
    keep(&["f:metadata", "f:ownerReferences"], &|name| name == owner);
    keep(&["f:spec"], &|name| SPEC_FIELDS.contains(&name));
    kept
}

fn merge(into: &mut Value, fields: &Value) {
    if let (Some(into), Some(fields)) = (into.as_object_mut(), fields.as_object()) {
        for (name, within) in fields {
            merge(into.entry(name).or_insert_with(|| json!({})), within);
        }
    }
}

fn entries(object: &Value) -> &[Value] {
    items(&object["metadata"]["managedFields"])
}

fn is_ours(entry: &Value) -> bool {
    text(&entry["manager"]) == MANAGER && entry["operation"] == "Apply"
}
