//! Which of a target's policies supplies each section.

use crate::model::{Id, Key, Kind, Policy, Section, Service};
use crate::routing::Scale;
use crate::store::Store;

pub type Named<'s> = (&'s Key, &'s Policy);

/// The policies of one target, oldest first.
pub struct Merge<'s>(pub Vec<Named<'s>>);

impl<'s> Merge<'s> {
    pub fn of(store: &'s Store, target: &Id) -> Self {
        let mut policies = store.policies(target);
        if target.0 == Kind::InterceptorRoute && !policies.iter().any(|(_, it)| it.targets.contains(target)) {
            // It takes the place of the HTTPScaledObject of its name in every respect.
            policies.extend(store.policies(&(Kind::HttpScaledObject, target.1.clone())));
            policies.sort_by_key(|(key, policy)| policy.rank(key));
            policies.dedup_by_key(|(key, _)| *key);
        }
        Self(policies)
    }

    /// The oldest policy that has the section. If the section has a mistake, no other takes its place.
    pub fn winner(&self, section: Section) -> Option<Named<'s>> {
        self.0.iter().copied().find(|(_, policy)| policy.sections.contains(&section))
    }

    pub fn section(&self, section: Section) -> Option<&'s Policy> {
        self.winner(section).map(|(_, policy)| policy)
    }

    /// Each section that this policy has lost, with the policy that won it.
    pub fn lost_by(&self, (key, policy): Named<'s>) -> impl Iterator<Item = (Section, &'s Key)> {
        let winners = policy.sections.iter().filter_map(|section| Some((*section, self.winner(*section)?.0)));
        winners.filter(move |(_, winner)| *winner != key)
    }

    /// The policies that supply a section, or that close the target.
    pub fn in_force(&self) -> impl Iterator<Item = &'s Key> {
        let counts = |&(key, policy): &Named<'s>| {
            policy.has_access_rules() || self.lost_by((key, policy)).count() < policy.sections.len()
        };
        self.0.iter().copied().filter(counts).map(|(key, _)| key)
    }
}

/// The policy whose `scale` applies to a target, and that section unless it has a mistake.
pub fn scale_of<'s>(store: &'s Store, target: &Id) -> Option<(&'s Key, Option<Scale>)> {
    Merge::of(store, target).winner(Section::Scale).map(|(key, policy)| (key, policy.scale))
}

/// Whether the Service's traffic ends at pods that it selects. Any other could lead back to the cluster that it came from.
pub fn is_exportable(service: &Service) -> bool {
    service.selector.is_some() && service.external_name.is_none() && !service.is_imported
}

/// Whether some peer may use the Service.
pub fn is_exported(store: &Store, key: &Key) -> bool {
    let names_peers = || {
        let merge = Merge::of(store, &(Kind::Service, key.clone()));
        merge.section(Section::Export).is_some_and(|policy| !policy.export_to.is_empty())
    };
    store.count(Kind::RoutePolicy) > 0 && store.service(key).is_some_and(is_exportable) && names_peers()
}

/// Whether a policy says which addresses may call a Service. Rules that cannot be enforced count, as they close it.
pub fn restricts_addresses(store: &Store, service: &Key) -> bool {
    let policies = store.policies(&(Kind::Service, service.clone()));
    policies.iter().any(|(_, policy)| policy.access_sections.contains(&Section::AllowCidrs))
}
