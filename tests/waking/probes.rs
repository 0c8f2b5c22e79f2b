//! A pod is used as soon as its own probes pass, and only then.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::net::TcpStream;
use tonic_health::ServingStatus;

use crate::rig::{Rig, rare_probe, with_rig};
use crate::support::{
    Authority, Browser, LISTEN, NEVER_READY, Object, Pod, deployment, eventually, respond, route_policy,
    scaled_object_for, soon,
};

/// The test starts the pod's server, and the kubelet never calls the pod ready.
const BY_HAND: &[(&str, &str)] = &[(LISTEN, "never"), (NEVER_READY, "")];

fn get(path: &str) -> Value {
    json!({"httpGet": {"path": path, "port": "http"}})
}

#[test]
fn a_pod_is_used_as_soon_as_its_own_probes_pass() {
    with_rig("", async |rig| {
        tokio::join!(
            Box::pin(every_container_and_threshold_counts(rig)),
            Box::pin(the_initial_delay_is_kept(rig)),
            Box::pin(https_and_grpc_are_probed(rig)),
            Box::pin(redirects_stay_on_the_pod(rig)),
            Box::pin(what_only_the_kubelet_knows_is_left_to_it(rig)),
            Box::pin(a_pod_that_the_kubelet_rejects_is_dropped(rig)),
            Box::pin(the_slices_take_over(rig)),
        );
        Box::pin(the_timeline_shows_every_phase(rig)).await;
    });
}

async fn every_container_and_threshold_counts(rig: &Rig<'_>) {
    let headers = json!([{"name": "Host", "value": "inner.test"}, {"name": "X-Probe", "value": "yes"}]);
    let readiness = get("/ready").with(json!({"successThreshold": 3, "httpGet": {"httpHeaders": headers}}));
    let mut app = deployment("full", rare_probe(readiness).with(json!({"startupProbe": get("/started")})), BY_HAND);
    let helper = json!({"name": "helper", "image": "helper"}).with(rare_probe(json!({"tcpSocket": {"port": 9000}})));
    app["spec"]["template"]["spec"]["containers"].as_array_mut().unwrap().push(helper);
    rig.deploy(app).await;
    let held = rig.request("full");
    let address = rig.kubelet.address_of("full").await;

    let has_started = Arc::new(AtomicBool::new(false));
    let flag = Arc::clone(&has_started);
    let pod = Pod::builder()
        .at(address)
        .serve(move |_| std::future::ready(respond(if flag.load(SeqCst) { 200 } else { 503 }, "full")));
    let count = |target: &str| pod.requests().iter().filter(|seen| seen.target == target).count();
    pod.wait_requests(3).await;
    assert_eq!(count("/ready"), 0, "readiness waits for the startup probe");
    has_started.store(true, SeqCst);
    eventually("readiness probes", async || count("/ready") > 5).await;
    assert_eq!(count("/"), 0, "the helper is not ready");
    let probe = pod.requests().into_iter().find(|seen| seen.target == "/ready").unwrap();
    assert_eq!((&*probe.host, probe.header("x-probe")), ("inner.test", Some("yes")));

    let _helper = Pod::builder().at(SocketAddr::new(address.ip(), 9000)).start("helper");
    assert_eq!(soon("the reply", held).await.unwrap().text(), "full");
    let next = rig.request("full").await.unwrap();
    assert_eq!((next.text(), next.header("x-keda-http-cold-start")), ("full", Some("false")));

    rig.cluster.delete(&rig.kubelet.pods("full").await[0]).await;
    eventually("the terminating pod to be dropped", async || rig.status("full").await["readyPods"] == 0).await;
}

async fn the_initial_delay_is_kept(rig: &Rig<'_>) {
    let probe = get("/ready").with(json!({"initialDelaySeconds": 3, "successThreshold": 4}));
    rig.deploy(deployment("late", rare_probe(probe), BY_HAND)).await;
    let (began, held) = (Instant::now(), rig.request("late"));
    let pod = Pod::builder().at(rig.kubelet.address_of("late").await).start("late");
    pod.wait_requests(1).await;
    assert!(began.elapsed() >= Duration::from_secs(3));
    assert_eq!(soon("the reply", held).await.unwrap().text(), "late");
    let targets: Vec<_> = pod.requests().into_iter().map(|seen| seen.target).collect();
    assert_eq!(targets, ["/ready", "/ready", "/ready", "/ready", "/"]);
}

async fn https_and_grpc_are_probed(rig: &Rig<'_>) {
    let https = json!({"httpGet": {"path": "/started", "port": 8443, "scheme": "HTTPS"}});
    let probes = rare_probe(json!({"grpc": {"port": 9000, "service": "shop"}})).with(json!({"startupProbe": https}));
    rig.deploy(deployment("secure", probes, &[(NEVER_READY, "")])).await;
    let held = rig.request("secure");
    let ip = rig.kubelet.address_of("secure").await.ip();
    let certificate = Authority::new("unknown").issue(&["other.test"]).server_config(&["http/1.1"], None);
    let _https = Pod::builder().at((ip, 8443).into()).tls(certificate).start("https");
    let (health, service) = tonic_health::server::health_reporter();
    health.set_service_status("shop", ServingStatus::NotServing).await;
    tokio::spawn(tonic::transport::Server::builder().add_service(service).serve((ip, 9000).into()));

    assert!(rig.until_stalled("secure", "ProbeFailed").await.contains("answered NOT_SERVING"));
    health.set_service_status("shop", ServingStatus::Serving).await;
    assert_eq!(soon("the reply", held).await.unwrap().text(), "secure");
}

