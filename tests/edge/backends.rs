//! In a cluster, a route reaches its own backends and nobody else's.

use std::net::{Ipv4Addr, SocketAddr};

use serde_json::{Value, json};

use crate::support::*;
use crate::tls_files::with_tls;

/// A Service with a selector, and the slice that Kubernetes' controller would write for it.
fn selected(name: &str, pod: SocketAddr) -> [Value; 2] {
    let labels = json!({"endpointslice.kubernetes.io/managed-by": "endpointslice-controller.k8s.io"});
    [
        service(name).spec(json!({"selector": {"app": name}})),
        endpoint_slice(name, &[pod]).with(json!({"metadata": {"labels": labels}})),
    ]
}

/// A route to `host`, by way of an ExternalName.
fn outward(name: &str, host: &str, port: u16) -> [Value; 2] {
    [external_name(name, host), route(name).spec(json!({"target": {"port": port}}))]
}

fn in_b(objects: impl IntoIterator<Item = Value>) -> impl Iterator<Item = Value> {
    objects.into_iter().map(|object| object.in_namespace("b"))
}

async fn settles_on(gate: &Wakegate, name: &str, status: u16) -> Reply {
    let reply = async || Some(gate.get(&format!("{name}.test"), "/").await).filter(|reply| reply.status == status);
    eventually(&format!("{name} to answer {status}"), reply).await
}

#[test]
fn a_route_cannot_reach_this_machine_or_a_name_outside_the_cluster() {
    with_cluster(async |cluster| {
        cluster.install_crds().await;
        let (own, other) = (pod_address().ip(), pod_address().ip());
        let start = |ip: std::net::IpAddr| {
            let launch = Wakegate::interceptor().kubeconfig(cluster.kubeconfig());
            launch.env("WAKEGATE_BIND_ADDRESS", ip.to_string()).start()
        };
        let (gate, replica) = (start(own).await, start(other).await);
        let local = Pod::builder().at((Ipv4Addr::LOCALHOST, 8000).into()).start("local");
        cluster.apply(outward("local", "localhost", 8000)).await;
        cluster.apply(workload("admin", &[gate.admin()])).await;
        cluster.apply(workload("metrics", &[gate.address("metrics")])).await;
        cluster.apply(workload("replica", &[replica.admin()])).await;
        assert!(settles_on(&gate, "local", 502).await.text().contains("loopback"));
        for name in ["admin", "metrics"] {
            assert!(settles_on(&gate, name, 502).await.text().contains("own ports"));
        }
        assert!(settles_on(&gate, "replica", 403).await.text().contains("backend of a route"));
        assert_eq!(local.connections(), 0);

        let outside = Pod::start("outside");
        add_host("outside.default", outside.address().ip());
        let fallback = json!({"service": {"name": "outside", "port": outside.address().port()}});
        let spec = json!({"coldStart": {"fallback": fallback}, "timeouts": {"readiness": "10ms"}});
        cluster.apply([service("sleepy"), route("sleepy").spec(spec)]).await;
        assert!(settles_on(&gate, "sleepy", 503).await.text().contains("fallback"));
        assert_eq!(outside.connections(), 0);
    });
}

#[test]
fn another_namespace_cannot_reach_a_guarded_service_or_cut_it_off() {
    with_cluster(async |cluster| {
        cluster.install_crds().await;
        let gate = Wakegate::interceptor().kubeconfig(cluster.kubeconfig()).env("WAKEGATE_WORKERS", "1").start().await;
        let (pod, open) = (Pod::start("vault"), Pod::start("open"));
        add_host("vault.default.svc", pod.address().ip());
        cluster.apply([namespace("b"), route("vault"), route("open")]).await;
        cluster.apply([selected("vault", pod.address()), selected("open", open.address())].concat()).await;
        cluster.apply(in_b(outward("by-name", "vault.default.svc", pod.address().port()))).await;
        cluster.apply(in_b(workload("by-slice", &[pod.address()]))).await;
        // These leave connections in the pool, which must not outlast the guard.
        for name in ["by-name", "by-slice"] {
            settles_on(&gate, name, 200).await;
        }

        let everyone = json!({"allowCIDRs": ["0.0.0.0/0"]});
        cluster.apply([route_policy("vault").spec(everyone.clone())]).await;
        cluster.apply(in_b([route_policy("by-slice").spec(everyone.clone())])).await;
        for name in ["by-name", "by-slice"] {
            assert!(settles_on(&gate, name, 502).await.text().contains("another namespace"));
        }
        assert_eq!(gate.get("vault.test", "/").await.text(), "vault");

        // The cluster IP of any Service in front of the same pods is guarded too.
        cluster.apply(selected("side-door", pod.address())).await;
        let cluster_ip = cluster.get(&service("side-door")).await.unwrap()["spec"]["clusterIP"].clone();
        add_host("side-door.default.svc", cluster_ip.as_str().unwrap().parse().unwrap());
        cluster.apply(in_b(outward("by-side", "side-door.default.svc", 80))).await;
        cluster.apply(in_b(workload("marker", &[open.address()]))).await;
        settles_on(&gate, "marker", 200).await;
        assert!(settles_on(&gate, "by-side", 502).await.text().contains("another namespace"));

        // Guarding an address that is another's pod takes it from nobody.
        cluster.apply(in_b([route_policy("marker").spec(json!({"allowCIDRs": ["192.0.2.0/24"]}))])).await;
        cluster.apply(workload("copy", &[open.address()])).await;
        settles_on(&gate, "marker", 403).await;
        assert_eq!(settles_on(&gate, "copy", 200).await.text(), "open");
    });
}

