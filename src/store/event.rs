//! What a watch or the manifests tell the store.

use super::subscription::Availability;
use crate::model::{Key, Kind, Secret, Update};

/// A number is the index of one of the store's subscriptions.
pub enum Event {
    ListBegan(usize),
    Page(usize, Vec<Update>),
    /// Whatever the list did not hold is gone.
    ListEnded(usize, Availability),
    Updated(Update),
    Deleted(Kind, Key),
    /// A Secret changed, and is to be fetched if anything names it.
    SecretTouched(Key),
    SecretFetched(Key, Box<Secret>),
    /// The manifests, whole.
    Replaced(Vec<Update>),
}
