//! From a diagnosis to conditions. No I/O.

use crate::model::{Class, Problem};
use crate::store::Availability;

pub const ACCEPTED: &str = "Accepted";
pub const RESOLVED_REFS: &str = "ResolvedRefs";
pub const SCALED: &str = "Scaled";
pub const READY: &str = "Ready";

/// An Event's message may be no longer.
const LONGEST_MESSAGE: usize = 1024;

/// Something wrong, in a word and in a sentence.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Fault {
    pub reason: &'static str,
    pub message: String,
}

impl Fault {
    pub fn new(reason: &'static str, message: &str) -> Self {
        let message = if message.len() <= LONGEST_MESSAGE {
            message.to_owned()
        } else {
            let end = message.floor_char_boundary(LONGEST_MESSAGE - 3);
            format!("{}...", &message[..end])
        };
        Self { reason, message }
    }

    pub fn keda_not_installed() -> Self {
        let message = "KEDA's ScaledObject CRD is not installed";
        Self::new("KedaNotInstalled", message)
    }

    /// Every problem of a class, under the reason of the first.
    fn among(problems: &[Problem], class: Class) -> Option<Self> {
        let of_class = || problems.iter().filter(|problem| problem.class == class);
        let reason = of_class().next()?.reason;
        let messages: Vec<&str> = of_class().map(|problem| &*problem.message).collect();
        Some(Self::new(reason, &messages.join("; ")))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    pub name: &'static str,
    /// `None` is Unknown.
    pub holds: Option<bool>,
    pub reason: &'static str,
    pub message: String,
    /// Whether it tells of a mistake, and not only of a fact.
    pub is_warning: bool,
}

impl Condition {
    pub fn fact(name: &'static str, holds: Option<bool>, reason: &'static str, message: &str) -> Self {
        Self { name, holds, reason, message: message.to_owned(), is_warning: false }
    }

    pub fn warning(name: &'static str, holds: bool, fault: &Fault) -> Self {
        Self { is_warning: true, ..Self::fact(name, Some(holds), fault.reason, &fault.message) }
    }
}

/// What is known of a route's ScaledObjects.
pub struct Scaling<'a> {
    pub keda: Availability,
    /// The name of one that points at the route.
    pub scaled_by: Option<&'a str>,
    /// Why the route's own could not be written.
    pub fault: Option<&'a Fault>,
}

/// The conditions of a route or, without `scaling`, of a policy.
pub fn of(problems: &[Problem], scaling: Option<&Scaling<'_>>) -> Vec<Condition> {
    let among = |class| Fault::among(problems, class);
    let (rejected, unresolved) = (among(Class::Rejected), among(Class::Unresolved));

    let accepted = match (&rejected, among(Class::Warning)) {
        (Some(fault), _) => Condition::warning(ACCEPTED, false, fault),
        (None, Some(fault)) => Condition::warning(ACCEPTED, true, &fault),
        (None, None) => Condition::fact(ACCEPTED, Some(true), ACCEPTED, "valid and in force"),
    };
    let resolved = match (&unresolved, among(Class::Unknown)) {
        (Some(fault), _) => Condition::warning(RESOLVED_REFS, false, fault),
        (None, Some(why)) => Condition::fact(RESOLVED_REFS, None, why.reason, &why.message),
        (None, None) => {
            let message = "everything that it refers to exists";
            Condition::fact(RESOLVED_REFS, Some(true), RESOLVED_REFS, message)
        }
    };
    let unwritten = scaling.and_then(|scaling| scaling.fault);
    let unscaled = among(Class::Unscaled);
    let ready = match rejected.as_ref().or(unresolved.as_ref()).or(unwritten).or(unscaled.as_ref()) {
        Some(fault) => Condition::warning(READY, false, fault),
        // The add-on's reason, which health checks of deployment tools may look for.
        None => Condition::fact(READY, Some(true), "Reconciled", "no fault found"),
    };
    let all = [Some(ready), Some(accepted), Some(resolved)];
    all.into_iter().flatten().chain(scaling.map(scaled)).collect()
}

fn scaled(scaling: &Scaling<'_>) -> Condition {
    match (scaling.scaled_by, scaling.keda) {
        (Some(name), _) => {
            let message = format!("ScaledObject {name} points at this route");
            Condition::fact(SCALED, Some(true), "ScaledObjectFound", &message)
        }
        (None, Availability::Available) => {
            let message = "no ScaledObject points at this route";
            Condition::fact(SCALED, Some(false), "NoScaledObject", message)
        }
        (None, Availability::NotInstalled) => {
            let why = Fault::keda_not_installed();
            Condition::fact(SCALED, Some(false), why.reason, &why.message)
        }
        (None, Availability::Forbidden) => {
            let message = "the operator may not read ScaledObjects";
            Condition::fact(SCALED, None, "Forbidden", message)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn problem(class: Class, reason: &'static str) -> Problem {
        let message = reason.to_lowercase();
        Problem { class, reason, message }
    }

    fn ready(problems: &[Problem], fault: Option<&Fault>) -> (Option<bool>, &'static str) {
        let scaling = Scaling { keda: Availability::Available, scaled_by: None, fault };
        let conditions = of(problems, Some(&scaling));
        let ready = conditions.iter().find(|it| it.name == READY).unwrap();
        (ready.holds, ready.reason)
    }

    #[test]
    fn ready_carries_the_gravest_reason_and_ignores_the_merely_unknown() {
        let problems = [
            problem(Class::Warning, "Odd"),
            problem(Class::Unknown, "Unseen"),
            problem(Class::Unresolved, "Missing"),
            problem(Class::Rejected, "Invalid"),
        ];
        let fault = Fault::new("Unwritten", "");
        assert_eq!(ready(&problems, Some(&fault)), (Some(false), "Invalid"));
        let (valid, harmless) = (&problems[..3], &problems[..2]);
        assert_eq!(ready(valid, Some(&fault)), (Some(false), "Missing"));
        assert_eq!(ready(harmless, Some(&fault)), (Some(false), "Unwritten"));
        assert_eq!(ready(harmless, None), (Some(true), "Reconciled"));
    }

    #[test]
    fn a_long_message_is_cut_between_characters() {
        let message = Fault::new("Invalid", &"é".repeat(20_000)).message;
        assert!(message.len() <= LONGEST_MESSAGE && message.ends_with("é..."));
    }
}
