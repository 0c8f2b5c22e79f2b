//! Wakes a workload whose ScaledObject of ours has gone, whoever deleted it.
//!
//! The garbage collector does so when the Service is deleted, and a sleeping app would then stay at zero for ever.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::client::Client;
use super::workload_scaled_object::restore;
use crate::model::{Key, Kind, Object, ScaledObject};
use crate::store::{Availability, Store};

const PAUSES: [Duration; 4] = [Duration::ZERO, Duration::from_secs(2), Duration::from_secs(20), Duration::from_mins(2)];

#[derive(Default)]
pub struct Orphans {
    /// The last version of each ScaledObject of ours.
    ours: HashMap<Key, Arc<ScaledObject>>,
    waiting: Vec<(Key, Arc<ScaledObject>)>,
}

impl Orphans {
    /// Call this after each change of a ScaledObject.
    pub fn notice(&mut self, store: &Store, key: &Key) {
        match (self.ours.remove(key), store.get(Kind::ScaledObject, key)) {
            (_, Some(Object::ScaledObject(now))) if now.generated.is_some() => {
                self.ours.insert(key.clone(), Arc::clone(now));
            }
            // A loss of the right to read them empties the store too.
            (Some(gone), None)
                if store.availability(Kind::ScaledObject, key.namespace()) != Some(Availability::Forbidden) =>
            {
                self.waiting.push((key.clone(), gone));
            }
            _ => {}
        }
    }

    /// The job for the next workload that no other ScaledObject has taken over.
    pub fn next_job<'c>(&mut self, store: &Store, client: &'c Client) -> Option<impl Future<Output = ()> + use<'c>> {
        loop {
            let (key, gone) = self.waiting.pop()?;
            let is_successor =
                |(_, it): (_, &Object)| matches!(it, Object::ScaledObject(it) if it.workload == gone.workload);
            if !store.in_namespace(Kind::ScaledObject, key.namespace()).any(is_successor) {
                return Some(wake(client, key, gone));
            }
        }
    }
}

async fn wake(client: &Client, key: Key, gone: Arc<ScaledObject>) {
    for pause in PAUSES {
        tokio::time::sleep(pause).await;
        let Err(error) = restore(client, &key, &gone).await else { return };
        tracing::warn!(scaled_object = %key, workload = %gone.workload, %error, "cannot wake a workload that is no longer scaled");
    }
}
