//! Polls a timer that is asked far more often than it rings.

use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::time::Sleep;

/// For one timer and one waker. tokio would take a lock at each poll, to note that waker again.
#[derive(Debug, Default)]
pub struct TimerWatch {
    is_noted: bool,
}

impl TimerWatch {
    pub fn poll(&mut self, timer: Pin<&mut Sleep>, cx: &mut Context<'_>) -> Poll<()> {
        if self.is_noted && !timer.is_elapsed() {
            return Poll::Pending;
        }
        let rung = timer.poll(cx);
        // Without budget, `Pending` only asks for a yield, and no waker was noted.
        self.is_noted = rung.is_pending() && tokio::task::coop::has_budget_remaining();
        rung
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;
    use std::pin::pin;
    use std::time::Duration;

    use futures_util::FutureExt;
    use tokio::task::coop;
    use tokio::time::{Instant, sleep, timeout};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_timer_first_polled_without_budget_rings_on_time() {
        let (began, length) = (Instant::now(), Duration::from_secs(1));
        let (mut timer, mut watch) = (pin!(sleep(length)), TimerWatch::default());
        while coop::has_budget_remaining() {
            coop::consume_budget().now_or_never();
        }
        let rung = poll_fn(|cx| watch.poll(timer.as_mut(), cx));
        timeout(2 * length, rung).await.unwrap();
        assert_eq!(began.elapsed(), length);
    }
}
