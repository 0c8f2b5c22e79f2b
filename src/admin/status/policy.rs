//! A route's policies in a few words a section.

use std::collections::BTreeMap;

use serde::Serialize;

use super::list::listed;
use crate::routing::{Access, CachePolicy, PodLimits, Policy, Retry, Scale};

#[derive(Serialize)]
pub struct PolicyStatus {
    /// Every policy in force.
    name: String,
    sections: BTreeMap<&'static str, String>,
}

impl PolicyStatus {
    pub fn new(policy: &Policy) -> Self {
        let sections = [
            ("access", policy.access.as_ref().and_then(access)),
            ("backendTLS", policy.backend_tls.as_ref().map(|_| "on, with the policy's own settings".into())),
            ("limits", policy.limits.and_then(limits)),
            ("dontWake", counted(policy.dont_wake.len(), "rule")),
            ("wake", policy.waits_for_kubelet.then(|| "waits for the kubelet's probes".into())),
            ("waitingPage", policy.waiting_page.as_ref().map(|page| format!("after {:?}", page.after))),
            ("retry", policy.retry.as_ref().map(retry)),
            ("cache", policy.cache.as_ref().and_then(cache)),
            ("idle", policy.idle_connections_after.map(|after| format!("silent connections count for {after:?}"))),
            ("affinity", policy.affinity_cookie.as_ref().map(|name| format!("by the cookie {name}"))),
            ("timeouts", policy.sets_timeouts.then(|| "where the route sets none".into())),
            ("scale", policy.scale.as_deref().and_then(scale)),
            ("awake", (!policy.awake.is_empty()).then(|| listed(&policy.awake).join(", "))),
            ("export", (!policy.export_to.is_empty()).then(|| format!("to {}", listed(&policy.export_to).join(", ")))),
            ("idle.ask", policy.ask.as_ref().map(|ask| format!("{} every {:?}", ask.path, ask.every))),
        ];
        let sections = sections.into_iter().filter_map(|(name, text)| Some((name, text?))).collect();
        let name = if policy.names.is_empty() { "the Ingress's annotations".into() } else { policy.names.join(", ") };
        Self { name, sections }
    }
}

fn access(access: &Access) -> Option<String> {
    if access.closed {
        return Some("closed to everyone: its access rules are not in force".into());
    }
    let tls = access.tls.as_deref();
    let clients = tls.and_then(|tls| tls.client_auth.as_ref());
    joined([
        access.allow.as_ref().map(|ranges| format!("from {}", listed(ranges).join(", "))),
        (!access.deny.is_empty()).then(|| format!("not from {}", listed(&access.deny).join(", "))),
        access.redirect_to_https.then(|| "redirects to HTTPS".into()),
        clients.map(|auth| format!("client certificate {}", if auth.is_required() { "required" } else { "optional" })),
        tls.and_then(|tls| tls.min_version).map(|version| format!("TLS {version} or later")),
        tls.filter(|tls| tls.disable_http2).map(|_| "no HTTP/2".into()),
    ])
}

fn limits(limits: PodLimits) -> Option<String> {
    joined([
        limits.per_pod.map(|limit| format!("{limit} a pod")),
        limits.max_queued.map(|limit| format!("{limit} queued")),
    ])
}

fn scale(scale: &Scale) -> Option<String> {
    joined([
        Some(match scale.min {
            0 => format!("sleeps after {:?}", scale.idle_after),
            min => format!("at least {min}"),
        }),
        scale.max.map(|max| format!("at most {max}")),
        scale.concurrency.map(|target| format!("{target} in flight a pod")),
        scale.rate.map(|target| format!("{target} a second a pod")),
    ])
}

fn retry(retry: &Retry) -> String {
    let statuses = listed(retry.on_status.iter().map(http::StatusCode::as_u16));
    format!("{} attempts on {}", retry.attempts, statuses.join(", "))
}

fn cache(cache: &CachePolicy) -> Option<String> {
    let stale = cache.stale_while_asleep;
    joined([
        counted(cache.rules.len(), "rule").or_else(|| Some("by the backend's headers".into())),
        (!stale.is_zero()).then(|| format!("stale for {stale:?} while asleep")),
    ])
}

fn counted(count: usize, noun: &str) -> Option<String> {
    (count > 0).then(|| format!("{count} {noun}{}", if count == 1 { "" } else { "s" }))
}

fn joined<const N: usize>(parts: [Option<String>; N]) -> Option<String> {
    parts.into_iter().flatten().reduce(|text, part| format!("{text}; {part}"))
}
