//! A peer's connection from start to end: the handshake, its requests, and the reasons for ending it.

use std::fmt::Display;
use std::future::poll_fn;
use std::io::ErrorKind::{ConnectionReset, UnexpectedEof};
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::OptionFuture;
use h2::server::{Builder, Connection};
use h2::{Ping, PingPong};
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::answer::{Caller, Serve};
use super::exports::Exports;
use super::metrics::{HANDSHAKES, LINKS};
use crate::net::h2::link::{self, DEAD_AFTER, MAX_STREAMS, PING_EVERY};
use crate::net::h2::{Inboxes, Reader, Side, Window};
use crate::net::io::Stream;
use crate::net::listen::Accepted;
use crate::net::memory::{Capacity, cost};
use crate::net::tls::{PeerAcceptor, PeerIdentity, Standing};
use crate::telemetry::log;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How often a link's certificates, and the endpoints of its Services, are looked at again.
const REVIEW_EVERY: Duration = Duration::from_secs(1);

pub struct Port {
    pub acceptor: Arc<PeerAcceptor>,
    pub exports: Exports,
    pub capacity: Capacity,
    pub serve: Serve,
}

impl Port {
    /// Serves one connection to the peer port, to its end.
    pub async fn serve(self: Arc<Self>, Accepted { socket, address, permit }: Accepted) {
        if permit.is_surplus() {
            return note_failure(address, &"the proxy is at its limit of connections");
        }
        let handshake = timeout(HANDSHAKE_TIMEOUT, self.acceptor.accept(socket));
        let (stream, identity) = match Box::pin(permit.drain().run_until_cancelled(handshake)).await {
            Some(Ok(Ok(accepted))) => accepted,
            // A load balancer's TCP probe connects and closes, and that is no failure.
            Some(Ok(Err(error))) if matches!(error.kind(), UnexpectedEof | ConnectionReset) => return,
            Some(Ok(Err(error))) => return note_failure(address, &error),
            Some(Err(late)) => return note_failure(address, &late),
            None => return,
        };
        HANDSHAKES.with_label_values(&["accepted"]).inc();
        let memory = self.capacity.memory;
        let caller = Caller {
            exports: &self.exports,
            serve: &self.serve,
            capacity: &self.capacity,
            address,
            names: identity.names.clone(),
            permit,
            inboxes: Inboxes::new(memory),
            drain: CancellationToken::new(),
            tunnels: Vec::new(),
        };
        let (mut stream, _memory) = (Stream::link(stream, memory), memory.charge(cost::LINK));
        LINKS.inc();
        let is_orderly = Box::pin(self.converse(&mut stream, caller, identity)).await;
        LINKS.dec();
        if is_orderly {
            link::linger(&mut stream).await;
        }
    }

    /// Returns whether the link has ended in good order. Otherwise its tunnels are cut.
    async fn converse(&self, stream: &mut Stream, caller: Caller<'_>, mut identity: PeerIdentity) -> bool {
        let window = Window::for_link(self.capacity.memory);
        let handshake = Builder::new()
            .max_concurrent_streams(MAX_STREAMS)
            .max_frame_size(link::MAX_FRAME_BYTES)
            .max_header_list_size(link::MAX_HEAD_BYTES)
            // A peer's callers come and go as they like, and that must not end the link for the others.
            .max_pending_accept_reset_streams(2 * MAX_STREAMS as usize)
            .max_local_error_reset_streams(None)
            .initial_window_size(window.current())
            .initial_connection_window_size(window.for_connection(MAX_STREAMS))
            .handshake(Reader::new(stream, Side::Client));
        let Ok(Ok(mut connection)) = timeout(HANDSHAKE_TIMEOUT, handshake).await else { return false };
        let (stopping, mut published) = (caller.permit.drain().clone(), self.exports.published.clone());
        let (mut dead, mut stopping) = (pin!(until_dead(connection.ping_pong())), pin!(stopping.cancelled()));
        let (mut link, mut review) = (Link { connection, window, caller, is_leaving: false }, interval(REVIEW_EVERY));
        review.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut room_needed, mut was_idle) = (pin!(OptionFuture::default()), false);
        loop {
            tokio::select! {
                biased;
                is_orderly = poll_fn(|cx| link.poll(cx)) => return is_orderly,
                Ok(()) = published.changed() => link.caller.close_withdrawn(),
                () = &mut stopping, if !link.is_leaving => {
                    link.leave();
                    review.reset();
                }
                Some(()) = &mut room_needed => {
                    room_needed.set(None.into());
                    was_idle = false;
                    if link.caller.tunnels.is_empty() {
                        link.leave();
                        review.reset();
                    }
                }
                _ = review.tick() => {
                    link.caller.close_withdrawn();
                    // The peer has now had a second to hear of the GOAWAY, so no request races an idle tunnel's close.
                    if link.is_leaving {
                        link.caller.drain.cancel();
                    }
                    let is_idle = link.caller.tunnels.is_empty() && !link.is_leaving;
                    if is_idle != std::mem::replace(&mut was_idle, is_idle) {
                        room_needed.set(is_idle.then(|| self.capacity.memory.wants_idle_closed()).into());
                    }
                    match self.acceptor.review(&mut identity) {
                        Standing::Distrusted => return link.cut("a peer's authority is no longer trusted"),
                        Standing::Outdated => link.leave(),
                        Standing::Current => {}
                    }
                }
                () = &mut dead => return link.cut("a peer has stopped answering"),
            }
        }
    }
}

struct Link<'p, 's> {
    connection: Connection<Reader<&'s mut Stream>, Bytes>,
    window: Window,
    caller: Caller<'p>,
    /// The peer has been told to take new work to a new connection.
    is_leaving: bool,
}

impl Link<'_, '_> {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        loop {
            self.window.adjust(|size| self.connection.set_initial_window_size(size));
            match ready!(self.caller.inboxes.attend(cx, |cx| self.connection.poll_accept(cx))) {
                Some(Ok((request, reply))) => self.caller.answer(request, reply),
                Some(Err(_)) => return Poll::Ready(false),
                None => return Poll::Ready(true),
            }
        }
    }

    fn leave(&mut self) {
        self.is_leaving = true;
        self.connection.graceful_shutdown();
    }

    fn cut(&self, why: &str) -> bool {
        let Caller { address, names, .. } = &self.caller;
        tracing::warn!(client = %address, peer = names.join(" "), "{why}; its connections are cut");
        false
    }
}

/// Resolves when the peer has stopped answering.
async fn until_dead(pings: Option<PingPong>) {
    let Some(mut pings) = pings else { return std::future::pending().await };
    loop {
        sleep(PING_EVERY).await;
        if timeout(DEAD_AFTER, pings.ping(Ping::opaque())).await.is_err() {
            return;
        }
    }
}

/// Anyone can cause these, so they are logged only on request.
fn note_failure(client: IpAddr, error: &dyn Display) {
    HANDSHAKES.with_label_values(&["refused"]).inc();
    if log::access_enabled() {
        tracing::info!(target: "access", %client, %error, "a handshake on the peer port failed");
    } else {
        tracing::debug!(%client, %error, "a handshake on the peer port failed");
    }
}
