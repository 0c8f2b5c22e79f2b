//! Tells the line that a backend may have room.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tokio::sync::Notify;
use tokio::sync::futures::Notified;

#[derive(Debug, Default)]
pub(super) struct Vacancy {
    changed: Notify,
    /// Every request ends with a call of `announce`, which must cost next to nothing while nobody waits.
    watchers: AtomicUsize,
}

impl Vacancy {
    pub(super) fn announce(&self) {
        if self.watchers.load(SeqCst) > 0 {
            self.changed.notify_waiters();
        }
    }

    pub(super) fn watch(self: &Arc<Self>) -> Watch {
        self.watchers.fetch_add(1, SeqCst);
        Watch(Arc::clone(self))
    }
}

#[derive(Debug)]
pub struct Watch(Arc<Vacancy>);

impl Watch {
    /// Resolves when the pods change, or a request on one ends, after this call.
    pub fn changed(&self) -> Notified<'_> {
        self.0.changed.notified()
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.0.watchers.fetch_sub(1, SeqCst);
    }
}
