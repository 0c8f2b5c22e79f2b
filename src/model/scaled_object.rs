//! KEDA's ScaledObjects: what each one scales on, and whether it works.

use serde_json::Value;

use super::key::Key;
use crate::wake::SERVICE_MARK;

/// KEDA gives these reasons when a poll of a scaler fails, and takes them back at the next poll that works.
const PASSING_REASONS: [&str; 2] = ["TriggerError", "PartialTriggerError"];

#[derive(Hash)]
pub struct ScaledObject {
    /// The keys of the counts that its triggers name.
    pub subjects: Vec<Key>,
    /// Why it is not Ready, unless the reason will pass by itself.
    pub failure: Option<Box<str>>,
}

impl ScaledObject {
    pub(super) fn decode(key: &Key, json: &str) -> Self {
        let object: Value = serde_json::from_str(json).unwrap_or_default();
        let triggers = object["spec"]["triggers"].as_array().into_iter().flatten();
        let mut subjects: Vec<_> = triggers.filter_map(subject).map(|name| key.sibling(&name)).collect();
        subjects.sort();
        subjects.dedup();
        let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
        let failure = conditions.find(|it| it["type"] == "Ready" && it["status"] == "False").and_then(|ready| {
            let [reason, message] = ["reason", "message"].map(|field| ready[field].as_str().unwrap_or_default());
            (!PASSING_REASONS.contains(&reason)).then(|| format!("{reason:.100}: {message:.500}").into())
        });
        Self { subjects, failure }
    }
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
