//! One request's use of a connection to a backend, in either version of HTTP.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::request::Parts;
use http::{Request, Response, Version};
use tokio::time::{Sleep, sleep_until};

use super::request_body::Progress;
use super::{Lease, Pool, RequestBody, ResponseBody, http1, http2};
use crate::counts::Moment;
use crate::net::{BoxError, TimerWatch};

#[derive(Debug)]
pub(super) enum Protocol {
    Http1(Box<http1::Connection>),
    Http2(http2::Stream),
}

#[derive(Debug)]
pub struct Connection {
    pub(super) protocol: Protocol,
    pub(super) is_reused: bool,
}

/// A request that is left where it lies until it is sent. Each future that it passed through would keep two copies.
pub struct Outgoing<'r> {
    /// With an origin-form target and a `Host`.
    pub head: &'r mut Parts,
    pub body: &'r mut RequestBody,
}

impl Outgoing<'_> {
    /// Leaves the head its method and version.
    pub(super) fn take(self) -> Request<RequestBody> {
        let mut request = Request::new(std::mem::take(self.body));
        *request.method_mut() = self.head.method.clone();
        *request.version_mut() = Version::HTTP_11;
        *request.uri_mut() = std::mem::take(&mut self.head.uri);
        *request.headers_mut() = std::mem::take(&mut self.head.headers);
        request
    }
}

/// Why a request got no response.
#[derive(Debug)]
pub enum Failure {
    /// The backend certainly did not act on it, so it may go anywhere.
    Unsent(Box<Request<RequestBody>>),
    /// The connection ended. The backend may have acted.
    Broken(BoxError),
    Tls(BoxError),
    /// What came back is not a response.
    Malformed(BoxError),
    /// The client's body broke off.
    ClientBody,
    TimedOut,
}

impl Connection {
    pub fn is_reused(&self) -> bool {
        self.is_reused
    }

    pub fn is_http2(&self) -> bool {
        matches!(self.protocol, Protocol::Http2(_))
    }

    /// Once the request is sent whole, its response's head has `header_timeout` to come, unless that is zero.
    /// The response's body takes over the lease.
    /// `on_news` is called just before a read from an HTTP/1 connection that may bring the response.
    pub async fn send(
        self,
        request: Outgoing<'_>,
        lease: &mut Option<Lease>,
        pool: &Arc<Pool>,
        now: Moment,
        header_timeout: Duration,
        on_news: impl Fn(),
    ) -> Result<Response<ResponseBody>, Failure> {
        let deadline = HeaderDeadline { timeout: header_timeout, began: now, upload: request.body.progress() };
        match self.protocol {
            Protocol::Http1(mut connection) => {
                let response = connection.send(request, deadline, on_news).await?;
                Ok(response.map(|body| ResponseBody::http1(body, connection, lease.take(), pool)))
            }
            Protocol::Http2(stream) => {
                let (response, rest) = Box::pin(stream.send(request.take(), deadline)).await?;
                Ok(ResponseBody::http2(response, rest, lease.take()))
            }
        }
    }
}

pub(super) struct HeaderDeadline {
    timeout: Duration,
    began: Moment,
    /// `None` for a request without a body.
    upload: Option<Arc<Progress>>,
}

/// A timer that is seldom set: it may ring early, and is only then moved to the present deadline.
/// It must always be polled with the same waker.
#[derive(Debug, Default)]
pub(super) struct LazyTimer(Option<(Moment, Pin<Box<Sleep>>, TimerWatch)>);

impl HeaderDeadline {
    pub(super) fn is_still_sending(&self) -> bool {
        self.upload.as_ref().is_some_and(|upload| upload.finished.get().is_none())
    }

    /// While the body is still being sent, the deadline keeps moving, unless the backend has stopped taking it.
    fn deadline(&self) -> Option<Moment> {
        let after = |start: Moment, timeout: Duration| (!timeout.is_zero()).then(|| start.max(self.began) + timeout);
        let Some(upload) = &self.upload else { return after(self.began, self.timeout) };
        if let Some(finished) = upload.finished.get() {
            return after(*finished, self.timeout);
        }
        let now = Moment::now();
        let stalled = after(upload.handed.lock().unwrap_or(now), upload.timeout);
        stalled.into_iter().chain(after(now, self.timeout)).min()
    }

    pub(super) fn poll_passed(&self, timer: &mut LazyTimer, cx: &mut Context<'_>) -> Poll<()> {
        loop {
            let Some(deadline) = self.deadline() else { return Poll::Pending };
            let (rings_at, sleep, watch) = timer
                .0
                .get_or_insert_with(|| (deadline, Box::pin(sleep_until(deadline.instant())), TimerWatch::default()));
            if *rings_at <= deadline {
                ready!(watch.poll(sleep.as_mut(), cx));
                if *rings_at == deadline {
                    return Poll::Ready(());
                }
            }
            (*rings_at, *watch) = (deadline, TimerWatch::default());
            sleep.as_mut().reset(deadline.instant());
        }
    }
}
