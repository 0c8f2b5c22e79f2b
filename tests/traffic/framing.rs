//! Requests that two parsers could read in two ways never reach a pod.

use crate::shop::{HOST, Shop};
use crate::support::{Call, Connection, Pod, RawClient};

#[tokio::test]
async fn malformed_and_ambiguous_requests_get_400() {
    let pod = Pod::start("a");
    let shop = Shop::start(&[pod.address()]).await;
    let post = |fields| format!("POST / HTTP/1.1\r\nHost: shop.test\r\n{fields}\r\n\r\n0\r\n\r\n");
    let mut accepted = Vec::new();
    for request in [
        post("Content-Length: 5\r\nContent-Length: 4"),
        post("Content-Length: +5"),
        post("Content-Length: 99999999999999999999"),
        post("Transfer-Encoding: chunked, gzip"),
        post("Transfer-Encoding: gzip, chunked"),
        post("Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked"),
        post("Transfer-Encoding : chunked"),
        post("Transfer-Encoding:\r\n chunked"),
        post("Transfer-Encoding: chunked").replace("HTTP/1.1", "HTTP/1.0"),
        post("Host: shop.test"),
        post("Host: other.test"),
        "GET / HTTP/1.1\r\n\r\n".to_owned(),
        "GET / HTTP/1.1\r\nHost: shop.test other.test\r\n\r\n".to_owned(),
        "GET / HTTP/1.1\r\nHost: shop.test:80@other.test\r\n\r\n".to_owned(),
        "GET /a b HTTP/1.1\r\nHost: shop.test\r\n\r\n".to_owned(),
        "\x16\x03\x01 not HTTP at all\r\n\r\n".to_owned(),
    ] {
        let status = RawClient::send(shop.proxy(), &request).await.read_status().await;
        if status != 400 {
            accepted.push((status, request));
        }
    }
    assert!(accepted.is_empty(), "{accepted:#?}");
    assert!(pod.requests().is_empty());
    assert_eq!(shop.counts().await["RequestCount"], 0);
}

#[tokio::test]
async fn what_follows_an_ambiguous_request_is_not_read_as_another() {
    let pod = Pod::start("a");
    let shop = Shop::start(&[pod.address()]).await;
    let smuggled = "0\r\n\r\nGET /smuggled HTTP/1.1\r\nHost: shop.test\r\n\r\n";
    let (length, chunked) = (format!("Content-Length: {}", smuggled.len()), "Transfer-Encoding: chunked");
    for fields in [format!("{length}\r\n{chunked}"), format!("{chunked}\r\n{length}")] {
        for before in ["", "\r\n\r\n", "GET / HTTP/1.1\r\nHost: shop.test\r\n\r\n"] {
            let request = format!("{before}POST / HTTP/1.1\r\nHost: shop.test\r\n{fields}\r\n\r\n{smuggled}");
            let replies = RawClient::send(shop.proxy(), request).await.read_to_end().await;
            assert_eq!(replies.matches("HTTP/1.1 ").count(), 1 + before.matches("GET").count(), "{replies}");
            let seen = pod.last_request();
            assert!(seen.header("content-length").is_none() || seen.header("transfer-encoding").is_none());
        }
    }
    assert!(pod.requests().iter().all(|request| request.target == "/"));
}

#[tokio::test]
async fn a_get_with_a_body_keeps_its_framing_whatever_connection_lists() {
    let pod = Pod::start("a");
    let shop = Shop::start(&[pod.address()]).await;
    for framing in [
        "Connection: content-length\r\nContent-Length: 4\r\n\r\nbody",
        "Transfer-Encoding: chunked\r\n\r\n4\r\nbody\r\n0\r\n\r\n",
    ] {
        let request = format!("GET /echo HTTP/1.1\r\nHost: shop.test\r\n{framing}");
        let mut client = RawClient::send(shop.proxy(), request).await;
        assert_eq!(client.read_status().await, 200);
        let body = client.read_until("body").await;
        assert!(matches!(&*body, "body" | "4\r\nbody"), "{body}");
    }
}

#[tokio::test]
async fn an_http2_host_header_that_contradicts_the_authority_is_refused() {
    let pod = Pod::start("a");
    let shop = Shop::start(&[pod.address()]).await;
    let mut client = Connection::h2c(shop.proxy()).await;
    let with_host = |host| Call::get(HOST, "/").header("host", host);
    assert_eq!(client.send(with_host("other.test")).await.status, 400);
    assert!(pod.requests().is_empty());
    assert_eq!(client.send(with_host(HOST)).await.status, 200);
}
