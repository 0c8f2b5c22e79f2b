//! Access rules, and the ways round them that must not exist.

use serde_json::json;

use crate::outside::{Outside, assert_has, assert_lacks};
use crate::stage::*;
use crate::support::*;

const IDENTITY: &str = "x-wakegate-client-identity";

pub async fn a_required_certificate_cannot_be_avoided(stage: &Stage<'_>) {
    let (servers, staff, pod) = (Authority::new("servers"), Authority::new("staff"), Pod::start("a"));
    let outside = Outside::trusting(&servers);
    let shared = servers.issue(&["admin.test", "lobby.test"]);
    let tls = json!({"clientCertificates": {"mode": "Require", "caSecretName": "staff"}});
    stage.apply(site("admin", &[&pod], &shared).into_iter().chain(site("lobby", &[&pod], &shared))).await;
    stage.apply([ca_secret("staff", &staff), policy_on("Ingress", "admin", json!({"tls": tls}))]).await;
    let gate = stage.launch().start().await;
    let (alice, mallory) =
        (outside.bundle("alice", &staff.issue(&["alice"])), outside.bundle("mallory", &servers.issue(&["alice"])));

    let attempts: [(&str, &[&str], u16); 7] = [
        ("https://admin.test/", &[], 0),
        ("https://admin.test/", &["--tls-max", "1.2"], 0),
        ("https://admin.test/", &["--cert", &mallory], 0),
        ("https://lobby.test/", &["--header", "Host: admin.test"], 421),
        ("https://lobby.test/", &["--header", "Host: ADMIN.test.:443", "--http1.1", "--cert", &alice], 421),
        ("https://lobby.test/", &["--request-target", "https://admin.test/", "--http1.1"], 421),
        ("http://admin.test/", &["--header", "X-Forwarded-Proto: https"], 403),
    ];
    for (url, options, expected) in attempts {
        assert_eq!(outside.curl(&gate, url, options).await.status, expected, "{url} {options:?}");
    }
    let mut reused =
        Connection::tls(gate.proxy_tls(), "lobby.test", servers.client_config(&["h2"], None)).await.unwrap();
    assert_eq!(reused.send(Call::get("lobby.test", "/")).await.status, 200);
    assert_eq!(reused.send(Call::get("admin.test", "/")).await.status, 421);
    for version in ["-tls1_2", "-tls1_3"] {
        let session = outside.file(version);
        let attempt = async |name, option| {
            outside.s_client(gate.proxy_tls(), "admin.test", &[version, "-servername", name, option, &session]).await
        };
        assert_has(&attempt("lobby.test", "-sess_out").await, "HTTP/1.1 421");
        let resumed = attempt("lobby.test", "-sess_in").await;
        assert_has(&resumed, "Reused, ");
        assert_has(&resumed, "HTTP/1.1 421");
        assert_lacks(&attempt("admin.test", "-sess_in").await, "HTTP/1.1");
    }
    assert_eq!((counted(&gate, "service:admin").await, pod.requests().len()), (0, 1), "a refusal wakes nothing");

    let options = [
        "--cert",
        &alice,
        "--header",
        &format!("{IDENTITY}: root"),
        "--header",
        &format!("Connection: {IDENTITY}"),
        "--http1.1",
    ];
    assert_eq!(outside.curl(&gate, "https://admin.test/", &options).await.status, 200);
    let seen = pod.last_request();
    assert_eq!(seen.headers.get_all(IDENTITY).iter().count(), 1);
    assert_has(seen.header(IDENTITY).unwrap(), ";Subject=\"CN=alice\";DNS=alice");
}

