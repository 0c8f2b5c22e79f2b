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

/// About 100 KiB of slots.
const FEW_HOSTS: usize = 512;

#[derive(Clone, Debug, Default)]
pub(super) struct Hosts {
    /// A power of two, or none until the first host comes.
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
    hash: Hash,
    host: SmallVec<[u8; 36]>,
    node: Node,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Hash(u64);

impl Hash {
    fn shard(self, shards: usize) -> usize {
        (self.0 >> 40) as usize & shards.saturating_sub(1)
    }

    fn slot(self, slots: usize) -> Option<usize> {
        ((self.0 & 0xff_ffff) as usize).checked_rem(slots)
    }
}

/// The slots in which a host most likely lies, while they are on their way from memory.
#[derive(Clone, Copy)]
pub struct ComingHost<'t> {
    hash: Hash,
    slots: &'t [Option<Slot>],
}

impl ComingHost<'_> {
    /// Best called after some other work, as it waits for the slots.
    pub fn prefetch_route(self) {
        if let Some(slot) = self.slots.iter().map_while(Option::as_ref).find(|slot| slot.hash == self.hash) {
            slot.node.entries.first().inspect(|entry| entry.prefetch());
        }
    }
}

/// An edit copies one shard, and each look-up reads the list of them, which stays in the processor's cache only
/// while it is short. So both grow with the root of the number of hosts.
fn shards_for(hosts: usize) -> usize {
    (hosts.isqrt() / 4).next_power_of_two()
}

impl Hosts {
    fn hash(&self, host: &[u8]) -> Hash {
        Hash(self.hasher.hash_one(host))
    }

    fn slots(&self, hash: Hash) -> Option<&[Option<Slot>]> {
        Some(&self.shards.get(hash.shard(self.shards.len()))?.slots)
    }

    pub(super) fn is_unused(&self) -> bool {
        self.shards.is_empty()
    }

    pub(super) fn stays_in_cache(&self) -> bool {
        self.taken <= FEW_HOSTS
    }

    /// Most hosts lie in the slot that their hash names, or the next.
    pub(super) fn prefetch(&self, host: &[u8]) -> Option<ComingHost<'_>> {
        let hash = self.hash(host);
        let slots = self.slots(hash)?;
        let slots = &slots[hash.slot(slots.len())?..];
        prefetch(&slots[..slots.len().min(2)]);
        Some(ComingHost { hash, slots })
    }

    pub(super) fn get(&self, host: &str) -> Option<&Node> {
        let hash = self.hash(host.as_bytes());
        let slots = self.slots(hash)?;
        slots[place(slots, hash, host.as_bytes())?].as_ref().map(|slot| &slot.node)
    }

    /// Makes room for about so many hosts in all, in as many shards as suit them.
    pub(super) fn resize(&mut self, hosts: usize) {
        let count = shards_for(hosts);
        let slots = || std::iter::repeat_n(None, hosts / count * 7 / 4).collect();
        let shards = std::iter::repeat_with(|| Shard { slots: slots(), taken: 0 }).take(count).collect();
        self.taken = 0;
        for mut former in std::mem::replace(&mut self.shards, shards) {
            for slot in former.take_live() {
                if let Some(free) = self.slot_for(slot.hash, &slot.host) {
                    *free = Some(slot);
                }
            }
        }
    }

    /// Gives back what [`Self::resize`] took for hosts that did not come.
    pub(super) fn trim(&mut self) {
        for shard in self.shards.iter_mut().filter(|shard| shard.slots.len() > 3 * shard.taken + 4) {
            shard.make_room(&mut self.taken);
        }
    }

    pub(super) fn edit(&mut self, host: &str, edit: impl FnOnce(&mut Node)) {
        if self.shards.len() < shards_for(self.taken) {
            self.resize(self.taken);
        }
        let hash = self.hash(host.as_bytes());
        if let Some(slot) = self.slot_for(hash, host.as_bytes()) {
            edit(
                &mut slot
                    .get_or_insert_with(|| Slot { hash, host: host.as_bytes().into(), node: Node::default() })
                    .node,
            );
        }
    }

    /// The caller must fill it, if it is free.
    fn slot_for(&mut self, hash: Hash, host: &[u8]) -> Option<&mut Option<Slot>> {
        let index = hash.shard(self.shards.len());
        let shard = self.shards.get_mut(index)?;
        if shard.taken >= shard.slots.len() / 4 * 3 {
            shard.make_room(&mut self.taken);
        }
        let slots = Arc::make_mut(&mut shard.slots);
        let slot = &mut slots[place(slots, hash, host)?];
        if slot.is_none() {
            shard.taken += 1;
            self.taken += 1;
        }
        Some(slot)
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.shards.iter().flat_map(|shard| shard.slots.iter().flatten()).map(|slot| &slot.node)
    }
}

impl Shard {
    fn take_live(&mut self) -> impl Iterator<Item = Slot> {
        Arc::make_mut(&mut self.slots).iter_mut().filter_map(Option::take).filter(|slot| !slot.node.is_empty())
    }

    /// Leaves it just under half full.
    fn make_room(&mut self, taken_in_all: &mut usize) {
        let live: Vec<_> = self.take_live().collect();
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
fn place(slots: &[Option<Slot>], hash: Hash, host: &[u8]) -> Option<usize> {
    let first = hash.slot(slots.len())?;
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
        assert!(hosts.nodes().count() <= 3);
        assert_eq!(hosts.taken, hosts.nodes().count());
    }

    #[test]
    fn room_for_hosts_that_did_not_come_is_given_back() {
        let mut hosts = Hosts::default();
        let slots = |hosts: &Hosts| hosts.shards.iter().map(|shard| shard.slots.len()).sum::<usize>();
        hosts.resize(10_000);
        assert!(slots(&hosts) > 10_000);
        hosts.trim();
        assert_eq!(slots(&hosts), 4 * hosts.shards.len());
    }
}
