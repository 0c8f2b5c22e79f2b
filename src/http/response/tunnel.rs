//! An upgraded connection: bytes both ways, counted until it closes.

use std::future::poll_fn;
use std::io;
use std::mem::MaybeUninit;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use http::header::UPGRADE;
use http::{Response, StatusCode};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, sleep, timeout_at};

use super::websocket::{Frames, GOING_AWAY};
use crate::http::body::Body;
use crate::http::exchange::Exchange;
use crate::net::io::NARROW_READ;
use crate::upstream::ResponseBody;
use crate::wake::{IdleCount, Pass};

/// Just under the size at which a stream would ask the budget for larger buffers.
const PIECE: usize = NARROW_READ - 1;
/// Once one side has closed, the other may be silent for this long.
const HALF_OPEN_FOR: Duration = Duration::from_secs(5);
/// A WebSocket has no half-closed state. Once the pod has closed one, the client gets this long, whatever it sends.
const CLOSING_WEBSOCKET_FOR: Duration = Duration::from_secs(3);

type Side = TokioIo<Upgraded>;

pub(super) fn open(response: &mut Response<Body>, mut exchange: Box<Exchange>) {
    let backend = hyper::upgrade::on(&mut *response);
    let lease = response.body_mut().take_backend().and_then(ResponseBody::into_lease);
    let Some(client) = exchange.request.upgrade.take() else { return };
    let is_websocket =
        response.headers().get(UPGRADE).is_some_and(|name| name.as_bytes().eq_ignore_ascii_case(b"websocket"));
    exchange.record.status = StatusCode::SWITCHING_PROTOCOLS;
    exchange.request.forget();
    let idle = exchange.take_idle_count();
    tokio::spawn(async move {
        let ticket = exchange.limits.pass.as_ref().map(Pass::ticket);
        let relayed = async {
            tokio::select! {
                result = relay(client, backend, is_websocket, idle) => result,
                why = poll_fn(|cx| ticket.map_or(Poll::Pending, |ticket| ticket.poll_evicted(cx))) => Err(io::Error::other(why)),
            }
        };
        let result = match exchange.deadline() {
            None => relayed.await,
            Some(deadline) => {
                Box::pin(timeout_at(deadline.instant(), relayed)).await.unwrap_or_else(|late| Err(late.into()))
            }
        };
        if let Err(error) = result {
            tracing::debug!(route = exchange.record.route_key(), %error, "an upgraded connection broke");
        }
        drop((lease, exchange));
    });
}

async fn relay(
    client: OnUpgrade,
    backend: OnUpgrade,
    is_websocket: bool,
    mut idle: Option<IdleCount>,
) -> io::Result<()> {
    let mut client = TokioIo::new(client.await.map_err(io::Error::other)?);
    let mut backend = TokioIo::new(backend.await.map_err(io::Error::other)?);
    let reads_frames = is_websocket && idle.is_some();
    let [mut up, mut down] =
        [(); 2].map(|()| Direction { frames: reads_frames.then(Frames::default), ..Direction::default() });
    let mut silence = pin!(sleep(HALF_OPEN_FOR));
    let mut is_closing = false;
    poll_fn(|cx| {
        let up_is_over = up.poll(cx, &mut client, &mut backend)?.is_ready();
        if let Some(idle) = &mut idle {
            up.report_payload(idle);
            if idle.poll_asleep(cx).is_ready() {
                down.end();
            }
            down.ends_in_good_order = idle.is_idle();
        }
        let down_is_over = down.poll(cx, &mut backend, &mut client)?.is_ready();
        if let Some(idle) = &mut idle {
            down.report_payload(idle);
        }
        if up_is_over == down_is_over {
            return if up_is_over { Poll::Ready(Ok(())) } else { Poll::Pending };
        }
        let has_moved = std::mem::take(&mut up.has_moved) | std::mem::take(&mut down.has_moved);
        if is_websocket && down_is_over {
            if !std::mem::replace(&mut is_closing, true) {
                silence.as_mut().reset(Instant::now() + CLOSING_WEBSOCKET_FOR);
            }
        } else if has_moved || up.unsent.len() + down.unsent.len() > 0 {
            // Bytes that wait for a slow reader are not silence.
            silence.as_mut().reset(Instant::now() + HALF_OPEN_FOR);
        }
        silence.as_mut().poll(cx).map(Ok)
    })
    .await
}

/// It reads onto the stack, so an idle tunnel holds no buffer.
#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "they change independently")]
struct Direction {
    unsent: Bytes,
    has_ended: bool,
    is_shut: bool,
    has_moved: bool,
    /// Set on a WebSocket whose pings must be told from its messages.
    frames: Option<Frames>,
    has_payload: bool,
    /// The tunnel is idle, so a source that breaks has cut nothing short. It is a pod that was scaled away.
    ends_in_good_order: bool,
}

impl Direction {
    fn report_payload(&mut self, idle: &mut IdleCount) {
        if std::mem::take(&mut self.has_payload) {
            idle.note_payload();
        }
    }

    /// Closes this direction once what it holds is sent, and says goodbye first if it is a WebSocket.
    fn end(&mut self) {
        if !std::mem::replace(&mut self.has_ended, true) && self.frames.as_ref().is_some_and(Frames::may_close) {
            self.unsent = [&self.unsent, GOING_AWAY].concat().into();
        }
    }

    fn poll(&mut self, cx: &mut Context<'_>, from: &mut Side, to: &mut Side) -> Poll<io::Result<()>> {
        while !self.is_shut {
            while !self.unsent.is_empty() {
                let written = ready!(Pin::new(&mut *to).poll_write(cx, &self.unsent))?;
                if written == 0 {
                    return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
                }
                self.unsent.advance(written);
            }
            self.unsent = Bytes::new();
            if self.has_ended {
                ready!(Pin::new(&mut *to).poll_shutdown(cx))?;
                self.is_shut = true;
                break;
            }
            let mut space = [MaybeUninit::uninit(); PIECE];
            let mut piece = ReadBuf::uninit(&mut space);
            let Poll::Ready(read) = Pin::new(&mut *from).poll_read(cx, &mut piece) else {
                ready!(Pin::new(&mut *to).poll_flush(cx))?;
                return Poll::Pending;
            };
            let piece = piece.filled();
            self.has_moved = true;
            if piece.is_empty() && self.ends_in_good_order && !self.has_payload {
                self.end();
                continue;
            }
            read?;
            self.has_payload |= self.frames.as_mut().map_or(!piece.is_empty(), |frames| frames.scan(piece));
            (self.unsent, self.has_ended) = (Bytes::copy_from_slice(piece), piece.is_empty());
        }
        Poll::Ready(Ok(()))
    }
}
