//! Bounds the response bodies that each namespace may keep in memory.

use foldhash::HashMap;

use crate::model::{Key, Kind, Object, Update};

pub const MEBIBYTES_PER_NAMESPACE: usize = 4;
const LIMIT: usize = MEBIBYTES_PER_NAMESPACE << 20;
/// About what an entry costs apart from its text, so that many tiny ones count too.
const ENTRY_OVERHEAD: usize = 128;

/// Gives room to ConfigMaps in the order in which they come. A watch's updates pass through it before they are queued,
/// so that the queue cannot hold what the store would refuse.
#[derive(Default)]
pub struct Budget {
    used: HashMap<Box<str>, usize>,
    kept: HashMap<Key, usize>,
    refused: HashMap<Key, usize>,
}

impl Budget {
    /// Drops the content of a ConfigMap that does not fit. Anything else passes unchanged.
    pub fn admit(&mut self, update: Update) -> Update {
        let (Kind::ConfigMap, key) = &update.id else {
            return update;
        };
        self.release(key);
        let Object::Files(files) = &update.object else {
            return update;
        };
        let size = files.iter().map(|(name, body)| name.len() + body.len() + ENTRY_OVERHEAD).sum();
        if self.fits(key, size) {
            *self.used.entry(key.namespace().into()).or_default() += size;
            self.kept.insert(key.clone(), size);
            return update;
        }
        self.refused.insert(key.clone(), size);
        let error = format!("its namespace's response bodies come to more than {MEBIBYTES_PER_NAMESPACE} MiB");
        // Zero is the fingerprint of what is ignored.
        Update { object: Object::OverBudget, fingerprint: 1, error: Some(error), ..update }
    }

    pub fn release(&mut self, key: &Key) {
        self.refused.remove(key);
        if let Some(size) = self.kept.remove(key)
            && let Some(used) = self.used.get_mut(key.namespace())
        {
            *used -= size;
            if *used == 0 {
                self.used.remove(key.namespace());
            }
        }
    }

    /// Whether a ConfigMap that was refused would fit now.
    pub fn has_room_again(&self) -> bool {
        self.refused.iter().any(|(key, size)| self.fits(key, *size))
    }

    fn fits(&self, key: &Key, size: usize) -> bool {
        self.used.get(key.namespace()).unwrap_or(&0) + size <= LIMIT
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Files;

    fn keeps(budget: &mut Budget, namespace: &str, name: &str) -> bool {
        let object = Object::Files(Files::from([("page".into(), vec![0; 1_000_000].into())]).into());
        let id = (Kind::ConfigMap, Key::new(namespace, name));
        let update = budget.admit(Update { id, object, fingerprint: 7, error: None, json: None });
        matches!(update.object, Object::Files(_))
    }

    #[test]
    fn each_namespace_has_its_own_room_and_gets_it_back() {
        let mut budget = Budget::default();
        let kept = ["a", "b", "c", "d", "e", "a"].map(|name| keeps(&mut budget, "greedy", name));
        assert_eq!(kept, [true, true, true, true, false, true]);
        assert!(keeps(&mut budget, "other", "e") && !budget.has_room_again());
        budget.release(&Key::new("greedy", "b"));
        assert!(budget.has_room_again());
        assert!(keeps(&mut budget, "greedy", "e") && !budget.has_room_again());
    }
}
