//! The task that moves the bytes of one connection to a peer port, and that ends it without losing any.

use std::future::{pending, poll_fn};
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use h2::client::{Builder, SendRequest};
use h2::{Ping, PingPong};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::net::h2::link::{self, DEAD_AFTER, LINGER, MAX_STREAMS, PING_EVERY};
use crate::net::h2::{Inboxes, Reader, Side, Window};
use crate::net::io::Stream;
use crate::net::memory::{Memory, cost};

/// After a ping has gone unanswered for this long, new work goes to a new connection.
const LATE_AFTER: Duration = Duration::from_secs(3);

/// The tasks of all the process's connections to peers.
#[derive(Clone, Debug, Default)]
pub struct LinkTasks {
    tracker: TaskTracker,
    closing: CancellationToken,
}

impl LinkTasks {
    /// Waits a little for each peer to confirm that it has read what was sent. A caller's connection can end before that.
    pub async fn close(&self) {
        if !self.tracker.is_empty() {
            tracing::info!("waiting for peers to read what was sent");
        }
        self.closing.cancel();
        self.tracker.close();
        let _ = timeout(LINGER, self.tracker.wait()).await;
    }

    /// `None` if the connection has failed at once.
    pub(super) async fn spawn(&self, task: Task) -> Option<SendRequest<Bytes>> {
        let (started, sender) = oneshot::channel();
        self.tracker.spawn(task.run(started, self.closing.clone()));
        sender.await.ok()
    }
}

pub(super) struct Task {
    pub(super) stream: Stream,
    pub(super) address: SocketAddr,
    pub(super) memory: Memory,
    pub(super) inboxes: Arc<Inboxes>,
    pub(super) is_retired: Arc<AtomicBool>,
}

impl Task {
    async fn run(mut self, started: oneshot::Sender<SendRequest<Bytes>>, closing: CancellationToken) {
        let _memory = self.memory.charge(cost::LINK);
        if self.converse(started, &closing).await {
            link::linger(&mut self.stream).await;
        }
    }

    /// Returns whether the connection has run out of work, and so may have bytes on their way.
    async fn converse(&mut self, started: oneshot::Sender<SendRequest<Bytes>>, closing: &CancellationToken) -> bool {
        let mut window = Window::for_link(self.memory);
        let handshake = Builder::new()
            .enable_push(false)
            .max_frame_size(link::MAX_FRAME_BYTES)
            .max_header_list_size(link::MAX_HEAD_BYTES)
            // Frames that cross our resets count as errors, and over a link's long life they would reach any limit.
            .max_local_error_reset_streams(None)
            .initial_window_size(window.current())
            .initial_connection_window_size(window.for_connection(MAX_STREAMS))
            .handshake(Reader::new(&mut self.stream, Side::Backend));
        let Ok((sender, mut connection)) = handshake.await else { return false };
        let _ = started.send(sender);
        let pinged = ping_until_closing(connection.ping_pong(), &self.is_retired, closing);
        let served = poll_fn(|cx| {
            window.adjust(|size| connection.set_initial_window_size(size));
            self.inboxes.attend(cx, |cx| pin!(&mut connection).poll(cx))
        });
        tokio::select! {
            result = served => result.is_ok(),
            has_answered = pinged => {
                if !has_answered {
                    tracing::warn!(address = %self.address, "a peer has stopped answering; its connections are cut");
                }
                false
            }
        }
    }
}

/// Returns false when the peer has stopped answering, and true when it has answered the ping that follows `closing`.
async fn ping_until_closing(pings: Option<PingPong>, is_retired: &AtomicBool, closing: &CancellationToken) -> bool {
    let Some(mut pings) = pings else { return pending().await };
    loop {
        let is_last = closing.run_until_cancelled(sleep(PING_EVERY)).await.is_none();
        let mut pong = pin!(pings.ping(Ping::opaque()));
        if timeout(LATE_AFTER, &mut pong).await.is_err() {
            is_retired.store(true, Relaxed);
            if timeout(DEAD_AFTER.saturating_sub(LATE_AFTER), pong).await.is_err() {
                return false;
            }
        }
        if is_last {
            return true;
        }
    }
}
