//! The send stage. It gets a request to a pod through whatever goes wrong, and never twice unless that is safe.

mod attempt;
mod response_head;
mod retry;
mod spare_head;
mod transport;

use http::Response;

use self::attempt::{Attempt, Tries, attempt};
use super::body::Body;
use super::cause::Cause;
use super::error::Error;
use super::exchange::Exchange;
use super::hold::{Diversion, Waiter};
use crate::clock::Moment;
use crate::upstream::Choice;
use crate::wake::{DIAL_FOR, Phase};

pub(super) async fn to_target(
    exchange: &mut Exchange,
    waiter: &mut Waiter<'_>,
) -> Result<Result<Response<Body>, Diversion>, Error> {
    let (mut now, mut tries) = (exchange.record.began, Tries::default());
    loop {
        let lease = match waiter.hold.lease_now(now) {
            Some(lease) => lease,
            None => match Box::pin(waiter.until_lease(exchange)).await? {
                Ok(lease) => lease,
                Err(diversion) => return Ok(Err(diversion)),
            },
        };
        let pause = match attempt(exchange, waiter, waiter.hold.app().backend(), lease, &mut tries).await {
            Err(Error::Remote(_)) if waiter.route.has_fallback() => return Ok(Err(Diversion::Fallback)),
            Err(error) => return Err(error),
            Ok(Attempt::Response(response)) => {
                if waiter.hold.note_reply()
                    && let Some(span) = &mut exchange.record.span
                {
                    span.add_event(Phase::FirstReply.label());
                }
                let pause = retry::pause(exchange, waiter.route, response.status(), tries.responses);
                let Some((pause, spare)) = pause.zip(tries.spare.take()) else { return Ok(Ok(response)) };
                spare.restore(&mut exchange.request.head);
                waiter.hold.note_acceptance();
                Some(pause)
            }
            Ok(Attempt::Again) => None,
            Ok(Attempt::Refused(lease, refusal)) => {
                waiter.hold.note_refusal(lease, refusal);
                None
            }
        };
        if let Some(pause) = pause {
            Box::pin(tokio::time::sleep(pause)).await;
        }
        now = Moment::now();
        // Among many dead pods, one may always be due for another try. The request would then never wait in line,
        // which is where the time is otherwise checked.
        waiter.hold.check_patience(now)?;
    }
}

/// A fallback is not waited for, because nothing would wake it.
pub(super) async fn to_fallback(exchange: &mut Exchange, waiter: &mut Waiter<'_>) -> Result<Response<Body>, Error> {
    let fallback = waiter.route.cold_start.as_ref().and_then(|cold| cold.fallback.as_ref()).ok_or(Error::NotReady)?;
    let choice = Choice { direct: exchange.session.options().direct_pod_routing, per_pod: None, pod: None };
    let (gives_up, mut tries) = (Moment::now() + DIAL_FOR, Tries::default());
    exchange.record.cause = Some(Cause::Fallback);
    waiter.hold.leave_line();
    loop {
        let lease = fallback.backend().lease_regardless(choice, Moment::now()).ok_or(Error::NoFallback)?;
        match attempt(exchange, waiter, fallback.backend(), lease, &mut tries).await? {
            Attempt::Response(response) => return Ok(response),
            Attempt::Refused(_, refusal) if Moment::now() >= gives_up && exchange.deadline().is_none() => {
                return Err(Error::Unreachable(Some(refusal)));
            }
            Attempt::Refused(lease, _) => lease.note_refusal(Moment::now()),
            Attempt::Again => {}
        }
    }
}
