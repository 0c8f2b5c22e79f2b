//! Which namespace owns each host.
//!
//! The namespaces that name a host stand in a line, in the order in which they were seen to name it, and the first
//! one owns it. A namespace keeps its place for as long as any of its objects names the host. At start-up the order
//! comes from the operator's record. Only between newcomers that are seen together does the objects' age decide.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use smallvec::SmallVec;

use super::claims::{self, Claim, claimed_as, with_wider};
use crate::model::{Id, Map, Set};
use crate::routing::{HostPattern, Rule};
use crate::store::Store;

/// The claims on one host. Those of one namespace are adjacent, and the owner's come first.
type Line = SmallVec<[Claim; 1]>;

#[derive(Default)]
pub struct Ownership {
    /// Every namespace may use these hosts, and those under them.
    shared: Vec<HostPattern>,
    lines: HashMap<HostPattern, Line>,
    /// For each wildcard and the catch-all, the hosts under it whose owners leave some requests unmatched.
    partly_served: HashMap<HostPattern, Set<HostPattern>>,
    /// Answers of [`Self::foreign_hosts`], kept so that a namespace's routes share one list.
    foreign: HashMap<(HostPattern, Box<str>), Rule>,
}

/// All that the routes of others need to know of a host.
#[derive(Default, PartialEq)]
struct Standing {
    owner: Box<str>,
    shared_with: BTreeSet<Box<str>>,
    is_partly_served: bool,
}

impl Standing {
    fn of(line: &[Claim]) -> Self {
        let Some(first) = line.first() else { return Self::default() };
        Self {
            owner: first.namespace().into(),
            shared_with: owners_claims(line)
                .filter_map(|claim| claim.shared_with.as_deref())
                .flatten()
                .cloned()
                .collect(),
            is_partly_served: !owners_claims(line).any(|claim| claim.takes_everything),
        }
    }
}

impl Ownership {
    pub fn new(shared: Vec<HostPattern>) -> Self {
        Self { shared, ..Self::default() }
    }

    pub fn owner(&self, host: &HostPattern) -> Option<&str> {
        self.lines.get(&claimed_as(host))?.first().filter(|claim| !claim.is_incidental).map(Claim::namespace)
    }

    /// Whether the rules of `namespace` for this host are in force.
    pub fn admits(&self, host: &HostPattern, namespace: &str) -> bool {
        let Some(line) = self.lines.get(&claimed_as(host)) else { return true };
        let shares = |claim: &Claim| {
            claim.shared_with.iter().flat_map(|names| names.iter()).any(|name| ["*", namespace].contains(&&**name))
        };
        owners_claims(line).any(|claim| claim.namespace() == namespace || shares(claim))
            || with_wider(host).any(|host| self.shared.contains(&host))
    }

    /// A rule for the hosts under a wildcard or the catch-all that `namespace` may not use, and whose requests could
    /// fall through to it.
    pub fn foreign_hosts(&mut self, wide: &HostPattern, namespace: &str) -> Option<Rule> {
        let key = (claimed_as(wide), namespace.into());
        if let Some(known) = self.foreign.get(&key) {
            return Some(known.clone());
        }
        let under = self.partly_served.get(&key.0)?.iter();
        let hosts: Vec<_> = under.filter(|host| !self.admits(host, namespace)).cloned().collect();
        let rule = (!hosts.is_empty()).then(|| Rule::new(hosts, Vec::new(), Vec::new()))?;
        self.foreign.insert(key, rule.clone());
        Some(rule)
    }

    /// Takes the first claims, in the recorded order.
    pub fn start(&mut self, store: &Store, ids: impl Iterator<Item = Id>) {
        for (host, claim) in ids.flat_map(|id| claims::claims_of(store, &id)) {
            self.lines.entry(host).or_default().push(claim);
        }
        let record = claims::read_record(store);
        let mut partly_served = Vec::new();
        for (host, line) in &mut self.lines {
            sort(line, |claim| record.get(&(host.clone(), claim.namespace())).copied());
            partly_served.extend(Standing::of(line).is_partly_served.then(|| host.clone()));
        }
        for host in partly_served {
            self.set_partly_served(&host, true);
        }
    }

