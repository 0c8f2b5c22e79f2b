//! The gRPC port: outside clients, TLS, many streams, start-up and shutdown.

use std::{ffi::OsStr, fs, path::Path};

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::{
    fakes::GoInterceptor,
    keda::Keda,
    setup::{admin_slice, scaler, wait_gauge},
    support::{
        Authority, Call, Connection, Manifests, Object, Output, RawClient, Tool, Wakegate, eventually, route,
        write_atomically,
    },
};

const SHOP: &str = r#"{"namespace": "default", "scalerMetadata": {"interceptorRoute": "shop"}}"#;

#[tokio::test]
async fn grpcurl_finds_and_calls_the_service() {
    let grpcurl = Tool::new("grpcurl");
    let go = GoInterceptor::start(&json!({"default/shop": {"Concurrency": 3, "RPS": 0}}));
    let manifests = Manifests::new([admin_slice(&[go.address()]), route("shop")]);
    let scaler = scaler().manifests(&manifests).start().await;
    Keda::when_ready(&scaler).await;
    let address = scaler.address("grpc").to_string();
    let call = async |method: &str, data: &str| -> Value {
        let output = grpcurl.run(["-plaintext", "-d", data, &address, method]).await;
        serde_json::from_str(&output.success()).unwrap()
    };

    let services = grpcurl.run(["-plaintext", &address, "list"]).await.success();
    assert!(services.contains("externalscaler.ExternalScaler"), "{services}");
    let health = call("grpc.health.v1.Health/Check", r#"{"service": "readiness"}"#).await;
    assert_eq!(health, json!({"status": "SERVING"}));
    let active = call("externalscaler.ExternalScaler/IsActive", SHOP).await;
    assert_eq!(active, json!({"result": true}));
    let request = format!(r#"{{"scaledObjectRef": {SHOP}}}"#);
    assert_eq!(
        call("externalscaler.ExternalScaler/GetMetrics", &request).await,
        json!({"metricValues": [
            {"metricName": "http_shop_concurrency", "metricValue": "3", "metricValueFloat": 3},
        ]})
    );
}

/// Reflection and the generated client would follow a mistake in the `.proto`; these bytes do not.
#[tokio::test]
async fn the_field_numbers_are_kedas() {
    let go = GoInterceptor::start(&json!({"n/r": {"Concurrency": 2, "RPS": 0}}));
    let manifests = Manifests::new([admin_slice(&[go.address()]), route("r").in_namespace("n")]);
    let scaler = scaler().manifests(&manifests).start().await;
    Keda::when_ready(&scaler).await;
    let mut connection = Connection::h2c(scaler.address("grpc")).await;
    let mut call = async |method: &str, message: &[u8]| {
        let frame = [&[0, 0, 0, 0, u8::try_from(message.len()).unwrap()], message].concat();
        let call = Call::post("scaler", &format!("/externalscaler.ExternalScaler/{method}"), frame);
        connection.send(call.header("content-type", "application/grpc")).await
    };
    let figure = |value: u8| {
        [b"\x0a\x1f\x0a\x12http_r_concurrency\x10", &[value, 0x19][..], &f64::from(value).to_le_bytes()].concat()
    };

    let object = b"\x0a\x01o\x12\x01n\x1a\x15\x0a\x10interceptorRoute\x12\x01r";
    assert_eq!(call("IsActive", object).await.body[5..], [0x08, 1]);
    assert_eq!(call("GetMetricSpec", object).await.body[5..], figure(100));
    let request = [b"\x0a\x1d", &object[..], b"\x12\x12http_r_concurrency"].concat();
    assert_eq!(call("GetMetrics", &request).await.body[5..], figure(2));
    // KEDA stops asking for this when told that it is not implemented.
    assert_eq!(call("StreamMetricSpec", object).await.header("grpc-status"), Some("12"));
}

#[tokio::test]
async fn a_client_that_stalls_is_dropped_and_a_quiet_stream_is_not() {
    let go = GoInterceptor::start(&json!({}));
    let manifests = Manifests::new([admin_slice(&[go.address()]), route("shop")]);
    let scaler = scaler().manifests(&manifests).start().await;
    let mut pushes = Keda::when_ready(&scaler).await.route("shop").stream().await.unwrap();
    RawClient::send(scaler.address("grpc"), "PRI * HTTP").await.read_to_end().await;
    go.set(&json!({"default/shop": {"Concurrency": 1, "RequestCount": 1}}));
    pushes.next().await;
}

async fn liveness(grpcurl: &Tool, scaler: &Wakegate, flags: &[(&str, &Path)]) -> Output {
    let address = scaler.address("grpc").to_string();
    let flags = flags.iter().flat_map(|(flag, path)| [OsStr::new(flag), path.as_os_str()]);
    let call = ["-connect-timeout", "5", &address, "grpc.health.v1.Health/Check"];
    grpcurl.run(flags.chain(call.map(OsStr::new))).await
}

#[tokio::test]
async fn tls_and_client_certificates_follow_their_files() {
    let grpcurl = Tool::new("grpcurl");
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str| folder.path().join(name);
    let [first, second] = ["first", "second"].map(|name| {
        let authority = Authority::new(name);
        fs::write(file(&format!("{name}-ca.pem")), authority.pem()).unwrap();
        authority.issue(&["keda"]).write(folder.path(), name);
        authority
    });
    let (certificate, key) = first.issue(&["127.0.0.1"]).write(folder.path(), "server");
    fs::write(file("clients.pem"), first.pem()).unwrap();
    let manifests = Manifests::new([]);
    let launch = || {
        scaler()
            .manifests(&manifests)
            .env("WAKEGATE_SCALER_TLS_CERT_PATH", &certificate)
            .env("WAKEGATE_SCALER_TLS_KEY_PATH", &key)
    };

    let open = launch().start().await;
    let trust_first = ("-cacert", &*file("first-ca.pem"));
    assert!(liveness(&grpcurl, &open, &[trust_first]).await.success().contains("SERVING"));
    let address = open.address("grpc").to_string();
    let plain = grpcurl.run(["-plaintext", "-connect-timeout", "2", &address, "list"]).await;
    assert_ne!(plain.code, Some(0));

    let strict = launch().env("WAKEGATE_SCALER_TLS_CLIENT_CA_PATH", file("clients.pem"));
    let strict = strict.start().await;
    let admits = async |server: &str, client: &str| {
        let ca = file(&format!("{server}-ca.pem"));
        let [certificate, key] = ["crt", "key"].map(|end| file(&format!("{client}.{end}")));
        let flags = [("-cacert", &*ca), ("-cert", &certificate), ("-key", &key)];
        liveness(&grpcurl, &strict, &flags).await.code == Some(0)
    };
    assert!(admits("first", "first").await);
    assert!(!admits("first", "second").await);
    assert_ne!(liveness(&grpcurl, &strict, &[trust_first]).await.code, Some(0));

    write_atomically(&file("clients.pem"), "half a file");
    assert!(admits("first", "first").await && !admits("first", "second").await);
    write_atomically(&file("clients.pem"), second.pem());
    second.issue(&["127.0.0.1"]).write(folder.path(), "server");
    eventually("the new files", async || admits("second", "second").await).await;
    assert!(!admits("second", "first").await);
}

#[tokio::test]
async fn one_connection_holds_ten_thousand_streams_and_they_end_with_ok() {
    const STREAMS: usize = 10_000;
    let go = GoInterceptor::start(&json!({}));
    let manifests = Manifests::new([admin_slice(&[go.address()]), route("app-9999")]);
    let scaler = scaler().manifests(&manifests).start().await;
    let keda = Keda::when_ready(&scaler).await;
    let open = async |index| keda.route(&format!("app-{index}")).stream().await.unwrap();
    let mut streams = join_all((0..STREAMS).map(open)).await;
    wait_gauge(&scaler, "wakegate_scaler_streams", STREAMS).await;

    go.set(&json!({"default/app-9999": {"Concurrency": 1, "RequestCount": 1}}));
    streams[9999].next().await;
    streams[0].assert_silent().await;
    assert_eq!(keda.route("app-9999").value().await, Ok(1.0));

    streams.truncate(1000);
    wait_gauge(&scaler, "wakegate_scaler_streams", 1000).await;
    scaler.terminate();
    for stream in &mut streams {
        stream.end().await;
    }
    assert!(scaler.exit().await.success());
}

#[tokio::test]
async fn after_sigterm_it_is_unready_and_answers_for_the_delay() {
    let go = GoInterceptor::start(&json!({}));
    let manifests = Manifests::new([admin_slice(&[go.address()]), route("shop")]);
    let scaler = scaler().env("KEDA_HTTP_SHUTDOWN_DELAY", "5m");
    let scaler = scaler.manifests(&manifests).start().await;
    let keda = Keda::when_ready(&scaler).await;
    scaler.terminate();
    eventually("unreadiness", async || !keda.serves("readiness").await).await;
    assert!(keda.serves("liveness").await);
    assert_eq!(keda.route("shop").value().await, Ok(0.0));
    scaler.terminate();
    assert!(scaler.exit().await.success());
}

#[tokio::test]
async fn a_bad_setting_stops_start_up_with_one_line_that_names_it() {
    let manifests = Manifests::new([]);
    for (name, value, named) in [
        ("KEDA_HTTP_SCALER_TARGET_ADMIN_SERVICE", "", "--scaler-target-admin-service"),
        ("KEDA_HTTP_SCALER_TARGET_ADMIN_SERVICE", "admin.keda", "bare name of a Service"),
        ("WAKEGATE_STALE_AFTER", "500ms", "WAKEGATE_STALE_AFTER"),
        ("KEDA_HTTP_QUEUE_TICK_DURATION", "0s", "KEDA_HTTP_QUEUE_TICK_DURATION"),
        ("WAKEGATE_SCALER_TLS_CLIENT_CA_PATH", "ca.pem", "WAKEGATE_SCALER_TLS_CERT_PATH"),
    ] {
        let output = scaler().manifests(&manifests).env(name, value).run().await;
        assert_ne!(output.code, Some(0));
        assert_eq!(output.stderr.lines().count(), 1, "{output:?}");
        assert!(output.stderr.contains(named), "{output:?}");
    }
}
