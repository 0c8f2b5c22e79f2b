//! The routing table: which route a request belongs to.

use std::borrow::Cow;
use std::sync::Arc;

use http::HeaderMap;

use super::hosts::Hosts;
use super::path::readings;
use super::trie::{Entry, Node};
use super::{HeaderMatch, HostPattern, PathKind, PathPattern, Route};

/// A persistent trie. A clone is cheap, and no edit of one table shows in another.
#[derive(Clone, Debug, Default)]
pub struct Table {
    exact: Hosts,
    wildcards: Hosts,
    catch_all: Arc<Node>,
}

#[derive(Debug)]
pub struct Match<'t, 'p> {
    pub route: &'t Arc<Route>,
    /// An index into the route's `static_routes`.
    pub static_route: Option<usize>,
    /// Percent-decoded.
    pub path: Cow<'p, [u8]>,
}

/// Backends read this path in different ways, and those would select different routes or rules.
#[derive(Debug, PartialEq, Eq)]
pub struct AmbiguousPath;

/// A rule whose host and path match a request.
#[derive(Debug)]
pub struct Candidate<'t> {
    pub route: &'t Arc<Route>,
    pub rule: usize,
    pub host: &'t HostPattern,
    pub path: &'t PathPattern,
    pub verdict: Verdict<'t>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict<'t> {
    Wins,
    HeaderMissing(&'t HeaderMatch),
    /// It matches, but the winner comes first for this reason.
    Loses(&'static str),
}

impl Table {
    pub fn insert(&mut self, route: &Arc<Route>) {
        for (index, rule) in route.rules.iter().enumerate() {
            for host in rule.hosts() {
                self.edit(host, |root| {
                    for path in rule.paths() {
                        root.insert(path, Entry::new(route, index, host, path));
                    }
                });
            }
        }
    }

    /// Removes the very `Arc` that was inserted.
    pub fn remove(&mut self, route: &Arc<Route>) {
        for rule in route.rules.iter() {
            for host in rule.hosts() {
                self.edit(host, |root| {
                    for path in rule.paths() {
                        root.remove(&mut path.segments(), route);
                    }
                });
            }
        }
    }

    fn edit(&mut self, host: &HostPattern, edit: impl FnOnce(&mut Node)) {
        match host {
            HostPattern::Any => edit(Arc::make_mut(&mut self.catch_all)),
            HostPattern::Exact(name) => self.exact.edit(name, edit),
            HostPattern::Suffix(suffix) | HostPattern::OneLabel(suffix) => self.wildcards.edit(suffix, edit),
        }
    }

    /// `host` is normalized; `path` is as the client sent it, without the query.
    pub fn find<'t, 'p>(
        &'t self,
        host: &str,
        path: &'p str,
        headers: &HeaderMap,
    ) -> Result<Option<Match<'t, 'p>>, AmbiguousPath> {
        let select = |path: &[u8]| {
            let entry =
                self.search(host, path, |entry| !entry.has_headers || missing_header(entry, headers).is_none())?;
            entry.counts.warm();
            let mut statics = entry.route.static_routes.iter();
            Some((entry, statics.position(|one| one.rules.iter().any(|rule| rule.matches(host, path, headers)))))
        };
        let (path, other_readings) = readings(path);
        let selected = select(&path);
        for other in other_readings {
            let agrees = match (selected, select(&other)) {
                (None, None) => true,
                (Some((entry, static_route)), Some((other_entry, other_static_route))) => {
                    let mut policy_paths = entry.route.policy.iter().flat_map(|policy| policy.paths());
                    Arc::ptr_eq(&entry.route, &other_entry.route)
                        && (entry.rule, static_route) == (other_entry.rule, other_static_route)
                        && policy_paths.all(|pattern| pattern.matches(&path) == pattern.matches(&other))
                }
                _ => false,
            };
            if !agrees {
                return Err(AmbiguousPath);
            }
        }
        Ok(selected.map(|(entry, static_route)| Match { route: &entry.route, static_route, path }))
    }

    /// Offers the entries whose host and path match, best first, until `choose` takes one.
    fn search<'t>(&'t self, host: &str, path: &[u8], mut choose: impl FnMut(&'t Entry) -> bool) -> Option<&'t Entry> {
        let rest = Some(path.strip_prefix(b"/").unwrap_or(path));
        if let Some(found) = self.exact.get(host).and_then(|root| root.search(rest, true, &mut choose)) {
            return Some(found);
        }
        if !self.wildcards.is_unused() {
            for (labels, (dot, _)) in host.match_indices('.').enumerate().filter(|(_, (dot, _))| *dot > 0) {
                let mut choose = |entry: &'t Entry| (labels == 0 || !entry.one_label) && choose(entry);
                if let Some(found) =
                    self.wildcards.get(&host[dot + 1..]).and_then(|root| root.search(rest, true, &mut choose))
                {
                    return Some(found);
                }
            }
        }
        self.catch_all.search(rest, true, &mut choose)
    }

    /// Every rule whose host and path match, in the order in which [`Self::find`] tries them.
    pub fn explain<'t>(&'t self, host: &str, path: &str, headers: &HeaderMap) -> Vec<Candidate<'t>> {
        let (path, _) = readings(path);
        let mut candidates: Vec<Candidate<'t>> = Vec::new();
        self.search(host, &path, |entry| {
            let rule = entry.rule();
            let best_host =
                rule.hosts().iter().filter(|pattern| pattern.matches(host)).max_by_key(|pattern| host_rank(pattern));
            let best_path =
                rule.paths().iter().filter(|pattern| pattern.matches(&path)).max_by_key(|pattern| path_rank(pattern));
            let is_new =
                !candidates.iter().any(|seen| Arc::ptr_eq(seen.route, &entry.route) && seen.rule == entry.rule);
            if let (Some(host), Some(path), true) = (best_host, best_path, is_new) {
                let mut candidate =
                    Candidate { route: &entry.route, rule: entry.rule, host, path, verdict: Verdict::Wins };
                if let Some(header) = missing_header(entry, headers) {
                    candidate.verdict = Verdict::HeaderMissing(header);
                } else if let Some(winner) = candidates.iter().find(|seen| seen.verdict == Verdict::Wins) {
                    candidate.verdict = Verdict::Loses(why_it_wins(winner, &candidate));
                }
                candidates.push(candidate);
            }
            false
        });
        candidates
    }

    /// If no request can reach this rule of a route in the table, a route that takes them instead.
    pub fn shadowed_by(&self, route: &Arc<Route>, rule: usize) -> Option<&Arc<Route>> {
        let own = route.rules.get(rule)?;
        let mut taker = None;
        for host in own.hosts() {
            for path in own.paths() {
                let earlier = self.rivals_at(host, path).iter();
                let mut earlier = earlier.take_while(|entry| !Arc::ptr_eq(&entry.route, route) || entry.rule != rule);
                taker = Some(earlier.find(|entry| {
                    (entry.kind == path.kind() || !matches!(entry.kind, PathKind::Exact { .. }))
                        && (!entry.one_label || matches!(host, HostPattern::OneLabel(_)))
                        && entry
                            .rule()
                            .headers()
                            .iter()
                            .all(|theirs| own.headers().iter().any(|ours| theirs.is_implied_by(ours)))
                })?);
            }
        }
        taker.map(|entry| &entry.route)
    }

    /// The routes that share a host and path with `route`: those whose shadowing a change to it can alter.
    pub fn rivals<'t>(&'t self, route: &'t Route) -> impl Iterator<Item = &'t Arc<Route>> {
        let places = route
            .rules
            .iter()
            .flat_map(|rule| rule.hosts().iter().flat_map(|host| rule.paths().iter().map(move |path| (host, path))));
        places.flat_map(|(host, path)| self.rivals_at(host, path)).map(|entry| &entry.route)
    }

    fn rivals_at(&self, host: &HostPattern, path: &PathPattern) -> &[Entry] {
        let root = match host {
            HostPattern::Any => Some(&*self.catch_all),
            HostPattern::Exact(name) => self.exact.get(name),
            HostPattern::Suffix(suffix) | HostPattern::OneLabel(suffix) => self.wildcards.get(suffix),
        };
        root.and_then(|root| root.at(path)).map_or(&[], |node| &node.entries)
    }

    /// Every route that has a rule, sorted by id.
    pub fn routes(&self) -> Vec<Arc<Route>> {
        let mut routes = Vec::new();
        for root in self.exact.nodes().chain(self.wildcards.nodes()).chain([&*self.catch_all]) {
            root.visit(&mut |entry| routes.push(Arc::clone(&entry.route)));
        }
        routes.sort_unstable_by(|a, b| {
            (&a.id, a.counts.key(), Arc::as_ptr(a)).cmp(&(&b.id, b.counts.key(), Arc::as_ptr(b)))
        });
        routes.dedup_by(|a, b| Arc::ptr_eq(a, b));
        routes
    }
}

fn missing_header<'t>(entry: &'t Entry, headers: &HeaderMap) -> Option<&'t HeaderMatch> {
    entry.rule().headers().iter().find(|header| !header.matches(headers))
}