    /// Takes the present claims of the `stale` objects, which named `former_hosts` before. It adds the other objects
    /// that must be built again to `stale`, and returns whether the record has changed.
    pub fn update(&mut self, store: &Store, stale: &mut Set<Id>, former_hosts: &[HostPattern]) -> bool {
        let mut arrivals: Map<_, Vec<Claim>> = former_hosts.iter().map(|host| (claimed_as(host), Vec::new())).collect();
        for (host, claim) in stale.iter().flat_map(|id| claims::claims_of(store, id)) {
            arrivals.entry(host).or_default().push(claim);
        }
        let (mut affected, mut record_changed) = (Set::default(), false);
        for (host, arrived) in arrivals {
            let mut line = self.lines.remove(&host).unwrap_or_default();
            let (before, order_before) = (Standing::of(&line), order(&line));
            line.retain(|claim| !stale.contains(&claim.id));
            line.extend(arrived);
            sort(&mut line, |claim| order_before.get_index_of(&(claim.is_incidental, claim.namespace().into())));
            record_changed |= !order(&line).iter().eq(&order_before);
            let after = Standing::of(&line);
            if before != after {
                affected.insert(host.clone());
                if before.is_partly_served || after.is_partly_served {
                    self.set_partly_served(&host, after.is_partly_served);
                    affected.extend(with_wider(&host));
                }
            }
            if !line.is_empty() {
                self.lines.insert(host, line);
            }
        }
        self.foreign.retain(|(wide, _), _| !affected.contains(wide));
        stale.extend(affected.iter().filter_map(|host| self.lines.get(host)).flatten().map(|claim| claim.id.clone()));
        record_changed
    }

    /// The data of the ConfigMap from which [`Self::start`] would restore the present order.
    pub fn record(&self) -> BTreeMap<String, String> {
        claims::write_record(self.lines.iter().flat_map(|(host, line)| {
            let groups = line.chunk_by(|one, other| group(one) == group(other)).filter(|same| !same[0].is_incidental);
            groups.enumerate().map(move |(place, same)| (host, same[0].namespace(), place))
        }))
    }

    fn set_partly_served(&mut self, host: &HostPattern, is_so: bool) {
        for wide in with_wider(host).skip(1) {
            let under = self.partly_served.entry(wide.clone()).or_default();
            if is_so {
                under.insert(host.clone());
            } else {
                under.swap_remove(host);
            }
            if under.is_empty() {
                self.partly_served.remove(&wide);
            }
        }
    }
}

fn owners_claims(line: &[Claim]) -> impl Iterator<Item = &Claim> {
    line.iter().take_while(|claim| claim.namespace() == line[0].namespace())
}

/// The claims of one group share a place in the line.
fn group(claim: &Claim) -> (bool, &str) {
    (claim.is_incidental, claim.namespace())
}

fn order(line: &[Claim]) -> Set<(bool, Box<str>)> {
    line.iter().map(|claim| (claim.is_incidental, claim.namespace().into())).collect()
}

/// Namespaces that have a `place` keep their order. The others follow, the one with the oldest object first.
fn sort(line: &mut Line, place: impl Fn(&Claim) -> Option<usize>) {
    if line.len() > 1 {
        line.sort_by_cached_key(|claim| {
            (
                claim.is_incidental,
                place(claim).unwrap_or(usize::MAX),
                claim.created,
                Reverse(Box::<str>::from(claim.namespace())),
            )
        });
        let order = order(line);
        line.sort_by_cached_key(|claim| order.get_index_of(&(claim.is_incidental, claim.namespace().into())));
    }
}
