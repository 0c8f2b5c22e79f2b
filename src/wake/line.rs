//! The line of callers that wait for a place on one of an app's pods. They are served in order of arrival.
//!
//! One task for each line watches the pods and hands out places, so a change of pods costs the same whether one
//! caller waits or ten thousand.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use crate::clock::Moment;
use crate::upstream::{Backend, Choice, Lease, NoRoom, PACE_STEP};

/// When a caller arrived, and a number that keeps callers of the same moment apart.
type Position = (Moment, u64);

/// Routes with a limit for each pod have a lane of their own, so that a full pod does not stop the other routes.
#[derive(Debug, Default)]
pub(super) struct Line {
    lanes: [OnceLock<Arc<Lane>>; 2],
}

#[derive(Debug, Default)]
struct Lane {
    queue: Mutex<Queue>,
    /// Whether the lane's task is running. It is written under the lock, and read without it by newcomers.
    is_served: AtomicBool,
    /// A caller has joined or left.
    changed: Notify,
}

#[derive(Debug, Default)]
struct Queue {
    callers: BTreeMap<Position, (Choice, oneshot::Sender<Lease>)>,
    joined: u64,
}

impl Line {
    fn lane(&self, choice: Choice) -> &OnceLock<Arc<Lane>> {
        &self.lanes[usize::from(choice.per_pod.is_some())]
    }

    pub(super) fn is_empty(&self, choice: Choice) -> bool {
        self.lane(choice).get().is_none_or(|lane| !lane.is_served.load(SeqCst))
    }

    /// A caller that a pod has refused joins again with the time of its arrival, and so keeps its place.
    pub(super) fn join(&self, backend: &Arc<Backend>, choice: Choice, arrived: Moment) -> Turn {
        let lane = Arc::clone(self.lane(choice).get_or_init(Arc::default));
        let (sender, lease) = oneshot::channel();
        let mut queue = lane.queue.lock();
        queue.joined += 1;
        let position = (arrived, queue.joined);
        queue.callers.insert(position, (choice, sender));
        if !lane.is_served.swap(true, SeqCst) {
            tokio::spawn(Arc::clone(&lane).serve(Arc::clone(backend)));
        } else if queue.is_first(position) {
            lane.changed.notify_one();
        }
        drop(queue);
        Turn { lane, position, lease }
    }
}

impl Queue {
    fn is_first(&self, position: Position) -> bool {
        self.callers.first_key_value().is_some_and(|(first, _)| *first == position)
    }
}

impl Lane {
    async fn serve(self: Arc<Self>, backend: Arc<Backend>) {
        let watch = backend.watch();
        loop {
            // Subscribing before the look means that no change can fall in between.
            let pods_changed = watch.changed();
            let Err(no_room) = self.hand_out(&backend) else { return };
            tokio::select! {
                () = pods_changed => {}
                () = self.changed.notified() => {}
                () = tokio::time::sleep(PACE_STEP), if no_room == NoRoom::AtThisPace => {}
            }
        }
    }

    /// Gives places to callers from the front, until the lane is empty or the pods have no room.
    fn hand_out(&self, backend: &Backend) -> Result<(), NoRoom> {
        let (mut queue, now) = (self.queue.lock(), Moment::now());
        while let Some(first) = queue.callers.first_entry() {
            let lease = backend.lease_paced(first.get().0, now)?;
            // If the caller has just left, the lease is dropped and the next caller gets its place.
            let _ = first.remove().1.send(lease);
        }
        self.is_served.store(false, SeqCst);
        Ok(())
    }
}

/// A place in line, which resolves to a place on a pod. Dropping it leaves the line.
#[derive(Debug)]
pub(super) struct Turn {
    lane: Arc<Lane>,
    position: Position,
    lease: oneshot::Receiver<Lease>,
}

impl Future for Turn {
    type Output = Lease;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Lease> {
        match self.lease.poll_unpin(cx) {
            Poll::Ready(Ok(lease)) => Poll::Ready(lease),
            // The sender stays in the queue until it has sent, or until this is dropped.
            _ => Poll::Pending,
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut queue = self.lane.queue.lock();
        if queue.is_first(self.position) {
            self.lane.changed.notify_one();
        }
        queue.callers.remove(&self.position);
    }
}
