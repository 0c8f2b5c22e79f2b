//! Ingress mode: scaling, certificates from Secrets, and TLS to backends.

use http::Version;
use serde_json::json;

use crate::outside::{Outside, assert_lacks};
use crate::stage::*;
use crate::support::*;

pub async fn ingress_traffic_is_held_and_counted_by_service(stage: &Stage<'_>) {
    let authority = Authority::new("ca");
    let outside = Outside::trusting(&authority);
    stage.apply(site("blog", &[], &authority.issue(&["blog.test"]))).await;
    let probes = json!({"dontWake": [{"pathPrefix": "/ping", "response": {"statusCode": 200, "body": "asleep"}}]});
    let namesake = route("blog").spec(json!({"rules": [{"hosts": ["namesake.test"]}]}));
    stage.apply([policy_on("Ingress", "blog", probes), namesake]).await;
    let gate = stage.launch().start().await;

    assert_eq!(outside.curl(&gate, "https://blog.test/ping", &[]).await.body, "asleep");
    let pod = Pod::start("awake");
    let (fetched, ()) = tokio::join!(outside.curl(&gate, "https://blog.test/", &[]), async {
        eventually("demand", async || gate.queue().await["default/service:blog"]["Concurrency"] == 1).await;
        stage.apply([endpoint_slice("blog", &[pod.address()])]).await;
    });
    assert_eq!((fetched.status, fetched.body.as_str()), (200, "awake"));
    assert_eq!((counted(&gate, "service:blog").await, counted(&gate, "blog").await), (1, 0));
    eventually("no demand", async || gate.queue().await["default/service:blog"]["Concurrency"] == 0).await;
}

pub async fn secrets_are_served_by_name_and_rotate(stage: &Stage<'_>) {
    let (authority, pod) = (Authority::new("ca"), Pod::start("a"));
    let (first, second, wild) =
        (authority.issue(&["docs.test"]), authority.issue(&["docs.test"]), authority.issue(&["*.wild.test"]));
    let broken = Identity { key_pem: first.key_pem.clone(), ..authority.issue(&["docs.test", "broken.test"]) };
    stage.apply(site("docs", &[&pod], &first)).await;
    stage.apply(site("broken", &[&pod], &broken)).await;
    let one_host = ingress_for("named", "named.wild.test", "/")
        .spec(json!({"tls": [{"hosts": ["*.wild.test"], "secretName": "wild"}]}));
    stage.apply([tls_secret("wild", &wild), ingress_for("wild", "*.wild.test", "/"), one_host]).await;
    let gate = stage.launch().arg("--zap-log-level=5").start().await;

    for (name, identity) in [("docs.test", &first), ("a.wild.test", &wild), ("named.wild.test", &wild)] {
        assert!(serves(&gate, name, &authority, identity).await, "{name}");
    }
    for name in ["broken.test", "unknown.test", "a.b.wild.test"] {
        let error = connect_tls(gate.proxy_tls(), name, authority.client_config(&[], None)).await.unwrap_err();
        assert!(error.to_string().contains("alert"), "{name}: {error}");
    }
    assert_eq!(gate.get("broken.test", "/").await.status, 200);

    stage.apply([tls_secret("docs", &second)]).await;
    eventually("the rotated certificate", async || serves(&gate, "docs.test", &authority, &second).await).await;
    stage.apply([tls_secret("docs", &broken)]).await;
    gate.wait_log(&["docs", "does not belong"]).await;
    let mended = authority.issue(&["broken.test"]);
    stage.apply([tls_secret("broken", &mended)]).await;
    eventually("the mended certificate", async || serves(&gate, "broken.test", &authority, &mended).await).await;
    assert!(serves(&gate, "docs.test", &authority, &second).await, "the last good certificate stays");

    let mut shown = gate.logs().join("\n");
    for page in ["/status", "/status.json", "/metrics", "/healthz?verbose"] {
        shown += fetch(gate.admin(), page).await.text();
    }
    for identity in [&first, &second, &wild] {
        assert_lacks(&shown, identity.key_pem.lines().nth(2).unwrap());
        assert_lacks(&shown, &tls_secret("any", identity)["data"]["tls.key"].as_str().unwrap()[100..160]);
    }
}

