//! An object's labels, and the selectors that match them.
//!
//! Every route may come to be selected, so its labels have to be kept. Only hashes are, at eight bytes a label. A
//! selector reaches no further than its own namespace, so a collision that someone crafts harms only its author.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::fields;
use crate::api::route_policy::{LabelSelector, Operator, Requirement};

/// The hashes of each label's name and value.
#[derive(Clone, Default, Hash)]
pub struct Labels(Box<[(u32, u32)]>);

impl Labels {
    pub(super) fn new<'a>(labels: impl IntoIterator<Item = (&'a str, impl AsRef<str>)>) -> Self {
        Self(labels.into_iter().map(|(name, value)| (hash(name), hash(value.as_ref()))).collect())
    }

    fn get(&self, name: u32) -> Option<u32> {
        self.0.iter().find(|label| label.0 == name).map(|label| label.1)
    }
}

/// Matches the labels that meet all of its terms. The default has none, and so matches everything.
#[derive(Default)]
pub struct Selector(Vec<Term>);

struct Term {
    name: u32,
    /// Empty means any value.
    values: Box<[u32]>,
    is_negated: bool,
}

impl Selector {
    /// A term with a mistake is left out and described, so the result may match more than was meant, but never less.
    pub(super) fn new(field: &str, given: &LabelSelector) -> (Self, Vec<String>) {
        let equalities = given.match_labels.iter().flatten().map(|(name, value)| {
            term(name, std::slice::from_ref(value), false).map_err(|cause| format!("{field}.matchLabels: {cause}"))
        });
        let expressions = given.match_expressions.iter().flatten().enumerate().map(|(index, given)| {
            expression(given).map_err(|cause| format!("{field}.matchExpressions[{index}]: {cause}"))
        });
        let (mut terms, mut errors) = (Vec::new(), Vec::new());
        for result in equalities.chain(expressions) {
            match result {
                Ok(term) => terms.push(term),
                Err(error) => errors.push(error),
            }
        }
        (Self(terms), errors)
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|term| {
            let is_among = labels.get(term.name).is_some_and(|it| term.values.is_empty() || term.values.contains(&it));
            is_among != term.is_negated
        })
    }
}

fn expression(given: &Requirement) -> Result<Term, String> {
    let values = given.values.as_deref().unwrap_or_default();
    match (given.operator, values.is_empty()) {
        (Operator::In | Operator::NotIn, true) => Err("In and NotIn need at least one value".into()),
        (Operator::Exists | Operator::DoesNotExist, false) => Err("Exists and DoesNotExist take no values".into()),
        (operator, _) => term(&given.key, values, matches!(operator, Operator::NotIn | Operator::DoesNotExist)),
    }
}

/// A name or a value that no object could have would silently match nothing.
fn term(name: &str, values: &[String], is_negated: bool) -> Result<Term, String> {
    let is_word = |text: &str| {
        text.len() <= 63 && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
    };
    let (prefix, word) = name.split_once('/').map_or((None, name), |(prefix, word)| (Some(prefix), word));
    if word.is_empty() || !is_word(word) || !prefix.is_none_or(crate::api::values::is_name) {
        return Err(format!("\"{name:.100}\" is not the name of a label"));
    }
    let values = fields::each("values", values, |value| {
        if is_word(value) { Ok(hash(value)) } else { Err(format!("\"{value:.100}\" is not the value of a label")) }
    });
    Ok(Term { name: hash(name), values: values?.into(), is_negated })
}

#[expect(clippy::cast_possible_truncation, reason = "any part of a hash is a hash")]
fn hash(text: &str) -> u32 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(text) as u32
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn expressions_match_as_in_kubernetes_and_a_bad_one_matches_everything() {
        let labels = Labels::new([("env", "preview"), ("example.com/team", "")]);
        for (key, operator, values, matches, errors) in [
            ("env", "In", &["prod", "preview"][..], true, 0),
            ("env", "In", &["prod"], false, 0),
            ("env", "NotIn", &["preview"], false, 0),
            ("tier", "NotIn", &["web"], true, 0),
            ("example.com/team", "Exists", &[], true, 0),
            ("tier", "Exists", &[], false, 0),
            ("env", "DoesNotExist", &[], false, 0),
            ("tier", "In", &[], true, 1),
            ("tier", "Exists", &["web"], true, 1),
            ("env", "In", &["pr-*"], true, 1),
            ("env=prod", "Exists", &[], true, 1),
        ] {
            let given = json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]});
            let (selector, found) = Selector::new("selector", &serde_json::from_value(given.clone()).unwrap());
            assert_eq!((selector.matches(&labels), found.len()), (matches, errors), "{given}");
        }
    }
}
