//! Path tries by host, in shards so that an edit copies only a small part.
//!
//! With many hosts each pointer followed is a wait for memory. A shard is therefore one array that holds names and
//! nodes in place, where a shared `HashMap` takes four steps to the same node.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::RandomState;
use smallvec::SmallVec;

use super::trie::Node;
use crate::prefetch::prefetch;

const SHARDS: usize = 256;
/// About 100 KiB of slots.
const FEW_HOSTS: usize = 512;

#[derive(Clone, Debug, Default)]
pub(super) struct Hosts {
    /// Empty until the first host comes.
    shards: Vec<Shard>,
    /// Over all shards.
    taken: usize,
    hasher: RandomState,
}

/// A host lies in the first free slot from the one that its hash names. A quarter of the slots stay free.
#[derive(Clone, Debug, Default)]
struct Shard {
    slots: Arc<[Option<Slot>]>,
    taken: usize,
}

/// A host that has gone keeps its slot, with an empty node, until the shard is next full.
#[derive(Clone, Debug)]
struct Slot {
    hash: usize,
    host: SmallVec<[u8; 36]>,
    node: Node,
}

impl Hosts {
    /// The host's shard, and its hash there.
    fn locate(&self, host: &[u8]) -> (usize, usize) {
        let [shard, a, b, c, ..] = self.hasher.hash_one(host).to_le_bytes();
        (usize::from(shard) % SHARDS, u32::from_le_bytes([a, b, c, 0]) as usize)
    }

    pub(super) fn is_unused(&self) -> bool {
        self.shards.is_empty()
    }

    pub(super) fn stays_in_cache(&self) -> bool {
        self.taken <= FEW_HOSTS
    }

    /// Most hosts lie in the slot that their hash names, or the next.
    pub(super) fn prefetch(&self, host: &[u8]) {
        let (shard, hash) = self.locate(host);
        if let Some(Shard { slots, .. }) = self.shards.get(shard)
            && let Some(first) = hash.checked_rem(slots.len())
        {
            slots[first..].iter().take(2).for_each(prefetch);
        }
    }

    pub(super) fn get(&self, host: &str) -> Option<&Node> {
        let (shard, hash) = self.locate(host.as_bytes());
        let slots = &self.shards.get(shard)?.slots;
        slots[place(slots, hash, host.as_bytes())?].as_ref().map(|slot| &slot.node)
    }

    /// Sizes an unused map for about so many hosts, which would otherwise each be moved three times as it grows.
    pub(super) fn reserve(&mut self, hosts: usize) {
        if self.is_unused() && hosts > FEW_HOSTS {
            let slots = || std::iter::repeat_n(None, hosts / SHARDS * 7 / 4).collect();
            self.shards.resize_with(SHARDS, || Shard { slots: slots(), taken: 0 });
        }
    }

    /// Gives back what [`Self::reserve`] took for hosts that did not come.
    pub(super) fn trim(&mut self) {
        for shard in self.shards.iter_mut().filter(|shard| shard.slots.len() > 3 * shard.taken + 4) {
            shard.make_room(&mut self.taken);
        }
    }

    pub(super) fn edit(&mut self, host: &str, edit: impl FnOnce(&mut Node)) {
        self.shards.resize_with(SHARDS, Shard::default);
        let (shard, hash) = self.locate(host.as_bytes());
        let shard = &mut self.shards[shard];
        if shard.taken >= shard.slots.len() / 4 * 3 {
            shard.make_room(&mut self.taken);
        }
        let slots = Arc::make_mut(&mut shard.slots);
        let Some(place) = place(slots, hash, host.as_bytes()) else { return };
        if slots[place].is_none() {
            shard.taken += 1;
            self.taken += 1;
        }
        edit(
            &mut slots[place]
                .get_or_insert_with(|| Slot { hash, host: host.as_bytes().into(), node: Node::default() })
                .node,
        );
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.shards.iter().flat_map(|shard| shard.slots.iter().flatten()).map(|slot| &slot.node)
    }
}

impl Shard {
    /// Leaves it just under half full.
    fn make_room(&mut self, taken_in_all: &mut usize) {
        let taken = Arc::make_mut(&mut self.slots).iter_mut().filter_map(Option::take);
        let live: Vec<_> = taken.filter(|slot| !slot.node.is_empty()).collect();
        *taken_in_all -= self.taken - live.len();
        self.taken = live.len();
        let mut slots = vec![None; 2 * self.taken + 4];
        for slot in live {
            if let Some(place) = place(&slots, slot.hash, &slot.host) {
                slots[place] = Some(slot);
            }
        }
        self.slots = slots.into();
    }
}

/// Where the host is, or would go. `None` only if there are no slots.
fn place(slots: &[Option<Slot>], hash: usize, host: &[u8]) -> Option<usize> {
    let first = hash.checked_rem(slots.len())?;
    let is_its_own = |slot: &Slot| slot.hash == hash && *slot.host == *host;
    (first..slots.len()).chain(0..first).find(|&index| slots[index].as_ref().is_none_or(is_its_own))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_that_have_gone_do_not_pile_up() {
        let mut hosts = Hosts::default();
        for number in 0..100_000 {
            hosts.edit(&number.to_string(), |_| {});
        }
        assert!(hosts.nodes().count() <= 3 * SHARDS);
        assert_eq!(hosts.taken, hosts.nodes().count());
    }

    #[test]
    fn room_for_hosts_that_did_not_come_is_given_back() {
        let mut hosts = Hosts::default();
        let slots = |hosts: &Hosts| hosts.shards.iter().map(|shard| shard.slots.len()).sum::<usize>();
        hosts.reserve(10_000);
        assert!(slots(&hosts) > 10_000);
        hosts.trim();
        assert_eq!(slots(&hosts), 4 * SHARDS);
    }
}
