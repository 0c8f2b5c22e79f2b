//! The hosts that an object claims, and the form in which the operator records the claims.
//!
//! The record is a ConfigMap with one key for each namespace. A line of the value is a host that the namespace owns,
//! or a host and the namespace's place in the line for it:
//!
//! ```text
//! shop.example.com
//! blog.example.com 1
//! ```

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use crate::model::{Id, Kind, Map, Object, SharedWith};
use crate::routing::{HostPattern, Rule};
use crate::store::Store;

/// A ConfigMap holds a mebibyte, and its metadata grows with its keys.
const RECORD_BYTES: usize = 900 << 10;

/// One object's claim on one host.
pub struct Claim {
    pub id: Id,
    pub created: i64,
    pub shared_with: SharedWith,
    /// The object has a rule for every request to the host.
    pub takes_everything: bool,
    /// It is only an Ingress's default backend that takes other hosts too. It gives way to any real claim.
    pub is_incidental: bool,
}

impl Claim {
    pub fn namespace(&self) -> &str {
        self.id.1.namespace()
    }
}

/// The hosts that an object names as it is now, each in the form of [`claimed_as`].
pub fn claims_of(store: &Store, id: &Id) -> Map<HostPattern, Claim> {
    let (rules, created, shared_with, ingress): (Vec<&Rule>, _, _, _) = match store.get(id.0, &id.1) {
        // The InterceptorRoute of the same name is used instead.
        _ if id.0 == Kind::HttpScaledObject && store.get(Kind::InterceptorRoute, &id.1).is_some() => {
            return Map::default();
        }
        Some(Object::Route(route)) => (route.spec.rules.iter().collect(), route.created, &route.shared_with, None),
        Some(Object::Ingress(ingress)) if store.ingress(&id.1).is_some() => {
            let rules = ingress.backends.iter().flat_map(|(_, rules)| rules);
            (rules.collect(), ingress.created, &ingress.shared_with, Some(ingress))
        }
        _ => return Map::default(),
    };
    let mut claims = Map::<HostPattern, Claim>::default();
    let mut add = |host: &HostPattern, takes_everything: bool, is_incidental: bool| {
        let claim = claims.entry(claimed_as(host)).or_insert_with(|| Claim {
            id: id.clone(),
            created,
            shared_with: shared_with.clone(),
            takes_everything,
            is_incidental,
        });
        claim.takes_everything |= takes_everything;
    };
    if let Some(ingress) = ingress {
        // Many namespaces may have a certificate for one wildcard, so that is no claim on it.
        let certified = ingress.certificates.iter().flat_map(|(_, hosts)| hosts);
        for host in ingress.hosts.iter().chain(certified.filter(|host| matches!(host, HostPattern::Exact(_)))) {
            add(host, false, false);
        }
    }
    for rule in rules {
        let takes_everything = rule.takes_everything();
        for host in rule.hosts() {
            // An Ingress's own hosts were added above.
            add(host, takes_everything, ingress.is_some());
        }
    }
    claims
}

/// Both kinds of wildcard are claims on the same names.
pub fn claimed_as(host: &HostPattern) -> HostPattern {
    match host {
        HostPattern::OneLabel(suffix) => HostPattern::Suffix(Arc::clone(suffix)),
        other => other.clone(),
    }
}

/// A host, then the patterns that take it in, narrowest first.
pub fn with_wider(host: &HostPattern) -> impl Iterator<Item = HostPattern> + use<> {
    std::iter::successors(Some(claimed_as(host)), |host| match host {
        HostPattern::Any => None,
        HostPattern::Exact(name) | HostPattern::Suffix(name) | HostPattern::OneLabel(name) => {
            Some(name.split_once('.').map_or(HostPattern::Any, |(_, suffix)| HostPattern::Suffix(suffix.into())))
        }
    })
}

/// The recorded place of each namespace in the line for each host. The owner's is 0.
pub fn read_record(store: &Store) -> HashMap<(HostPattern, &str), usize> {
    let mut places = HashMap::default();
    for (_, object) in store.all(Kind::HostClaims) {
        let Object::Files(record) = object else { continue };
        for (namespace, text) in record.iter() {
            for line in String::from_utf8_lossy(text).lines().map(str::trim).filter(|line| !line.is_empty()) {
                let (host, place) = line.split_once(' ').unwrap_or((line, "0"));
                if let (Ok(host), Ok(place)) = (HostPattern::parse(host), place.parse()) {
                    places.insert((host, namespace.as_str()), place);
                }
            }
        }
    }
    places
}

/// Writes hosts, each with a namespace and its place. If they do not all fit, every namespace gets an equal share of
/// the room, so that one with a vast number of hosts crowds out only its own.
pub fn write_record<'a>(places: impl Iterator<Item = (&'a HostPattern, &'a str, usize)>) -> BTreeMap<String, String> {
    let mut lines = BTreeMap::<&str, Vec<String>>::new();
    for (host, namespace, place) in places {
        lines.entry(namespace).or_default().push(if place == 0 {
            format!("{host}\n")
        } else {
            format!("{host} {place}\n")
        });
    }
    let mut texts: Vec<_> = lines
        .into_iter()
        .map(|(namespace, mut lines)| {
            lines.sort_unstable();
            (namespace.to_owned(), lines.concat())
        })
        .collect();
    texts.sort_by_key(|(_, text)| text.len());
    let (mut room, count) = (RECORD_BYTES, texts.len());
    for (index, (namespace, text)) in texts.iter_mut().enumerate() {
        let share = (room / (count - index)).saturating_sub(namespace.len());
        if text.len() > share {
            tracing::warn!(namespace, "a namespace has too many hosts to record them all");
            text.truncate(text[..text.floor_char_boundary(share)].rfind('\n').map_or(0, |end| end + 1));
        }
        room = room.saturating_sub(namespace.len() + text.len());
    }
    texts.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_with_too_many_hosts_crowds_out_only_its_own() {
        let hosts: Vec<_> = (0..5000).map(|index| HostPattern::Exact(format!("{index:0240}.test").into())).collect();
        let greedy = hosts.iter().map(|host| (host, "greedy", 0));
        let record = write_record(greedy.chain([(&HostPattern::Any, "modest", 0), (&hosts[0], "waiting", 1)]));
        assert_eq!((record["modest"].as_str(), &record["waiting"]), ("*\n", &format!("{} 1\n", hosts[0])));
        assert!((RECORD_BYTES - 1000..RECORD_BYTES).contains(&record["greedy"].len()));
        assert!(record["greedy"].ends_with(".test\n"));
    }
}
