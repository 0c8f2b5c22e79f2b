//! Connections that carry no payload stop counting, and are closed in good order when their app sleeps.

use std::future::ready;
use std::sync::Mutex;
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use http::Response;
use serde_json::json;
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;

use crate::shop::{HOST, Shop, shop};
use crate::support::{Call, Connection, Object, Pod, body_channel, eventually, next_data, route_policy, soon};
use crate::upgrades::{Socket, assert_echoes, echo_messages, open_socket};

async fn forgetful_shop(pod: &Pod) -> Shop {
    let policy = route_policy("shop").spec(json!({"idle": {"connectionsAfter": "200ms"}}));
    Shop::with_objects(shop(&[pod.address()], json!({})).into_iter().chain([policy])).await
}

async fn counted_so_far(shop: &Shop) -> u64 {
    shop.counts().await["RequestCount"].as_u64().unwrap()
}

/// Pings go on all the while, so they cannot be what keeps the count.
async fn ping_until_idle(shop: &Shop, socket: &mut Socket) {
    let pings = async {
        let mut ticks = tokio::time::interval(Duration::from_millis(10));
        while shop.in_flight("shop").await > 0 {
            ticks.tick().await;
            socket.send(Message::Ping("there?".into())).await.unwrap();
            assert!(socket.next().await.unwrap().unwrap().is_pong());
        }
    };
    soon("the count to end", pings).await;
}

async fn assert_told_to_go_away(socket: &mut Socket) {
    let last = soon("the close", socket.next()).await.unwrap().unwrap();
    assert!(matches!(&last, Message::Close(Some(frame)) if frame.code == CloseCode::Away), "{last:?}");
}

#[tokio::test]
async fn a_websocket_counts_for_its_messages_and_not_for_its_pings() {
    let pod = Pod::serve(echo_messages);
    let shop = forgetful_shop(&pod).await;
    let (mut socket, _) = open_socket(TcpStream::connect(shop.proxy()).await.unwrap(), HOST).await;
    ping_until_idle(&shop, &mut socket).await;
    assert_eq!(counted_so_far(&shop).await, 1);
    assert_echoes(&mut socket).await;
    assert!(counted_so_far(&shop).await > 1);
    ping_until_idle(&shop, &mut socket).await;
    shop.scale(&[]).await;
    assert_told_to_go_away(&mut socket).await;
}

#[tokio::test]
async fn an_idle_websocket_gets_a_close_frame_when_its_pod_just_dies() {
    let (dies, told) = tokio::sync::watch::channel(());
    let pod = Pod::raw(move |stream| {
        let mut told = told.clone();
        async move {
            let _socket = tokio_tungstenite::accept_async(stream).await.unwrap();
            let _ = told.changed().await;
        }
    });
    let shop = forgetful_shop(&pod).await;
    let (mut socket, _) = open_socket(TcpStream::connect(shop.proxy()).await.unwrap(), HOST).await;
    shop.wait_idle().await;
    drop(dies);
    assert_told_to_go_away(&mut socket).await;
}

#[tokio::test]
async fn an_event_stream_counts_for_its_events_and_ends_whole_when_the_app_sleeps_or_dies() {
    for (is_http2, pod_dies) in [(false, false), (true, false), (false, true)] {
        let (events, body) = body_channel();
        let body = Mutex::new(Some(body));
        let pod = Pod::serve(move |_| {
            let response = Response::builder().header("content-type", "text/event-stream; charset=utf-8");
            ready(response.body(body.lock().unwrap().take().unwrap()).unwrap())
        });
        let shop = forgetful_shop(&pod).await;
        let mut connection = Connection::plain(shop.proxy(), is_http2).await.unwrap();
        let mut stream = connection.open(Call::get(HOST, "/events")).await.unwrap().into_body();
        eventually("the count to end", async || {
            events.send(": still here\n\n").await && shop.in_flight("shop").await == 0
        })
        .await;
        assert_eq!(counted_so_far(&shop).await, 1);

        events.send("data: news\n\n").await;
        while !next_data(&mut stream).await.unwrap().ends_with(b"news\n\n") {}
        assert_eq!(counted_so_far(&shop).await, 2);
        shop.wait_idle().await;
        if pod_dies {
            events.abort().await;
        } else {
            shop.scale(&[]).await;
        }
        assert_eq!(next_data(&mut stream).await, None);
    }
}
