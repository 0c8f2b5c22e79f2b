//! The pods' side. A request's id decides both bodies, so each end can check what it gets.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;

use crate::ledger::{Id, Ledger, Outcome, PodNumber};
use crate::support::{Body, body_channel, full, noise, respond};

pub fn request_body(id: Id) -> Bytes {
    payload(id * 2)
}

pub fn response_body(id: Id) -> Bytes {
    payload(id * 2 + 1)
}

/// Mostly small, and now and then larger than any buffer or flow-control window.
fn payload(seed: usize) -> Bytes {
    static NOISE: LazyLock<Bytes> = LazyLock::new(|| noise(4 << 20));
    let mut random = fastrand::Rng::with_seed(seed as u64);
    let longest = match random.u32(..1000) {
        0 => 2 << 20,
        1..=20 => 100_000,
        _ => 500,
    };
    let start = random.usize(..2 << 20);
    NOISE.slice(start..start + random.usize(2..longest))
}

/// The same bytes with no length announced, in two pieces with a pause between.
pub fn in_pieces(mut bytes: Bytes) -> Body {
    let (sender, body) = body_channel();
    tokio::spawn(async move {
        sender.send(bytes.split_to(bytes.len() / 2)).await;
        tokio::time::sleep(Duration::from_millis(2)).await;
        sender.send(bytes).await;
    });
    body
}

#[derive(Clone)]
pub struct App {
    pub workload: &'static str,
    pub pod: PodNumber,
    pub ledger: Arc<Ledger>,
    /// Once set, the pod answers no more, and counts the requests that are stuck in it.
    pub stuck: Arc<OnceLock<AtomicUsize>>,
}

impl App {
    pub async fn answer(self, request: Request<Incoming>) -> Response<Body> {
        let Ok(id) = request.uri().path()[1..].parse() else {
            self.ledger.record(0, Outcome::Corrupted(format!("a pod was asked for {}", request.uri())));
            return respond(400, "");
        };
        self.ledger.delivered(id, self.workload, self.pod);
        if request.headers().contains_key("upgrade") {
            return echo_in_tunnel(request);
        }
        let expected = if request.method() == "GET" { Bytes::new() } else { request_body(id) };
        let Ok(body) = request.collect().await else {
            return respond(400, "the request's body broke off");
        };
        if body.to_bytes() != expected {
            self.ledger.record(id, Outcome::Corrupted("the pod got another body".to_owned()));
        }
        if let Some(stuck) = self.stuck.get() {
            stuck.fetch_add(1, Ordering::Relaxed);
            return std::future::pending().await;
        }
        if id % 50 == 0 {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Response::new(if id % 7 == 0 { in_pieces(response_body(id)) } else { full(response_body(id)) })
    }
}

fn echo_in_tunnel(request: Request<Incoming>) -> Response<Body> {
    tokio::spawn(async move {
        if let Ok(tunnel) = hyper::upgrade::on(request).await {
            let (mut reader, mut writer) = tokio::io::split(TokioIo::new(tunnel));
            let _ = tokio::io::copy(&mut reader, &mut writer).await;
        }
    });
    Response::builder().status(101).header("connection", "upgrade").header("upgrade", "echo").body(full("")).unwrap()
}
