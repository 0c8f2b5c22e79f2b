//! Tells the wake, the log and the metrics why a wake is stalled.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use prometheus::{IntCounterVec, IntGaugeVec, Opts};

use crate::clock::Moment;
use crate::telemetry::metrics::register;
use crate::wake::{App, Stall, StallReason, Wake};

/// A stall must last this long before it ends requests. What is missing may be on its way in the same `kubectl apply`.
const FINAL_AFTER: Duration = Duration::from_secs(2);

pub(super) static STALLS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let options = Opts::new("wakegate_wake_stalls_total", "Times that a wake has stalled, by reason.");
    let stalls = register(IntCounterVec::new(options, &["reason"]));
    for reason in StallReason::ALL {
        stalls.with_label_values(&[reason.to_string()]);
    }
    stalls
});

static STALLED: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    let options = Opts::new("wakegate_wake_stalled", "Wakes that are stalled now, by Service and reason.");
    register(IntGaugeVec::new(options, &["service_namespace", "service_name", "reason"]))
});

/// The report on one wake. The wake keeps its last stall when this is dropped.
pub(super) struct Report<'a> {
    app: &'a App,
    pub wake: Arc<Wake>,
    /// The present reason, and when it was first found.
    shown: Option<(StallReason, Moment)>,
}

impl<'a> Report<'a> {
    pub(super) fn new(app: &'a App, wake: Arc<Wake>) -> Self {
        Self { app, wake, shown: None }
    }

    /// `as_of` is when the facts behind `stall` were read.
    pub(super) fn set(&mut self, stall: Option<Stall>, as_of: Moment) {
        if self.shown.map(|(reason, _)| reason) != stall.as_ref().map(|stall| stall.reason) {
            self.count(-1);
            self.shown = stall.as_ref().map(|stall| (stall.reason, as_of));
            self.count(1);
            if let Some(Stall { reason, message, .. }) = &stall {
                STALLS.with_label_values(&[reason.to_string()]).inc();
                tracing::warn!(service = &**self.app.name(), %reason, detail = &**message, "a wake is stalled");
            }
        }
        let has_lasted = self.shown.is_some_and(|(_, since)| as_of >= since + FINAL_AFTER);
        self.wake.set_stall(stall.map(|stall| Stall { is_final: stall.is_final && has_lasted, ..stall }), as_of);
    }

    /// The ports of one Service share a series, which goes with the last of them.
    fn count(&self, change: i64) {
        let Some((reason, _)) = self.shown else { return };
        let labels = [self.app.backend().namespace(), self.app.backend().service(), &reason.to_string()];
        let gauge = STALLED.with_label_values(&labels);
        gauge.add(change);
        if gauge.get() == 0 {
            let _ = STALLED.remove_label_values(&labels);
        }
    }
}

impl Drop for Report<'_> {
    fn drop(&mut self) {
        self.count(-1);
    }
}
