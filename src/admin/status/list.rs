//! Keeps the lists in a route's status short.

/// Pods, rules and a rule's hosts and paths are each listed up to this many.
pub(super) const MAX_LISTED: usize = 20;

pub(super) fn listed(items: impl IntoIterator<Item: ToString>) -> Vec<String> {
    items.into_iter().take(MAX_LISTED).map(|item| item.to_string()).collect()
}
