//! The routing table: which route a request belongs to.

use std::borrow::Cow;
use std::sync::Arc;

use http::HeaderMap;

use super::path::readings;
use super::sharded::Sharded;
use super::trie::{Entry, Node};
use super::{HeaderMatch, HostPattern, PathKind, PathPattern, Route, Rule};

/// A persistent trie. A clone is cheap, and no edit of one table shows in another.
#[derive(Clone, Debug, Default)]
pub struct Table {
    exact: Sharded<Node>,
    wildcards: Sharded<Node>,
    catch_all: Arc<Node>,
    /// The routes that put access rules on only some paths, by the name of their Service.
    guarded_paths: Sharded<Vec<Arc<Route>>>,
    /// The routes of Services, by the names of their ports.
    ports: Sharded<Option<Arc<Route>>>,
    /// One route of each exported Service, by `namespace/name`.
    exports: Sharded<Option<Arc<Route>>>,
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

impl Table {
    pub fn of<'r>(routes: impl IntoIterator<Item = &'r Arc<Route>>) -> Self {
        let mut table = Self::default();
        routes.into_iter().for_each(|route| table.insert(route));
        table
    }

    pub fn insert(&mut self, route: &Arc<Route>) {
        self.set_port(route, Some(route));
        self.edit_guarded_paths(route, |routes| routes.push(Arc::clone(route)));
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
        self.set_port(route, None);
        self.edit_guarded_paths(route, |routes| routes.retain(|other| !Arc::ptr_eq(other, route)));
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

    /// The routes of one Service are inserted together and removed together.
    fn set_port(&mut self, route: &Route, to: Option<&Arc<Route>>) {
        let Some(port) = &route.port else { return };
        let set = |slot: &mut Option<Arc<Route>>| {
            *slot = to.cloned();
            slot.is_some()
        };
        self.ports.edit(&port.name, set);
        if port.exported.is_some() {
            self.exports.edit(&format!("{}/{}", route.id.namespace, route.id.name).into(), set);
        }
    }

    /// A route of the exported Service `namespace/name`.
    pub fn export(&self, service: &str) -> Option<&Arc<Route>> {
        self.exports.get(service)?.as_ref()
    }

    /// The route of the Service port `namespace/name:port`.
    pub fn on_port(&self, name: &str) -> Option<&Arc<Route>> {
        self.ports.get(name)?.as_ref()
    }

    /// Like [`Self::find`], for a request that has come to a Service's own port.
    pub fn find_on_port<'t, 'p>(&'t self, name: &str, path: &'p str) -> Result<Option<Match<'t, 'p>>, AmbiguousPath> {
        let Some(route) = self.on_port(name) else { return Ok(None) };
        let (path, other_readings) = readings(path);
        for other in other_readings {
            let mut policy_paths = route.policy.iter().flat_map(|policy| policy.paths());
            if policy_paths.any(|pattern| pattern.matches(&path) != pattern.matches(&other)) {
                return Err(AmbiguousPath);
            }
        }
        Ok(Some(Match { route, static_route: None, path }))
    }

    fn edit(&mut self, host: &HostPattern, edit: impl FnOnce(&mut Node)) {
        let (hosts, name) = match host {
            HostPattern::Any => return edit(Arc::make_mut(&mut self.catch_all)),
            HostPattern::Exact(name) => (&mut self.exact, name),
            HostPattern::Suffix(suffix) | HostPattern::OneLabel(suffix) => (&mut self.wildcards, suffix),
        };
        hosts.edit(name, |root| {
            edit(root);
            !root.is_empty()
        });
    }

    fn edit_guarded_paths(&mut self, route: &Route, edit: impl FnOnce(&mut Vec<Arc<Route>>)) {
        let has_paths = || route.rules.iter().flat_map(Rule::paths).any(|path| path.depth() > 0);
        if let Some(target) = route.target.as_ref().filter(|_| route.is_guarded() && has_paths()) {
            self.guarded_paths.edit(target.name(), |routes| {
                edit(routes);
                !routes.is_empty()
            });
        }
    }

    /// Whether an app that ignores letter case would take the path for one that a more specific route guards.
    fn evades_guard(&self, entry: &Entry, host: &str, path: &[u8], headers: &HeaderMap) -> bool {
        let Some(guarded) = entry.route.target.as_ref().and_then(|target| self.guarded_paths.get(target.name())) else {
            return false;
        };
        let depth = entry.rule().paths().iter().filter(|own| own.matches(path)).map(PathPattern::depth).max();
        let others = guarded.iter().filter(|other| !Arc::ptr_eq(other, &entry.route));
        others.flat_map(|other| other.rules.iter()).any(|rule| {
            let is_evaded = |pattern: &PathPattern| {
                Some(pattern.depth()) > depth && pattern.matches_loosely(path) && !pattern.matches(path)
            };
            rule.paths().iter().any(is_evaded)
                && rule.hosts().iter().any(|pattern| pattern.matches(host))
                && rule.headers().iter().all(|header| header.matches(headers))
        })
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
            let mut statics = entry.route.static_routes.iter();
            Some((entry, statics.position(|one| one.rules.iter().any(|rule| rule.matches(host, path, headers)))))
        };
        let (path, other_readings) = readings(path);
        let selected = select(&path);
        let evades_guard =
            |path: &[u8]| selected.is_some_and(|(entry, _)| self.evades_guard(entry, host, path, headers));
        if evades_guard(&path) {
            return Err(AmbiguousPath);
        }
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
            if !agrees || evades_guard(&other) {
                return Err(AmbiguousPath);
            }
        }
        Ok(selected.map(|(entry, static_route)| Match { route: &entry.route, static_route, path }))
    }

    /// The best route among those `wanted` whose host and path match.
    pub fn find_for_any_headers(&self, host: &str, path: &str, wanted: impl Fn(&Route) -> bool) -> Option<&Arc<Route>> {
        self.search(host, &readings(path).0, |entry| wanted(&entry.route)).map(|entry| &entry.route)
    }

    /// Offers the entries whose host and path match, best first, until `choose` takes one.
    pub(super) fn search<'t>(
        &'t self,
        host: &str,
        path: &[u8],
        mut choose: impl FnMut(&'t Entry) -> bool,
    ) -> Option<&'t Entry> {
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

    /// Every route that has a rule or a port, sorted by id.
    pub fn routes(&self) -> Vec<Arc<Route>> {
        let mut routes: Vec<_> = self.ports.values().flatten().cloned().collect();
        for root in self.exact.values().chain(self.wildcards.values()).chain([&*self.catch_all]) {
            root.visit(&mut |entry| routes.push(Arc::clone(&entry.route)));
        }
        routes.sort_unstable_by(|a, b| {
            let port = |route: &Route| route.port.as_ref().map(|port| port.number);
            (&a.id, a.counts.key(), port(a), Arc::as_ptr(a)).cmp(&(&b.id, b.counts.key(), port(b), Arc::as_ptr(b)))
        });
        routes.dedup_by(|a, b| Arc::ptr_eq(a, b));
        routes
    }
}

pub(super) fn missing_header<'t>(entry: &'t Entry, headers: &HeaderMap) -> Option<&'t HeaderMatch> {
    entry.rule().headers().iter().find(|header| !header.matches(headers))
}
