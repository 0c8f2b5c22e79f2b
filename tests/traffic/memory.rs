//! However clients and pods dawdle, memory stays within the budget that the limit leaves.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use http::{Request, Response};
use tokio::net::TcpStream;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::rig::{Wire, each_pairing};
use crate::shop::{HOST, Shop, assert_own_reply};
use crate::support::{
    Call, Connection, Object, Pod, RawClient, Reply, Wakegate, body_channel, eventually, next_data, noise, service,
};

/// An interceptor with 32Mi, of which about half is for traffic.
struct Small {
    shop: Shop,
    idle_kib: u64,
}

impl Small {
    async fn start(warm: &Pod) -> Self {
        let shop = Shop::beside_warm(warm, Wakegate::interceptor().env("WAKEGATE_MEMORY_LIMIT", "32Mi")).await;
        assert_eq!(shop.get("warm.test", "/").await.status, 200);
        Self { idle_kib: shop.memory_kib("RssAnon"), shop }
    }

    /// This allows for a debug build, whose requests are larger than the budget expects.
    #[track_caller]
    fn assert_within_budget(&self, case: &str) {
        let grown = self.shop.memory_kib("RssAnon").saturating_sub(self.idle_kib);
        assert!(grown < 24 << 10, "{case}: grew by {grown} KiB");
    }

    /// Sends `count` requests at once, which HTTP/2 makes cheap, and waits until each is in flight or refused.
    async fn crowd(&self, count: usize, call: impl Fn() -> Call) -> Vec<JoinHandle<hyper::Result<Reply>>> {
        let mut crowd = Vec::new();
        while crowd.len() < count {
            let connection = Connection::h2c(self.shop.proxy()).await;
            for _ in 0..100 {
                let (mut stream, call) = (connection.share(), call());
                crowd.push(tokio::spawn(async move { stream.try_send(call).await }));
            }
        }
        eventually("the whole crowd to be taken or refused", async || {
            let refused = crowd.iter().filter(|request| request.is_finished()).count();
            refused as u64 + self.shop.in_flight("shop").await == count as u64
        })
        .await;
        crowd
    }

    async fn serve_shop_from(&self, pod: &Pod, wire: Wire) {
        let protocol = if wire == Wire::H2c { "kubernetes.io/h2c" } else { "http" };
        self.shop.manifests.apply([service("shop").app_protocol(protocol)]);
        self.shop.scale(&[pod.address()]).await;
    }
}

/// Counts the bytes that its bodies have got rid of.
#[derive(Clone, Default)]
struct Firehose(Arc<AtomicUsize>);

impl Firehose {
    fn body(&self, piece: usize, pieces: usize) -> crate::support::Body {
        let (sent, (sender, body)) = (self.0.clone(), body_channel());
        tokio::spawn(async move {
            let piece = bytes::Bytes::from(vec![0; piece]);
            for _ in 0..pieces {
                if !sender.send(piece.clone()).await {
                    return;
                }
                sent.fetch_add(piece.len(), Ordering::SeqCst);
            }
            sender.closed().await;
        });
        body
    }

    /// Waits until nothing moves any more, and gives the bytes sent.
    async fn stalled(&self) -> usize {
        eventually("the sender to stall", async || {
            let earlier = self.0.load(Ordering::SeqCst);
            sleep(Duration::from_millis(300)).await;
            (earlier > 0 && self.0.load(Ordering::SeqCst) == earlier).then_some(earlier)
        })
        .await
    }
}

#[tokio::test]
async fn a_slow_reader_slows_its_own_response_and_no_other() {
    each_pairing(&Wire::PLAIN, &Wire::PLAIN, async |rig| {
        let firehose = Firehose::default();
        let source = firehose.clone();
        let pod = rig.pod().serve(move |_| std::future::ready(Response::new(source.body(1 << 18, 512))));
        rig.shop.scale(&[pod.address()]).await;
        let before = rig.shop.memory_kib("RssAnon");
        let open = async || rig.connect().await.open(Call::get(HOST, "/")).await.unwrap();
        let mut slow = open().await;

        let unread = firehose.stalled().await;
        assert!(unread < 64 << 20, "{unread} bytes went unread");
        let grown = rig.shop.memory_kib("RssAnon").saturating_sub(before);
        assert!(grown < 8 << 10, "{grown} KiB");

        // Two more, so that one of them shares the slow one's worker and backend connection.
        let (mut second, mut third) = (open().await, open().await);
        for (response, wanted) in [(&mut second, 1 << 20), (&mut third, 1 << 20), (&mut slow, unread + 1)] {
            let mut read = 0;
            while read < wanted {
                read += next_data(response.body_mut()).await.unwrap().len();
            }
        }
    })
    .await;
}

