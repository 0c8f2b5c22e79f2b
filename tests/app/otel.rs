//! Traces and metrics at a collector.

use std::io::Read;
use std::sync::Arc;

use http::{HeaderMap, Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use opentelemetry_proto::tonic::collector::metrics::v1::metrics_service_server::{
    MetricsService, MetricsServiceServer,
};
use opentelemetry_proto::tonic::collector::metrics::v1::{ExportMetricsServiceRequest, ExportMetricsServiceResponse};
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{TraceService, TraceServiceServer};
use opentelemetry_proto::tonic::collector::trace::v1::{ExportTraceServiceRequest, ExportTraceServiceResponse};
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value};
use opentelemetry_proto::tonic::metrics::v1::{Metric, metric::Data, number_data_point};
use opentelemetry_proto::tonic::trace::v1::Span;
use parking_lot::Mutex;
use prost::Message;
use tokio_stream::wrappers::TcpListenerStream;
use tonic::codec::CompressionEncoding::Gzip;
use tonic::transport::{Identity, Server, ServerTlsConfig};

use crate::support::{
    Authority, Body, Call, Manifests, Pod, PodBuilder, Wakegate, endpoint_slice, eventually, respond, route, workload,
};

const TRACE_ID: &str = "0af7651916cd43dd8448eb211c80319c";
const TRACEPARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

/// What a collector was sent.
#[derive(Clone, Default)]
struct Received {
    traces: Arc<Mutex<Vec<ExportTraceServiceRequest>>>,
    metrics: Arc<Mutex<Vec<ExportMetricsServiceRequest>>>,
    headers: Arc<Mutex<HeaderMap>>,
}

impl Received {
    fn over_http(&self, builder: PodBuilder) -> Pod {
        let received = self.clone();
        builder.serve(move |request| received.clone().take(request))
    }

    async fn take(self, request: Request<Incoming>) -> Response<Body> {
        let (head, body) = request.into_parts();
        let mut body = body.collect().await.unwrap().to_bytes();
        if head.headers.contains_key("content-encoding") {
            let mut plain = Vec::new();
            flate2::read::GzDecoder::new(&body[..]).read_to_end(&mut plain).unwrap();
            body = plain.into();
        }
        *self.headers.lock() = head.headers;
        match head.uri.path() {
            "/base/v1/traces" => self.traces.lock().push(Message::decode(body).unwrap()),
            "/base/v1/metrics" => self.metrics.lock().push(Message::decode(body).unwrap()),
            _ => return respond(404, ""),
        }
        respond(200, "")
    }

    async fn span(&self, name: &str) -> Span {
        eventually(name, async || {
            let resources = self.traces.lock().clone().into_iter().flat_map(|request| request.resource_spans);
            resources
                .flat_map(|resource| resource.scope_spans)
                .flat_map(|scope| scope.spans)
                .find(|span| span.name == name)
        })
        .await
    }

    /// Every export of a metric, oldest first.
    fn metric(&self, name: &str) -> Vec<Metric> {
        let resources = self.metrics.lock().clone().into_iter().flat_map(|request| request.resource_metrics);
        let scopes = resources.flat_map(|resource| resource.scope_metrics);
        scopes.flat_map(|scope| scope.metrics).filter(|metric| metric.name == name).collect()
    }
}

#[tonic::async_trait]
impl TraceService for Received {
    async fn export(
        &self,
        request: tonic::Request<ExportTraceServiceRequest>,
    ) -> tonic::Result<tonic::Response<ExportTraceServiceResponse>> {
        self.headers.lock().extend(request.metadata().clone().into_headers());
        self.traces.lock().push(request.into_inner());
        Ok(ExportTraceServiceResponse::default().into())
    }
}

#[tonic::async_trait]
impl MetricsService for Received {
    async fn export(
        &self,
        request: tonic::Request<ExportMetricsServiceRequest>,
    ) -> tonic::Result<tonic::Response<ExportMetricsServiceResponse>> {
        self.headers.lock().extend(request.metadata().clone().into_headers());
        self.metrics.lock().push(request.into_inner());
        Ok(ExportMetricsServiceResponse::default().into())
    }
}