pub async fn a_host_gets_its_certificate_from_the_oldest_claim(stage: &Stage<'_>) {
    let (authority, pod) = (Authority::new("ca"), Pod::start("a"));
    let (owner, latecomer) = (authority.issue(&["bank.test"]), authority.issue(&["bank.test", "bare.test"]));
    let bare = ingress("bare").spec(json!({"tls": null}));
    let first = site("bank", &[&pod], &owner).into_iter().chain([bare]);
    stage
        .apply(
            first
                .map(|object| stage.early(object).annotated("wakegate.dev/share-hosts-with", "late"))
                .chain([namespace("late")]),
        )
        .await;
    let rivals = [
        tls_secret("aaa", &latecomer),
        ingress_for("aaa", "bank.test", "/late"),
        tls_secret("zzz", &latecomer),
        ingress_for("zzz", "bare.test", "/late"),
        ca_secret("late-ca", &authority),
        policy_on("Ingress", "aaa", json!({"tls": {"clientCertificates": {"caSecretName": "late-ca"}}})),
    ];
    stage.apply_later(rivals.map(|object| object.in_namespace("late"))).await;
    let gate = stage.launch().start().await;

    assert!(serves(&gate, "bank.test", &authority, &owner).await);
    assert!(!serves(&gate, "bare.test", &authority, &latecomer).await, "a claim without a certificate counts too");
    let mut client =
        Connection::tls(gate.proxy_tls(), "bank.test", authority.client_config(&["h2"], None)).await.unwrap();
    assert_eq!(client.send(Call::get("bank.test", "/")).await.status, 200, "the latecomer cannot demand certificates");
    assert!(matches!(client.send(Call::get("bank.test", "/late")).await.status, 403 | 421));

    stage.delete(&ingress("bare")).await;
    eventually("the claim to pass on", async || serves(&gate, "bare.test", &authority, &latecomer).await).await;
}

pub async fn an_ingress_speaks_to_a_backend_as_its_port_says(stage: &Stage<'_>) {
    let (authority, trusted) = (Authority::new("ca"), tempfile::tempdir().unwrap());
    let outside = Outside::trusting(&authority);
    write_atomically(&trusted.path().join("ca.crt"), authority.pem());
    let secure = Pod::builder().tls(authority.issue(&["secure.default"]).server_config(&["http/1.1"], None)).start("a");
    let cases = [
        ("simple", "http", Pod::start("a"), Version::HTTP_11),
        ("multiplexed", "kubernetes.io/h2c", Pod::start("a"), Version::HTTP_2),
        ("secure", "https", secure, Version::HTTP_11),
    ];
    for (name, protocol, pod, _) in &cases {
        let mut objects = site(name, &[pod], &authority.issue(&[&format!("{name}.test")]));
        objects[0] = service(name).app_protocol(protocol);
        stage.apply(objects).await;
    }
    let gate = stage.launch().env("KEDA_HTTP_TLS_CA_DIRS", trusted.path()).start().await;

    for (name, _, pod, version) in &cases {
        for scheme in ["https", "http"] {
            assert_eq!(
                outside.curl(&gate, &format!("{scheme}://{name}.test/"), &[]).await.status,
                200,
                "{scheme} {name}"
            );
            assert_eq!(pod.last_request().version, *version, "{scheme} {name}");
        }
    }
}

pub async fn a_policy_sets_tls_to_the_backend(stage: &Stage<'_>) {
    let (servers, clients) = (Authority::new("servers"), Authority::new("clients"));
    let pod = Pod::builder().tls(servers.issue(&["vault.internal"]).server_config(&["h2"], Some(&clients))).start("a");
    let to_vault = json!({"target": {"service": "vault"}});
    let backend = json!({"caSecretName": "vault-ca", "serverName": "vault.internal"});
    let with_client = backend.clone().with(json!({"clientSecretName": "vault-client"}));
    stage.apply(workload("vault", &[pod.address()])).await;
    stage
        .apply([
            ca_secret("vault-ca", &servers),
            tls_secret("vault-client", &clients.issue(&["gate"])),
            route_policy("vault").spec(json!({"tls": {"backend": with_client}})),
            route("keyless").spec(to_vault),
            route_policy("keyless").spec(json!({"tls": {"backend": backend}})),
        ])
        .await;
    let gate = stage.launch().env("KEDA_HTTP_TLS_SKIP_VERIFY", "true").start().await;

    assert_eq!(gate.get("vault.test", "/").await.text(), "a");
    assert_eq!(pod.last_request().server_name.as_deref(), Some("vault.internal"));
    assert_eq!(gate.get("keyless.test", "/").await.status, 502, "another route does not borrow the connection");

    stage.apply([ca_secret("vault-ca", &clients)]).await;
    eventually("distrust, in spite of skip-verify", async || gate.get("vault.test", "/").await.status == 502).await;
}
