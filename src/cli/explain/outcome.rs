//! What the proxy would do with a request, in the order in which it decides.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use http::{HeaderMap, Method, StatusCode};

use crate::net::tls::ClientAuth;
use crate::routing::{Access, HostPattern, Match, Overflow, Policy, Route, Table};
use crate::wake::App;

/// How many pods, paths or hosts a line lists.
const LISTED: usize = 5;

/// The request that is being explained.
pub struct Request {
    pub method: Method,
    pub is_tls: bool,
    pub host: String,
    pub headers: HeaderMap,
    pub client: Option<IpAddr>,
}

pub struct Outcome {
    pub result: String,
    pub wakes: String,
    pub notes: Vec<String>,
}

impl Outcome {
    /// The proxy answers by itself, and the app hears nothing.
    pub fn answer(result: impl Into<String>) -> Self {
        Self { result: result.into(), wakes: "no".into(), notes: Vec::new() }
    }

    pub fn unmatched(table: &Table, request: &Request) -> Self {
        let (mut paths, mut near) = (BTreeSet::new(), BTreeSet::new());
        for route in table.routes() {
            for rule in route.rules.iter() {
                if rule.hosts().iter().any(|host| host.matches(&request.host)) {
                    paths.extend(rule.paths().iter().map(ToString::to_string));
                }
                let is_near = |host: &&HostPattern| matches!(host, HostPattern::Exact(name) if strsim::levenshtein(name, &request.host) <= 2);
                near.extend(rule.hosts().iter().filter(is_near).map(ToString::to_string));
            }
        }
        Self::answer(if !paths.is_empty() {
            format!("404: this host has rules only for {}", list(paths))
        } else if near.is_empty() {
            "404: no rule has this host".into()
        } else {
            format!("404: no rule has this host; similar hosts: {}", list(near))
        })
    }

    /// `is_scaled` is false if it is known that no ScaledObject acts on the route's requests.
    pub fn of(request: &Request, found: &Match<'_, '_>, is_scaled: bool) -> Self {
        let mut notes = Vec::new();
        let access = found.route.policy.as_ref().and_then(|policy| policy.access.as_ref());
        let outcome = match access.and_then(|access| refusal(access, request, &found.path, &mut notes)) {
            Some(refusal) => Self::answer(refusal),
            None => Self::admitted(request, found, is_scaled, &mut notes),
        };
        Self { notes, ..outcome }
    }

    /// The same for a connection to a raw TCP port.
    pub fn of_connection(route: &Route, client: Option<IpAddr>, is_scaled: bool) -> Self {
        if let Some(refusal) = super::service::refusal(route, client) {
            return Self::answer(refusal);
        }
        let allowed = route.policy.as_ref().and_then(|policy| policy.access.as_ref()?.allow.as_ref());
        let note = |allowed| format!("clients outside {} are reset; give --client to see", list(allowed));
        let notes = allowed.filter(|_| client.is_none()).map(note).into_iter().collect();
        let Some(app) = &route.target else { return Self::answer("reset: the route cannot be used") };
        Self { notes, ..Self::counted(route, app, is_scaled, "connection") }
    }

    fn admitted(
        request: &Request,
        Match { route, static_route, path }: &Match<'_, '_>,
        is_scaled: bool,
        notes: &mut Vec<String>,
    ) -> Self {
        if route.excludes_hosts && *static_route == Some(0) {
            return Self::answer("404: the host belongs to another namespace, which has no rule for this request");
        }
        let uncounted = |by: String, always: bool, status: StatusCode| {
            let result = match route.target.as_ref().filter(|_| !always) {
                Some(backend)
                    if backend.is_ready()
                        && let Some(fault) = backend.endpoints().fault =>
                {
                    format!("503: {fault}")
                }
                Some(backend) if backend.is_ready() => forwarding(backend),
                _ => format!("{} from {by}", status.as_u16()),
            };
            Self { wakes: format!("no; {by} is never counted"), ..Self::answer(result) }
        };
        if let Some(index) = *static_route
            && let entry = &route.static_routes[index]
            && (entry.always || route.target.is_some())
        {
            return uncounted(
                format!("staticRoutes[{}]", index - usize::from(route.excludes_hosts)),
                entry.always,
                entry.reply.status,
            );
        }
        let Some(backend) = &route.target else {
            return Self::answer("503: the route cannot be used");
        };
        notes.extend(cache_note(route, request, path));
        for (index, entry) in route.policy.iter().flat_map(|policy| policy.dont_wake.iter().enumerate()) {
            let matches = |client| entry.matches(&request.method, path, &request.headers, client);
            match (request.client, entry.sources.first()) {
                (None, Some(network)) if matches(network.addr()) => {
                    notes.push(format!(
                        "dontWake[{index}] applies to clients in {}; give --client to see",
                        list(&entry.sources)
                    ));
                }
                (None, Some(_)) => {}
                (client, _) if matches(client.unwrap_or(Ipv4Addr::UNSPECIFIED.into())) => {
                    return uncounted(format!("dontWake[{index}]"), false, entry.reply.status);
                }
                _ => {}
            }
        }
        notes.extend(route.policy.iter().flat_map(|policy| waiting_notes(policy, request)));
        Self::counted(route, backend, is_scaled, "request")
    }

