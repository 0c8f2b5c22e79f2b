//! The load. A client sends a request again only when HTTP guarantees that it was not taken.

use std::error::Error;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use http::Response;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use parking_lot::RwLock;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::JoinSet;

use crate::app::{in_pieces, request_body, response_body};
use crate::ledger::{Id, Ledger, Outcome};
use crate::support::{Authority, Call, Connection, Reply, full, soon};
use crate::world::WORKLOADS;

const CLIENTS: usize = 12;
const STREAMS_PER_HTTP2_CLIENT: usize = 4;

/// The interceptors that take new connections, as their Service would list them.
pub struct Entrance {
    /// The plain and the TLS address of each.
    pub replicas: RwLock<Vec<(SocketAddr, SocketAddr)>>,
    pub authority: Authority,
}

pub struct Clients {
    running: JoinSet<()>,
    stop: Arc<AtomicBool>,
}

impl Clients {
    pub async fn stop(self) {
        self.stop.store(true, Ordering::Relaxed);
        soon("the clients' last requests", self.running.join_all()).await;
    }
}

pub fn start(entrance: &Arc<Entrance>, ledger: &Arc<Ledger>, random: &mut Rng) -> Clients {
    let mut clients = Clients { running: JoinSet::new(), stop: Arc::default() };
    for number in 0..CLIENTS {
        let client =
            Client { http2: number % 3 == 0, tls: number % 4 == 0, entrance: entrance.clone(), ledger: ledger.clone() };
        clients.running.spawn(client.run(random.fork(), clients.stop.clone()));
    }
    clients
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Get,
    Put,
    Post,
    StreamedPost,
    AbandonedPost,
    Tunnel,
}

struct Client {
    http2: bool,
    tls: bool,
    entrance: Arc<Entrance>,
    ledger: Arc<Ledger>,
}

impl Client {
    async fn run(self, mut random: Rng, stop: Arc<AtomicBool>) {
        let mut connection = self.connect(&mut random).await;
        while !stop.load(Ordering::Relaxed) {
            let reusable = if self.http2 {
                let streams = (0..STREAMS_PER_HTTP2_CLIENT).map(|_| (connection.share(), random.fork()));
                let streams = streams.map(async |(mut stream, random)| self.request(&mut stream, random).await);
                join_all(streams).await.into_iter().all(|reusable| reusable)
            } else {
                self.request(&mut connection, random.fork()).await
            };
            if !reusable || connection.is_closed() || random.u32(..500) == 0 {
                connection = self.connect(&mut random).await;
            }
        }
    }

    async fn connect(&self, random: &mut Rng) -> Connection {
        let (plain, tls) = *random.choice(&*self.entrance.replicas.read()).unwrap();
        let connection = if self.tls {
            let alpn = if self.http2 { "h2" } else { "http/1.1" };
            Connection::tls(tls, "chaos.test", self.entrance.authority.client_config(&[alpn], None)).await
        } else {
            Connection::plain(plain, self.http2).await
        };
        connection.expect("an interceptor in the Service takes connections")
    }

    /// Sends one request, and tells whether the connection can take another.
    async fn request(&self, connection: &mut Connection, mut random: Rng) -> bool {
        let kind = match random.u32(..200) {
            0 if !self.http2 => Kind::Tunnel,
            1 => Kind::AbandonedPost,
            2..20 => Kind::StreamedPost,
            20..40 => Kind::Put,
            40..100 => Kind::Post,
            _ => Kind::Get,
        };
        let workload = if kind == Kind::Tunnel { WORKLOADS[0] } else { random.choice(WORKLOADS).unwrap() };
        let id = self.ledger.begin(workload, matches!(kind, Kind::Get | Kind::Put | Kind::Tunnel));
        let patience = Duration::from_millis(random.u64(..3));
        let exchange = async {
            let mut response = connection.open(call(kind, workload, id)).await;
            while response.as_ref().is_err_and(was_not_taken) {
                *connection = self.connect(&mut random).await;
                response = connection.open(call(kind, workload, id)).await;
            }
            match response {
                Ok(response) => {
                    let closing = response.headers().get("connection").is_some();
                    (check(id, response).await, closing)
                }
                Err(error) => (Outcome::Failed(format!("{kind:?} got no response: {error:?}")), true),
            }
        };
        let (outcome, closing) = if kind == Kind::AbandonedPost {
            tokio::time::timeout(patience, exchange).await.unwrap_or((Outcome::Abandoned, !self.http2))
        } else {
            exchange.await
        };
        let reusable = !closing && matches!(outcome, Outcome::Succeeded { .. } | Outcome::Abandoned);
        self.ledger.record(id, outcome);
        reusable
    }
}

fn call(kind: Kind, workload: &str, id: Id) -> Call {
    let call = |method| Call::new(method, &format!("{workload}.test"), &format!("/{id}"));
    match kind {
        Kind::Get => call("GET"),
        Kind::Put => call("PUT").body(full(request_body(id))),
        Kind::Post => call("POST").body(full(request_body(id))),
        Kind::StreamedPost | Kind::AbandonedPost => call("POST").body(in_pieces(request_body(id))),
        Kind::Tunnel => call("GET").header("connection", "upgrade").header("upgrade", "echo"),
    }
}

/// The request never left the client, or a GOAWAY or REFUSED_STREAM disowned it.
fn was_not_taken(error: &hyper::Error) -> bool {
    let disowned = |error: &h2::Error| match error.reason() {
        Some(h2::Reason::NO_ERROR) => error.is_go_away(),
        reason => reason == Some(h2::Reason::REFUSED_STREAM),
    };
    error.is_canceled() || error.is_closed() || error.source().and_then(|e| e.downcast_ref()).is_some_and(disowned)
}

async fn check(id: Id, response: Response<Incoming>) -> Outcome {
    let waited = response.headers().get("x-keda-http-cold-start").is_some_and(|value| value == "true");
    let body = if response.status() == 101 {
        match soon("the echo", through_tunnel(id, response)).await {
            Ok(echo) => echo.into(),
            Err(error) => return Outcome::CutOff(format!("the tunnel broke: {error}")),
        }
    } else {
        match Reply::read(response).await {
            Ok(reply) if reply.status == 200 => reply.body,
            Ok(reply) if reply.status == 502 => return Outcome::CutOff(format!("{reply:?}")),
            Ok(reply) => return Outcome::Failed(format!("{reply:?}")),
            Err(error) => return Outcome::CutOff(format!("the response broke off: {error:?}")),
        }
    };
    if body == response_body(id) {
        Outcome::Succeeded { waited }
    } else {
        Outcome::Corrupted("the client got another body".to_owned())
    }
}

async fn through_tunnel(id: Id, response: Response<Incoming>) -> io::Result<Vec<u8>> {
    let tunnel = hyper::upgrade::on(response).await.map_err(io::Error::other)?;
    let (mut reader, mut writer) = tokio::io::split(TokioIo::new(tunnel));
    let message = response_body(id);
    let mut echo = vec![0; message.len()];
    let write = async { writer.write_all(&message).await.and(writer.flush().await) };
    tokio::try_join!(write, reader.read_exact(&mut echo))?;
    Ok(echo)
}
