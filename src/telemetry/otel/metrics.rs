//! Pushes every Prometheus family to a collector at an interval.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::metrics::v1::{ResourceMetrics, ScopeMetrics};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::transform::common::tonic::ResourceAttributesWithSchema;

use super::transcode::Transcoder;
use super::{Collector, FLUSH_TIMEOUT, scope};

/// A request is sent once it has this many points, so memory does not grow with the routes.
const POINTS_PER_REQUEST: usize = 1000;

/// Yields Prometheus text in chunks of whole lines.
pub type MoreMetrics = Box<dyn Fn() -> Box<dyn Iterator<Item = Bytes>> + Send>;

/// The export thread's handle. Dropping it makes one last export.
pub struct Exporter {
    stop: Sender<()>,
    stopped: Receiver<()>,
}

impl Exporter {
    pub fn start(
        collector: Collector,
        resource: &opentelemetry_sdk::Resource,
        interval: Duration,
        more: Option<MoreMetrics>,
    ) -> std::io::Result<Self> {
        let attributes = ResourceAttributesWithSchema::from(resource).attributes.0;
        let job = Job {
            collector,
            resource: Resource { attributes, ..Resource::default() },
            started: SystemTime::now(),
            more,
        };
        let (stop, stopping) = mpsc::channel();
        let (done, stopped) = mpsc::channel();
        std::thread::Builder::new().name("otlp-metrics".into()).spawn(move || {
            while stopping.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                job.export();
            }
            job.export();
            let _ = done.send(());
        })?;
        Ok(Self { stop, stopped })
    }
}

impl Drop for Exporter {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        let _ = self.stopped.recv_timeout(FLUSH_TIMEOUT);
    }
}

struct Job {
    collector: Collector,
    resource: Resource,
    started: SystemTime,
    more: Option<MoreMetrics>,
}

impl Job {
    /// Gives up at the first failure: values are cumulative, so the next round makes up for it.
    fn export(&self) {
        let mut transcoder = Transcoder::new(self.started, SystemTime::now());
        let process_wide = Bytes::from(crate::telemetry::metrics::process_wide());
        for chunk in std::iter::once(process_wide).chain(self.more.iter().flat_map(|more| more())) {
            for line in String::from_utf8_lossy(&chunk).lines() {
                transcoder.read(line);
                if transcoder.points() >= POINTS_PER_REQUEST && !self.send(&mut transcoder) {
                    return;
                }
            }
        }
        if transcoder.points() > 0 {
            self.send(&mut transcoder);
        }
    }

    fn send(&self, transcoder: &mut Transcoder) -> bool {
        self.collector.export(&ExportMetricsServiceRequest {
            resource_metrics: vec![ResourceMetrics {
                resource: Some(self.resource.clone()),
                scope_metrics: vec![ScopeMetrics {
                    scope: Some((&scope(), None).into()),
                    metrics: transcoder.take(),
                    ..ScopeMetrics::default()
                }],
                ..ResourceMetrics::default()
            }],
        })
    }
}
