//! Leader election on the add-on's Lease, by client-go's rules, so that the two operators can
//! follow each other in a rolling update.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{Api, PostParams};
use tokio::time::{Instant, sleep, timeout_at};

use super::client::{Error, within};
use super::metrics;

const LEASE: &str = "http-add-on.keda.sh";
/// Well inside the 10 s that the pod has to stop.
const RESIGN_TIMEOUT: Duration = Duration::from_secs(3);

pub struct LeaseOptions {
    pub namespace: String,
    pub timing: LeaseTiming,
}

/// Each must be shorter than the one before.
#[derive(Clone, Copy)]
pub struct LeaseTiming {
    /// How long others wait for a leader that has gone quiet.
    pub duration: Duration,
    /// How long the leader acts after its last renewal.
    pub renew_deadline: Duration,
    pub retry_period: Duration,
}

pub struct Election {
    api: Api<Lease>,
    timing: LeaseTiming,
    identity: String,
    /// The other holder's record, and when it was first seen. Clocks differ between nodes, so a
    /// lease expires by our own watch and not by the times written in it.
    rival: Option<(LeaseSpec, Instant)>,
}

impl Election {
    pub fn new(client: kube::Client, options: &LeaseOptions) -> Self {
        report(false);
        Self {
            api: Api::namespaced(client, &options.namespace),
            timing: options.timing,
            identity: identity(),
            rival: None,
        }
    }

    /// Waits for the lease, and returns the moment from which it counts.
    pub async fn win(&mut self) -> Instant {
        tracing::info!(lease = LEASE, identity = self.identity, "waiting to lead");
        let mut failing = false;
        loop {
            let began = Instant::now();
            match self.try_hold().await {
                Ok(true) => {
                    tracing::info!(lease = LEASE, "leading");
                    report(true);
                    return began;
                }
                Ok(false) | Err(Error::Conflict) => failing = false,
                Err(error) if !failing => {
                    tracing::warn!(lease = LEASE, %error, "cannot take part in the election");
                    failing = true;
                }
                Err(_) => {}
            }
            let jitter = 1.0 + fastrand::f64() / 5.0;
            sleep(self.timing.retry_period.mul_f64(jitter)).await;
        }
    }

    /// Renews the lease, and returns as soon as this replica must stop acting.
    pub async fn keep(&mut self, mut since: Instant) {
        let cause = loop {
            match timeout_at(since + self.timing.renew_deadline, self.renew()).await {
                Ok(Some(renewed)) => since = renewed,
                Ok(None) => break "another replica holds the lease",
                Err(_) => break "the lease could not be renewed in time",
            }
        };
        report(false);
        tracing::warn!(lease = LEASE, cause, "no longer leading");
    }

    async fn renew(&mut self) -> Option<Instant> {
        loop {
            sleep(self.timing.retry_period).await;
            let began = Instant::now();
            match self.try_hold().await {
                Ok(held) => return held.then_some(began),
                Err(error) => tracing::warn!(lease = LEASE, %error, "cannot renew the lease"),
            }
        }
    }

    /// Gives the lease up, if it is ours, so that the next replica need not wait it out.
    pub async fn resign(self) {
        let release = async {
            let Some(mut lease) = self.api.get_opt(LEASE).await? else {
                return Ok(());
            };
            if let Some(spec) = lease.spec.as_mut().filter(|spec| self.is_ours(spec)) {
                spec.holder_identity = Some(String::new());
                spec.lease_duration_seconds = Some(1);
                let params = PostParams::default();
                self.api.replace(LEASE, &params, &lease).await?;
            }
            Ok(())
        };
        if let Err(error) = within(RESIGN_TIMEOUT, release).await {
            tracing::warn!(lease = LEASE, %error, "cannot release the lease");
        }
    }

    /// Takes or renews the lease. One hung connection may not use up the whole deadline.
    async fn try_hold(&mut self) -> Result<bool, Error> {
        within(self.timing.renew_deadline / 2, async {
            let params = PostParams::default();
            let Some(mut lease) = self.api.get_opt(LEASE).await? else {
                let mut lease = Lease::default();
                lease.metadata.name = Some(LEASE.to_owned());
                lease.spec = Some(self.claim(LeaseSpec::default()));
                return self.api.create(&params, &lease).await.map(|_| true);
            };
            let spec = lease.spec.take().unwrap_or_default();
            if self.is_held_by_rival(&spec) {
                return Ok(false);
            }
            lease.spec = Some(self.claim(spec));
            self.api.replace(LEASE, &params, &lease).await.map(|_| true)
        })
        .await
    }

    fn is_ours(&self, spec: &LeaseSpec) -> bool {
        spec.holder_identity.as_ref() == Some(&self.identity)
    }

    fn is_held_by_rival(&mut self, spec: &LeaseSpec) -> bool {
        if self.is_ours(spec) || spec.holder_identity.as_ref().is_none_or(String::is_empty) {
            return false;
        }
        self.rival.take_if(|(known, _)| known != spec);
        let (_, seen) = self.rival.get_or_insert_with(|| (spec.clone(), Instant::now()));
        let seconds = spec.lease_duration_seconds.and_then(|s| s.try_into().ok());
        seen.elapsed() < seconds.map_or(self.timing.duration, Duration::from_secs)
    }

    fn claim(&self, mut spec: LeaseSpec) -> LeaseSpec {
        let now = MicroTime(jiff::Timestamp::now());
        if !self.is_ours(&spec) {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = Some(now.clone());
            let transitions = spec.lease_transitions;
            spec.lease_transitions = Some(transitions.map_or(0, |count| count.saturating_add(1)));
        }
        let seconds = self.timing.duration.as_millis().div_ceil(1000);
        spec.lease_duration_seconds = Some(seconds.try_into().unwrap_or(i32::MAX));
        spec.renew_time = Some(now);
        spec
    }
}

fn report(leading: bool) {
    let gauge = metrics::LEADER.with_label_values(&[LEASE]);
    gauge.set(leading.into());
}

/// `HOST_UUID`, as the add-on writes it.
fn identity() -> String {
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname");
    let host = host.as_deref().map_or("wakegate", str::trim);
    let digits = |count| (0..count).map(|_| fastrand::digit(16)).collect::<String>();
    format!("{host}_{}", [8, 4, 4, 4, 12].map(digits).join("-"))
}
