//! The four calls that KEDA makes. Each is answered from memory, as KEDA sets no deadline.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::Stream;
use tonic::{Code, Request, Response, Status};

use super::{
    Scaler,
    announcer::{Notifier, StreamId},
    catalog::Measure,
    coverage::Verdict,
    metrics::METRICS,
    proto::{
        ExternalScaler, GetMetricSpecResponse, GetMetricsRequest, GetMetricsResponse, IsActiveResponse, MetricSpec,
        MetricValue, ScaledObjectRef,
    },
    tracker::{Counts, Read},
    trigger::{Metric, Trigger},
};

/// How long `GetMetricSpec` waits for a route that may have been applied together with its ScaledObject.
const ROUTE_GRACE: Duration = Duration::from_secs(1);

pub struct Service(pub Arc<Scaler>);

impl Service {
    /// Succeeds even while the route is missing. After an error, KEDA would open no stream and would not try again
    /// for up to 1,000 seconds. The other calls still name the missing route, and the operator has KEDA correct the
    /// HPA once the route exists.
    async fn metrics_for_spec(&self, trigger: &Trigger<'_>) -> Result<Vec<Metric>, Status> {
        let known = async {
            loop {
                let changed = self.0.catalog_changed.notified();
                let metrics = trigger.metrics(&self.0.state.lock().catalog);
                match metrics {
                    Err(error) if error.code() == Code::NotFound => changed.await,
                    metrics => return metrics,
                }
            }
        };
        tokio::time::timeout(ROUTE_GRACE, known).await.unwrap_or_else(|_| Ok(trigger.provisional_metrics()))
    }

    fn read(&self, trigger: &Trigger<'_>) -> Result<(Vec<Metric>, Reading), Status> {
        let mut state = self.0.state.lock();
        let metrics = trigger.metrics(&state.catalog)?;
        let key = trigger.key();
        let (counts, missing) = match state.tracker.read(&key) {
            Read::Fresh(counts) => (counts, 0),
            Read::Stale(counts, missing) => (counts, missing),
            Read::Unknown => {
                return Err(unavailable(
                    "the scaler has no counts from any interceptor: check that the admin Service has \
                     endpoints and that the scaler can reach them",
                ));
            }
        };
        let mut reading = Reading { counts, missing, is_partial: false };
        match state.coverage.verdict(&key, self.0.options.activity_memory) {
            Verdict::Complete => {}
            Verdict::Young => reading.counts.active |= !state.tracker.is_asleep(&key),
            Verdict::WhileAsleep => reading.is_partial = !state.tracker.is_asleep(&key),
            Verdict::Incomplete => reading.is_partial = true,
        }
        reading.counts.active |= self.0.scaled_objects.awake_until(&key).is_some();
        reading.counts.active |= metrics.iter().any(|metric| reading.value(metric.measure) > 0.0);
        if !counts.listed
            && let Some(error) = trigger.unlisted()
        {
            reading.check_idle(Measure::Concurrency)?;
            return Err(error);
        }
        Ok((metrics, reading))
    }
}

struct Reading {
    counts: Counts,
    /// How many replicas are stale.
    missing: usize,
    /// The app has traffic that no interceptor sees.
    is_partial: bool,
}

impl Reading {
    fn value(&self, measure: Measure) -> f64 {
        match measure {
            Measure::Concurrency => self.counts.concurrency as f64,
            Measure::Rate => self.counts.rate,
        }
    }

    /// Fails if the route looks idle but may be busy. KEDA scales down on a zero, and leaves the pods alone on an error.
    ///
    /// An error has its costs, so it is kept for that one case. After an error from `GetMetrics`, KEDA does not call
    /// `IsActive`, so an active route always gets a value. And errors make KEDA scale to `fallback.replicas`, so a
    /// sleeping route always gets its zero.
    fn check_idle(&self, measure: Measure) -> Result<(), Status> {
        if self.is_partial && !self.counts.active {
            Err(unavailable(
                "the Service looks idle, but may have traffic that is not counted: see its Scaled condition",
            ))
        } else if self.counts.active || self.counts.asleep {
            Ok(())
        } else if self.missing > 0 {
            Err(unavailable(format!(
                "the route looks idle, but {} of the interceptors cannot be reached",
                self.missing
            )))
        } else if measure == Measure::Rate && self.counts.rate_unknown {
            Err(unavailable("the scaler has just started and has not yet measured the rate"))
        } else {
            Ok(())
        }
    }
}

