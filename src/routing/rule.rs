//! One set of conditions on a request.

use std::sync::Arc;

use http::{HeaderMap, HeaderName, HeaderValue};

use super::{HostPattern, PathPattern};

/// A header that must be present, with a given value or any.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeaderMatch {
    pub name: HeaderName,
    pub value: Option<HeaderValue>,
}

impl HeaderMatch {
    pub fn parse(name: &str, value: Option<&str>) -> Result<Self, String> {
        Ok(Self {
            name: name.parse().map_err(|_| format!("{name:?} is not a header name"))?,
            value: value
                .map(|value| value.parse().map_err(|_| format!("{value:?} is not a header value")))
                .transpose()?,
        })
    }

    pub fn matches(&self, headers: &HeaderMap) -> bool {
        headers.get_all(&self.name).iter().any(|given| self.value.as_ref().is_none_or(|wanted| wanted == given))
    }

    /// Whether every request that meets `other` meets this too.
    pub(super) fn is_implied_by(&self, other: &Self) -> bool {
        self.name == other.name && (self.value.is_none() || self.value == other.value)
    }
}

/// Matches a request with any of the hosts, any of the paths, and all of the headers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    hosts: Arc<[HostPattern]>,
    paths: Box<[PathPattern]>,
    headers: Box<[HeaderMatch]>,
}

impl Rule {
    /// No hosts means every host, and no paths every path.
    pub fn new(mut hosts: Vec<HostPattern>, mut paths: Vec<PathPattern>, headers: Vec<HeaderMatch>) -> Self {
        if hosts.is_empty() {
            hosts.push(HostPattern::Any);
        }
        if paths.is_empty() {
            paths.push(PathPattern::everything());
        }
        Self { hosts: hosts.into(), paths: paths.into(), headers: headers.into() }
    }

    /// The same rule for fewer hosts. Left with none, it matches nothing.
    pub fn for_hosts(&self, keep: impl Fn(&HostPattern) -> bool) -> Self {
        Self { hosts: self.hosts.iter().filter(|host| keep(host)).cloned().collect(), ..self.clone() }
    }

    /// Whether it takes every request for its hosts.
    pub fn takes_everything(&self) -> bool {
        let is_everything = |path: &PathPattern| [PathPattern::everything(), PathPattern::last_resort()].contains(path);
        self.headers.is_empty() && self.paths.iter().any(is_everything)
    }

    pub fn hosts(&self) -> &[HostPattern] {
        &self.hosts
    }

    pub fn paths(&self) -> &[PathPattern] {
        &self.paths
    }

    pub fn headers(&self) -> &[HeaderMatch] {
        &self.headers
    }

    /// How many trie nodes this rule can take. Whoever builds a route bounds the sum.
    pub fn weight(&self) -> usize {
        let per_host: usize = self.paths.iter().map(|path| path.segments().count().max(1)).sum();
        self.hosts.len().saturating_mul(per_host)
    }

    /// `host` is normalized and `path` decoded.
    pub fn matches(&self, host: &str, path: &[u8], headers: &HeaderMap) -> bool {
        self.hosts.iter().any(|pattern| pattern.matches(host))
            && self.paths.iter().any(|pattern| pattern.matches(path))
            && self.headers.iter().all(|header| header.matches(headers))
    }
}
