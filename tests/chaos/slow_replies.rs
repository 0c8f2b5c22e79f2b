//! Replies that take longer than the proxy's patience with pods that refuse.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::{Manifests, Object, Pod, Wakegate, endpoint_slice, respond, route_policy, workload};

#[tokio::test]
#[ignore = "takes a minute: run it with `make chaos`"]
async fn time_in_the_app_between_retries_is_not_time_out_of_reach() {
    let tries = AtomicUsize::new(0);
    let pod = Pod::serve(move |_| {
        let (seconds, status) = [(0, 503), (61, 503), (0, 200)][tries.fetch_add(1, Ordering::SeqCst)];
        async move {
            tokio::time::sleep(Duration::from_secs(seconds)).await;
            respond(status, "")
        }
    });
    let policy = route_policy("shop").spec(json!({"retry": {"attempts": 3}}));
    let manifests = Manifests::new(workload("shop", &[]).into_iter().chain([policy]));
    let gate = Wakegate::interceptor().manifests(&manifests).start().await;
    let mut client = tokio::net::TcpStream::connect(gate.proxy()).await.unwrap();
    client.write_all(b"GET / HTTP/1.0\r\nhost: shop.test\r\n\r\n").await.unwrap();
    gate.wait_in_flight("shop", 1).await;
    manifests.apply([endpoint_slice("shop", &[pod.address()])]);

    // The usual clients would give up first.
    let mut reply = String::new();
    tokio::time::timeout(Duration::from_mins(2), client.read_to_string(&mut reply)).await.unwrap().unwrap();
    assert!(reply.starts_with("HTTP/1.0 200"), "{reply}");
}
