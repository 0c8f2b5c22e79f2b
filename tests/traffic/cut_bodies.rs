//! A body that was cut short never looks whole to the other side.

use std::io::ErrorKind;

use bytes::Bytes;
use h2::Reason;
use http::{Request, Response};
use http_body_util::BodyExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc;

use crate::rig::{Rig, Wire, each_pairing};
use crate::shop::{HOST, Shop};
use crate::support::{Call, Pod, RawClient, Reply, body_channel, next_data, read_head, respond, soon};

/// A pod that reports each upload's first piece as `None`, and then whether it ended cleanly.
fn witness(rig: &Rig) -> (Pod, mpsc::UnboundedReceiver<Option<bool>>) {
    let (report, reports) = mpsc::unbounded_channel();
    let pod = rig.pod().serve(move |request| {
        let (report, mut body) = (report.clone(), request.into_body());
        // In a task of its own, because hyper drops the handler of a request that was reset.
        let reading = tokio::spawn(async move {
            next_data(&mut body).await;
            report.send(None).unwrap();
            report.send(Some(body.collect().await.is_ok())).unwrap();
        });
        async move {
            let _ = reading.await;
            respond(200, "")
        }
    });
    (pod, reports)
}

#[tokio::test]
async fn a_response_that_breaks_off_is_an_error_at_the_client() {
    each_pairing(&Wire::PLAIN, &Wire::ALL, async |rig| {
        for (sized, pod_dies) in [(true, true), (false, true), (true, false), (false, false)] {
            let (senders, mut opened) = mpsc::unbounded_channel();
            let pod = rig.pod().serve(move |_| {
                let (sender, body) = body_channel();
                senders.send(sender).unwrap();
                let mut response = Response::builder();
                if sized {
                    response = response.header("content-length", "100");
                }
                async move { response.body(body).unwrap() }
            });
            rig.shop.scale(&[pod.address()]).await;
            let mut client = rig.connect().await;
            let mut response = client.open(Call::get(HOST, "/")).await.unwrap();
            let sender = opened.recv().await.unwrap();
            sender.send("a part").await;
            assert_eq!(next_data(response.body_mut()).await.unwrap(), "a part");
            if pod_dies {
                pod.kill().await;
            } else {
                sender.abort().await;
            }
            let rest = Reply::read(response).await;
            assert!(rest.is_err(), "sized {sized}, pod dies {pod_dies}");
        }
    })
    .await;
}

/// HTTP/1.0 has no chunks, so only a reset can tell the client.
#[tokio::test]
async fn an_http10_client_is_reset_when_an_unsized_response_breaks_off() {
    let pod = Pod::raw(async |mut stream| {
        read_head(&mut stream).await;
        let start = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\npart\r\n";
        stream.write_all(start.as_bytes()).await.unwrap();
        read_head(&mut stream).await;
    });
    let shop = Shop::start(&[pod.address()]).await;
    let request = "GET / HTTP/1.0\r\nHost: shop.test\r\n\r\n";
    let mut client = RawClient::send(shop.proxy(), request).await;
    client.read_until("part").await;
    pod.kill().await;
    let end = soon("the end", client.stream.read(&mut [0])).await;
    assert_eq!(end.map_err(|e| e.kind()), Err(ErrorKind::ConnectionReset));
    shop.wait_idle().await;
}

/// hyper reads a reset with `NO_ERROR` as the end of the body.
#[tokio::test]
async fn a_backend_that_resets_its_stream_politely_has_not_finished_its_response() {
    each_pairing(&Wire::PLAIN, &[Wire::H2c], async |rig| {
        let (streams, mut opened) = mpsc::unbounded_channel();
        let pod = Pod::raw(move |stream| {
            let streams = streams.clone();
            async move {
                let mut connection = h2::server::handshake(stream).await.unwrap();
                while let Some(Ok((_, mut respond))) = connection.accept().await {
                    let mut body = respond.send_response(Response::new(()), false).unwrap();
                    body.send_data(Bytes::from("a part"), false).unwrap();
                    streams.send(body).unwrap();
                }
            }
        });
        rig.shop.scale(&[pod.address()]).await;
        let mut client = rig.connect().await;
        let mut response = client.open(Call::get(HOST, "/")).await.unwrap();
        assert_eq!(next_data(response.body_mut()).await.unwrap(), "a part");
        opened.recv().await.unwrap().send_reset(Reason::NO_ERROR);
        assert!(Reply::read(response).await.is_err());
    })
    .await;
}

#[tokio::test]
async fn an_http1_upload_that_breaks_off_is_an_error_at_the_pod() {
    each_pairing(&[Wire::Http1], &Wire::PLAIN, async |rig| {
        let (pod, mut reports) = witness(rig);
        rig.shop.scale(&[pod.address()]).await;
        let chunked = "Transfer-Encoding: chunked\r\n\r\n4\r\npart\r\n";
        for (start, ending) in [("Content-Length: 100\r\n\r\npart", ""), (chunked, ""), (chunked, "not a size\r\n")] {
            let request = format!("POST / HTTP/1.1\r\nHost: shop.test\r\n{start}");
            let mut client = RawClient::send(rig.address(), request).await;
            assert_eq!(soon("the upload", reports.recv()).await, Some(None));
            client.write(ending).await;
            client.stream.shutdown().await.unwrap();
            let whole = soon("its end", reports.recv()).await.unwrap();
            assert_eq!(whole, Some(false), "{start}{ending}");
        }
    })
    .await;
}

#[tokio::test]
async fn an_http2_upload_that_is_reset_for_any_reason_is_an_error_at_the_pod() {
    each_pairing(&[Wire::H2c], &Wire::PLAIN, async |rig| {
        let (pod, mut reports) = witness(rig);
        rig.shop.scale(&[pod.address()]).await;
        let stream = TcpStream::connect(rig.address()).await.unwrap();
        let (mut client, connection) = h2::client::handshake(stream).await.unwrap();
        tokio::spawn(connection);
        for reason in [Reason::CANCEL, Reason::INTERNAL_ERROR, Reason::NO_ERROR] {
            let request = Request::post("http://shop.test/").body(()).unwrap();
            let (_response, mut body) = client.send_request(request, false).unwrap();
            body.send_data(Bytes::from("part"), false).unwrap();
            assert_eq!(soon("the upload", reports.recv()).await, Some(None));
            body.send_reset(reason);
            let whole = soon("its end", reports.recv()).await.unwrap();
            assert_eq!(whole, Some(false), "{reason:?}");
        }
    })
    .await;
}
