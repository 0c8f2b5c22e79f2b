//! The operator's metrics. Those without our prefix have the names that the add-on's operator
//! gives them, so that alerts on it go on working.

use std::sync::LazyLock;

use prometheus::{
    IntCounterVec, IntGauge, IntGaugeVec, register_int_counter_vec, register_int_gauge, register_int_gauge_vec,
};

const VALID: &str = "a well-formed metric, registered once";

pub static LEADER: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    let help = "1 while this replica holds the Lease.";
    register_int_gauge_vec!("leader_election_master_status", help, &["name"]).expect(VALID)
});

pub static RECONCILES: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let help = "Times that an object was read to bring it up to date.";
    let labels = ["controller", "result"];
    register_int_counter_vec!("controller_runtime_reconcile_total", help, &labels).expect(VALID)
});

pub static RECONCILE_ERRORS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let name = "controller_runtime_reconcile_errors_total";
    let help = "Times that an object could not be brought up to date.";
    register_int_counter_vec!(name, help, &["controller"]).expect(VALID)
});

pub static WRITES: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let help = "Writes sent to the API server, other than for the Lease.";
    register_int_counter_vec!("wakegate_operator_writes_total", help, &["kind"]).expect(VALID)
});

pub static NOT_READY: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    let help = "Objects whose Ready condition is false.";
    register_int_gauge_vec!("wakegate_operator_objects_not_ready", help, &["kind"]).expect(VALID)
});

pub static PENDING: LazyLock<IntGauge> = LazyLock::new(|| {
    let help = "Objects that wait to be looked at, or to be tried again.";
    register_int_gauge!("wakegate_operator_pending_objects", help).expect(VALID)
});

/// So that a replica that has never led has something to report.
pub fn register() {
    LazyLock::force(&PENDING);
}
