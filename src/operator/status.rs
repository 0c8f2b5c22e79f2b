//! Conditions as they are stored, and whether the stored ones are current. No I/O.

use serde_json::{Value, json};

use super::conditions::{ACCEPTED, Condition, READY, RESOLVED_REFS, SCALED};
use super::values::{fingerprint, items, text, timestamp};

/// The form of conditions that a CRD accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Schema {
    Standard,
    /// The HTTPScaledObject of older add-on charts: only Ready, with reasons from a fixed list.
    ReadyOnly,
}

impl Schema {
    pub fn other(self) -> Self {
        match self {
            Self::Standard => Self::ReadyOnly,
            Self::ReadyOnly => Self::Standard,
        }
    }

    /// The stored form of a condition, less its time, if this schema has one.
    fn entry(self, condition: &Condition, generation: i64) -> Option<Value> {
        let status = match condition.holds {
            Some(true) => "True",
            Some(false) => "False",
            None => "Unknown",
        };
        let (reason, message) = (condition.reason, &condition.message);
        let mut entry = json!({"type": condition.name, "status": status, "reason": reason, "message": message});
        match self {
            Self::Standard => entry["observedGeneration"] = generation.into(),
            Self::ReadyOnly if condition.name != READY => return None,
            Self::ReadyOnly if condition.is_warning => {
                entry["reason"] = "ErrorCreatingAppScaledObject".into();
                entry["message"] = format!("{reason}: {message}").into();
            }
            Self::ReadyOnly => entry["reason"] = "HTTPScaledObjectIsReady".into(),
        }
        Some(entry)
    }

    fn time_field(self) -> &'static str {
        match self {
            Self::Standard => "lastTransitionTime",
            Self::ReadyOnly => "timestamp",
        }
    }
}

/// The fingerprint of the conditions that are ours to write, as they are stored.
pub fn stored_fingerprint(object: &Value) -> u64 {
    fingerprint_of(stored(object).iter().filter(|entry| !is_foreign(entry)))
}

/// What [`stored_fingerprint`] gives once `conditions` are written.
pub fn wanted_fingerprint(conditions: &[Condition], generation: i64, schema: Schema) -> u64 {
    let entries = conditions.iter();
    let entries: Vec<Value> = entries.filter_map(|condition| schema.entry(condition, generation)).collect();
    fingerprint_of(entries.iter())
}

fn fingerprint_of<'a>(entries: impl Iterator<Item = &'a Value>) -> u64 {
    let fields = ["type", "status", "reason", "message", "observedGeneration"];
    let entries = entries.map(|entry| fields.map(|field| &entry[field]));
    fingerprint(&entries.collect::<Vec<_>>())
}

pub fn is_not_ready(object: &Value) -> bool {
    let mut stored = stored(object).iter();
    stored.any(|entry| entry["type"] == READY && entry["status"] == "False")
}

/// A new list of conditions for an object.
pub struct Update<'a> {
    pub entries: Vec<Value>,
    /// The changes of state that deserve an Event, one for each reason.
    pub news: Vec<&'a Condition>,
}

impl<'a> Update<'a> {
    pub fn of(object: &Value, conditions: &'a [Condition], generation: i64, schema: Schema) -> Self {
        let (mut entries, mut news) = (Vec::new(), Vec::<&Condition>::new());
        let time = schema.time_field();
        for condition in conditions {
            let Some(mut entry) = schema.entry(condition, generation) else {
                continue;
            };
            // Older add-ons appended, so the last of a type is the one in force.
            let before = stored(object).iter().rfind(|it| it["type"] == condition.name);
            let unchanged = before.filter(|before| before["status"] == entry["status"]);
            let since = unchanged.and_then(|before| before[time].as_str());
            entry[time] = since.map_or_else(timestamp, str::to_owned).into();

            let is_news = match before {
                Some(_) => unchanged.is_none_or(|before| before["reason"] != entry["reason"]),
                None => condition.name == READY || condition.is_warning,
            };
            if is_news && news.iter().all(|known| known.reason != condition.reason) {
                news.push(condition);
            }
            entries.push(entry);
        }
        let is_written = |entry: &Value| conditions.iter().any(|condition| entry["type"] == condition.name);
        entries.extend(stored(object).iter().filter(|it| is_foreign(it) && !is_written(it)).cloned());
        Self { entries, news }
    }
}

/// The fields behind an HTTPScaledObject's printed columns, in the add-on's format.
pub fn summary(object: &Value) -> Value {
    let target = &object["spec"]["scaleTargetRef"];
    let given = |field: &str| target[field].as_str().filter(|value| !value.is_empty());
    let workload =
        [given("apiVersion").unwrap_or("apps/v1"), given("kind").unwrap_or("Deployment"), text(&target["name"])];
    let port = given("portName").map_or_else(|| target["port"].to_string(), str::to_owned);
    json!({
        "targetWorkload": workload.join("/"),
        "targetService": format!("{}:{port}", text(&target["service"])),
    })
}

pub fn has_summary(object: &Value) -> bool {
    let summary = summary(object);
    let mut fields = summary.as_object().into_iter().flatten();
    fields.all(|(name, value)| object["status"][name] == *value)
}

fn stored(object: &Value) -> &[Value] {
    items(&object["status"]["conditions"])
}

/// Another controller's, and so kept. One without a time is an old add-on's, and would now be refused.
fn is_foreign(entry: &Value) -> bool {
    ![READY, ACCEPTED, RESOLVED_REFS, SCALED].contains(&text(&entry["type"])) && entry["lastTransitionTime"].is_string()
}