    /// `caller` is "request" or "connection".
    fn counted(route: &Route, backend: &App, is_scaled: bool, caller: &str) -> Self {
        let key = route.counts.key();
        if let Some(fault) = backend.endpoints().fault {
            return Self {
                wakes: format!("the {caller} counts for {key} all the same"),
                ..Self::answer(format!("503: {fault}"))
            };
        }
        if backend.endpoints().remote.is_some() {
            let wakes = format!("that is up to the other cluster, where the {caller} counts like any other");
            return Self { wakes, ..Self::answer(forwarding(backend)) };
        } else if backend.is_ready() {
            let wakes = format!("no, the app is awake; the {caller} counts for {key} and keeps it so");
            return Self { wakes, ..Self::answer(forwarding(backend)) };
        }
        let wakes = if is_scaled {
            format!("yes; the {caller} counts for {key}")
        } else {
            format!("no; the {caller} counts for {key}, but no ScaledObject has a trigger for that")
        };
        Self { wakes, ..Self::answer(cold(route, backend)) }
    }
}

fn refusal(access: &Access, request: &Request, path: &[u8], notes: &mut Vec<String>) -> Option<&'static str> {
    if access.closed {
        return Some("403: the route is closed, because its access rules cannot be enforced");
    }
    match (&access.allow, request.client) {
        (_, Some(client)) if !access.allows(client) => {
            return Some("403: the client's address is not allowed");
        }
        (Some(allowed), None) => notes.push(format!("clients outside {} get 403; give --client to see", list(allowed))),
        _ => {}
    }
    if request.client.is_none() && !access.deny.is_empty() {
        notes.push(format!("clients in {} get 403; give --client to see", list(&access.deny)));
    }
    if !request.is_tls && access.redirects(&String::from_utf8_lossy(path)) {
        return Some("308: redirected to HTTPS");
    }
    let tls = access.tls.as_ref()?;
    if !request.is_tls && tls.admit(None, false).is_err() {
        return Some("403: the route needs TLS");
    }
    if tls.client_auth.as_ref().is_some_and(ClientAuth::is_required) {
        notes.push("a client without a trusted certificate is refused".into());
    }
    None
}

fn forwarding(backend: &App) -> String {
    let endpoints = backend.endpoints();
    if let Some(remote) = endpoints.remote {
        return format!("forwarded to {remote}");
    }
    let service = endpoints.service.map_or_else(|| backend.name().to_string(), |to| format!("{}:{}", to.host, to.port));
    if endpoints.pods.is_empty() {
        format!("forwarded to {service}")
    } else {
        format!("forwarded to {service}, whose ready pods are {}", list(endpoints.pods))
    }
}

fn cold(route: &Route, backend: &App) -> String {
    let held = format!("held until {} has a ready pod", backend.name());
    let cold_start = route.cold_start.as_deref();
    let fallback = cold_start.and_then(|cold| cold.fallback.as_ref());
    let limit = route.timeouts.as_ref().and_then(|timeouts| timeouts.readiness).filter(|limit| *limit > Duration::ZERO);
    let after = limit.map_or_else(|| "the readiness timeout".into(), |limit| format!("{limit:?}"));
    let mut text = match cold_start.and_then(|cold| Some((cold, cold.placeholder.as_ref()?.status.as_u16()))) {
        Some((cold, status)) => match cold.max_pending.filter(|_| cold.overflow == Overflow::Placeholder) {
            Some(most) => format!("{held}; past {most} held requests, {status} from the placeholder"),
            None => format!("{status} from the placeholder, while {} has no ready pod", backend.name()),
        },
        None if fallback.is_none() && limit.is_some() => {
            format!("{held}; {} after {after}", if route.is_raw_tcp() { "reset" } else { "504" })
        }
        None => held,
    };
    if let Some(fallback) = fallback {
        text = format!("{text}; after {after}, sent to {}", fallback.name());
    }
    text
}

fn cache_note(route: &Route, request: &Request, path: &[u8]) -> Option<String> {
    let never = route.policy.as_ref()?.cache.as_ref()?.rule_for(path).is_some_and(|rule| rule.never);
    let is_read = matches!(request.method, Method::GET | Method::HEAD);
    (is_read && !never).then(|| "a fresh copy in the cache is served instead, and wakes nothing".into())
}

fn waiting_notes(policy: &Policy, request: &Request) -> impl Iterator<Item = String> {
    let page = policy.waiting_page.as_ref().filter(|_| request.method == Method::GET);
    let page = page.map(|page| format!("a browser that is held for {:?} gets the waiting page", page.after));
    let limit = policy.limits.and_then(|limits| limits.per_pod);
    page.into_iter()
        .chain(limit.map(|most| format!("each interceptor sends a pod at most {most} at a time, and queues the rest")))
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    let mut items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.len() > LISTED {
        let more = items.split_off(LISTED).len();
        items.push(format!("and {more} more"));
    }
    items.join(", ")
}
