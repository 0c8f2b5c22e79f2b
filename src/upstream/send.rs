//! What sending a request involves in either version of HTTP: the request, its deadline, and how it can fail.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::request::Parts;
use http::{Request, Version};
use tokio::time::{Sleep, sleep_until};

use super::ClientBodyError;
use super::request_body::{RequestBody, SentAt};
use crate::clock::Moment;
use crate::net::BoxError;
use crate::net::io::Stalled;

/// A request stays in place until it is sent, because each future that it was moved through would keep two copies.
pub struct Outgoing<'r> {
    /// With an origin-form target and a `Host`.
    pub head: &'r mut Parts,
    pub body: &'r mut RequestBody,
}

impl Outgoing<'_> {
    /// The head keeps its method and version.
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
    ClientBody(ClientBodyError),
    /// The backend stopped taking the body.
    Stalled(Stalled),
    TimedOut,
}

/// When the head of the response must have come.
pub(super) struct HeaderDeadline {
    pub(super) timeout: Duration,
    pub(super) began: Moment,
    /// `None` for a request without a body.
    pub(super) sent: Option<SentAt>,
}

/// A connection keeps one timer for all its requests. It may ring early, and is only then moved to the deadline.
#[derive(Debug, Default)]
pub(super) struct LazyTimer(Option<(Moment, Pin<Box<Sleep>>)>);

impl HeaderDeadline {
    pub(super) fn is_still_sending(&self) -> bool {
        self.sent.as_ref().is_some_and(|sent| sent.get().is_none())
    }

    pub(super) fn poll_passed(&self, timer: &mut LazyTimer, cx: &mut Context<'_>) -> Poll<()> {
        if self.timeout.is_zero() {
            return Poll::Pending;
        }
        loop {
            // While the body is still being sent, the deadline keeps moving.
            let sent = self.sent.as_ref().map_or(self.began, |sent| sent.get().copied().unwrap_or_else(Moment::now));
            let deadline = sent.max(self.began) + self.timeout;
            let (rings_at, sleep) =
                timer.0.get_or_insert_with(|| (deadline, Box::pin(sleep_until(deadline.instant()))));
            if *rings_at <= deadline {
                ready!(sleep.as_mut().poll(cx));
                if *rings_at == deadline {
                    return Poll::Ready(());
                }
            }
            *rings_at = deadline;
            sleep.as_mut().reset(deadline.instant());
        }
    }
}
