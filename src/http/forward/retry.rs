//! A policy's retries on a status, for meshes that answer 503 just after a wake.

use std::sync::LazyLock;
use std::time::Duration;

use http::StatusCode;
use prometheus::IntCounter;

use crate::clock::Moment;
use crate::http::exchange::Exchange;
use crate::routing::Route;

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

static RETRIES: LazyLock<IntCounter> = LazyLock::new(|| {
    prometheus::register_int_counter!(
        "wakegate_retries_total",
        "Requests sent again because of their response's status."
    )
    .expect("a valid, unique metric")
});

/// How long to wait before sending the request again, now that its try number `tries` got `status`.
pub(super) fn pause(exchange: &Exchange, route: &Route, status: StatusCode, tries: u32) -> Option<Duration> {
    let retry = route.policy.as_ref()?.retry.as_ref()?;
    let backend = route.target.as_ref()?.backend();
    if tries == 1 {
        backend.earn_retry();
    }
    if !retry.on_status.contains(&status) || tries >= retry.attempts || !exchange.request.is_replayable() {
        return None;
    }
    let pause = FIRST_PAUSE
        .saturating_mul(2_u32.saturating_pow(tries - 1))
        .min(LONGEST_PAUSE)
        .mul_f64(0.5 + fastrand::f64() / 2.0);
    // A whole crowd may meet the same 503 after a wake. The limits on holding bound it, so it needs no budget.
    let is_allowed = exchange.deadline().is_none_or(|deadline| Moment::now() + pause < deadline)
        && (exchange.record.waited || backend.spend_retry());
    is_allowed.then_some(pause).inspect(|_| RETRIES.inc())
}
