//! TLS towards backends with the add-on's variables.

use http::Version;
use tempfile::TempDir;

use crate::outside::Outside;
use crate::support::*;
use crate::tls_files::with_tls;

const BOTH: &[&str] = &["h2", "http/1.1"];

/// The listener's side: a CA, and a folder with its default pair.
fn front() -> (Authority, TempDir) {
    let (authority, folder) = (Authority::new("front"), tempfile::tempdir().unwrap());
    authority.issue(&["shop.test"]).write(folder.path(), "tls");
    (authority, folder)
}

async fn get(gate: &Wakegate, front: &Authority, host: &str) -> Reply {
    let connection = Connection::tls(gate.proxy_tls(), "shop.test", front.client_config(&["http/1.1"], None)).await;
    connection.unwrap().send(Call::get(host, "/")).await
}

#[tokio::test]
async fn backends_are_verified_under_their_service_name_and_ca_folders_reload() {
    let ((front, folder), trusted) = (front(), tempfile::tempdir().unwrap());
    let (known, unknown) = (Authority::new("known"), Authority::new("unknown"));
    write_atomically(&trusted.path().join("known.pem"), known.pem());
    let pod = |authority: &Authority, name, alpn| {
        Pod::builder().tls(authority.issue(&[name]).server_config(alpn, None)).start(name)
    };
    let pods = [
        ("shop", pod(&known, "shop.default", BOTH)),
        ("old", pod(&known, "old.default", &[])),
        ("misnamed", pod(&known, "shop.default", BOTH)),
        ("stranger", pod(&unknown, "stranger.default", BOTH)),
        ("plain", Pod::start("plain")),
    ];
    let manifests = Manifests::new(pods.iter().flat_map(|(name, pod)| workload(name, &[pod.address()])));
    let gate = with_tls(&manifests, folder.path()).env("KEDA_HTTP_TLS_CA_DIRS", trusted.path()).start().await;

    for ((name, pod), version) in pods.iter().zip([Version::HTTP_2, Version::HTTP_11]) {
        assert_eq!(get(&gate, &front, &format!("{name}.test")).await.status, 200, "{name}");
        let seen = pod.last_request();
        assert_eq!((seen.server_name, seen.host), (Some(format!("{name}.default")), format!("{name}.test")));
        assert_eq!(seen.version, version);
    }
    for (name, pod) in &pods[2..] {
        let reply = get(&gate, &front, &format!("{name}.test")).await;
        assert_eq!((reply.status, pod.requests().len()), (502, 0), "{name}");
        assert!(reply.header("proxy-status").unwrap().contains("tls_"), "{reply:?}");
    }
    assert_eq!(gate.get("plain.test", "/").await.text(), "plain", "the plain listener stays plain");

    write_atomically(&trusted.path().join("unknown.crt"), unknown.pem());
    eventually("trust in the added CA", async || get(&gate, &front, "stranger.test").await.status == 200).await;
    gate.wait_idle().await;
}

#[tokio::test]
async fn skip_verify_and_the_system_roots_each_admit_a_backend() {
    let ((front, folder), other) = (front(), Authority::new("other"));
    let bundle = folder.path().join("system.pem");
    write_atomically(&bundle, other.pem());
    let pod = Pod::builder().tls(other.issue(&["shop.default"]).server_config(BOTH, None)).start("a");
    let manifests = Manifests::new(workload("shop", &[pod.address()]));
    for (name, value, expected) in [
        ("KEDA_HTTP_TLS_SKIP_VERIFY", "false", 502),
        ("KEDA_HTTP_TLS_SKIP_VERIFY", "true", 200),
        ("KEDA_HTTP_PROXY_TLS_SKIP_VERIFY", "true", 200),
        ("SSL_CERT_FILE", bundle.to_str().unwrap(), 200),
    ] {
        let gate = with_tls(&manifests, folder.path()).env(name, value).start().await;
        assert_eq!(get(&gate, &front, "shop.test").await.status, expected, "{name}={value}");
    }
}

#[tokio::test]
async fn loaded_certificates_are_trusted_and_offered_to_backends() {
    let ((front, folder), store) = (front(), tempfile::tempdir().unwrap());
    let outside = Outside::trusting(&front);
    let (backend, clients) = (outside.self_signed("shop.default").await, Authority::new("clients"));
    backend.write(store.path(), "backend");
    clients.issue(&["interceptor.test"]).write(store.path(), "client");
    let pod = Pod::builder().tls(backend.server_config(BOTH, Some(&clients))).start("a");
    let manifests = Manifests::new(workload("shop", &[pod.address()]));
    let gate =
        with_tls(&manifests, folder.path()).env("KEDA_HTTP_PROXY_TLS_CERT_STORE_PATHS", store.path()).start().await;
    assert_eq!(get(&gate, &front, "shop.test").await.text(), "a");
}

#[tokio::test]
async fn a_backend_that_refuses_our_certificate_is_an_error_and_not_a_wait() {
    let (front, folder) = front();
    let (backend, clients) = (front.issue(&["shop.default"]), Authority::new("clients"));
    for alpn in ["h2", "http/1.1"] {
        let pod = Pod::builder().tls(backend.server_config(&[alpn], Some(&clients))).start("a");
        let manifests = Manifests::new(workload("shop", &[pod.address()]));
        let gate = with_tls(&manifests, folder.path()).env("KEDA_HTTP_TLS_SKIP_VERIFY", "true").start().await;
        for _ in 0..5 {
            assert_eq!(get(&gate, &front, "shop.test").await.status, 502, "{alpn}");
        }
    }
}
