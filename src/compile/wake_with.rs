//! The transitive closure of `wakeWith`, over the keys of counts.

use std::sync::Arc;

use foldhash::HashSet;

use super::node::Node;
use crate::store::Index;
use crate::wake::Registry;

/// Bounds what one request can cost, and the memory of a long chain.
const MOST_FOLLOWERS: usize = 256;

/// An edge is listed once for each route that makes it.
type Edges = Index<Arc<str>, Arc<str>>;

#[derive(Default)]
pub struct WakeGraph {
    followers: Edges,
    leaders: Edges,
    touched: HashSet<Arc<str>>,
}

impl WakeGraph {
    /// Adds or removes a node's edges.
    pub(super) fn set(&mut self, node: &Node, present: bool) {
        let wake_with = node.rare.as_ref().map_or(&[][..], |rare| &rare.wake_with);
        let woken_by = node.rare.as_ref().and_then(|rare| rare.woken_by.as_ref());
        for own in node.routes.iter().map(|route| route.counts.key()) {
            let to_followers = wake_with.iter().map(|key| (Arc::clone(own), key.as_str().into()));
            for (leader, follower) in to_followers.chain(woken_by.map(|key| (key.as_str().into(), Arc::clone(own)))) {
                self.followers.set(&leader, &follower, present);
                self.leaders.set(&follower, &leader, present);
                self.touched.insert(leader);
            }
            // Its counts may have just come or gone, which its leaders must hear of, and new counts have no followers.
            if !self.leaders.get(own).is_empty() || !self.followers.get(own).is_empty() {
                self.touched.insert(Arc::clone(own));
            }
        }
    }

    /// Gives new followers to every route from which a touched one can be reached.
    pub fn settle(&mut self, counts: &Registry) {
        for key in reachable(&self.leaders, self.touched.drain().collect(), usize::MAX) {
            if let Some(leader) = counts.get(&key) {
                let followers: Vec<_> = self.followers(&key).iter().filter_map(|key| counts.get(key)).collect();
                leader.set_followers(&followers);
            }
        }
    }

    pub fn followers(&self, leader: &Arc<str>) -> Vec<Arc<str>> {
        reachable(&self.followers, vec![Arc::clone(leader)], 1 + MOST_FOLLOWERS).split_off(1)
    }
}

/// `found` and what it leads to, nearest first.
fn reachable(edges: &Edges, mut found: Vec<Arc<str>>, most: usize) -> Vec<Arc<str>> {
    let mut seen: HashSet<_> = found.iter().cloned().collect();
    let mut next = 0;
    while let Some(key) = found.get(next).filter(|_| found.len() < most) {
        let targets = edges.get(key).iter();
        found.extend(targets.filter(|target| seen.insert(Arc::clone(target))).cloned());
        next += 1;
    }
    found.truncate(most);
    found
}
