//! The peer port, as an HTTP/2 client that is not wakegate sees it.

use std::net::SocketAddr;

use bytes::Bytes;
use futures_util::FutureExt;
use h2::client::SendRequest;
use h2::{RecvStream, SendStream};
use http::{Request, Response};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::pair::{Pair, exported};
use crate::sockets::echo;
use crate::support::{
    Authority, Call, EAST, Identity, Manifests, Object, WEST, Wakegate, connect_tls, eventually, export, route, soon,
};

async fn connect(pair: &Pair, identity: Option<&Identity>) -> SendRequest<Bytes> {
    let config = pair.authority.client_config(&["h2"], identity);
    let stream = connect_tls(pair.west.address("peer"), WEST, config).await.unwrap();
    let (sender, connection) = h2::client::handshake(stream).await.unwrap();
    tokio::spawn(connection);
    sender
}

async fn ask(
    sender: &SendRequest<Bytes>,
    request: http::request::Builder,
) -> Result<(Response<RecvStream>, SendStream<Bytes>), h2::Error> {
    let (response, stream) = sender.clone().send_request(request.body(()).unwrap(), false)?;
    Ok((soon("an answer", response).await?, stream))
}

#[tokio::test]
async fn it_is_off_by_default() {
    let interceptor = Wakegate::interceptor().manifests(&Manifests::new([exported()])).start().await;
    assert_eq!(interceptor.logs_with(&["listening"]).len(), 3);
    assert!(interceptor.logs_with(&["listening", "peer"]).is_empty());
}

#[tokio::test]
async fn it_takes_only_mutual_tls_with_a_valid_certificate() {
    let pair = Pair::start(&[]).await;
    let expired = pair.authority.issue_until(&[EAST], Timestamp::now() - SignedDuration::from_hours(1));
    for identity in [None, Some(expired), Some(Authority::new("strangers").issue(&[EAST]))] {
        let config = pair.authority.client_config(&["h2"], identity.as_ref());
        let mut stream = connect_tls(pair.west.address("peer"), WEST, config).await.unwrap();
        let read = soon("the alert", tokio::io::AsyncReadExt::read_u8(&mut stream)).await;
        assert!(read.as_ref().is_err_and(|error| error.to_string().contains("alert")), "{read:?}");
    }
    let address: SocketAddr = pair.west.address("peer");
    let mut plain = crate::support::Connection::http1(address).await;
    assert!(plain.try_send(Call::get("shop.default", "/")).await.is_err());
    let refused = async || pair.west.metrics().await.count("wakegate_peer_handshakes_total", &[("result", "refused")]);
    eventually("four refusals", async || refused().await == 4).await;
}

#[tokio::test]
async fn idle_links_make_way_for_other_connections() {
    let pod = echo();
    let pair = Pair::launch(&[pod.address()], |launch| launch.env("WAKEGATE_MAX_CONNECTIONS", "4")).await;
    let (identity, mut idle) = (pair.authority.issue(&[EAST]), Vec::new());
    for _ in 0..3 {
        idle.push(connect(&pair, Some(&identity)).await);
    }
    pair.session().await;
    let has_left = |sender: &SendRequest<Bytes>| matches!(sender.clone().ready().now_or_never(), Some(Err(_)));
    eventually("the end of an idle link", async || idle.iter().any(has_left)).await;
}

#[tokio::test]
async fn a_peer_reaches_nothing_else_and_cannot_tell_why() {
    let pod = echo();
    let pair = Pair::start(&[pod.address()]).await;
    let named = |name: &str| exported().with(json!({"metadata": {"name": name}}));
    pair.west_objects.apply([named("kept"), named("theirs"), export("theirs", "south.test"), route("kept")]);
    pair.west.wait_route("default/kept").await;
    let sender = connect(&pair, Some(&pair.authority.issue(&[EAST]))).await;

    let targets =
        ["missing.default:80", "kept.default:80", "theirs.default:80", "shop.default:82", "shop.other:80", "shop:80"];
    let targets =
        targets.map(String::from).into_iter().chain([pod.address().to_string(), pair.west.admin().to_string()]);
    let paths =
        ["/exports/default/missing", "/exports/default/kept", "/exports/default/theirs", "/exports/", "/", "/queue"];
    let requests =
        targets.map(Request::connect).chain(paths.map(|path| Request::get(format!("https://kept.test{path}"))));
    for request in requests {
        let target = request.uri_ref().unwrap().clone();
        let (response, _) = ask(&sender, request).await.unwrap();
        let seen = format!("{} {:?} {}", response.status(), response.headers(), response.body().is_end_stream());
        assert_eq!(seen, r#"404 Not Found {"wakegate-peer": "1"} true"#, "{target}");
    }
    assert_eq!(pod.connections(), 0);

    let (listing, _open) = ask(&sender, Request::get("https://peer/exports/default/shop")).await.unwrap();
    let ports = r#"{"ports":[{"name":"http","port":80},{"name":"grpc","port":81},{"name":"sql","port":5432}]}"#;
    assert_eq!(listing.into_body().data().await.unwrap().unwrap(), ports);
}

#[tokio::test]
async fn a_certificate_that_expires_opens_nothing_more_and_keeps_what_is_open() {
    let pod = echo();
    let pair = Pair::start(&[pod.address()]).await;
    let identity = pair.authority.issue_until(&[EAST], Timestamp::now() + SignedDuration::from_secs(8));
    let sender = connect(&pair, Some(&identity)).await;
    let (response, mut stream) = ask(&sender, Request::connect("shop.default:5432")).await.unwrap();
    eventually("a GOAWAY", async || ask(&sender, Request::connect("shop.default:5432")).await.is_err()).await;
    stream.send_data("ping".into(), false).unwrap();
    assert_eq!(soon("the echo", response.into_body().data()).await.unwrap().unwrap(), "ping");
}
