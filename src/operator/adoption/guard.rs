//! NetworkPolicies that limit who may reach pods. Behind wakegate, every caller has an interceptor's address.

use std::collections::BTreeMap;

use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::ResourceExt;
use kube::core::{Expression, Selector, SelectorExt};

use crate::operator::conditions::Fault;

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, PartialEq)]
pub struct Guard {
    name: String,
    pods: Vec<Expression>,
}

impl Guard {
    /// `None` for a policy that keeps no caller out.
    pub fn of(policy: NetworkPolicy) -> Option<Self> {
        let name = policy.name_any();
        let spec = policy.spec?;
        let is_about_ingress = spec.policy_types.is_none_or(|types| types.iter().any(|it| it == "Ingress"));
        let admits_all =
            spec.ingress.iter().flatten().any(|rule| {
                rule.from.as_ref().is_none_or(Vec::is_empty) && rule.ports.as_ref().is_none_or(Vec::is_empty)
            });
        // A selector that cannot be read counts as selecting every pod.
        let pods = Selector::try_from(spec.pod_selector.unwrap_or_default()).unwrap_or_default();
        (is_about_ingress && !admits_all).then(|| Self { name, pods: pods.into_iter().collect() })
    }

    /// Whether it guards the pods that have at least these labels. `None` if that depends on their other labels.
    pub fn covers_all_with(&self, labels: &Labels) -> Option<bool> {
        let known = || self.pods.iter().filter(|term| labels.contains_key(key_of(term)));
        if known().all(|term| term.matches(labels)) {
            (known().count() == self.pods.len()).then_some(true)
        } else {
            Some(false)
        }
    }

    /// Whether it guards the pods of a template. Controllers add labels of their own, whose values are not known.
    pub fn covers(&self, template: &Labels) -> bool {
        let is_added = |key: &str| {
            key.ends_with("pod-template-hash")
                || key == "controller-revision-hash"
                || key == "statefulset.kubernetes.io/pod-name"
                || key == "apps.kubernetes.io/pod-index"
        };
        self.pods.iter().all(|term| is_added(key_of(term)) || term.matches(template))
    }

    pub fn refusal(&self) -> Fault {
        let message = format!(
            "NetworkPolicy {} guards the pods, and it could not tell callers apart behind wakegate; \
             say who may call in allowCIDRs of a RoutePolicy on this Service, and let the interceptors reach the pods",
            self.name
        );
        Fault::new("NetworkPolicy", &message)
    }
}

fn key_of(term: &Expression) -> &str {
    match term {
        Expression::In(key, _)
        | Expression::NotIn(key, _)
        | Expression::Equal(key, _)
        | Expression::NotEqual(key, _)
        | Expression::Exists(key)
        | Expression::DoesNotExist(key) => key,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn guard(spec: &Value) -> Option<Guard> {
        Guard::of(serde_json::from_value(json!({"metadata": {"name": "p"}, "spec": spec})).unwrap())
    }

    #[test]
    fn a_policy_that_keeps_nobody_out_is_no_guard() {
        assert!(guard(&json!({"policyTypes": ["Egress"]})).is_none());
        assert!(guard(&json!({"policyTypes": ["Ingress"], "ingress": [{}]})).is_none());
        assert!(guard(&json!({"policyTypes": ["Ingress"], "ingress": [{"ports": [{"port": 80}]}]})).is_some());
    }

    #[test]
    fn a_services_selector_settles_only_the_labels_that_it_names() {
        let shop = Labels::from([("app".into(), "shop".into())]);
        let on = |labels: Value| guard(&json!({"podSelector": {"matchLabels": labels}})).unwrap();
        assert_eq!(on(json!({})).covers_all_with(&shop), Some(true));
        assert_eq!(on(json!({"app": "shop"})).covers_all_with(&shop), Some(true));
        assert_eq!(on(json!({"app": "blog", "tier": "db"})).covers_all_with(&shop), Some(false));
        assert_eq!(on(json!({"tier": "db"})).covers_all_with(&shop), None);
        assert!(!on(json!({"tier": "db"})).covers(&shop));
        assert!(on(json!({"statefulset.kubernetes.io/pod-name": "shop-0"})).covers(&shop));
    }
}
