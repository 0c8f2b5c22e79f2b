//! Plain HTTP in every pairing of versions, each across a cold start.

use futures_util::future::join_all;
use http::{HeaderMap, Response};
use http_body_util::BodyExt;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;

use crate::rig::{Rig, Wire, each_pairing};
use crate::shop::{COLD_START, HOST, Shop, assert_own_reply};
use crate::support::{
    Call, Connection, Object, Pod, RawClient, Reply, Wakegate, body_channel, full, next_data, noise, read_head,
    respond, service,
};

fn checksum() -> HeaderMap {
    HeaderMap::from_iter([("x-sum".parse().unwrap(), "42".parse().unwrap())])
}

#[tokio::test]
async fn bodies_of_every_framing_pass_in_every_pairing() {
    each_pairing(&Wire::ALL, &Wire::ALL, async |rig| {
        let pod = rig.pod().start("a");
        let mut client = rig.connect().await;
        let body = noise(300_000);
        let cold = client.send(Call::post(HOST, "/a%2fb/echo", body.clone()));
        let reply = rig.wake_for(1, &pod, cold).await;
        assert!(reply.body == body, "{}", reply.status);
        assert_eq!(reply.header(COLD_START), Some("true"));
        assert_eq!(reply.version, rig.front.version());

        let seen = pod.last_request();
        assert_eq!(seen.version, rig.back.version());
        assert_eq!((&*seen.host, &*seen.target), (HOST, "/a%2fb/echo"));
        assert_eq!(seen.header("x-forwarded-proto"), Some(rig.scheme()));
        let server_name = rig.back.is_tls().then_some("shop.default");
        assert_eq!(seen.server_name.as_deref(), server_name);

        full_duplex(rig, &mut client).await;
        assert_eq!(client.send(Call::get(HOST, "/")).await.text(), "a");
    })
    .await;
}

/// Each piece comes back before the next is sent, so nothing can be buffering either body.
async fn full_duplex(rig: &Rig, client: &mut Connection) {
    let (sender, body) = body_channel();
    let call = Call::new("POST", HOST, "/echo").body(body);
    let mut response = client.open(call).await.unwrap();
    for piece in ["one", "two", "three"] {
        sender.send(piece).await;
        assert_eq!(next_data(response.body_mut()).await.unwrap(), piece);
    }
    assert_eq!(rig.shop.in_flight("shop").await, 1);
    drop(sender);
    assert_eq!(next_data(response.body_mut()).await, None);
}

#[tokio::test]
async fn declared_trailers_pass_both_ways() {
    each_pairing(&Wire::PLAIN, &Wire::PLAIN, async |rig| {
        let pod = rig.pod().serve(async |request| {
            let echo = request.into_body().map_err(std::io::Error::other);
            let response = Response::builder().header("trailer", "x-sum");
            response.body(echo.boxed_unsync()).unwrap()
        });
        let (sender, body) = body_channel();
        tokio::spawn(async move {
            sender.send("data").await;
            sender.finish(checksum()).await;
        });
        let call = Call::new("POST", HOST, "/").header("te", "trailers").header("trailer", "x-sum");
        let mut client = rig.connect().await;
        let reply = rig.wake_for(1, &pod, client.send(call.body(body))).await;
        assert_eq!(reply.text(), "data");
        assert_eq!(reply.trailers, checksum());
    })
    .await;
}

#[tokio::test]
async fn each_server_sent_event_arrives_before_the_next_is_sent() {
    each_pairing(&Wire::ALL, &Wire::PLAIN, async |rig| {
        let (streams, mut opened) = mpsc::unbounded_channel();
        let pod = rig.pod().serve(move |_| {
            let (events, body) = body_channel();
            streams.send(events).unwrap();
            let response = Response::builder().header("content-type", "text/event-stream");
            async move { response.body(body).unwrap() }
        });
        let mut client = rig.connect().await;
        let cold = client.open(Call::get(HOST, "/events"));
        let mut response = rig.wake_for(1, &pod, cold).await.unwrap();
        let events = opened.recv().await.unwrap();
        for number in 0..3 {
            let event = format!("data: {number}\n\n");
            events.send(event.clone()).await;
            assert_eq!(next_data(response.body_mut()).await.unwrap(), event);
            assert_eq!(rig.shop.in_flight("shop").await, 1);
        }
        drop(events);
        assert_eq!(next_data(response.body_mut()).await, None);
        rig.shop.wait_recorded("200", 1).await;
    })
    .await;
}