#[test]
fn the_interceptors_certificates_are_offered_only_to_a_services_own_pods() {
    with_cluster(async |cluster| {
        cluster.install_crds().await;
        let (authority, folder) = (Authority::new("all"), tempfile::tempdir().unwrap());
        authority.issue(&["gate.test"]).write(folder.path(), "tls");
        let pod = Pod::builder().tls(authority.issue(&["any"]).server_config(&[], Some(&authority))).start("a");
        cluster.apply([route("own")].into_iter().chain(selected("own", pod.address()))).await;
        cluster.apply(workload("written", &[pod.address()])).await;
        let launch = with_tls(&Manifests::new([]), folder.path()).without_env("WAKEGATE_MANIFESTS");
        let gate = launch.kubeconfig(cluster.kubeconfig()).env("KEDA_HTTP_TLS_SKIP_VERIFY", "true").start().await;
        for (host, status) in [("own.test", 200), ("written.test", 502)] {
            let client = Connection::tls(gate.proxy_tls(), "gate.test", authority.client_config(&["h2"], None)).await;
            assert_eq!(client.unwrap().send(Call::get(host, "/")).await.status, status, "{host}");
        }
    });
}

#[test]
fn the_status_page_answers_only_on_loopback_unless_it_is_opened() {
    isolated(async {
        let manifests = Manifests::new(workload("shop", &[]));
        for (is_public, expected) in [("false", 403), ("true", 200)] {
            let launch = Wakegate::interceptor().manifests(&manifests).env("WAKEGATE_BIND_ADDRESS", "0.0.0.0");
            let gate = launch.env("WAKEGATE_PUBLIC_STATUS_PAGE", is_public).start().await;
            let from_afar = SocketAddr::new(pod_address().ip(), gate.admin().port());
            for path in ["/", "/status", "/status.json"] {
                assert_eq!(fetch(gate.admin(), path).await.status, 200, "{path}");
                assert_eq!(fetch(from_afar, path).await.status, expected, "{path}");
            }
            for path in ["/queue", "/readyz", "/livez", "/metrics"] {
                assert_eq!(fetch(from_afar, path).await.status, 200, "{path}");
            }
        }
    });
}

#[test]
fn an_address_stands_while_dns_is_away_and_goes_when_its_name_does() {
    isolated(async {
        let pod = Pod::raw(async |mut stream| {
            read_head(&mut stream).await;
            let _ =
                tokio::io::AsyncWriteExt::write_all(&mut stream, b"HTTP/1.1 204 OK\r\nConnection: close\r\n\r\n").await;
        });
        let dns = NameServer::start(pod.address().ip()).await;
        let [service, route] = outward("shop", "shop.example.", pod.address().port());
        let manifests = Manifests::new([service, route.spec(json!({"timeouts": {"request": "1s"}}))]);
        let gate = Wakegate::interceptor().manifests(&manifests).start().await;
        settles_on(&gate, "shop", 204).await;

        dns.answer_with(NameServer::SERVER_FAILURE);
        let before = dns.queries();
        eventually("a query that fails", async || {
            assert_eq!(gate.get("shop.test", "/").await.status, 204);
            dns.queries() > before
        })
        .await;
        assert_eq!(gate.get("shop.test", "/").await.status, 204);

        dns.answer_with(NameServer::NO_SUCH_NAME);
        settles_on(&gate, "shop", 504).await;
    });
}