fn attribute(attributes: &[KeyValue], key: &str) -> String {
    match attributes.iter().find(|pair| pair.key == key).and_then(|pair| pair.value.clone()?.value) {
        Some(any_value::Value::StringValue(text)) => text,
        Some(any_value::Value::IntValue(number)) => number.to_string(),
        other => panic!("{key} is {other:?} in {attributes:?}"),
    }
}

fn hex(id: &[u8]) -> String {
    let number = id.iter().fold(0_u128, |number, &byte| number << 8 | u128::from(byte));
    format!("{number:0width$x}", width = id.len() * 2)
}

#[tokio::test]
async fn a_cold_start_is_a_span_in_the_callers_trace() {
    let (received, pod) = (Received::default(), Pod::start("a"));
    let collector = received.over_http(Pod::builder());
    let manifests = Manifests::new(workload("shop", &[]));
    let gate = Wakegate::interceptor()
        .manifests(&manifests)
        .env("OTEL_EXPORTER_OTLP_TRACES_ENABLED", "true")
        .env("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "http/protobuf")
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}/base/", collector.address()))
        .env("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer%20x, tenant=a")
        .env("OTEL_BSP_SCHEDULE_DELAY", "10")
        .start()
        .await;
    let call = Call::get("shop.test:80", "/cart?token=secret").header("traceparent", TRACEPARENT);
    let held = tokio::spawn(gate.send(call.header("tracestate", "a=b")));
    gate.wait_in_flight("shop", 1).await;
    manifests.apply([endpoint_slice("shop", &[pod.address()])]);
    assert_eq!(held.await.unwrap().status, 200);

    let (request, wait) = (received.span("GET").await, received.span("cold start").await);
    assert_eq!([hex(&request.trace_id), hex(&request.parent_span_id)], [TRACE_ID, "b7ad6b7169203331"]);
    assert_eq!((&wait.trace_id, &wait.parent_span_id), (&request.trace_id, &request.span_id));
    assert_eq!(attribute(&wait.attributes, "wakegate.cold_start.outcome"), "ready");
    for (key, value) in [
        ("url.path", "/cart"),
        ("server.address", "shop.test"),
        ("wakegate.route", "default/shop"),
        ("http.response.status_code", "200"),
    ] {
        assert_eq!(attribute(&request.attributes, key), value);
    }
    assert!(!format!("{request:?}").contains("secret"));
    let seen = pod.last_request();
    assert_eq!(seen.header("traceparent").unwrap(), format!("00-{TRACE_ID}-{}-01", hex(&request.span_id)));
    assert_eq!(seen.header("tracestate"), Some("a=b"));
    assert_eq!(received.headers.lock()["authorization"], "Bearer x");
    let resource = received.traces.lock()[0].resource_spans[0].resource.clone().unwrap();
    assert_eq!(attribute(&resource.attributes, "service.name"), "keda-http-interceptor");
}