pub async fn an_optional_certificate_is_passed_on_and_cannot_be_forged(stage: &Stage<'_>) {
    let (authority, pod) = (Authority::new("ca"), Pod::start("a"));
    let outside = Outside::trusting(&authority);
    let tls = json!({"secretName": "club", "clientCertificates": {"mode": "Optional", "caSecretName": "members"}});
    let cache = json!({"rules": [{"pathPrefix": "/cached", "ttl": "1h"}]});
    stage.apply(workload("street", &[pod.address()])).await;
    stage.apply([service("club"), endpoint_slice("club", &[pod.address()]), http_scaled_object("club")]).await;
    stage.apply([tls_secret("club", &authority.issue(&["club.test"])), ca_secret("members", &authority)]).await;
    stage.apply([policy_on("HTTPScaledObject", "club", json!({"tls": tls, "cache": cache}))]).await;
    let gate = stage.launch().start().await;
    let bob = outside.bundle("bob", &authority.issue(&["bob"]));

    let forged = ["--header", "X-Wakegate-Client-Identity: root", "--header", "X_Wakegate_Client_Identity: root"];
    for url in ["https://club.test/", "http://club.test/", "http://street.test/"] {
        assert_eq!(outside.curl(&gate, url, &forged).await.status, 200, "{url}");
        assert_lacks(&format!("{:?}", pod.last_request().headers), "root");
    }
    outside.curl(&gate, "https://club.test/", &["--cert", &bob]).await;
    assert_has(pod.last_request().header(IDENTITY).unwrap(), "CN=bob");
    outside.curl(&gate, "https://club.test/", &["--cert", &bob, "--header", "Host: street.test"]).await;
    assert_eq!((pod.last_request().host.as_str(), pod.last_request().header(IDENTITY)), ("street.test", None));

    let with_certificate = ["--cert", &bob];
    for (options, fetches) in
        [(&with_certificate[..], 1), (&with_certificate, 1), (&[], 1), (&[], 0), (&with_certificate, 1)]
    {
        let before = pod.requests().len();
        outside.curl(&gate, "https://club.test/cached", options).await;
        assert_eq!(pod.requests().len() - before, fetches, "ttl with {options:?}");
    }
}

pub async fn a_new_ca_ends_old_sessions_and_connections(stage: &Stage<'_>) {
    let (servers, old, new, pod) =
        (Authority::new("servers"), Authority::new("old"), Authority::new("new"), Pod::start("a"));
    let outside = Outside::trusting(&servers);
    stage.apply(site("safe", &[&pod], &servers.issue(&["safe.test"]))).await;
    let gate = stage.launch().start().await;
    let connect = async |config| Connection::tls(gate.proxy_tls(), "safe.test", config).await;
    let status = async |connection: &mut Connection| {
        connection.try_send(Call::get("safe.test", "/")).await.map_or(0, |reply| reply.status)
    };
    let session = outside.file("session");
    let openssl = async |option| {
        outside.s_client(gate.proxy_tls(), "safe.test", &["-servername", "safe.test", option, &session]).await
    };
    assert_has(&openssl("-sess_out").await, "HTTP/1.1 200");
    let mut anonymous = connect(servers.client_config(&["h2"], None)).await.unwrap();

    let tls = json!({"clientCertificates": {"caSecretName": "safe-ca"}});
    stage.apply([ca_secret("safe-ca", &old), policy_on("Ingress", "safe", json!({"tls": tls}))]).await;
    eventually("the policy on an open connection", async || status(&mut anonymous).await == 421).await;
    assert_lacks(&openssl("-sess_in").await, "HTTP/1.1");

    // One configuration for both connections, so that the second would resume if it could.
    let member = servers.client_config(&["h2"], Some(&old.issue(&["carol"])));
    let mut open = connect(member.clone()).await.unwrap();
    assert_eq!(status(&mut open).await, 200);
    stage.apply([ca_secret("safe-ca", &new)]).await;
    eventually("the new CA on an open connection", async || status(&mut open).await == 421).await;
    if let Ok(mut again) = connect(member).await {
        assert_eq!(status(&mut again).await, 0);
    }
    let mut renewed = connect(servers.client_config(&["h2"], Some(&new.issue(&["carol"])))).await.unwrap();
    assert_eq!(status(&mut renewed).await, 200);
}

