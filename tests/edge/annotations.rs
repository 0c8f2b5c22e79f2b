//! An Ingress is never served with less protection than the annotations of other controllers ask for.

use http::Version;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::outside::assert_has;
use crate::stage::*;
use crate::support::*;

/// An Ingress without TLS from `NAME.test` to the Service `app`. A name without a prefix is ingress-nginx's.
fn annotated(name: &str, annotations: &[(&str, &str)]) -> Value {
    let plain = ingress_for("app", &format!("{name}.test"), "/")
        .with(json!({"metadata": {"name": name}, "spec": {"tls": null}}));
    annotations.iter().fold(plain, |ingress, (name, value)| {
        let prefix = if name.contains('/') { "" } else { "nginx.ingress.kubernetes.io/" };
        ingress.annotated(&format!("{prefix}{name}"), value)
    })
}

async fn start(pod: &Pod, objects: impl IntoIterator<Item = Value>) -> (Wakegate, Manifests) {
    let manifests =
        Manifests::new(objects.into_iter().chain([service("app"), endpoint_slice("app", &[pod.address()])]));
    (Wakegate::interceptor().manifests(&manifests).env("WAKEGATE_INGRESS_CLASS", CLASS).start().await, manifests)
}

async fn check(manifests: &Manifests) -> String {
    Wakegate::command(["check", "--ingress-class", CLASS]).arg(manifests.path()).run().await.stdout
}

#[tokio::test]
async fn each_annotation_is_honoured_or_closes_the_ingress_or_is_reported() {
    /// An annotation, its value, the status for a client on loopback, and how `check` reports it.
    const CASES: [(&str, &str, u16, Option<&str>); 26] = [
        ("whitelist-source-range", "10.0.0.0/8, 127.0.0.0/8", 200, None),
        ("whitelist-source-range", "10.0.0.0/8", 403, None),
        ("allowlist-source-range", "192.0.2.1", 403, None),
        ("ingress.kubernetes.io/whitelist-source-range", "10.0.0.0/8", 403, None),
        ("allowlist-source-range", "127.0.0.0/33", 403, Some("error")),
        ("denylist-source-range", "127.0.0.0/8", 403, None),
        ("denylist-source-range", "10.0.0.0/8", 200, None),
        ("force-ssl-redirect", "true", 308, None),
        ("force-ssl-redirect", "false", 200, None),
        ("force-ssl-redirect", "yes please", 403, Some("error")),
        ("auth-url", "https://login.test/", 403, Some("error")),
        ("auth-url", "", 200, None),
        ("auth-type", "basic", 403, Some("error")),
        ("auth-tls-secret", "elsewhere/ca", 403, Some("error")),
        ("auth-tls-verify-client", "on", 403, Some("error")),
        ("configuration-snippet", "deny all;", 403, Some("error")),
        ("enable-modsecurity", "true", 403, Some("error")),
        ("enable-modsecurity", "false", 200, Some("warning")),
        ("limit-rps", "5", 403, Some("error")),
        ("traefik.ingress.kubernetes.io/router.middlewares", "a-login@kubernetescrd", 403, Some("error")),
        ("haproxy.org/allow-list", "10.0.0.0/8", 403, Some("error")),
        ("haproxy.org/load-balance", "leastconn", 200, Some("warning")),
        ("rewrite-target", "/", 200, Some("warning")),
        ("proxy-read-timeout", "soon", 200, Some("warning")),
        ("backend-protocol", "FCGI", 200, Some("warning")),
        ("cert-manager.io/cluster-issuer", "public", 200, None),
    ];
    let pod = Pod::start("a");
    let ingresses =
        CASES.iter().enumerate().map(|(index, (name, value, ..))| annotated(&format!("case{index}"), &[(name, value)]));
    let (gate, manifests) = start(&pod, ingresses).await;
    let report = check(&manifests).await;
    for (index, (name, value, status, level)) in CASES.into_iter().enumerate() {
        assert_eq!(gate.get(&format!("case{index}.test"), "/").await.status, status, "{name}: {value}");
        let line = report.lines().find(|line| line.contains(&format!("default/case{index}:")));
        assert_eq!(line.map(|line| line.split(':').next().unwrap()), level, "{name}: {line:?}");
        assert!(line.is_none_or(|line| line.contains(name)), "{line:?}");
    }
    let explain = Wakegate::command(["explain", "case10.test", "--ingress-class", CLASS, "--manifests"]);
    let explained = explain.arg(manifests.path()).run().await.success();
    assert_has(&explained, "403: the route is closed");
    assert_has(&explained, "auth-url");
}