#[tokio::test]
async fn a_slow_stream_holds_back_no_other_response_on_a_busy_worker() {
    let pod = Pod::start("a");
    let shop = Shop::with_one_worker(&[pod.address()]).await;
    let client = Connection::h2c(shop.proxy()).await;
    let send = |target| {
        let mut client = client.share();
        async move { client.send(Call::get(HOST, target)).await }
    };
    let slow = tokio::spawn(send("/wait"));
    pod.wait_requests(1).await;
    // Each wave is one large batch of writes, and nothing comes after it to stir the connection.
    for _ in 0..20 {
        let replies = join_all((0..32).map(|_| send("/"))).await;
        assert!(replies.iter().all(|reply| reply.text() == "a"));
    }
    assert!(!slow.is_finished());
    pod.release();
    assert_eq!(slow.await.unwrap().text(), "a");
}

#[tokio::test]
async fn head_204_and_304_have_no_body_and_leave_the_connection_usable() {
    each_pairing(&Wire::PLAIN, &Wire::PLAIN, async |rig| {
        let pod = rig.pod().serve(async |request| {
            let response = Response::builder().header("etag", "\"v1\"");
            let response = match request.uri().path() {
                "/204" => response.status(204),
                "/304" => response.status(304),
                _ if request.method() == "HEAD" => response.header("content-length", "5"),
                _ => return respond(200, "hello"),
            };
            response.body(full("")).unwrap()
        });
        let mut client = rig.connect().await;
        let cold = client.send(Call::new("HEAD", HOST, "/"));
        let head = rig.wake_for(1, &pod, cold).await;
        assert_eq!((head.status, head.text()), (200, ""));
        assert_eq!(head.header("content-length"), Some("5"));
        for status in [204, 304] {
            let reply = client.send(Call::get(HOST, &format!("/{status}"))).await;
            assert_eq!((reply.status, reply.text()), (status, ""));
            assert_eq!(reply.header("etag"), Some("\"v1\""));
            assert_eq!(reply.header("transfer-encoding"), None);
            rig.shop.wait_recorded(&status.to_string(), 1).await;
        }
        assert_eq!(client.send(Call::get(HOST, "/")).await.text(), "hello");
        rig.shop.wait_recorded("200", 2).await;
    })
    .await;
}

#[tokio::test]
async fn an_http10_client_gets_no_chunks_and_may_keep_alive_or_omit_the_host() {
    each_pairing(&[Wire::Http1], &Wire::ALL, async |rig| {
        let pod = rig.pod().serve(async |request| {
            if request.uri().path() == "/sized" {
                return respond(200, "sized");
            }
            let (sender, body) = body_channel();
            sender.send("streamed").await;
            Response::new(body)
        });
        let request = "GET /sized HTTP/1.0\r\nHost: shop.test\r\nConnection: keep-alive\r\n\r\n";
        let mut client = RawClient::send(rig.address(), request).await;
        assert_eq!(rig.wake_for(1, &pod, client.read_status()).await, 200);
        assert_eq!(client.read_until("sized").await, "sized");
        client.write("GET / HTTP/1.0\r\nHost: shop.test\r\n\r\n").await;
        assert!(!client.read_head().await.contains("chunked"));
        assert_eq!(client.read_to_end().await, "streamed");
    })
    .await;

    let pod = Pod::start("a");
    let shop = Shop::with_route(&[pod.address()], json!({"rules": [{}]})).await;
    let mut client = RawClient::send(shop.proxy(), "GET / HTTP/1.0\r\n\r\n").await;
    assert_eq!(client.read_status().await, 200);
    assert!(pod.last_request().header("host").is_some());
}

