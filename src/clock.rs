//! A point on the monotonic clock in eight bytes, so that it fits an atomic and subtracts cheaply.

use std::ops::Add;
use std::sync::LazyLock;
use std::time::Duration;

use tokio::time::Instant;

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Puts the origin far from zero: [`Moment::LONG_AGO`] is then older than any interval in use, and a
/// paused clock that stands before the origin still reads correctly.
const ORIGIN_NANOS: u64 = 1 << 60;

/// Nanoseconds on tokio's clock. Arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(pub u64);

impl Moment {
    pub const LONG_AGO: Self = Self(0);

    pub fn now() -> Self {
        let (origin, now) = (*ORIGIN, Instant::now());
        match now.checked_duration_since(origin) {
            Some(after) => Self(ORIGIN_NANOS + nanos(after)),
            None => Self(ORIGIN_NANOS - nanos(origin - now)),
        }
    }

    /// Zero when `earlier` is in fact later, as it can be between threads.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }

    pub fn instant(self) -> Instant {
        *ORIGIN + self.since(Self(ORIGIN_NANOS))
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(nanos(duration)))
    }
}

pub fn nanos(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

/// Turns a timeout setting, where zero means no limit, into a duration that is safe to add to the clock.
pub fn or_never(timeout: Duration) -> Duration {
    const NEVER: Duration = Duration::from_hours(24 * 365);
    if timeout.is_zero() { NEVER } else { timeout.min(NEVER) }
}
