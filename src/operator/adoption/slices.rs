//! The EndpointSlices of every Service.
//!
//! When a Service gains the line, Kubernetes empties its slices at once. Only what is kept here still tells which pods
//! it had.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use tokio::time::Instant;

use super::slice::{Slice, Writer};
use crate::model::Key;

/// The watch of slices may be this far ahead of the watch of Services.
const REMEMBERED_FOR: Duration = Duration::from_secs(5);
const MOST_REMEMBERED: usize = 1024;

#[derive(Default)]
pub struct Slices {
    /// By the Service's key and then the slice's.
    all: BTreeMap<(Key, Key), Rc<Slice>>,
    services: HashMap<Key, Key>,
    /// Slices that had ready pods until they were emptied or deleted, oldest first.
    emptied: VecDeque<(Instant, Rc<Slice>)>,
}

impl Slices {
    /// Stores or removes a slice, and returns the version that it replaces.
    pub fn set(&mut self, key: &Key, slice: Option<Rc<Slice>>) -> Option<Rc<Slice>> {
        let before = self.services.remove(key).and_then(|service| self.all.remove(&(service, key.clone())));
        if let Some(before) = &before
            && matches!(before.writer, Writer::Other)
            && before.content.has_ready()
            && slice.as_ref().is_none_or(|slice| slice.content.endpoints.is_empty())
        {
            while self.emptied.len() >= MOST_REMEMBERED
                || self.emptied.front().is_some_and(|(at, _)| at.elapsed() > REMEMBERED_FOR)
            {
                self.emptied.pop_front();
            }
            self.emptied.push_back((Instant::now(), Rc::clone(before)));
        }
        if let Some(slice) = slice {
            self.services.insert(key.clone(), slice.service.clone());
            self.all.insert((slice.service.clone(), key.clone()), slice);
        }
        before
    }

    fn of<'a>(&'a self, service: &'a Key) -> impl Iterator<Item = &'a Rc<Slice>> {
        let from = self.all.range((service.clone(), Key::least())..);
        from.take_while(move |((owner, _), _)| owner == service).map(|(_, slice)| slice)
    }

    /// The slices that wakegate wrote for a Service.
    pub fn ours(&self, service: &Key) -> Vec<Rc<Slice>> {
        self.of(service).filter(|slice| slice.written().is_some()).cloned().collect()
    }

    /// The slices that anyone else wrote for it.
    pub fn theirs(&self, service: &Key) -> Vec<Rc<Slice>> {
        self.of(service).filter(|slice| slice.written().is_none()).cloned().collect()
    }

    /// The same, followed by those that were emptied a moment ago.
    pub fn theirs_lately(&self, service: &Key) -> Vec<Rc<Slice>> {
        let emptied =
            self.emptied.iter().filter(|(at, slice)| slice.service == *service && at.elapsed() <= REMEMBERED_FOR);
        self.theirs(service).into_iter().chain(emptied.map(|(_, slice)| Rc::clone(slice))).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_pods_of_an_emptied_slice_are_remembered_for_a_moment() {
        let (key, service) = (Key::new("a", "shop-x"), Key::new("a", "shop"));
        let slice = |endpoints| {
            let metadata = json!({"labels": {"kubernetes.io/service-name": "shop"}});
            let object = json!({"metadata": metadata, "addressType": "IPv4", "endpoints": endpoints});
            Slice::of(key.clone(), serde_json::from_value(object).unwrap()).map(Rc::new)
        };
        let has_ready = |slices: Vec<Rc<Slice>>| slices.iter().any(|slice| slice.content.has_ready());
        let mut slices = Slices::default();
        slices.set(&key, slice(json!([{"addresses": ["10.0.0.1"]}])));
        slices.set(&key, slice(json!(null)));
        assert!(!has_ready(slices.theirs(&service)) && has_ready(slices.theirs_lately(&service)));
        tokio::time::advance(2 * REMEMBERED_FOR).await;
        assert!(!has_ready(slices.theirs_lately(&service)));
    }
}