fn unavailable(reason: impl Into<String>) -> Status {
    METRICS.unavailable.inc();
    Status::unavailable(reason)
}

/// For KEDA before 2.17, which reads only the integer fields. A fraction must not become zero.
#[expect(clippy::cast_possible_truncation, reason = "the cast saturates")]
fn rounded_up(value: f64) -> i64 {
    value.ceil() as i64
}

#[tonic::async_trait]
impl ExternalScaler for Service {
    async fn is_active(&self, request: Request<ScaledObjectRef>) -> Result<Response<IsActiveResponse>, Status> {
        let (metrics, reading) = self.read(&Trigger::parse(request.get_ref())?)?;
        metrics.iter().try_for_each(|metric| reading.check_idle(metric.measure))?;
        let Counts { active: result, asleep, activity_unknown, .. } = reading.counts;
        if activity_unknown && !result && !asleep {
            return Err(unavailable("the scaler has just started and cannot tell when the last request came"));
        }
        Ok(Response::new(IsActiveResponse { result }))
    }

    type StreamIsActiveStream = Activations;

    /// Stays open while the route is missing: after an error KEDA waits up to a minute.
    async fn stream_is_active(&self, request: Request<ScaledObjectRef>) -> Result<Response<Activations>, Status> {
        let key = Trigger::parse(request.get_ref())?.key();
        let (id, notifier) = self.0.update(|state| state.announcer.open(&key, state.tracker.demand(&key)));
        let scaler = self.0.clone();
        Ok(Response::new(Activations { scaler, id, notifier }))
    }

    async fn get_metric_spec(
        &self,
        request: Request<ScaledObjectRef>,
    ) -> Result<Response<GetMetricSpecResponse>, Status> {
        let metrics = self.metrics_for_spec(&Trigger::parse(request.get_ref())?).await?;
        let spec = |metric: Metric| MetricSpec {
            metric_name: metric.name,
            target_size: rounded_up(metric.target),
            target_size_float: metric.target,
        };
        let metric_specs = metrics.into_iter().map(spec).collect();
        Ok(Response::new(GetMetricSpecResponse { metric_specs }))
    }

    async fn get_metrics(&self, request: Request<GetMetricsRequest>) -> Result<Response<GetMetricsResponse>, Status> {
        let GetMetricsRequest { scaled_object_ref, metric_name: asked } = request.get_ref();
        let object = scaled_object_ref
            .as_ref()
            .ok_or_else(|| Status::invalid_argument("the call must give a scaledObjectRef"))?;
        let trigger = Trigger::parse(object)?;
        let (metrics, reading) = self.read(&trigger)?;

        // KEDA takes every value in the answer as the one that it asked for.
        let all = asked.is_empty() || !trigger.names_its_measures();
        let (wanted, others): (Vec<_>, Vec<_>) =
            metrics.into_iter().partition(|metric| all || metric.name.eq_ignore_ascii_case(asked));
        if wanted.is_empty() {
            let names: Vec<_> = others.into_iter().map(|metric| metric.name).collect();
            return Err(Status::not_found(format!(
                "the trigger has no metric \"{asked:.300}\", only {}",
                names.join(" and ")
            )));
        }

        let mut metric_values = Vec::new();
        for metric in wanted {
            let value = reading.value(metric.measure);
            reading.check_idle(metric.measure)?;
            metric_values.push(MetricValue {
                metric_name: metric.name,
                metric_value: rounded_up(value),
                metric_value_float: value,
            });
        }
        Ok(Response::new(GetMetricsResponse { metric_values }))
    }
}

/// One `StreamIsActive` stream. It cannot say `false`, on which KEDA before 2.18 may scale to zero
/// whatever the other triggers say.
pub struct Activations {
    scaler: Arc<Scaler>,
    id: StreamId,
    notifier: Arc<Notifier>,
}

impl Stream for Activations {
    type Item = Result<IsActiveResponse, Status>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let active = |()| Ok(IsActiveResponse { result: true });
        self.notifier.poll(cx).map(|due| due.map(active))
    }
}

impl Drop for Activations {
    fn drop(&mut self) {
        self.scaler.update(|state| state.announcer.remove(self.id));
    }
}