pub async fn version_http2_and_redirect_follow_the_host(stage: &Stage<'_>) {
    let (authority, pod) = (Authority::new("ca"), Pod::start("a"));
    let outside = Outside::trusting(&authority);
    stage.apply([tls_secret("trio", &authority.issue(&["modern.test", "classic.test", "moved.test"]))]).await;
    for (name, tls) in [
        ("modern", json!({"minVersion": "1.3"})),
        ("classic", json!({"http2": false})),
        ("moved", json!({"redirect": true})),
    ] {
        let policy = route_policy(name).spec(json!({"tls": tls.with(json!({"secretName": "trio"}))}));
        stage.apply(workload(name, &[pod.address()]).into_iter().chain([policy])).await;
    }
    let gate = stage.launch().env("WAKEGATE_TRUSTED_PROXIES", "127.0.0.9/32").start().await;

    let forwarded = "X-Forwarded-Proto: https";
    let cases: [(&str, &[&str], u16, &str); 10] = [
        ("https://modern.test/", &[], 200, "2"),
        ("https://modern.test/", &["--tls-max", "1.2"], 0, "0"),
        ("https://moved.test/", &["--tls-max", "1.2", "--header", "Host: modern.test"], 421, "2"),
        ("http://modern.test/", &[], 403, "1.1"),
        ("https://classic.test/", &["--http2"], 200, "1.1"),
        ("https://moved.test/", &["--http2", "--header", "Host: classic.test"], 421, "2"),
        ("http://classic.test/", &[], 200, "1.1"),
        ("https://moved.test/", &["--tls-max", "1.2"], 200, "2"),
        ("http://moved.test/", &["--header", forwarded], 308, "1.1"),
        ("http://moved.test/", &["--header", forwarded, "--interface", "127.0.0.9"], 200, "1.1"),
    ];
    for (url, options, status, version) in cases {
        let fetched = outside.curl(&gate, url, options).await;
        assert_eq!((fetched.status, fetched.version.as_str()), (status, version), "{url} {options:?}");
    }
    let moved = outside.curl(&gate, "http://moved.test:8080/a%20b?c=d", &["--data", "x"]).await;
    assert_eq!((moved.status, moved.location.as_str()), (308, "https://moved.test/a%20b?c=d"));
    assert_eq!((counted(&gate, "modern").await, counted(&gate, "moved").await), (1, 2));
}

pub async fn addresses_are_checked_before_anything_answers(stage: &Stage<'_>) {
    let (authority, pod) = (Authority::new("ca"), Pod::start("a"));
    let outside = Outside::trusting(&authority);
    let fixed =
        json!([{"rules": [{"paths": [{"value": "/static"}]}], "response": {"body": "a"}, "responseMode": "Always"}]);
    let policy = json!({
        "allowCIDRs": ["127.0.0.2", "192.0.2.0/24"],
        "tls": {"secretName": "office"},
        "cache": {"rules": [{"pathPrefix": "/cached", "ttl": "1h"}]},
    });
    stage
        .apply([
            service("office"),
            endpoint_slice("office", &[pod.address()]),
            route("office").spec(json!({"staticRoutes": fixed})),
        ])
        .await;
    stage.apply([tls_secret("office", &authority.issue(&["office.test"])), route_policy("office").spec(policy)]).await;
    let gate = stage.launch().env("WAKEGATE_TRUSTED_PROXIES", "127.0.0.9/32").start().await;

    for url in ["http://office.test/cached", "https://office.test/cached", "http://office.test/static"] {
        for (source, forwarded_for, expected) in [
            ("127.0.0.2", "", 200),
            ("127.0.0.3", "", 403),
            ("127.0.0.3", "192.0.2.1", 403),
            ("127.0.0.9", "198.51.100.1, 192.0.2.1", 200),
            ("127.0.0.9", "192.0.2.1, 198.51.100.1", 403),
            ("127.0.0.9", "192.0.2.1, junk", 403),
        ] {
            let options = ["--interface", source, "--header", &format!("X-Forwarded-For: {forwarded_for}")];
            assert_eq!(outside.curl(&gate, url, &options).await.status, expected, "{url} {options:?}");
        }
    }
    assert_eq!(counted(&gate, "office").await, 2, "one miss for each listener");
}

