//! An API server that goes away, falls silent or forgets its history.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::fixtures::{answering, wait_status, wait_text};
use crate::support::{Wakegate, eventually, eventually_within, fetch, with_cluster};

/// A TCP relay to the API server that can fail as a network does.
struct Relay {
    address: SocketAddr,
    fault: watch::Sender<Fault>,
}

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    None,
    /// Connections close, and so do new ones.
    Cut,
    /// Open connections stay open and carry nothing. New ones work.
    Silence,
}

impl Relay {
    async fn to(server: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let relay = Self { address: listener.local_addr().unwrap(), fault: watch::Sender::new(Fault::None) };
        let faults = relay.fault.clone();
        tokio::spawn(async move {
            while let Ok((mut client, _)) = listener.accept().await {
                let mut fault = faults.subscribe();
                if *fault.borrow() == Fault::Cut {
                    continue;
                }
                tokio::spawn(async move {
                    let Ok(mut server) = TcpStream::connect(server).await else { return };
                    tokio::select! {
                        _ = tokio::io::copy_bidirectional(&mut client, &mut server) => return,
                        _ = fault.changed() => {}
                    }
                    if *fault.borrow() == Fault::Silence {
                        std::future::pending::<()>().await;
                    }
                });
            }
        });
        relay
    }
}

async fn staleness(gate: &Wakegate) -> f64 {
    gate.metrics().await.value("wakegate_source_stale_seconds", &[("watch", "interceptorroutes")]).unwrap()
}

#[test]
fn the_last_table_serves_while_the_api_server_is_away_and_a_relist_catches_up() {
    with_cluster(async |cluster| {
        cluster.install_crds().await;
        cluster.apply([answering("kept"), answering("ghost")]).await;
        let relay = Relay::to(cluster.address()).await;
        let gate = Wakegate::interceptor().kubeconfig(cluster.kubeconfig_via(relay.address)).start().await;
        assert!(staleness(&gate).await <= 0.0);

        relay.fault.send_replace(Fault::Cut);
        eventually("the staleness to grow", async || staleness(&gate).await > 0.2).await;
        let health = fetch(gate.admin(), "/healthz?verbose").await;
        assert!(health.status == 200 && health.text().contains("stale for"), "{}", health.text());
        assert_eq!(fetch(gate.admin(), "/readyz").await.status, 200);

        // After a restart the server has no history of these, so the old watch gets 410.
        cluster.delete(&answering("ghost")).await;
        cluster.apply([answering("new")]).await;
        cluster.restart_api_server().await;
        assert_eq!(cluster.list("http.keda.sh/v1beta1", "InterceptorRoute").await.len(), 2);
        assert_eq!(gate.get("ghost.test", "/").await.text(), "ghost");

        relay.fault.send_replace(Fault::None);
        eventually("the relist", async || {
            assert_eq!(gate.get("kept.test", "/").await.text(), "kept");
            gate.get("new.test", "/").await.status == 200
        })
        .await;
        assert_eq!(gate.get("ghost.test", "/").await.status, 404);
        assert!(gate.metrics().await.count("wakegate_source_relists_total", &[("watch", "interceptorroutes")]) >= 1);
        assert!(staleness(&gate).await <= 0.0);
        cluster.delete(&answering("new")).await;
        wait_status(&gate, "new.test", 404).await;
    });
}

#[test]
fn a_silent_watch_is_replaced_within_thirty_seconds() {
    with_cluster(async |cluster| {
        cluster.install_crds().await;
        let relay = Relay::to(cluster.address()).await;
        let gate = Wakegate::interceptor().kubeconfig(cluster.kubeconfig_via(relay.address)).start().await;
        cluster.apply([answering("before")]).await;
        wait_text(&gate, "before.test", "before").await;

        let silenced = Instant::now();
        relay.fault.send_replace(Fault::Silence);
        cluster.apply([answering("after")]).await;
        let left = Duration::from_secs(30).saturating_sub(silenced.elapsed());
        eventually_within(left, "a new watch", async || gate.get("after.test", "/").await.status == 200).await;
        gate.wait_log(&["interceptorroutes", "was silent for"]).await;
    });
}