#[tokio::test]
async fn expect_100_continue_is_answered_once() {
    each_pairing(&[Wire::Http1], &Wire::PLAIN, async |rig| {
        let pod = rig.pod().serve(async |request| respond(200, request.collect().await.unwrap().to_bytes()));
        let head = "PUT / HTTP/1.1\r\nHost: shop.test\r\nExpect: 100-continue\r\n\
                    Content-Length: 4\r\n\r\n";
        let mut client = RawClient::send(rig.address(), head).await;
        let exchange = async {
            assert_eq!(client.read_status().await, 100);
            client.write("data").await;
            assert_eq!(client.read_status().await, 200);
            client.read_until("data").await
        };
        assert_eq!(rig.wake_for(1, &pod, exchange).await, "data");

        let unmatched = head.replace(HOST, "unknown.test");
        let mut client = RawClient::send(rig.address(), unmatched).await;
        assert_eq!(client.read_status().await, 404);
    })
    .await;
}

#[tokio::test]
async fn pipelined_requests_are_answered_in_order() {
    let rig = Rig::start(Wire::Http1, Wire::Http1).await;
    let pod = Pod::serve(async |request| respond(200, format!("<{}>", request.uri())));
    let request = |path| format!("GET /{path} HTTP/1.1\r\nHost: shop.test\r\n\r\n");
    let mut client = RawClient::send(rig.address(), [1, 2, 3].map(request).concat()).await;
    let replies = rig.wake_for(1, &pod, client.read_until("</3>")).await;
    assert!(replies.find("</1>").unwrap() < replies.find("</2>").unwrap());
}

#[tokio::test]
async fn a_request_pipelined_behind_a_closing_one_draws_no_reset() {
    let pod = Pod::start("a");
    let shop = Shop::start(&[pod.address()]).await;
    let closing = "GET / HTTP/1.1\r\nHost: shop.test\r\nConnection: close\r\n\r\n";
    let mut client = RawClient::send(shop.proxy(), format!("{closing}POST / HTTP/1.1\r\n")).await;
    assert_eq!(client.read_status().await, 200);
    client.assert_ends_without_a_reset().await;
}

#[tokio::test]
async fn connect_is_refused_and_wakes_nothing() {
    let shop = Shop::with_route(&[], json!({"rules": [{}]})).await;
    let request = "CONNECT shop.test:443 HTTP/1.1\r\nHost: shop.test:443\r\n\r\n";
    let mut client = RawClient::send(shop.proxy(), request).await;
    assert_eq!(client.read_status().await, 405);
    assert_eq!(shop.counts().await["RequestCount"], 0);
}

#[tokio::test]
async fn an_http2_backend_at_its_stream_limit_gets_another_connection() {
    let pod = Pod::builder().max_streams(10).start("a");
    let shop = Shop::with_one_worker(&[pod.address()]).await;
    let h2c = service("shop").app_protocol("kubernetes.io/h2c");
    shop.apply([h2c]).await;
    let mut long = Vec::new();
    for count in 1..=10 {
        long.push(tokio::spawn(shop.visit("/wait")));
        pod.wait_requests(count).await;
    }
    assert_eq!(pod.connections(), 1);
    assert_eq!(shop.visit("/").await.text(), "a");
    assert_eq!(pod.connections(), 2);
    pod.release();
    for reply in join_all(long).await {
        assert_eq!(reply.unwrap().text(), "a");
    }
    shop.wait_idle().await;
}

#[tokio::test]
async fn a_crowd_released_before_the_stream_limit_is_known_loses_no_post() {
    let rig = Rig::start(Wire::H2c, Wire::H2c).await;
    let pod = rig.pod().max_streams(3).start("a");
    let client = rig.connect().await;
    let post = async |_| client.share().send(Call::post(HOST, "/wait", "x")).await;
    let release = async {
        pod.wait_requests(40).await;
        pod.release();
    };
    let (replies, ()): (Vec<Reply>, ()) = tokio::join!(rig.wake_for(40, &pod, join_all((0..40).map(post))), release);
    assert!(replies.iter().all(|reply| reply.text() == "a"), "{replies:?}");
    assert_eq!(pod.requests().len(), 40);
    rig.shop.wait_idle().await;
}

