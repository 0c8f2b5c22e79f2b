//! Asks each imported Service's peer for its ports, again and again. That shows whether the way there is open.
//!
//! Traffic does not wait for these checks and is not steered by them. They feed only conditions, a metric and the log.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::finding::{Finding, Findings};
use super::metrics::REACHABLE;
use crate::upstream::{Dialer, Reason, Remote};

const PERIOD: Duration = Duration::from_secs(3);
/// A peer that is rolling out drops a connection now and then, so one miss is confirmed after this long.
const CONFIRM_AFTER: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Import {
    /// The RemoteService's.
    pub namespace: String,
    pub name: String,
    pub revision: u64,
    pub remote: Arc<Remote>,
}

/// Each import has a task of its own, so a slow peer delays no other's check.
pub async fn check_imports(
    mut imports: watch::Receiver<Vec<Import>>,
    dialer: Dialer,
    findings: watch::Sender<Findings>,
) {
    let mut checks = BTreeMap::<String, (Import, AbortOnDropHandle<()>)>::new();
    while imports.changed().await.is_ok() {
        let mut former = std::mem::take(&mut checks);
        for import in imports.borrow_and_update().iter() {
            let key = format!("{}/{}", import.namespace, import.name);
            let check = former.remove(&key).filter(|(known, _)| known == import).unwrap_or_else(|| {
                let task = tokio::spawn(check(key.clone(), import.clone(), dialer.clone(), findings.clone()));
                (import.clone(), AbortOnDropHandle::new(task))
            });
            checks.insert(key, check);
        }
        for (key, (Import { namespace, name, .. }, _)) in former {
            findings.send_if_modified(|findings| findings.remove(&key).is_some());
            // It has no series if its first check had not ended.
            let _ = REACHABLE.remove_label_values(&[namespace, name]);
        }
    }
}

async fn check(key: String, import: Import, dialer: Dialer, findings: watch::Sender<Findings>) {
    let Import { namespace, name, revision, remote } = import;
    loop {
        let mut result = remote.list(&dialer).await;
        if result.as_ref().is_err_and(|failure| failure.reason == Reason::Unreachable) {
            sleep(CONFIRM_AFTER).await;
            result = remote.list(&dialer).await;
        }
        // A Secret that has been read makes another import, and with it another check.
        if result.as_ref().is_err_and(|failure| failure.reason == Reason::Pending) {
            return;
        }
        let is_up = result.as_ref().is_ok_and(|listing| listing.refusal.is_none());
        REACHABLE.with_label_values(&[&namespace, &name]).set(is_up.into());
        let finding = Finding { revision, result };
        if findings.send_if_modified(|all| all.insert(key.clone(), finding.clone()).as_ref() != Some(&finding)) {
            match &finding.result {
                Ok(listing) => {
                    tracing::info!(object = key, refusal = listing.refusal, "a RemoteService's peer exports it");
                }
                Err(error) => {
                    tracing::warn!(object = key, reason = error.reason.name(), %error, "a RemoteService cannot be reached");
                }
            }
        }
        // The jitter keeps replicas that started together from asking together.
        sleep(PERIOD.mul_f64(0.8 + fastrand::f64() * 0.4)).await;
    }
}
