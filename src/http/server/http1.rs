//! Serves HTTP/1 on a connection until it closes or goes quiet.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Version};
use hyper::body::Incoming;
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::time::{Instant, Sleep};
use tower::ServiceExt;

use super::settings::{HttpService, Settings};
use super::tap::{Activity, Tap};
use crate::net::head::{MAX_HEAD_BYTES, PARSED_HEAD_FIELDS};
use crate::net::io::{Stream, WIDE_READ};
use crate::net::listen::Client;
use crate::net::memory::cost;
use crate::upstream::ClientBody;

/// A connection with no request for this long gives its buffers back.
const QUIET_AFTER: Duration = Duration::from_secs(1);
/// hyper yields after each chunk of an upload. Taking a few in a row finds the buffer in the processor's cache.
const CHUNKS_IN_A_ROW: usize = 8;

pub(super) enum End {
    Quiet {
        stream: Stream,
        partial_head: Bytes,
    },
    /// It is over, and the client may still be sending.
    Unread(Stream),
    /// hyper could not parse a head, and has answered that.
    Malformed(Stream, hyper::Error),
    NoRoomForHead(Stream),
    Closed,
}

pub(super) async fn serve(
    stream: Stream,
    client: &Arc<Client>,
    service: &impl HttpService,
    settings: &Settings,
    mut timer: Pin<&mut Sleep>,
) -> End {
    let _memory = settings.memory.charge(cost::HTTP1);
    let socket = stream.socket().share();
    let (activity, is_http10) = (Arc::<Activity>::default(), AtomicBool::new(false));
    let io = Tap::new(stream, client, &activity, settings.memory);
    let call = |request: Request<Incoming>| {
        is_http10.store(request.version() == Version::HTTP_10, Relaxed);
        service.clone().oneshot(request.map(ClientBody::Http1))
    };
    let mut connection = Builder::new()
        .header_read_timeout(None)
        // The loop below watches for a client that leaves. hyper would take a new buffer to do that, and
        // still not see it while a body or a pipelined request is unread.
        .half_close(cfg!(target_os = "linux"))
        // Go spells names this way, and some clients of the add-on depend on it.
        .title_case_headers(true)
        .max_headers(PARSED_HEAD_FIELDS)
        .max_header_size(MAX_HEAD_BYTES as usize)
        .max_buf_size(WIDE_READ)
        .serve_connection(TokioIo::new(io), service_fn(call))
        .with_upgrades();

    let tick = QUIET_AFTER.min(settings.header_timeout() / 2);
    timer.as_mut().reset(Instant::now() + tick);
    let (mut seen, mut is_ticking) = (client.begun(), true);
    let mut hang_up = None;
    let outcome = poll_fn(|cx| {
        for _ in 0..CHUNKS_IN_A_ROW {
            activity.has_read_body.store(false, Relaxed);
            if let Poll::Ready(result) = Pin::new(&mut connection).poll(cx) {
                return Poll::Ready(Some(result));
            } else if !activity.has_read_body.load(Relaxed) {
                break;
            }
        }
        if !client.is_busy() {
            hang_up = None;
        } else if hang_up.is_some() || socket.poll_readable(cx) {
            socket.note_unread();
            if hang_up.get_or_insert_with(|| socket.closed()).as_mut().poll(cx).is_ready() {
                return Poll::Ready(Some(Ok(())));
            }
        }
        loop {
            if !is_ticking {
                ready!(client.poll_idle(cx));
                is_ticking = true;
                timer.as_mut().reset(Instant::now() + tick);
            }
            ready!(timer.as_mut().poll(cx));
            let has_new_requests = std::mem::replace(&mut seen, client.begun()) != client.begun();
            if client.is_busy() {
                is_ticking = false;
                continue;
            } else if !has_new_requests && !activity.is_unflushed.load(Relaxed) {
                return Poll::Ready(None);
            }
            timer.as_mut().reset(Instant::now() + tick);
        }
    })
    .await;

    let was_cut = client.is_busy() || activity.is_unflushed.load(Relaxed);
    // An upgrade has taken the parts.
    let Some(parts) = connection.into_parts() else { return End::Closed };
    let Tap { mut stream, was_refused, .. } = parts.io.into_inner();
    // A client that pipelines has not seen the close coming.
    let may_send_more = client.has_unread_body() || !parts.read_buf.is_empty() || client.is_winding_down();
    match outcome {
        _ if was_refused => End::NoRoomForHead(stream),
        None => {
            stream.narrow();
            // Some clients send a line break after a body.
            let partial_head = Bytes::copy_from_slice(parts.read_buf.trim_ascii_start());
            End::Quiet { stream, partial_head }
        }
        Some(Err(error)) if error.is_parse() => End::Malformed(stream, error),
        Some(Ok(())) if !was_cut && may_send_more => End::Unread(stream),
        Some(result) => {
            if is_http10.load(Relaxed) && result.is_err() {
                socket.reset_on_close();
            }
            End::Closed
        }
    }
}