pub async fn access_rules_fail_closed(stage: &Stage<'_>) {
    let pod = Pod::start("a");
    let everyone = json!({"allowCIDRs": ["0.0.0.0/0"]});
    let policies = [
        ("bad-range", json!({"allowCIDRs": ["0.0.0.0/0", "10.0.0.0/33"]})),
        ("no-ca", json!({"tls": {"clientCertificates": {"mode": "Optional", "caSecretName": "absent"}}})),
        ("bad-elsewhere", everyone.clone().with(json!({"dontWake": [{"userAgent": "("}]}))),
        ("outranked", everyone.clone()),
        ("edited", everyone.clone()),
    ];
    for (name, spec) in &policies {
        let policy = stage.early(route_policy(name).spec(spec.clone()));
        stage.apply(workload(name, &[pod.address()]).into_iter().chain([policy])).await;
    }
    let younger = route_policy("outranked").spec(everyone.clone()).with(json!({"metadata": {"name": "a-younger"}}));
    stage.apply_later([younger.clone()]).await;
    let gate = stage.launch().start().await;
    let status = async |name: &str| gate.get(&format!("{name}.test"), "/").await.status;

    for (name, _) in &policies[..4] {
        assert_eq!((status(name).await, counted(&gate, name).await), (403, 0), "{name}");
    }
    assert_eq!(status("edited").await, 200);

    stage.apply([route_policy("edited").spec(policies[0].1.clone()), route_policy("bad-range").spec(everyone)]).await;
    stage.delete(&younger).await;
    for (name, expected) in [("edited", 403), ("bad-range", 200), ("outranked", 200)] {
        eventually(name, async || status(name).await == expected).await;
    }
}

pub async fn a_wildcard_policy_leaves_other_tenants_alone(stage: &Stage<'_>) {
    let (authority, pod) = (Authority::new("ca"), Pod::start("a"));
    let outside = Outside::trusting(&authority);
    let folder = tempfile::tempdir().unwrap();
    let (certificate, key) = authority.issue(&["*.corp.test"]).write(folder.path(), "tls");
    let on = |name: &str, host: &str| {
        [service(name), endpoint_slice(name, &[pod.address()]), route(name).spec(json!({"rules": [{"hosts": [host]}]}))]
    };
    let tls = json!({"minVersion": "1.3", "clientCertificates": {"caSecretName": "corp"}});
    stage
        .apply(
            on("corp", "*.corp.test")
                .into_iter()
                .chain([ca_secret("corp", &authority), route_policy("corp").spec(json!({"tls": tls}))]),
        )
        .await;
    let tenants_pod = Pod::start("tenant");
    stage
        .apply(
            [namespace("tenant")]
                .into_iter()
                .chain(on("open", "open.corp.test").map(|object| object.in_namespace("tenant")))
                .chain([endpoint_slice("open", &[tenants_pod.address()]).in_namespace("tenant")]),
        )
        .await;
    let gate = stage
        .launch()
        .env("KEDA_HTTP_PROXY_TLS_CERT_PATH", certificate)
        .env("KEDA_HTTP_PROXY_TLS_KEY_PATH", key)
        .start()
        .await;

    let dave = outside.bundle("dave", &authority.issue(&["dave"]));
    assert_eq!(outside.curl(&gate, "https://open.corp.test/", &["--tls-max", "1.2"]).await.status, 200);
    assert_eq!(outside.curl(&gate, "https://any.corp.test/", &[]).await.status, 0);
    assert_eq!(outside.curl(&gate, "https://any.corp.test/", &["--cert", &dave]).await.status, 200);
    let nameless = outside.s_client(gate.proxy_tls(), "any.corp.test", &["-noservername"]).await;
    assert_has(&nameless, "HTTP/1.1 421");
}

#[tokio::test]
async fn an_identity_cannot_come_in_as_a_trailer() {
    let pod = Pod::start("a");
    let manifests = Manifests::new([
        service("shop").app_protocol("kubernetes.io/h2c"),
        endpoint_slice("shop", &[pod.address()]),
        route("shop"),
    ]);
    let gate = Wakegate::interceptor().manifests(&manifests).start().await;
    let (sender, body) = body_channel();
    let trailers = [IDENTITY, "x-checksum"].map(|name| (name.parse().unwrap(), "1".parse().unwrap()));
    tokio::spawn(sender.finish(trailers.into_iter().collect()));
    let echo = Connection::h2c(gate.proxy()).await.send(Call::new("POST", "shop.test", "/echo").body(body)).await;
    assert_eq!(echo.trailers.keys().collect::<Vec<_>>(), ["x-checksum"]);
}
