//! A body far larger than the proxy's memory.

use crate::support::{Call, Connection, Manifests, Pod, Wakegate, body_channel, next_data, noise, workload};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "moves 40 GB: run it with `make chaos`"]
async fn ten_gigabytes_stream_each_way_in_constant_memory() {
    echo(false).await;
    echo(true).await;
}

async fn echo(has_length: bool) {
    const PIECE: usize = 1_000_000;
    const PIECES: usize = 10_000;
    let pod = Pod::start("a");
    let manifests = Manifests::new(workload("shop", &[pod.address()]));
    let gate = Wakegate::interceptor().manifests(&manifests).start().await;
    let before = gate.memory_kib("VmHWM");

    let (sender, body) = body_channel();
    tokio::spawn(async move {
        let piece = noise(PIECE);
        for _ in 0..PIECES {
            sender.send(piece.clone()).await;
        }
    });
    let mut client = Connection::http1(gate.proxy()).await;
    let mut call = Call::new("PUT", "shop.test", "/echo").body(body);
    if has_length {
        call = call.header("content-length", &(PIECE * PIECES).to_string());
    }
    let mut response = client.open(call).await.unwrap();
    let expected = noise(PIECE).repeat(2);
    let mut received = 0;
    while let Some(data) = next_data(response.body_mut()).await {
        assert!(expected[received % PIECE..].starts_with(&data), "corrupted after {received} bytes");
        received += data.len();
    }
    assert_eq!(received, PIECE * PIECES);

    let grown = gate.memory_kib("VmHWM").saturating_sub(before);
    eprintln!("peak memory grew by {grown} KiB over 10 GB each way");
    assert!(grown < 8 << 10);
    gate.wait_idle().await;
}
