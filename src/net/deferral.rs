//! While many short connections come and go, the kernel is told to keep each to itself until it has sent something.
//!
//! That saves a wake for each. It is not always on, because a deferred connection is in no count or limit, and is
//! reset if the listener closes.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

/// So many accepts within `RUSH_TIME`, while at least half as many connections close, are a rush.
const RUSH_ACCEPTS: usize = 1000;
const RUSH_TIME: Duration = Duration::from_secs(1);
const OUTLASTS_RUSH_BY: Duration = Duration::from_secs(10);
/// The kernel gives up a silent connection after this long and one more round trip.
const DEFER_SECONDS: u8 = 1;
const HIDDEN_AT_MOST: Duration = Duration::from_secs(DEFER_SECONDS as u64 + 1);

/// Counts a listener's accepts, and tells [`defer_in_rushes`] of each rush.
pub(super) struct RushMeter {
    rush: Arc<Notify>,
    since: Instant,
    accepts: usize,
    open_before: usize,
}

impl RushMeter {
    pub(super) fn new(rush: Arc<Notify>) -> Self {
        Self { rush, since: Instant::now(), accepts: 0, open_before: 0 }
    }

    pub(super) fn count_accept(&mut self, open_connections: impl FnOnce() -> usize) {
        self.accepts += 1;
        if self.accepts == RUSH_ACCEPTS {
            let (now, open) = (Instant::now(), open_connections());
            // Connections that stay, such as a pool's, are often silent at first and would fill the kernel's queue.
            if now - self.since <= RUSH_TIME && open <= self.open_before + RUSH_ACCEPTS / 2 {
                self.rush.notify_one();
            }
            (self.since, self.accepts, self.open_before) = (now, 0, open);
        }
    }
}

/// Returns after `stop`, once the kernel hides no connection.
pub(super) async fn defer_in_rushes(listener: &impl AsFd, rush: &Notify, stop: &CancellationToken) {
    while stop.run_until_cancelled(rush.notified()).await.is_some() {
        if let Err(error) = defer(listener, DEFER_SECONDS) {
            return tracing::debug!(%error, "cannot defer accepts");
        }
        tracing::debug!("deferring accepts");
        stop.run_until_cancelled(async { while timeout(OUTLASTS_RUSH_BY, rush.notified()).await.is_ok() {} }).await;
        if let Err(error) = defer(listener, 0) {
            tracing::warn!(%error, "cannot stop deferring accepts");
        }
        tracing::debug!("accepting at once again");
        sleep(HIDDEN_AT_MOST).await;
    }
}

#[cfg(target_os = "linux")]
mod option {
    use nix::{getsockopt_impl, libc, setsockopt_impl, sockopt_impl};

    sockopt_impl!(DeferAccept, Both, libc::IPPROTO_TCP, libc::TCP_DEFER_ACCEPT, usize);
}

#[cfg(target_os = "linux")]
fn defer(listener: &impl AsFd, seconds: u8) -> io::Result<()> {
    Ok(nix::sys::socket::setsockopt(listener, option::DeferAccept, &seconds.into())?)
}

#[cfg(not(target_os = "linux"))]
fn defer(_: &impl AsFd, _: u8) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::net::TcpListener;
    use std::pin::pin;

    use futures_util::FutureExt;
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_quick_connections_that_also_close_are_a_rush() {
        let rush = Arc::new(Notify::new());
        let mut meter = RushMeter::new(Arc::clone(&rush));
        for (millis, open, is_rush) in [(900, 64, true), (1100, 64, false), (10, 1064, false), (10, 1100, true)] {
            advance(Duration::from_millis(millis)).await;
            (0..RUSH_ACCEPTS).for_each(|_| meter.count_accept(|| open));
            assert_eq!(rush.notified().now_or_never().is_some(), is_rush, "{millis} ms, {open} open");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn deferring_lasts_from_a_rush_until_ten_seconds_after_the_last() {
        let (listener, rush, stop) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), Notify::new(), CancellationToken::new());
        let mut deferral = pin!(defer_in_rushes(&listener, &rush, &stop));
        for (is_rush, seconds, deferred) in [(false, 1, 0), (true, 9, 1), (true, 9, 1), (false, 2, 0), (true, 2, 1)] {
            if is_rush {
                rush.notify_one();
            }
            timeout(Duration::from_secs(seconds), &mut deferral).await.unwrap_err();
            assert_eq!(nix::sys::socket::getsockopt(&listener, option::DeferAccept), Ok(deferred));
        }

        let stopped = Instant::now();
        stop.cancel();
        rush.notify_one();
        deferral.await;
        assert_eq!(stopped.elapsed(), HIDDEN_AT_MOST);
        assert_eq!(nix::sys::socket::getsockopt(&listener, option::DeferAccept), Ok(0));
    }
}
