//! Waiting for a condition under a deadline, in place of sleeping.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout, timeout_at};

/// How long anything may take. Generous, because only a failing test waits it out.
pub const PATIENCE: Duration = Duration::from_mins(1);

/// What a polled condition returns: a `bool`, or an `Option` of the awaited value.
pub trait Outcome {
    type Value;
    fn reached(self) -> Option<Self::Value>;
}

impl Outcome for bool {
    type Value = ();
    fn reached(self) -> Option<()> {
        self.then_some(())
    }
}

impl<T> Outcome for Option<T> {
    type Value = T;
    fn reached(self) -> Option<T> {
        self
    }
}

/// Polls `check` until it gives `true` or `Some`.
pub async fn eventually<O: Outcome>(what: &str, check: impl AsyncFnMut() -> O) -> O::Value {
    eventually_within(PATIENCE, what, check).await
}

/// [`eventually`] with a deadline of the caller's.
pub async fn eventually_within<O: Outcome>(limit: Duration, what: &str, mut check: impl AsyncFnMut() -> O) -> O::Value {
    let deadline = Instant::now() + limit;
    let mut pause = Duration::from_millis(2);
    while Instant::now() < deadline
        && let Ok(outcome) = timeout_at(deadline, check()).await
    {
        if let Some(value) = outcome.reached() {
            return value;
        }
        sleep(pause).await;
        pause = (pause * 3 / 2).min(Duration::from_millis(100));
    }
    panic!("waited {limit:?} in vain for: {what}");
}

/// Awaits `future`, but fails the test where it would hang.
pub async fn soon<T>(what: &str, future: impl Future<Output = T>) -> T {
    timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("waited {PATIENCE:?} in vain for: {what}"))
}
