//! One bad pod among good ones.

use std::future::{pending, ready};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::io::AsyncWriteExt;

use crate::shop::{HOST, Shop, assert_own_reply};
use crate::support::{Call, Pod, eventually, read_head, respond};

/// Resets each connection after the request's head, until `is_mended` is set.
fn resetting(is_mended: &Arc<AtomicBool>) -> Pod {
    let is_mended = Arc::clone(is_mended);
    Pod::raw(move |mut stream| {
        let is_mended = Arc::clone(&is_mended);
        async move {
            while read_head(&mut stream).await.is_some() && is_mended.load(SeqCst) {
                stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nmended").await.unwrap();
            }
            let _ = socket2::SockRef::from(&stream).set_linger(Some(Duration::ZERO));
        }
    })
}

#[tokio::test]
async fn a_pod_that_resets_fails_no_get_and_is_left_out_until_it_answers() {
    let is_mended = Arc::default();
    let (bad, one, two) = (resetting(&is_mended), Pod::start("good"), Pod::start("good"));
    let shop = Shop::start(&[bad.address(), one.address(), two.address()]).await;
    for _ in 0..50 {
        assert!(join_all((0..6).map(|_| shop.visit("/"))).await.iter().all(|reply| reply.text() == "good"));
    }
    assert!((1..=15).contains(&bad.connections()), "it got {} of 300", bad.connections());
    is_mended.store(true, SeqCst);
    eventually("the pod to be taken back", async || shop.visit("/").await.text() == "mended").await;
    let replies = join_all((0..60).map(|_| shop.visit("/"))).await;
    assert!(replies.iter().filter(|reply| reply.text() == "mended").count() > 3);
}

#[tokio::test]
async fn the_last_pods_are_never_left_out() {
    for count in [1, 2] {
        let is_mended = Arc::default();
        let pods: Vec<_> = (0..count).map(|_| resetting(&is_mended)).collect();
        let shop = Shop::start(&pods.iter().map(Pod::address).collect::<Vec<_>>()).await;
        for _ in 0..5 {
            assert_own_reply(&shop.send(Call::post(HOST, "/", "")).await, 502);
        }
        assert_eq!(pods.iter().map(Pod::connections).sum::<usize>(), 5, "a POST is sent only once");
        is_mended.store(true, SeqCst);
        assert_eq!(shop.visit("/").await.text(), "mended");
    }
}

#[tokio::test]
async fn a_pod_that_hangs_is_left_out_although_its_clients_give_up() {
    let (hanging, good) = (Pod::serve(|_| pending()), Pod::start("good"));
    let shop = Shop::start(&[hanging.address(), good.address()]).await;
    // Each client leaves once it is at the hanging pod, which so never has more in flight than the good one.
    let is_served = async || {
        let before = hanging.requests().len();
        tokio::select! {
            _ = shop.visit("/") => true,
            () = hanging.wait_requests(before + 1) => { false }
        }
    };
    let mut in_a_row = 0;
    eventually("thirty requests in a row to avoid it", async || {
        while in_a_row < 30 && is_served().await {
            in_a_row += 1;
        }
        shop.wait_idle().await;
        std::mem::take(&mut in_a_row) == 30
    })
    .await;
}

#[tokio::test]
async fn a_pod_that_fails_fast_does_not_attract_traffic() {
    let (failing, busy) = (Pod::serve(|_| ready(respond(503, ""))), Pod::start("busy"));
    let shop = Shop::start(&[failing.address(), busy.address()]).await;
    let mut requests = Vec::new();
    for sent in 1..=200 {
        requests.push(tokio::spawn(shop.visit("/wait")));
        eventually("it to arrive", async || failing.requests().len() + busy.requests().len() == sent).await;
    }
    // By the count of requests in flight alone, it would get all but one.
    assert!(failing.requests().len() < 150, "{}", failing.requests().len());
    busy.release();
    join_all(requests).await;
}
