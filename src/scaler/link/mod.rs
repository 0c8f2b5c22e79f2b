//! The connection to one interceptor: its stream if it has one, and otherwise polls of `/queue`.

mod connection;
mod poll;
mod state;
mod stream;

use std::{convert::Infallible, sync::Arc, time::Duration};

use tokio::sync::Notify;

use crate::net::BoxError;
pub use connection::{Connection, with_deadline};
pub use state::Link;

const FIRST_REDIAL: Duration = Duration::from_millis(25);
const SLOWEST_REDIAL: Duration = Duration::from_secs(1);
/// Short, so that the stream is open by the time that a starting interceptor gets its first request.
const STARTING_REDIAL: Duration = Duration::from_millis(100);
/// How long to poll before asking for the stream again: after a 503, and after any other refusal.
const POLL_WHILE_BUSY: Duration = Duration::from_secs(2);
const POLL_WHILE_NOT_OFFERED: Duration = Duration::from_secs(30);

impl Link {
    /// Feeds the tracker until dropped. `redial` cuts a wait between attempts short.
    pub async fn run(mut self, redial: Arc<Notify>) -> Infallible {
        let mut pause = FIRST_REDIAL;
        loop {
            if let Err(failure) = self.follow().await {
                self.failed(&failure);
            }
            // A peer that fails just after each good start must not be redialled at full speed.
            if (self.working_since.take()).is_some_and(|since| since.elapsed() > SLOWEST_REDIAL) {
                pause = FIRST_REDIAL;
            }
            let _ = tokio::time::timeout(pause, redial.notified()).await;
            pause = SLOWEST_REDIAL.min(2 * pause);
        }
    }

    /// Returns `Ok` when the interceptor has said goodbye.
    async fn follow(&mut self) -> Result<(), BoxError> {
        loop {
            match self.stream().await? {
                stream::End::Goodbye => return Ok(()),
                stream::End::Starting => {
                    self.working_since = None;
                    self.scaler.update(|state| state.tracker.starting(self.replica));
                    tokio::time::sleep(STARTING_REDIAL).await;
                }
                stream::End::Busy => self.poll(POLL_WHILE_BUSY).await?,
                stream::End::NotOffered => self.poll(POLL_WHILE_NOT_OFFERED).await?,
            }
        }
    }
}
