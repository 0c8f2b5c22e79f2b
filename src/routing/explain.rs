//! Why a request goes to one rule and not to another.

use std::sync::Arc;

use http::HeaderMap;

use super::path::readings;
use super::table::missing_header;
use super::{HeaderMatch, HostPattern, PathKind, PathPattern, Route, Table};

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
    } else if (&winner.route.id.namespace, &winner.route.id.name) != (&loser.route.id.namespace, &loser.route.id.name) {
        "they are equally old, and the winner's namespace and name sort last"
    } else if winner.route.id.kind != loser.route.id.kind {
        "they have the same age and name, and the winner's kind comes first"
    } else {
        "the winner is an earlier rule of the same object"
    }
}
