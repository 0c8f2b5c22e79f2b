//! Fair shares: equal ones for the namespaces that are busy, and within each for its busy routes.

use std::sync::Arc;

use foldhash::HashMap;

/// How much of one resource each route uses, by the key of its counts.
#[derive(Debug, Default)]
pub(super) struct Shares {
    namespaces: HashMap<Box<str>, Namespace>,
    total: usize,
}

#[derive(Debug, Default)]
struct Namespace {
    routes: HashMap<Arc<str>, usize>,
    total: usize,
}

fn namespace_of(key: &str) -> &str {
    key.split_once('/').map_or("", |(namespace, _)| namespace)
}

impl Shares {
    pub(super) fn add(&mut self, key: &Arc<str>, amount: usize) {
        if !self.namespaces.contains_key(namespace_of(key)) {
            self.namespaces.insert(namespace_of(key).into(), Namespace::default());
        }
        if let Some(namespace) = self.namespaces.get_mut(namespace_of(key)) {
            *namespace.routes.entry(Arc::clone(key)).or_default() += amount;
            namespace.total += amount;
            self.total += amount;
        }
    }

    pub(super) fn remove(&mut self, key: &str, amount: usize) {
        let Some(namespace) = self.namespaces.get_mut(namespace_of(key)) else { return };
        let Some(used) = namespace.routes.get_mut(key) else { return };
        let amount = amount.min(*used);
        (*used, namespace.total, self.total) = (*used - amount, namespace.total - amount, self.total - amount);
    }

    /// If the route is still within its fair share with `amount` more, returns the route that should give way for it.
    /// That is the largest route of the largest namespace, or of its own namespace if that is over its share.
    pub(super) fn donor_for(&self, key: &str, amount: usize) -> Option<&Arc<str>> {
        let own = self.namespaces.get(namespace_of(key));
        let used = own.and_then(|own| own.routes.get(key));
        let namespace_share = self.total / (self.namespaces.len() + usize::from(own.is_none()));
        let routes = own.map_or(0, |own| own.routes.len()) + usize::from(used.is_none());
        let (route_wants, namespace_wants) = (used.unwrap_or(&0) + amount, own.map_or(0, |own| own.total) + amount);
        let from = if namespace_wants <= namespace_share {
            self.namespaces.values().max_by_key(|namespace| namespace.total)?
        } else {
            own.filter(|own| route_wants <= own.total / routes)?
        };
        let (donor, has) = from.routes.iter().max_by_key(|(_, used)| **used)?;
        (**donor != *key && *has > 0).then_some(donor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn donor(usage: &[(&str, usize)], key: &str) -> Option<String> {
        let mut shares = Shares::default();
        for (key, amount) in usage {
            shares.add(&Arc::from(*key), *amount);
        }
        shares.donor_for(key, 1).map(ToString::to_string)
    }

    #[test]
    fn a_route_takes_from_the_largest_until_it_has_its_share() {
        assert_eq!(donor(&[("a/hog", 100)], "a/hog"), None);
        assert_eq!(donor(&[("a/hog", 100)], "a/new").as_deref(), Some("a/hog"));
        assert_eq!(donor(&[("a/hog", 51), ("a/new", 49)], "a/new").as_deref(), Some("a/hog"));
        assert_eq!(donor(&[("a/hog", 50), ("a/new", 50)], "a/new"), None);
    }

    #[test]
    fn many_routes_buy_a_namespace_no_larger_share() {
        let usage = [("a/1", 20), ("a/2", 21), ("a/3", 19), ("b/one", 40)];
        assert_eq!(donor(&usage, "b/one").as_deref(), Some("a/2"));
        assert_eq!(donor(&usage, "a/4").as_deref(), Some("a/2"));
        assert_eq!(donor(&usage, "a/1"), None);
    }
}