#[tokio::test]
async fn a_client_must_pass_both_the_annotations_and_the_policy() {
    let cases = [
        ("both", "127.0.0.0/8", "127.0.0.0/24", 200),
        ("policy", "10.0.0.0/8", "0.0.0.0/0", 403),
        ("list", "0.0.0.0/0", "10.0.0.0/8", 403),
    ];
    let objects = cases.iter().flat_map(|(name, list, policy, _)| {
        [
            annotated(name, &[("allowlist-source-range", list)]),
            policy_on("Ingress", name, json!({"allowCIDRs": [policy]})),
        ]
    });
    let pod = Pod::start("a");
    let (gate, _manifests) = start(&pod, objects).await;
    for (name, _, _, status) in cases {
        assert_eq!(gate.get(&format!("{name}.test"), "/").await.status, status, "{name}");
    }
}

#[tokio::test]
async fn ssl_redirect_applies_to_the_hosts_that_have_tls() {
    let rules = ["secure", "plain"].map(|name| annotated(name, &[])["spec"]["rules"][0].clone());
    let both = annotated("both", &[("ssl-redirect", "true")])
        .spec(json!({"rules": rules, "tls": [{"hosts": ["secure.test"]}]}));
    let pod = Pod::start("a");
    let (gate, _manifests) = start(&pod, [both]).await;
    assert_eq!([gate.get("secure.test", "/").await.status, gate.get("plain.test", "/").await.status], [308, 200]);
}

#[tokio::test]
async fn a_regular_expression_is_reported_and_what_it_guards_does_not_fall_to_an_open_rule() {
    let at = |name: &str, path: &str, annotations: &[(&str, &str)]| {
        annotated(name, annotations).spec(json!({"rules": ingress_for("app", "shop.test", path)["spec"]["rules"]}))
    };
    let objects = [
        at("open", "/", &[]),
        at("app", "/app(/|$)(.*)", &[]),
        at("admin", "/admin(/|$)(.*)", &[("whitelist-source-range", "10.0.0.0/8")]),
        at("declared", "/v(1)", &[("use-regex", "true")]),
        at("literal", "/c++/$metadata", &[]),
    ];
    let pod = Pod::start("a");
    let (gate, manifests) = start(&pod, objects).await;
    for (path, status) in [("/admin", 403), ("/admin/users", 403), ("/administrator", 200), ("/", 200)] {
        assert_eq!(gate.get("shop.test", path).await.status, status, "{path}");
    }
    let report = check(&manifests).await;
    assert_has(
        &report,
        "default/app: regular expressions are not supported, and these paths match only as text: \"/app(/|$)(.*)\"",
    );
    assert_has(&report, "default/declared: regular expressions");
    assert!(!report.contains("default/literal"), "{report}");
    let explain = Wakegate::command(["explain", "shop.test/app/x", "--ingress-class", CLASS, "--manifests"]);
    assert_has(&explain.arg(manifests.path()).run().await.success(), "/app(/|$)(.*)");
}