#[tokio::test]
async fn the_standard_variables_reach_a_grpc_collector_and_the_last_spans_leave_at_exit() {
    let received = Received::default();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let server = Server::builder().add_service(TraceServiceServer::new(received.clone()));
    tokio::spawn(server.serve_with_incoming(TcpListenerStream::new(listener)));
    let manifests = Manifests::new([]);
    let gate = Wakegate::interceptor()
        .manifests(&manifests)
        .env("OTEL_TRACES_EXPORTER", "otlp")
        .env("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
        .env("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", address)
        .env("OTEL_EXPORTER_OTLP_INSECURE", "true")
        .env("OTEL_SERVICE_NAME", "edge")
        .env("OTEL_BSP_SCHEDULE_DELAY", "3600000")
        .start()
        .await;
    gate.send(Call::get("a.test", "/").header("traceparent", "junk")).await;
    gate.terminate();
    assert!(gate.exit().await.success());
    let span = received.span("GET").await;
    assert_eq!(
        (attribute(&span.attributes, "http.response.status_code").as_str(), span.parent_span_id.len()),
        ("404", 0)
    );
    let resource = received.traces.lock()[0].resource_spans[0].resource.clone().unwrap();
    assert_eq!(attribute(&resource.attributes, "service.name"), "edge");
    assert_eq!(gate.logs_with(&["OTLP export is failing"]), [""; 0]);
}

#[tokio::test]
async fn metrics_reach_a_collector_over_mutual_tls() {
    let (received, pod, authority) = (Received::default(), Pod::start("a"), Authority::new("ca"));
    let address = crate::support::pod_address();
    let tls = authority.issue(&[&address.ip().to_string()]).server_config(&[], Some(&authority));
    let collector = received.over_http(Pod::builder().at(address).tls(tls));
    let (manifests, files) = (Manifests::new(workload("shop", &[pod.address()])), Manifests::new([]));
    let (certificate, key) = authority.issue(&["gate.test"]).write(files.path(), "client");
    let gate = Wakegate::interceptor()
        .manifests(&manifests)
        .env("OTEL_EXPORTER_OTLP_METRICS_ENABLED", "true")
        .env("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", format!("https://{}/base/v1/metrics", collector.address()))
        .env("OTEL_EXPORTER_OTLP_CERTIFICATE", files.write("ca.pem", authority.pem()))
        .env("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", certificate)
        .env("OTEL_EXPORTER_OTLP_CLIENT_KEY", key)
        .env("OTEL_METRIC_EXPORT_INTERVAL", "50")
        .start()
        .await;
    for _ in 0..3 {
        gate.get("shop.test", "/").await;
    }
    let point = eventually("three requests", async || {
        let Data::Histogram(mut histogram) = received.metric("interceptor.request.duration").pop()?.data? else {
            return None;
        };
        histogram.data_points.pop().filter(|point| point.count == 3)
    })
    .await;
    assert_eq!(point.bucket_counts.iter().sum::<u64>(), 3);
    assert_eq!(point.bucket_counts.len(), point.explicit_bounds.len() + 1);
    assert_eq!(attribute(&point.attributes, "route_name"), "shop");
    eventually("a count of three", async || {
        let count = received.metric("interceptor.request.count").pop().and_then(|metric| metric.data);
        matches!(count, Some(Data::Sum(sum)) if sum.is_monotonic && sum.data_points[0].value == Some(number_data_point::Value::AsDouble(3.0)))
    })
    .await;
    assert!(!received.metric("interceptor.request.concurrency").is_empty());
}

#[tokio::test]
async fn a_collector_that_never_answers_holds_up_neither_requests_nor_the_exit() {
    let pod = Pod::start("a");
    let collector = Pod::raw(async |stream| {
        let _open = stream;
        std::future::pending::<()>().await;
    });
    let manifests = Manifests::new(workload("shop", &[pod.address()]));
    let launch = |timeout| {
        Wakegate::interceptor()
            .manifests(&manifests)
            .env("OTEL_TRACES_EXPORTER", "otlp")
            .env("OTEL_METRICS_EXPORTER", "otlp")
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", collector.address()))
            .env("OTEL_EXPORTER_OTLP_TIMEOUT", timeout)
            .env("OTEL_METRIC_EXPORT_INTERVAL", "10")
            .env("OTEL_BSP_MAX_QUEUE_SIZE", "4")
    };
    let gate = launch("3600000").start().await;
    for _ in 0..50 {
        assert_eq!(gate.get("shop.test", "/").await.status, 200);
    }
    eventually("both exports to hang", async || collector.connections() == 2).await;
    gate.terminate();
    assert!(gate.exit().await.success());

    let gate = launch("10").start().await;
    eventually("failed exports", async || {
        gate.metrics().await.count("wakegate_otlp_export_failures_total", &[("signal", "metrics")]) > 2
    })
    .await;
    gate.wait_log(&["OTLP export is failing"]).await;
    assert_eq!(gate.logs_with(&["OTLP export is failing"]).len(), 1);
}

#[tokio::test]
async fn traces_go_to_the_console_by_default_and_off_they_touch_nothing() {
    let pod = Pod::start("a");
    let manifests = Manifests::new(workload("shop", &[pod.address()]));
    let launch = || Wakegate::interceptor().manifests(&manifests).env("OTEL_BSP_SCHEDULE_DELAY", "10");
    let call = || Call::get("shop.test", "/").header("traceparent", TRACEPARENT);
    let on = launch().env("OTEL_EXPORTER_OTLP_TRACES_ENABLED", "true").start().await;
    on.send(call()).await;
    on.wait_log(&["\"traceId\"", TRACE_ID]).await;

    let off = launch().env("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json").start().await;
    off.send(call()).await;
    assert_eq!(pod.last_request().header("traceparent"), Some(TRACEPARENT));
}

#[tokio::test]
async fn a_setting_that_cannot_be_honoured_is_logged_and_the_proxy_serves() {
    let (received, pod) = (Received::default(), Pod::start("a"));
    let collector = received.over_http(Pod::builder());
    let manifests = Manifests::new(workload("shop", &[pod.address()]));
    let launch = || {
        let launch = Wakegate::interceptor().manifests(&manifests).env("OTEL_BSP_SCHEDULE_DELAY", "10");
        let launch = launch.env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}/base", collector.address()));
        launch.env("OTEL_TRACES_EXPORTER", "otlp").env("OTEL_METRICS_EXPORTER", "otlp")
    };
    for (name, value, cause) in [
        ("OTEL_EXPORTER_OTLP_HEADERS", "hunter2", "OTEL_EXPORTER_OTLP_HEADERS: expected"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "ftp://me:hunter2@127.0.0.1", "OTEL_EXPORTER_OTLP_ENDPOINT: expected"),
        ("OTEL_EXPORTER_OTLP_CLIENT_KEY", "key.pem", "set both"),
    ] {
        let gate = launch().env(name, value).start().await;
        assert_eq!(gate.get("shop.test", "/").await.status, 200);
        gate.wait_log(&["OTLP export is off", "metrics", cause]).await;
        assert_eq!(gate.logs_with(&["hunter2"]), [""; 0]);
    }
    assert_eq!(collector.connections(), 0);

    let ignored = [
        ("OTEL_TRACES_EXPORTER", "zipkin,otlp"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "zstd"),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "10s"),
        ("OTEL_METRIC_EXPORT_INTERVAL", "0"),
        ("OTEL_PROPAGATORS", "tracecontext,b3"),
        ("OTEL_TRACES_SAMPLER", "xray"),
        ("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", "delta"),
    ];
    let gate = ignored.iter().fold(launch(), |launch, (name, value)| launch.env(name, value)).start().await;
    assert_eq!(gate.get("shop.test", "/").await.status, 200);
    received.span("GET").await;
    for (name, _) in ignored {
        gate.wait_log(&["ignoring a telemetry setting", name]).await;
    }

    let launch = Wakegate::interceptor().manifests(&manifests).env("OTEL_EXPORTER_OTLP_TRACES_ENABLED", "yes");
    launch.start().await.wait_log(&["ignoring a telemetry setting", "TRACES_ENABLED"]).await;
}

