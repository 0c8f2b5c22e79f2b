//! The nodes of a host's path trie. Tables share them, and an edit copies only the nodes on its way down.

use std::cmp::Reverse;
use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::{HostPattern, PathKind, PathPattern, Route, Rule};

/// One host and one path of one rule.
#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub(super) route: Arc<Route>,
    pub(super) rule: usize,
    pub(super) kind: PathKind,
    pub(super) one_label: bool,
    /// Whether the rule has headers, so that most look-ups need not read the rule at all.
    pub(super) has_headers: bool,
}

impl Entry {
    pub(super) fn new(route: &Arc<Route>, rule: usize, host: &HostPattern, path: &PathPattern) -> Self {
        Self {
            route: Arc::clone(route),
            rule,
            kind: path.kind(),
            one_label: matches!(host, HostPattern::OneLabel(_)),
            has_headers: !route.rules[rule].headers().is_empty(),
        }
    }

    pub(super) fn rule(&self) -> &Rule {
        &self.route.rules[self.rule]
    }

    /// Among entries of one node, the least wins.
    fn precedence(&self) -> impl Ord {
        let (headers, id) = (self.rule().headers(), &self.route.id);
        let kind = match self.kind {
            PathKind::Exact { .. } => 0,
            PathKind::Prefix => 1,
            PathKind::LastResort => 2,
        };
        let with_values = headers.iter().filter(|header| header.value.is_some()).count();
        (
            kind,
            Reverse((headers.len(), with_values)),
            self.route.created,
            Reverse((&id.namespace, &id.name)),
            id.kind,
            self.rule,
        )
    }
}

/// One path segment.
#[derive(Clone, Debug, Default)]
pub(super) struct Node {
    /// In order of precedence.
    pub(super) entries: SmallVec<[Entry; 1]>,
    /// `None` rather than empty.
    children: Option<Arc<Children>>,
}

type Children = HashMap<Arc<[u8]>, Node>;

impl Node {
    pub(super) fn insert(&mut self, path: &PathPattern, entry: Entry) {
        let node = path.segments().fold(self, |node, segment| {
            Arc::make_mut(node.children.get_or_insert_default()).entry(segment.into()).or_default()
        });
        let place = node.entries.partition_point(|other| other.precedence() <= entry.precedence());
        node.entries.insert(place, entry);
    }

    pub(super) fn remove(&mut self, segments: &mut dyn Iterator<Item = &[u8]>, route: &Arc<Route>) {
        let Some(segment) = segments.next() else {
            return self.entries.retain(|entry| !Arc::ptr_eq(&entry.route, route));
        };
        let Some(children) = self.children.as_mut().map(Arc::make_mut) else { return };
        if let Some(child) = children.get_mut(segment) {
            child.remove(segments, route);
            if child.is_empty() {
                children.remove(segment);
            }
        }
        if children.is_empty() {
            self.children = None;
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.children.is_none()
    }

    pub(super) fn at(&self, path: &PathPattern) -> Option<&Self> {
        path.segments().try_fold(self, |node, segment| node.children.as_ref()?.get(segment))
    }

    /// Offers the entries whose path matches, best first, until `choose` takes one.
    /// `rest` is what follows this node's segment and its slash; `None` if no slash follows.
    pub(super) fn search<'t>(
        &'t self,
        rest: Option<&[u8]>,
        is_root: bool,
        choose: &mut impl FnMut(&'t Entry) -> bool,
    ) -> Option<&'t Entry> {
        if let Some(rest) = rest
            && let Some(children) = &self.children
        {
            let mut parts = rest.splitn(2, |&byte| byte == b'/');
            let child = parts.next().and_then(|segment| children.get(segment));
            if let Some(found) = child.and_then(|child| child.search(parts.next(), false, choose)) {
                return Some(found);
            }
        }
        self.entries.iter().find(|entry| {
            let fits = match entry.kind {
                PathKind::Exact { trailing_slash } if trailing_slash || is_root => rest.is_some_and(<[u8]>::is_empty),
                PathKind::Exact { .. } => rest.is_none(),
                PathKind::Prefix | PathKind::LastResort => true,
            };
            fits && choose(entry)
        })
    }

    pub(super) fn visit(&self, visitor: &mut impl FnMut(&Entry)) {
        self.entries.iter().for_each(&mut *visitor);
        for child in self.children.iter().flat_map(|children| children.values()) {
            child.visit(visitor);
        }
    }
}