#[tokio::test]
async fn a_backend_certificate_for_another_name_is_refused() {
    let rig = Rig::start(Wire::TlsHttp1, Wire::TlsHttp1).await;
    let impostor = rig.authority.issue(&["other.default"]);
    let pod = Pod::builder().tls(impostor.server_config(&[], None)).start("a");
    rig.shop.scale(&[pod.address()]).await;
    assert_own_reply(&rig.connect().await.send(Call::get(HOST, "/")).await, 502);
    assert!(pod.requests().is_empty());
    rig.shop.wait_idle().await;
}

#[tokio::test]
async fn interim_responses_do_not_pass_for_the_final_one() {
    let pod = Pod::raw(async |mut stream| {
        while read_head(&mut stream).await.is_some() {
            let replies = "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n\
                           HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nfinal";
            stream.write_all(replies.as_bytes()).await.unwrap();
        }
    });
    let shop = Shop::start(&[pod.address()]).await;
    for http2 in [false, true] {
        let reply = Connection::plain(shop.proxy(), http2).await.unwrap().send(Call::get(HOST, "/")).await;
        assert_eq!((reply.status, reply.text()), (200, "final"));
    }
}

#[tokio::test]
async fn unusual_target_forms_reach_either_kind_of_backend() {
    each_pairing(&[Wire::Http1], &Wire::PLAIN, async |rig| {
        let pod = Pod::start("a");
        rig.shop.scale(&[pod.address()]).await;
        for (line, target) in [
            ("OPTIONS *", "*"),
            ("GET http://shop.test", "/"),
            ("GET http://shop.test?q=1", "/?q=1"),
            ("GET HTTPS://SHOP.test:443/a", "/a"),
            ("GET //other.test/a", "//other.test/a"),
            ("GET /caf\u{e9}?q=\u{e9}", "/caf\u{e9}?q=\u{e9}"),
        ] {
            let mut client = RawClient::send(rig.address(), format!("{line} HTTP/1.1\r\nHost: {HOST}\r\n\r\n")).await;
            assert_eq!(client.read_status().await, 200, "{line}");
            assert_eq!(pod.last_request().target, target);
        }
    })
    .await;
}

#[tokio::test]
async fn held_uploads_do_not_stall_other_streams_of_their_connection() {
    let pod = Pod::start("a");
    let shop = Shop::beside_warm(&pod, Wakegate::interceptor()).await;
    let mut client = Connection::h2c(shop.proxy()).await;
    let body = noise(1 << 20);
    let upload = |host| Call::post(host, "/echo", body.clone());
    for _ in 0..8 {
        let (mut stream, call) = (client.share(), upload(HOST));
        tokio::spawn(async move { stream.send(call).await });
    }
    shop.wait_in_flight("shop", 8).await;
    assert!(client.send(upload("warm.test")).await.body == body);
}

#[tokio::test]
async fn an_http2_reply_has_a_date_and_a_length_and_no_field_that_http2_forbids() {
    let headers = json!({"Keep-Alive": "timeout=5", "Upgrade": "x", "TE": "gzip", "X-Kept": "1"});
    let fixed = json!({"rules": [{}], "responseMode": "Always", "response": {"body": "hello", "headers": headers}});
    let shop = Shop::with_route(&[], json!({"staticRoutes": [fixed]})).await;
    let reply = Connection::h2c(shop.proxy()).await.send(Call::get(HOST, "/")).await;
    let mut names: Vec<_> = reply.headers.keys().map(http::HeaderName::as_str).collect();
    names.sort_unstable();
    assert_eq!(names, ["content-length", "content-type", "date", "proxy-status", "x-kept"]);
    assert_eq!((reply.header("content-length"), reply.text()), (Some("5"), "hello"));
    let sent = httpdate::parse_http_date(reply.header("date").unwrap()).unwrap();
    assert!(sent.elapsed().unwrap().as_secs() < 600);
}