#[tokio::test]
async fn an_export_is_compressed_and_sent_again_after_a_503() {
    for signal in ["TRACES", "METRICS"] {
        let (received, manifests) = (Received::default(), Manifests::new([]));
        let (taker, first) = (received.clone(), Arc::new(Mutex::new(Some(()))));
        let collector = Pod::serve(move |request| {
            let (taker, is_first) = (taker.clone(), first.lock().take().is_some());
            async move { if is_first { respond(503, "") } else { taker.take(request).await } }
        });
        let gate = Wakegate::interceptor()
            .manifests(&manifests)
            .env(&format!("OTEL_{signal}_EXPORTER"), "otlp")
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}/base", collector.address()))
            .env("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")
            .start()
            .await;
        gate.get("a.test", "/").await;
        // The only export is the one at the exit.
        gate.terminate();
        assert!(gate.exit().await.success());
        assert_eq!(received.traces.lock().len() + received.metrics.lock().len(), 1, "{signal}");
        assert_eq!(received.headers.lock()["content-encoding"], "gzip");
    }
}

#[tokio::test]
async fn both_signals_reach_a_grpc_collector_over_tls_and_many_routes_take_several_requests() {
    for signal in ["TRACES", "METRICS"] {
        let (received, authority, files) = (Received::default(), Authority::new("ca"), Manifests::new([]));
        let (certificate, key) = authority.issue(&["127.0.0.1"]).write(files.path(), "collector");
        let identity = Identity::from_pem(std::fs::read(certificate).unwrap(), std::fs::read(key).unwrap());
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let server = Server::builder()
            .tls_config(ServerTlsConfig::new().identity(identity))
            .unwrap()
            .add_service(TraceServiceServer::new(received.clone()).accept_compressed(Gzip))
            .add_service(MetricsServiceServer::new(received.clone()).accept_compressed(Gzip));
        tokio::spawn(server.serve_with_incoming(TcpListenerStream::new(listener)));
        let routes = if signal == "METRICS" { 400 } else { 1 };
        let manifests = Manifests::new((0..routes).map(|number| route(&format!("app{number}"))));
        let gate = Wakegate::interceptor()
            .manifests(&manifests)
            .env(&format!("OTEL_{signal}_EXPORTER"), "otlp")
            .env("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("https://{address}"))
            .env("OTEL_EXPORTER_OTLP_CERTIFICATE", files.write("ca.pem", authority.pem()))
            .env("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")
            .env("OTEL_EXPORTER_OTLP_HEADERS", "tenant=a")
            .start()
            .await;
        gate.get("a.test", "/").await;
        gate.terminate();
        assert!(gate.exit().await.success());
        let headers = received.headers.lock().clone();
        assert_eq!([&headers["tenant"], &headers["grpc-encoding"]], ["a", "gzip"], "{signal}");
        if signal == "METRICS" {
            assert!(received.metrics.lock().len() > 1);
            for name in [
                "interceptor.request.concurrency",
                "wakegate.route_requests_per_second",
                "wakegate.route_held_requests",
            ] {
                let points = received.metric(name).into_iter().map(|metric| match metric.data {
                    Some(Data::Gauge(gauge)) => gauge.data_points.len(),
                    other => panic!("{other:?}"),
                });
                assert_eq!(points.sum::<usize>(), routes, "{name}");
            }
        }
    }
}

#[tokio::test]
async fn a_collector_that_refuses_connections_is_named_with_the_cause() {
    let manifests = Manifests::new([]);
    let gate = Wakegate::interceptor()
        .manifests(&manifests)
        .env("OTEL_TRACES_EXPORTER", "otlp")
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", crate::support::pod_address()))
        .env("OTEL_BSP_SCHEDULE_DELAY", "10")
        .start()
        .await;
    gate.get("a.test", "/").await;
    gate.wait_log(&["OTLP export is failing", "Connection refused"]).await;
}

#[tokio::test]
async fn the_scaler_exports_its_metrics_a_last_time_at_exit() {
    let (received, manifests) = (Received::default(), Manifests::new([]));
    let collector = received.over_http(Pod::builder());
    let scaler = Wakegate::scaler()
        .manifests(&manifests)
        .env("KEDA_HTTP_SCALER_TARGET_ADMIN_NAMESPACE", "default")
        .env("KEDA_HTTP_SCALER_TARGET_ADMIN_SERVICE", "admin")
        .env("KEDA_HTTP_SCALER_TARGET_ADMIN_PORT", "9090")
        .env("KEDA_HTTP_SHUTDOWN_DELAY", "0s")
        .env("OTEL_EXPORTER_OTLP_METRICS_ENABLED", "true")
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}/base", collector.address()))
        .env("OTEL_RESOURCE_ATTRIBUTES", "k8s.cluster.name=blue")
        .start()
        .await;
    scaler.terminate();
    assert!(scaler.exit().await.success());
    for name in ["fetch.duration", "fetch.errors", "unreachable_pods", "endpoints"] {
        assert!(!received.metric(&format!("scaler.pinger.{name}")).is_empty(), "{name}");
    }
    let resource = received.metrics.lock()[0].resource_metrics[0].resource.clone().unwrap();
    assert_eq!(attribute(&resource.attributes, "service.name"), "keda-http-external-scaler");
    assert_eq!(attribute(&resource.attributes, "k8s.cluster.name"), "blue");
}
