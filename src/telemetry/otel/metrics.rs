//! Pushes every metric to a collector at an interval.
//!
//! opentelemetry-otlp's metric exporter takes only what the SDK has aggregated itself, and the SDK cannot be handed a
//! finished histogram. Recording each request a second time would slow it down, and would keep the series of deleted
//! routes for ever. So requests are built from wakegate's own values, and sent from here.

use std::io::Write;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, SystemTime};

use flate2::write::GzEncoder;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE, RETRY_AFTER};
use opentelemetry_http::{HttpClient, HttpError as Error};
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::collector::metrics::v1::metrics_service_client::MetricsServiceClient;
use prost::Message;
use tonic::codec::CompressionEncoding;
use tonic::metadata::MetadataMap;

use super::batch::Batch;
use super::collector::{Collector, CollectorOptions, FLUSH_TIMEOUT, Transport};
use crate::telemetry::metrics::{Source, write_process_wide};

/// A request is sent once it has this many points, so that memory does not grow with the routes.
const POINTS_PER_REQUEST: usize = 1000;
const RETRY_DELAYS: [Duration; 3] =
    [Duration::from_millis(100), Duration::from_millis(200), Duration::from_millis(400)];

/// Starts a pass over the metrics that follow the process-wide ones.
pub type MoreMetrics = Box<dyn Fn() -> Box<dyn Source> + Send>;

/// The export thread's handle. Dropping it makes one last export.
pub struct Exporter {
    stop: Sender<()>,
    stopped: Receiver<()>,
}

impl Exporter {
    pub fn start(
        collector: Collector,
        resource: opentelemetry_sdk::Resource,
        interval: Duration,
        more: Option<MoreMetrics>,
    ) -> std::io::Result<Self> {
        let started = SystemTime::now();
        let export = move || export(&collector, Batch::new(&resource, started), more.as_ref().map(|more| more()));
        let (stop, stopping) = mpsc::channel();
        let (done, stopped) = mpsc::channel();
        std::thread::Builder::new().name("otlp-metrics".into()).spawn(move || {
            while stopping.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                export();
            }
            export();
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

/// Gives up at the first request that fails. Values are cumulative, so the next export makes up for it.
fn export(collector: &Collector, mut batch: Batch, mut more: Option<Box<dyn Source>>) {
    write_process_wide(&mut batch);
    while more.as_mut().is_some_and(|more| more.write_next(&mut batch)) {
        if batch.points() >= POINTS_PER_REQUEST && !collector.run(send(collector, &batch.take())) {
            return;
        }
    }
    if batch.points() > 0 {
        collector.run(send(collector, &batch.take()));
    }
}

enum Failure {
    Transient(Error),
    Permanent(Error),
}

async fn send(collector: &Collector, request: &ExportMetricsServiceRequest) -> Result<(), Error> {
    let mut delays = RETRY_DELAYS.into_iter();
    loop {
        match (attempt(collector, request).await, delays.next()) {
            (Ok(()), _) => return Ok(()),
            (Err(Failure::Transient(_)), Some(delay)) => tokio::time::sleep(delay).await,
            (Err(Failure::Transient(error) | Failure::Permanent(error)), _) => return Err(error),
        }
    }
}

async fn attempt(collector: &Collector, message: &ExportMetricsServiceRequest) -> Result<(), Failure> {
    let options = &collector.options;
    let (error, is_transient) = match &collector.transport {
        Transport::Http(http) => {
            let request = http_request(options, message).map_err(Failure::Permanent)?;
            let reply = http.send_bytes(request).await.map_err(Failure::Transient)?;
            if reply.status().is_success() {
                return Ok(());
            }
            // A collector that asks for a pause gets one until the next export.
            let is_transient =
                matches!(reply.status().as_u16(), 502..=504) && !reply.headers().contains_key(RETRY_AFTER);
            (format!("the collector answered {}", reply.status()), is_transient)
        }
        Transport::Grpc(channel) => {
            let mut client = MetricsServiceClient::new(channel.clone());
            if options.gzip {
                client = client.send_compressed(CompressionEncoding::Gzip);
            }
            let mut request = tonic::Request::new(message.clone());
            *request.metadata_mut() = MetadataMap::from_headers(options.headers.clone());
            let Err(status) = client.export(request).await else { return Ok(()) };
            (
                format!("gRPC status {:?}: {:.200}", status.code(), status.message()),
                status.code() == tonic::Code::Unavailable,
            )
        }
    };
    Err(if is_transient { Failure::Transient(error.into()) } else { Failure::Permanent(error.into()) })
}

fn http_request(options: &CollectorOptions, message: &impl Message) -> Result<http::Request<bytes::Bytes>, Error> {
    let mut request = http::Request::post(&options.endpoint).header(CONTENT_TYPE, "application/x-protobuf");
    let mut body = message.encode_to_vec();
    if options.gzip {
        let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::default());
        encoder.write_all(&body)?;
        body = encoder.finish()?;
        request = request.header(CONTENT_ENCODING, "gzip");
    }
    let mut request = request.body(body.into())?;
    request.headers_mut().extend(options.headers.clone());
    Ok(request)
}
