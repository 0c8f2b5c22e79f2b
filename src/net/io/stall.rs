//! Ends a transfer that makes no progress.

use std::fmt;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::{Instant, Sleep, sleep};

use crate::clock::or_never;
use crate::net::memory::Memory;

/// A wait that is shorter than this is ordinary back-pressure.
const STALLED_AFTER: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Stalled {
    #[error("the transfer made no progress for too long")]
    TooLong,
    #[error("the transfer had stalled, and its memory was needed")]
    MemoryNeeded,
}

impl From<Stalled> for io::Error {
    fn from(stalled: Stalled) -> Self {
        Self::new(io::ErrorKind::TimedOut, stalled)
    }
}

/// Its owner calls [`Self::poll`] whenever it has to wait, and [`Self::note_progress`] whenever it gets on.
#[derive(Default)]
pub struct StallTimer {
    /// It is kept from one wait to the next, because a fast transfer waits very often.
    grace: Option<Pin<Box<Sleep>>>,
    state: State,
}

#[derive(Default)]
enum State {
    #[default]
    Moving,
    Waiting,
    Stalled(parking_lot::Mutex<BoxFuture<'static, Stalled>>),
}

impl StallTimer {
    pub fn note_progress(&mut self) {
        self.state = State::Moving;
    }

    /// Resolves when the wait has lasted for `timeout`, of which zero means no limit. With `memory`, the wait holds
    /// bytes that could not be passed on, so it also ends if the budget is nearly used up.
    pub fn poll(&mut self, cx: &mut Context<'_>, timeout: Duration, memory: Option<Memory>) -> Poll<Stalled> {
        let timeout = or_never(timeout);
        let grace_time = STALLED_AFTER.min(timeout);
        let grace = self.grace.get_or_insert_with(|| Box::pin(sleep(grace_time)));
        loop {
            self.state = match &mut self.state {
                State::Moving => {
                    grace.as_mut().reset(Instant::now() + grace_time);
                    State::Waiting
                }
                State::Waiting => {
                    ready!(grace.as_mut().poll(cx));
                    State::Stalled(end(timeout.saturating_sub(grace_time), memory).boxed().into())
                }
                State::Stalled(end) => {
                    let stalled = ready!(end.get_mut().poll_unpin(cx));
                    self.note_progress();
                    return Poll::Ready(stalled);
                }
            };
        }
    }
}

async fn end(timeout: Duration, memory: Option<Memory>) -> Stalled {
    let needed = async {
        match memory {
            Some(memory) => memory.wants_stalled_ended().await,
            None => std::future::pending().await,
        }
    };
    tokio::time::timeout(timeout, needed).await.map_or(Stalled::TooLong, |()| Stalled::MemoryNeeded)
}

impl fmt::Debug for StallTimer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("StallTimer").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_one_long_wait_counts() {
        let (mut timer, minute) = (StallTimer::default(), Duration::from_mins(1));
        for _ in 0..3 {
            let wait = poll_fn(|cx| timer.poll(cx, minute, None));
            assert!(tokio::time::timeout(Duration::from_secs(59), wait).await.is_err());
            timer.note_progress();
        }
        let began = Instant::now();
        assert_eq!(poll_fn(|cx| timer.poll(cx, minute, None)).await, Stalled::TooLong);
        assert_eq!(began.elapsed(), minute);
    }
}
