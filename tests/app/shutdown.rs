//! SIGTERM: unready, still serving, draining, gone.

use tokio::net::TcpStream;

use crate::support::{Call, Manifests, Pod, Wakegate, endpoint_slice, eventually, fetch, workload};

#[tokio::test]
async fn it_turns_unready_keeps_serving_then_drains_with_counts_readable() {
    let pod = Pod::start("a");
    let manifests = Manifests::new([workload("shop", &[pod.address()]), workload("cold", &[])].concat());
    let launch = Wakegate::interceptor().manifests(&manifests).env("KEDA_HTTP_DRAIN_TIMEOUT", "0s");
    let gate = launch.env("KEDA_HTTP_SHUTDOWN_DELAY", "1h").start().await;
    let probe = || gate.send(Call::get("other.test", "/readyz").header("user-agent", "kube-probe/1.34"));
    assert_eq!(probe().await.status, 200);
    let (slow, held) = (tokio::spawn(gate.get("shop.test", "/wait")), tokio::spawn(gate.get("cold.test", "/")));
    gate.wait_in_flight("shop", 1).await;
    gate.wait_in_flight("cold", 1).await;

    gate.terminate();
    eventually("unreadiness", async || fetch(gate.admin(), "/readyz").await.status == 503).await;
    assert_eq!(probe().await.status, 503);
    assert_eq!(gate.get("shop.test", "/").await.text(), "a");

    // A second signal ends the delay.
    gate.terminate();
    eventually("a closed port", async || TcpStream::connect(gate.proxy()).await.is_err()).await;
    for path in ["/livez", "/healthz"] {
        assert_eq!(fetch(gate.admin(), path).await.status, 200);
    }
    assert_eq!(gate.queue().await["default/cold"]["Concurrency"], 1);
    manifests.apply([endpoint_slice("cold", &[pod.address()])]);
    assert_eq!(held.await.unwrap().text(), "a", "a wake still ends during the drain");

    pod.release();
    assert_eq!(slow.await.unwrap().status, 200);
    assert!(gate.exit().await.success());
}

#[tokio::test]
async fn the_drain_timeout_ends_what_is_left() {
    let pod = Pod::start("a");
    let manifests = Manifests::new(workload("shop", &[pod.address()]));
    let gate = Wakegate::interceptor().manifests(&manifests).env("KEDA_HTTP_DRAIN_TIMEOUT", "50ms").start().await;
    let _stuck = crate::support::RawClient::send(gate.proxy(), "GET /wait HTTP/1.1\r\nhost: shop.test\r\n\r\n").await;
    gate.wait_in_flight("shop", 1).await;
    gate.terminate();
    assert!(gate.exit().await.success());
    gate.wait_log(&["\"warn\"", "drain"]).await;
}