#[tokio::test]
async fn a_held_crowd_is_shed_and_leaves_room_for_warm_routes() {
    let pod = Pod::start("a");
    let small = Small::start(&pod).await;
    let (padding, body) = ("p".repeat(4000), noise(32_000));
    let crowd = small.crowd(1000, || Call::post(HOST, "/", body.clone()).header("x-padding", &padding)).await;
    assert_eq!(small.shop.get("warm.test", "/").await.text(), "a");
    small.assert_within_budget("held");

    crowd.iter().for_each(JoinHandle::abort);
    let refusals: Vec<_> = join_all(crowd).await.into_iter().flatten().collect();
    assert!((1..1000).contains(&refusals.len()));
    for refusal in refusals {
        assert_own_reply(&refusal.unwrap(), 503);
    }
    small.shop.wait_idle().await;
}

#[tokio::test]
async fn many_downloads_that_nobody_reads_stay_within_the_budget() {
    for wire in Wire::PLAIN {
        let (warm, firehose) = (Pod::start("a"), Firehose::default());
        let small = Small::start(&warm).await;
        let source = firehose.clone();
        let pod = Pod::serve(move |_| std::future::ready(Response::new(source.body(1 << 15, 8))));
        small.serve_shop_from(&pod, wire).await;

        let mut unread = Vec::new();
        for _ in 0..4 {
            let stream = TcpStream::connect(small.shop.proxy()).await.unwrap();
            let handshake = h2::client::Builder::new().initial_window_size(1).handshake::<_, bytes::Bytes>(stream);
            let (mut client, connection) = handshake.await.unwrap();
            tokio::spawn(connection);
            let get = |_| client.send_request(Request::get("http://shop.test/").body(()).unwrap(), true).unwrap().0;
            unread.extend(join_all((0..100).map(get)).await);
        }
        firehose.stalled().await;
        small.assert_within_budget(&format!("from {wire:?}"));
        drop(unread);
        small.shop.wait_idle().await;
    }
}

#[tokio::test]
async fn many_uploads_that_a_pod_does_not_read_stay_within_the_budget() {
    let (warm, firehose) = (Pod::start("a"), Firehose::default());
    let small = Small::start(&warm).await;
    let pod = Pod::raw(async |stream| {
        let mut connection =
            h2::server::Builder::new().initial_window_size(1).handshake::<_, bytes::Bytes>(stream).await.unwrap();
        let mut unread = Vec::new();
        while let Some(Ok(request)) = connection.accept().await {
            unread.push(request);
        }
    });
    small.serve_shop_from(&pod, Wire::H2c).await;
    let crowd = small.crowd(400, || Call::new("PUT", HOST, "/").body(firehose.body(1 << 15, 4))).await;
    firehose.stalled().await;
    small.assert_within_budget("uploads");
    crowd.iter().for_each(JoinHandle::abort);
    small.shop.wait_idle().await;
}

#[tokio::test]
async fn large_heads_that_never_end_stay_within_the_budget() {
    let pod = Pod::start("a");
    let small = Small::start(&pod).await;
    let unfinished = format!("GET / HTTP/1.1\r\nHost: shop.test\r\nX: {}", "x".repeat(90_000));
    let mut clients = Vec::new();
    // In waves, so that each has gone quiet before the next asks for room.
    for _ in 0..10 {
        clients.extend(join_all((0..35).map(|_| RawClient::send(small.shop.proxy(), &unfinished))).await);
        small.shop.let_time_pass("1100ms").await;
    }
    small.assert_within_budget("unfinished heads");
}