fn host_rank(pattern: &HostPattern) -> usize {
    match pattern {
        HostPattern::Any => 0,
        HostPattern::Suffix(suffix) | HostPattern::OneLabel(suffix) => 1 + suffix.len(),
        HostPattern::Exact(_) => usize::MAX,
    }
}

fn path_rank(pattern: &PathPattern) -> (usize, bool, bool) {
    (pattern.segments().count(), matches!(pattern.kind(), PathKind::Exact { .. }), pattern.kind() == PathKind::Prefix)
}

fn why_it_wins(winner: &Candidate<'_>, loser: &Candidate<'_>) -> &'static str {
    let headers = |candidate: &Candidate<'_>| {
        let headers = candidate.route.rules[candidate.rule].headers();
        (headers.len(), headers.iter().filter(|header| header.value.is_some()).count())
    };
    if host_rank(winner.host) != host_rank(loser.host) {
        "the winner's host is more specific"
    } else if path_rank(winner.path) != path_rank(loser.path) {
        "the winner's path is more specific"
    } else if headers(winner).0 != headers(loser).0 {
        "the winner matches more headers"
    } else if headers(winner) != headers(loser) {
        "the winner matches more header values"
    } else if winner.route.created != loser.route.created {
        "the winner is older"
    } else if winner.route.id != loser.route.id {
        "they are equally old, and the winner's namespace and name sort last"
    } else {
        "the winner is an earlier rule of the same object"
    }
}
