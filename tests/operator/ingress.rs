//! The status and Events of Ingresses.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use serde_json::{Value, json};

use crate::fixtures::*;
use crate::support::{Cluster, Launch, Object, endpoint_slice, eventually, service, with_cluster};

const POD: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(10, 244, 0, 9)), 80);

pub fn ingress(name: &str, class: &str) -> Value {
    let backend = json!({"service": {"name": name, "port": {"number": 80}}});
    let paths = json!([{"path": "/", "pathType": "Prefix", "backend": backend}]);
    let rules = json!([{"host": format!("{name}.test"), "http": {"paths": paths}}]);
    object("networking.k8s.io/v1", "Ingress", name).spec(json!({"ingressClassName": class, "rules": rules}))
}

pub async fn until_addresses(cluster: &Cluster, ingress: &Value, addresses: &[Value]) {
    let what = format!("the addresses {addresses:?}");
    until(cluster, ingress, &what, |it| list(&it["status"]["loadBalancer"]["ingress"]) == addresses).await;
}

fn launch(cluster: &Cluster) -> Launch {
    operator(cluster).env("WAKEGATE_INGRESS_CLASS", "wakegate").env("WAKEGATE_PUBLISH_SERVICE", "default/proxy")
}

#[test]
fn ingresses_of_our_class_get_our_address_and_events_for_their_faults() {
    with_cluster(async |cluster| {
        cluster.install_crds().await;
        let (ours, theirs, broken) =
            (ingress("ours", "wakegate"), ingress("theirs", "other"), ingress("broken", "wakegate"));
        cluster
            .apply([service("ours"), endpoint_slice("ours", &[POD]), ours.clone(), theirs.clone(), broken.clone()])
            .await;
        let running = launch(cluster).start().await;

        let events =
            eventually("an Event", async || Some(events_of(cluster, &broken).await).filter(|it| !it.is_empty())).await;
        assert!(events[0]["type"] == "Warning" && text(&events[0]["message"]).contains("broken"), "{events:?}");

        let proxy = service("proxy").spec(json!({"type": "LoadBalancer"}));
        cluster.apply([proxy.clone()]).await;
        for address in [json!({"ip": "192.0.2.1"}), json!({"hostname": "lb.test"})] {
            set_status(cluster, &proxy, json!({"loadBalancer": {"ingress": [address]}})).await;
            until_addresses(cluster, &ours, &[address]).await;
        }
        let address = [json!({"hostname": "lb.test"})];
        set_status(cluster, &ours, json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.99"}]}})).await;
        until_addresses(cluster, &ours, &address).await;
        until_addresses(cluster, &broken, &address).await;
        until_idle(&running).await;
        drop(running);

        let restarted = launch(cluster).start().await;
        catch_up(cluster, &restarted, "marker").await;
        assert_eq!(writes(&restarted, "Ingress").await, 0);
        assert_eq!(events_of(cluster, &broken).await, events);

        cluster.apply([ingress("ours", "other")]).await;
        until_addresses(cluster, &ours, &[]).await;
        until_addresses(cluster, &theirs, &[]).await;
        assert!(events_of(cluster, &ours).await.is_empty() && events_of(cluster, &theirs).await.is_empty());

        let protected =
            ingress("ours", "wakegate").annotated("nginx.ingress.kubernetes.io/auth-url", "https://login.test");
        cluster.apply([protected.annotated("nginx.ingress.kubernetes.io/enable-cors", "true")]).await;
        for (reason, named) in [("UnsupportedProtection", "auth-url"), ("AnnotationIgnored", "enable-cors")] {
            assert!(text(&until_event(cluster, &ours, "Warning", reason).await["message"]).contains(named));
        }
        assert_eq!(events_of(cluster, &ours).await.len(), 2);
        cluster.apply([endpoint_slice("ours", &[])]).await;
        until_event(cluster, &ours, "Warning", "NoScaledObject").await;
    });
}
