//! Serves HTTP/2 on a connection.

use std::pin::pin;
use std::time::Duration;

use hyper::server::conn::http2::Builder;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::time::{Instant, sleep};
use tower::ServiceExt;

use super::settings::{HttpService, Settings};
use crate::net::head::MAX_HEAD_BYTES;
use crate::net::io::Stream;
use crate::net::listen::Client;
use crate::net::memory::Memory;

const MAX_STREAMS: u32 = 256;
/// Streams reset by the client before they were accepted. Beyond this it is a flood, and gets a GOAWAY.
const MAX_EARLY_RESETS: usize = 2 * MAX_STREAMS as usize;
/// How long after its GOAWAY a connection without requests may take to close.
pub(super) const GOAWAY_GRACE: Duration = Duration::from_secs(10);

pub(super) enum End {
    /// The client may not have read everything yet, and still sends frames as it does.
    Orderly,
    Broken,
}

pub(super) async fn serve(
    stream: &mut Stream,
    client: &Client,
    service: &impl HttpService,
    settings: &Settings,
) -> End {
    let memory = settings.memory;
    let _memory = memory.charge(Memory::HTTP2);
    let mut connection = pin!(
        Builder::new(TokioExecutor::new())
            .max_concurrent_streams(MAX_STREAMS)
            .max_header_list_size(MAX_HEAD_BYTES)
            .max_pending_accept_reset_streams(MAX_EARLY_RESETS)
            .initial_stream_window_size(memory.stream_window())
            // Room for every stream, so that the unread bodies of held requests never stall the others.
            .initial_connection_window_size(MAX_STREAMS * memory.stream_window())
            .serve_connection(
                TokioIo::new(stream),
                // Boxed, as hyper and tokio would otherwise copy the whole future several times.
                service_fn(|request| Box::pin(service.clone().oneshot(request)))
            )
    );
    let idle = pin!(client.drain().run_until_cancelled(async {
        // Until its first request a connection has only the header timeout, as it already takes memory.
        sleep(if client.is_surplus() {
            Duration::from_secs(1)
        } else {
            settings.header_timeout().min(settings.idle_timeout())
        })
        .await;
        if client.begun() > 0 && !client.is_surplus() {
            quiet_for(client, settings.idle_timeout()).await;
        }
    }));
    let end = |result: hyper::Result<()>| if result.is_ok() { End::Orderly } else { End::Broken };
    tokio::select! {
        biased;
        result = connection.as_mut() => return end(result),
        _ = idle => connection.as_mut().graceful_shutdown(),
    }
    tokio::select! {
        result = connection => end(result),
        () = quiet_for(client, GOAWAY_GRACE) => End::Broken,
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
