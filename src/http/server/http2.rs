//! Serves HTTP/2 on a connection.
//!
//! It uses h2 directly. hyper opens a stream's window as soon as a frame is taken from it, and cannot change the
//! windows later, so it leaves no way to bound a stream of small frames.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use h2::server::{Builder, Connection};
use http::Request;
use tokio::time::{Instant, sleep, timeout};
use tower::ServiceExt;

use super::http2_stream::respond;
use super::settings::{HttpService, Settings};
use crate::net::h2::{Inboxes, Reader, Side, Window};
use crate::net::head::MAX_HEAD_BYTES;
use crate::net::io::Stream;
use crate::net::listen::Client;
use crate::net::memory::{Memory, cost};
use crate::upstream::ClientBody;

const MAX_STREAMS: u32 = 256;
/// Streams that the client has reset before they were accepted. More than this is a flood, and gets a GOAWAY.
const MAX_EARLY_RESETS: usize = 2 * MAX_STREAMS as usize;
/// How long after its GOAWAY a connection without requests may take to close.
pub(super) const GOAWAY_GRACE: Duration = Duration::from_secs(10);
/// The same when its memory is needed. A connection also counts as idle after this long without a request.
const SHORT_GRACE: Duration = Duration::from_secs(1);

pub(super) enum End {
    /// The client may not have read everything yet, and still sends frames as it does.
    Orderly,
    Broken,
}

pub(super) async fn serve(
    stream: &mut Stream,
    client: &Arc<Client>,
    service: &impl HttpService,
    settings: &Settings,
) -> End {
    let memory = settings.memory;
    let _memory = memory.charge(cost::HTTP2);
    let window = Window::new(memory, Side::Client);
    let handshake = Builder::new()
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(MAX_HEAD_BYTES)
        .max_pending_accept_reset_streams(MAX_EARLY_RESETS)
        .initial_window_size(window.current())
        .initial_connection_window_size(window.for_connection(MAX_STREAMS))
        .handshake(Reader::new(stream, Side::Client));
    let Ok(Ok(connection)) = Box::pin(timeout(settings.header_timeout(), handshake)).await else { return End::Broken };
    let mut served = Box::new(Served { connection, window, inboxes: Inboxes::new(memory), client, service, settings });

    let unwanted = pin!(client.drain().run_until_cancelled(async {
        tokio::select! {
            () = idle_too_long(client, settings) => GOAWAY_GRACE,
            () = room_needed(client, memory) => SHORT_GRACE,
        }
    }));
    let grace = tokio::select! {
        biased;
        end = poll_fn(|cx| served.poll(cx)) => return end,
        grace = unwanted => grace.unwrap_or(GOAWAY_GRACE),
    };
    served.connection.graceful_shutdown();
    tokio::select! {
        end = poll_fn(|cx| served.poll(cx)) => end,
        () = quiet_for(client, grace) => End::Broken,
    }
}

struct Served<'a, S> {
    connection: Connection<Reader<&'a mut Stream>, Bytes>,
    window: Window,
    inboxes: Arc<Inboxes>,
    client: &'a Arc<Client>,
    service: &'a S,
    settings: &'a Settings,
}

impl<S: HttpService> Served<'_, S> {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<End> {
        loop {
            self.window.adjust(|size| self.connection.set_initial_window_size(size));
            let (request, reply) = match ready!(self.inboxes.attend(cx, |cx| self.connection.poll_accept(cx))) {
                Some(Ok(accepted)) => accepted,
                Some(Err(_)) => return Poll::Ready(End::Broken),
                None => return Poll::Ready(End::Orderly),
            };
            let (head, body) = request.into_parts();
            let body = ClientBody::Http2(self.inboxes.open(body, &head.headers));
            // The future is large, and would otherwise be copied several times on its way into a task.
            let response = Box::pin(self.service.clone().oneshot(Request::from_parts(head, body)));
            let (open, Settings { stall_timeout, memory, .. }) = (self.client.open_request(), self.settings);
            tokio::spawn(respond(response, reply, open, *stall_timeout, *memory));
        }
    }
}

async fn idle_too_long(client: &Client, settings: &Settings) {
    if client.is_surplus() {
        return sleep(SHORT_GRACE).await;
    }
    // Until its first request a connection has only the header timeout, because it already takes memory.
    sleep(settings.header_timeout().min(settings.idle_timeout())).await;
    if client.begun() > 0 {
        quiet_for(client, settings.idle_timeout()).await;
    }
}

/// Resolves when the connection is idle and the process wants its room.
async fn room_needed(client: &Client, memory: Memory) {
    loop {
        poll_fn(|cx| client.poll_idle(cx)).await;
        let seen = client.begun();
        sleep(SHORT_GRACE).await;
        // A request arrives only while this same task runs, so the change is seen without a wake.
        let used_again = poll_fn(|_| if client.begun() == seen { Poll::Pending } else { Poll::Ready(()) });
        tokio::select! {
            biased;
            () = used_again => {}
            () = memory.wants_idle_closed() => return,
        }
    }
}

/// Resolves once no request has been open for `length`, or at most a quarter longer.
async fn quiet_for(client: &Client, length: Duration) {
    let (mut seen, mut since, mut was_busy) = (client.begun(), Instant::now(), client.is_busy());
    while since.elapsed() < length {
        sleep(length / 8).await;
        if was_busy || client.is_busy() || client.begun() != seen {
            (seen, since, was_busy) = (client.begun(), Instant::now(), client.is_busy());
        }
    }
}
