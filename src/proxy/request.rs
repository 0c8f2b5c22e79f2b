//! The request's path, from top to bottom.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, Response, StatusCode, Version};
use http_body::Body as _;
use http_body_util::Either;

use super::body::Body;
use super::cache::{self, Lookup, Refresh, Ticket};
use super::error::Error;
use super::exchange::Exchange;
use super::forward::{self, Outcome};
use super::headers::{self, COLD_START};
use super::hold::{Asleep, Hold};
use super::{Session, access, deadline, origin, reply, tunnel};
use crate::counts::Moment;
use crate::net::Memory;
use crate::routing::{Route, normalize_host};

/// A request that is to go to its app.
struct Plan {
    route: Arc<Route>,
    /// What it gets if the app turns out to be asleep.
    asleep: Asleep,
    cache: Option<Ticket>,
}

enum Step {
    Answer(Response<Body>),
    Forward(Plan),
}

pub(super) async fn handle(mut exchange: Box<Exchange>) -> Result<Response<Body>, Infallible> {
    let plan = match decide(&mut exchange) {
        Ok(Step::Forward(plan)) => plan,
        Ok(Step::Answer(response)) => return Ok(conclude(Ok(response), exchange)),
        Err(error) => return Ok(conclude(Err(error), exchange)),
    };
    let result = match exchange.deadline() {
        None => to_app(&mut exchange, plan).await,
        Some(deadline) => deadline::within(deadline, to_app(&mut exchange, plan)).await,
    };
    Ok(conclude(result, exchange))
}

/// All that needs no waiting: check, route, admit, answer from here if possible, and otherwise count.
fn decide(exchange: &mut Exchange) -> Result<Step, Error> {
    admit(exchange)?;
    let given_host = headers::normalize(exchange)?;
    let host = given_host.to_str().ok().and_then(normalize_host).ok_or(Error::BadRequest("an invalid host"))?;
    access::strip(&mut exchange.head.headers);

    let table = exchange.session.options().table.load();
    let found =
        table.find(&host, exchange.head.uri.path(), &exchange.head.headers).map_err(|_| Error::AmbiguousPath)?;
    let Some(found) = found else { return reply::unmatched(exchange).map(Step::Answer) };
    let (route, static_route) = (Arc::clone(found.route), found.static_route);
    // Only a policy looks at the path again.
    let path = if route.policy.is_some() { found.path.into_owned() } else { Vec::new() };
    exchange.belong_to(&route);

    let identity = check_access(exchange, &route, &host)?;
    let mut asleep = Asleep::Wake;
    if let Some(index) = static_route {
        if route.static_routes[index].always {
            return reply::configured(exchange, &route.static_routes[index].reply, "static_route").map(Step::Answer);
        }
        asleep = Asleep::StaticRoute(index);
    }
    let target = route.target.as_ref().ok_or(Error::UnusableRoute)?;
    let is_awake = target.is_ready();

    let mut ticket = None;
    if let Some(policy) = &route.policy {
        let (client, head) = (exchange.client_address(), &exchange.head);
        if asleep == Asleep::Wake
            && let Some(index) =
                policy.dont_wake.iter().position(|entry| entry.matches(&head.method, &path, &head.headers, client))
        {
            asleep = Asleep::DontWake(index);
        }
        if let Some(cache_policy) = policy.cache.as_ref().filter(|_| static_route.is_none()) {
            let session = Arc::clone(&exchange.session);
            let tls = session.client.tls.as_ref();
            let context = cache::Context {
                route: &route,
                host: &host,
                path: &path,
                client,
                tls: tls.is_some(),
                client_certificate: tls.is_some_and(crate::net::tls::Session::has_client_certificate),
                has_body: exchange.has_body,
            };
            match session.proxy.cache.lookup(cache_policy, &context, &exchange.head) {
                Lookup::Miss(miss) => ticket = Some(miss),
                Lookup::Hit(response, stale) => {
                    if let Some(stale) = stale.filter(|_| asleep == Asleep::Wake || is_awake) {
                        refresh(&session, *stale, Plan { route, asleep, cache: None }, given_host.clone(), identity);
                    }
                    exchange.cause = "cache";
                    return Ok(Step::Answer(response.map(Body::boxed)));
                }
            }
        }
    }

    if asleep == Asleep::Wake {
        exchange.count(&route, is_awake);
    }
    drop(host);
    prepare(exchange, &route, given_host, identity);
    Ok(Step::Forward(Plan { route, asleep, cache: ticket }))
}

/// Turns away what the process has no room for.
fn admit(exchange: &mut Exchange) -> Result<(), Error> {
    if exchange.session.client.is_surplus() {
        return Err(Error::Overloaded("connections"));
    }
    if exchange.head.version == Version::HTTP_2 {
        let memory = exchange.session.options().capacity.memory;
        let window = u64::from(memory.stream_window());
        let reserve = |bytes| memory.reserve(bytes).ok_or(Error::Overloaded("memory"));
        exchange.memory[0] = Some(reserve(Memory::STREAM + exchange.survey.bytes)?);
        if exchange.has_body {
            let unread = exchange.body.size_hint().exact().unwrap_or(window).min(window);
            exchange.body.keep_until_sent(reserve(usize::try_from(unread).unwrap_or(0))?);
        }
    }
    Ok(())
}