pub async fn client_certificates_are_verified_as_annotated(stage: &Stage<'_>) {
    let (authority, pod) = (Authority::new("ca"), Pod::start("a"));
    let tls = json!({"tls": [{"secretName": "annotated"}]});
    let site = |name: &str, ca: &str, mode: &str| {
        annotated(name, &[("auth-tls-secret", ca), ("auth-tls-verify-client", mode)]).spec(tls.clone())
    };
    let revoking = ca_secret("revoking-ca", &authority).with(json!({"data": {"ca.crl": "YQ=="}}));
    let identity = authority.issue(&["required.test", "optional.test", "revoking.test", "missing.test"]);
    stage.apply([service("app"), endpoint_slice("app", &[pod.address()]), tls_secret("annotated", &identity)]).await;
    stage.apply([ca_secret("annotated-ca", &authority), revoking]).await;
    stage.apply([site("required", "default/annotated-ca", ""), site("optional", "annotated-ca", "optional")]).await;
    stage.apply([site("revoking", "revoking-ca", "on"), site("missing", "missing-ca", "optional")]).await;
    let gate = stage.launch().start().await;

    let alice = authority.issue(&["alice"]);
    let status = async |host: &str, client: Option<&Identity>| {
        let config = authority.client_config(&["http/1.1"], client);
        let mut connection = Connection::tls(gate.proxy_tls(), host, config).await.ok()?;
        let forging = Call::get(host, "/").header("ssl-client-verify", "SUCCESS");
        connection.try_send(forging).await.ok().map(|reply| reply.status)
    };
    assert!(status("required.test", None).await.is_none());
    assert_eq!(gate.get("required.test", "/").await.status, 403);
    assert_eq!(status("required.test", Some(&alice)).await.unwrap(), 200);
    assert_eq!(status("optional.test", None).await.unwrap(), 200);
    assert_eq!(pod.last_request().header("ssl-client-verify"), None);
    for closed in ["revoking.test", "missing.test"] {
        assert_eq!(status(closed, Some(&alice)).await.unwrap(), 403, "{closed}");
    }
}

#[tokio::test]
async fn backend_protocol_chooses_tls_and_the_version() {
    let authority = Authority::new("ca");
    let trusted = tempfile::tempdir().unwrap();
    write_atomically(&trusted.path().join("ca.crt"), authority.pem());
    let secure = |alpn| Pod::builder().tls(authority.issue(&["app.default"]).server_config(&[alpn], None)).start("a");
    for (protocol, pod, version) in [
        ("GRPC", Pod::start("a"), Version::HTTP_2),
        ("HTTPS", secure("http/1.1"), Version::HTTP_11),
        ("GRPCS", secure("h2"), Version::HTTP_2),
    ] {
        let ingress = annotated("shop", &[("backend-protocol", protocol)]);
        let stage = Stage::Files(Manifests::new([ingress, service("app"), endpoint_slice("app", &[pod.address()])]));
        let gate = stage.launch().env("KEDA_HTTP_TLS_CA_DIRS", trusted.path()).start().await;
        assert_eq!(gate.get("shop.test", "/").await.status, 200, "{protocol}");
        assert_eq!(pod.last_request().version, version, "{protocol}");
    }
}

#[tokio::test]
async fn the_read_and_send_timeouts_end_a_backend_that_has_stopped() {
    let pod = Pod::raw(|mut stream| async move {
        if read_head(&mut stream).await.is_some_and(|head| head.starts_with("GET /body")) {
            stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\na").await.unwrap();
        }
        std::future::pending::<()>().await;
    });
    let ingresses =
        [annotated("read", &[("proxy-read-timeout", "1")]), annotated("send", &[("proxy-send-timeout", "1")])];
    let (gate, _manifests) = start(&pod, ingresses).await;
    let silent_head = async { assert_eq!(gate.get("read.test", "/").await.status, 504) };
    let silent_body = async {
        let mut client = TcpStream::connect(gate.proxy()).await.unwrap();
        client.write_all(b"GET /body HTTP/1.1\r\nhost: read.test\r\n\r\n").await.unwrap();
        assert_has(&read_head(&mut client).await.unwrap(), "200 OK");
        let _ = tokio::io::copy(&mut client, &mut tokio::io::sink()).await;
    };
    let stalled_upload = async {
        let mut client = TcpStream::connect(gate.proxy()).await.unwrap();
        client.write_all(b"PUT / HTTP/1.1\r\nhost: send.test\r\ncontent-length: 1000000000\r\n\r\n").await.unwrap();
        let piece = vec![0; 1 << 16];
        while client.write_all(&piece).await.is_ok() {}
    };
    soon("the timeouts", async { tokio::join!(silent_head, silent_body, stalled_upload) }).await;
    eventually("three 504s", async || {
        gate.metrics().await.count("interceptor_request_count_total", &[("code", "504")]) == 3
    })
    .await;
}