async fn redirects_stay_on_the_pod(rig: &Rig<'_>) {
    rig.deploy(deployment("moved", rare_probe(get("/a/ready")), BY_HAND)).await;
    let (held, elsewhere) = (rig.request("moved"), Pod::start("elsewhere"));
    let away = format!("http://{}/", elsewhere.address());
    let pod = Pod::builder().at(rig.kubelet.address_of("moved").await).serve(move |request| {
        let location = match request.uri().path() {
            "/a/ready" => "next",
            "/a/next" => &away,
            _ => return std::future::ready(respond(200, "moved")),
        };
        let mut response = respond(302, "");
        response.headers_mut().insert("location", location.parse().unwrap());
        std::future::ready(response)
    });
    assert_eq!(soon("the reply", held).await.unwrap().text(), "moved");
    assert_eq!(pod.requests().into_iter().map(|seen| seen.target).collect::<Vec<_>>(), ["/a/ready", "/a/next", "/"]);
    assert_eq!(elsewhere.connections(), 0);
}

async fn what_only_the_kubelet_knows_is_left_to_it(rig: &Rig<'_>) {
    let elsewhere = Pod::start("elsewhere");
    let (host, port) = (elsewhere.address().ip(), elsewhere.address().port());
    let app = |name, probe: Value| {
        deployment(name, json!({"readinessProbe": probe.with(json!({"periodSeconds": 1}))}), BY_HAND)
    };
    let gates = json!({"template": {"spec": {"readinessGates": [{"conditionType": "example.test/gate"}]}}});
    rig.deploy(app("exec", json!({"exec": {"command": ["true"]}}))).await;
    rig.deploy(app("hosted", json!({"tcpSocket": {"host": host, "port": port}}))).await;
    rig.deploy(app("gated", get("/ready")).spec(gates)).await;
    let policy = route_policy("off").spec(json!({"wake": {"probePods": false}}));
    rig.deploy_with(app("off", get("/ready")), [scaled_object_for("off"), policy]).await;

    let waits = ["exec", "hosted", "gated", "off"].map(async |name| {
        let held = rig.request(name);
        let pod = Pod::builder().at(rig.kubelet.address_of(name).await).start(name);
        rig.until_stalled(name, "NotReady").await;
        assert_eq!(pod.connections(), 0, "{name}");
        let status = rig.cluster.path_of(&rig.kubelet.pods(name).await[0]).await + "/status";
        let ready = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
        rig.cluster.request("PATCH", &status, Some(("application/strategic-merge-patch+json", &ready))).await;
        assert_eq!(soon("the reply", held).await.unwrap().text(), name);
    });
    futures_util::future::join_all(waits).await;
    assert_eq!(elsewhere.connections(), 0);
}

async fn a_pod_that_the_kubelet_rejects_is_dropped(rig: &Rig<'_>) {
    let probe = json!({"readinessProbe": get("/ready").with(json!({"periodSeconds": 1}))});
    rig.deploy(deployment("doubted", probe, &[(NEVER_READY, "")])).await;
    assert_eq!(soon("the reply", rig.request("doubted")).await.unwrap().text(), "doubted");
    eventually("the pod to be dropped", async || rig.status("doubted").await["readyPods"] == 0).await;
    let held = rig.request("doubted");
    rig.until_stalled("doubted", "NotReady").await;
    assert!(!held.is_finished(), "the next wake must not trust the pod again");
}

async fn the_slices_take_over(rig: &Rig<'_>) {
    let probe = json!({"readinessProbe": get("/ready").with(json!({"periodSeconds": 2}))});
    let app = deployment("plain", probe, &[(LISTEN, "200")]);
    rig.deploy(app.clone()).await;
    assert_eq!(soon("the reply", rig.request("plain")).await.unwrap().text(), "plain");
    eventually("a ready pod", async || rig.cluster.get(&app).await.unwrap()["status"]["readyReplicas"] == 1).await;
    assert_eq!(rig.status("plain").await["readyPods"], 1);
    rig.cluster.patch(&app, &json!({"spec": {"replicas": 0}})).await;
    eventually("sleep", async || rig.status("plain").await["readyPods"] == 0).await;
    assert_eq!(soon("the second wake", rig.request("plain")).await.unwrap().text(), "plain");
}

async fn the_timeline_shows_every_phase(rig: &Rig<'_>) {
    let phases = ["scaled", "scheduled", "started", "listening", "ready", "first_reply"];
    let (timeline, metrics) = (&rig.status("late").await["wakes"][0]["timeline"], rig.gate().metrics().await);
    assert_eq!(timeline.as_array().unwrap().iter().map(|step| &step["phase"]).collect::<Vec<_>>(), phases);
    for phase in phases {
        assert!(metrics.count("wakegate_wake_phase_seconds_count", &[("phase", phase)]) > 0, "{phase}");
    }
    // The browser reaches only loopback, so this stands in for `kubectl port-forward`.
    let admin = rig.gate().admin();
    let forward = Pod::builder().at(([127, 0, 0, 1], 0).into()).raw(move |mut browser| async move {
        let _ = tokio::io::copy_bidirectional(&mut browser, &mut TcpStream::connect(admin).await.unwrap()).await;
    });
    let mut browser = Browser::launch().await;
    browser.open(&format!("http://{}/status#q=default/late", forward.address())).await;
    browser.wait_for("document.querySelector('.route') && (document.querySelector('.route').click() ?? true)").await;
    browser.wait_for("document.querySelector('.timeline').innerText.includes('first reply +')").await;
    browser.wait_for("document.querySelectorAll('.timeline .bar span').length === 6").await;
}