/// Gives the identity that the client has proved, if any.
fn check_access(exchange: &mut Exchange, route: &Route, host: &str) -> Result<Option<HeaderValue>, Error> {
    let Some(rules) = route.policy.as_ref().and_then(|policy| policy.access.as_ref()) else { return Ok(None) };
    let client = &exchange.session.client;
    let was_https =
        origin::was_https(client.address, &exchange.head.headers, &exchange.session.options().trusted_proxies);
    let identity =
        access::check(rules, &exchange.head, host, exchange.client_address(), client.tls.as_ref(), was_https)?;
    rules.remove_forged_headers(&mut exchange.head.headers);
    // The cache may vary on it.
    exchange.head.headers.extend(identity.clone().map(|identity| (access::IDENTITY, identity)));
    Ok(identity)
}

fn prepare(exchange: &mut Exchange, route: &Route, host: HeaderValue, identity: Option<HeaderValue>) {
    headers::prepare_request(exchange, host, route.target.as_ref().map_or("", |target| target.name()));
    // Again, as the client may have named it in `Connection`.
    if let Some(identity) = identity {
        exchange.head.headers.insert(access::IDENTITY, identity);
    }
}

/// Holds the request for as long as its app needs, and forwards it.
async fn to_app(exchange: &mut Exchange, mut plan: Plan) -> Result<Response<Body>, Error> {
    loop {
        let mut hold = Hold::new(&plan.route, plan.asleep)?;
        let outcome = match plan.cache.take() {
            None => forward::to_target(exchange, &mut hold).await?,
            Some(ticket) => Box::pin(through_cache(exchange, &mut hold, ticket)).await?,
        };
        match outcome {
            Outcome::Forwarded(mut response) => {
                if exchange.session.options().cold_start_header {
                    let waited = HeaderValue::from_static(if exchange.waited { "true" } else { "false" });
                    response.headers_mut().insert(COLD_START, waited);
                }
                return Ok(response);
            }
            Outcome::Answered(response) => return Ok(response),
            Outcome::FallBack => return Box::pin(forward::to_fallback(exchange, &mut hold)).await,
            Outcome::Retargeted(route) => {
                drop(hold);
                exchange.pass_to(&route);
                if !Arc::ptr_eq(&route.counts, &plan.route.counts) {
                    exchange.count(&route, false);
                }
                plan.route = route;
            }
        }
    }
}

async fn through_cache(exchange: &mut Exchange, hold: &mut Hold<'_>, mut ticket: Ticket) -> Result<Outcome, Error> {
    let deadline = exchange.deadline();
    let fetch = async {
        if let Some(outcome) = hold.until_ready(exchange).await? {
            return Ok(outcome);
        }
        if let Some(fetched_meanwhile) = ticket.join(&mut exchange.head).await {
            exchange.cause = "cache";
            return Ok(Outcome::Answered(fetched_meanwhile.map(Body::boxed)));
        }
        forward::to_target(exchange, hold).await
    };
    // The caller's timeout is polled after this one, and would drop the ticket with its stale copy.
    let result = match deadline {
        Some(deadline) => deadline::within(deadline, fetch).await,
        None => fetch.await,
    };
    match result {
        Ok(Outcome::Forwarded(response)) if response.status() != StatusCode::SWITCHING_PROTOCOLS => {
            let backend_status = response.status();
            let response = ticket.finish(response);
            if backend_status.is_server_error() && response.status() != backend_status {
                exchange.cause = "cache";
            }
            Ok(Outcome::Forwarded(response.map(|body| match body {
                Either::Left(untouched) => untouched,
                Either::Right(own) => Body::boxed(own),
            })))
        }
        Ok(outcome) => {
            ticket.abandon(&mut exchange.head.headers);
            Ok(outcome)
        }
        Err(error) => {
            let Some(stale) = ticket.stale_on_error() else { return Err(error) };
            error.log(exchange);
            exchange.cause = "cache";
            // Its body gets the whole timeout, of which the failure may have left nothing.
            if deadline.is_some() {
                exchange.timeouts.request += Moment::now().since(exchange.began);
            }
            Ok(Outcome::Answered(stale.map(Body::boxed)))
        }
    }
}

/// Fetches a fresh copy in the background, and wakes the app for it like any request.
fn refresh(session: &Arc<Session>, stale: Refresh, plan: Plan, host: HeaderValue, identity: Option<HeaderValue>) {
    let mut exchange = Exchange::internal(session, stale.head);
    exchange.belong_to(&plan.route);
    // No client waits for it, and a wake may take longer than one would.
    exchange.timeouts.request = Duration::ZERO;
    if plan.asleep == Asleep::Wake {
        exchange.count(&plan.route, plan.route.target.as_ref().is_some_and(|target| target.is_ready()));
    }
    prepare(&mut exchange, &plan.route, host, identity);
    let plan = Plan { cache: Some(stale.ticket), ..plan };
    let response = async move {
        let result = to_app(&mut exchange, plan).await;
        conclude(result, exchange)
    };
    // A drain does not wait for it beyond its timeout, and loses nothing if it is cut.
    tokio::spawn(cache::drain(response));
}

fn conclude(result: Result<Response<Body>, Error>, mut exchange: Box<Exchange>) -> Response<Body> {
    let mut response = result.unwrap_or_else(|error| error.respond(&mut exchange));
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        tunnel::open(&mut response, exchange);
    } else {
        Body::conclude(&mut response, exchange);
    }
    response
}
