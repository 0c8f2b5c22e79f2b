//! `wakegate explain`.

mod outcome;
mod service;
mod stall;

use std::io::Write;
use std::net::IpAddr;

use http::header::HOST;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Uri};

use self::outcome::{Outcome, Request};
use super::shared::{HostArgs, SourceArgs};
use crate::app;
use crate::routing::{Candidate, HostPattern, Route, RouteKind, Verdict, normalize_host};
use crate::source::Snapshot;
use crate::telemetry::log::escaped;
use crate::workload::Api;

/// Show which route a request would take and why, without sending it
#[derive(clap::Args)]
pub struct Args {
    /// The request's URL, such as https://shop.example.com/cart; for an adopted Service, NAME.NAMESPACE:PORT
    #[arg(value_parser = url)]
    url: Uri,
    /// A request header, as 'Name: value'; may be repeated
    #[arg(short = 'H', long = "header", value_name = "HEADER", value_parser = header)]
    headers: Vec<(HeaderName, HeaderValue)>,
    /// The request's method
    #[arg(short = 'X', long, default_value = "GET")]
    method: Method,
    /// The client's address, for allowCIDRs and sourceCIDRs [default: unknown]
    #[arg(long, value_name = "IP")]
    client: Option<IpAddr>,
    #[command(flatten)]
    source: SourceArgs,
}

const AMBIGUOUS: &str = "400: backends read this path in different ways, which would select different rules";

/// Labelled lines.
type Report = Vec<(&'static str, String)>;

pub fn run(Args { url, headers, method, client, source }: Args) -> app::Result {
    let headers = HeaderMap::from_iter(headers);
    let given = headers.get(HOST).map_or(url.host().unwrap_or_default(), |host| host.to_str().unwrap_or("?"));
    let host =
        normalize_host(given).ok_or_else(|| format!("{given:?} is not a host; such a request gets 400"))?.into_owned();
    let request = Request { method, is_tls: matches!(url.scheme_str(), Some("https" | "wss")), host, headers, client };
    let mut selection = source.selection();
    selection.hosts.claims.get_or_insert_with(|| HostArgs::record_in("wakegate"));
    let reads_ingresses = selection.ingress_class.is_some();
    let report = app::block_on(async {
        let source = selection.connect().await?;
        let snapshot = Snapshot::take(&source).await?;
        let table = snapshot.table();
        let on_port = service::find(table, &request.host, url.port_u16(), if request.is_tls { 443 } else { 80 });
        let mut report = match &on_port {
            Some(route) => explain_port(&snapshot, route, &request, url.path()),
            None => explain(&snapshot, &request, url.path(), reads_ingresses),
        };
        let by_rules = || Some(table.find(&request.host, url.path(), &request.headers).ok()??.route);
        if let Some((client, route)) = source.origin.client().zip(on_port.as_ref().or_else(by_rules)) {
            match stall::find(Api(client), route).await {
                Ok(stall) => report.extend(stall.map(|stall| ("stalled", stall))),
                Err(error) => report.push(("note", format!("cannot tell whether a wake would stall: {error}"))),
            }
        }
        Ok(report)
    })?;

    let mut out = std::io::stdout().lock();
    for (label, text) in report {
        writeln!(out, "{:<10}{}", format!("{label}:"), escaped(&text))?;
    }
    Ok(())
}

/// A Service's own port takes whatever comes to it, so there is nothing to match.
fn explain_port(snapshot: &Snapshot, route: &Route, request: &Request, path: &str) -> Report {
    let (mut report, is_scaled) = (Report::new(), !snapshot.lacks_scaled_object(route));
    let Some(port) = &route.port else { return report };
    describe_winner(snapshot, route, &[], &mut report);
    report.insert(1, ("port", format!("{}, carried as {}", port.number, port.carriage.as_str())));
    let outcome = match snapshot.table().find_on_port(&port.name, path) {
        _ if route.is_raw_tcp() => Outcome::of_connection(route, request.client, is_scaled),
        Ok(Some(found)) => Outcome::of(request, &found, is_scaled),
        _ => Outcome::answer(AMBIGUOUS),
    };
    report.extend([("result", outcome.result), ("wakes", outcome.wakes)]);
    report.extend(outcome.notes.into_iter().map(|note| ("note", note)));
    if !snapshot.carries(route) {
        report.push(("note", "the Service is not adopted, so this holds only for traffic from other clusters".into()));
    }
    report
}

fn explain(snapshot: &Snapshot, request: &Request, path: &str, reads_ingresses: bool) -> Report {
    let Request { method, host, headers, .. } = request;
    let mut report = vec![("request", format!("{method} {host}{path}"))];
    let candidates = snapshot.table().explain(host, path, headers);
    let mut winner = None;
    let outcome = match snapshot.table().find(host, path, headers) {
        Ok(Some(found)) => {
            describe_winner(snapshot, found.route, &candidates, &mut report);
            winner = Snapshot::ids_behind(found.route).into_iter().next();
            Outcome::of(request, &found, !snapshot.lacks_scaled_object(found.route))
        }
        Ok(None) => {
            report.push(("route", "none".into()));
            Outcome::unmatched(snapshot.table(), request)
        }
        Err(_) => Outcome::answer(AMBIGUOUS),
    };
    for id @ (kind, key) in snapshot.ids_with_unused_rules(host) {
        if winner.as_ref() != Some(id) {
            let problems = snapshot.diagnose(id).problems.into_iter();
            let causes = problems.filter(|problem| matches!(problem.reason, "HostClaimed" | "RegexPath"));
            report.extend(causes.map(|problem| ("problem", format!("{kind} {key}: {}", problem.message))));
        }
    }
    for candidate in &candidates {
        let why = match &candidate.verdict {
            Verdict::Wins => continue,
            Verdict::Loses(why) => (*why).to_owned(),
            Verdict::HeaderMissing(header) => match &header.value {
                Some(value) => {
                    format!("it needs the header {}: {}", header.name, String::from_utf8_lossy(value.as_bytes()))
                }
                None => format!("it needs the header {}", header.name),
            },
        };
        report.push(("lost", format!("{} ({}): {why}", candidate.route.id, rule(candidate))));
    }
    report.push(("result", outcome.result));
    report.push(("wakes", outcome.wakes));
    report.extend(outcome.notes.into_iter().map(|note| ("note", note)));
    let is_exact = |candidate: &Candidate<'_>| matches!(candidate.host, HostPattern::Exact(_));
    if !reads_ingresses && !candidates.iter().any(is_exact) {
        report.push(("note", "Ingresses are read only with --ingress-class".into()));
    }
    report.extend(snapshot.skipped.iter().map(|check| ("note", format!("{} {}", check.name, check.state))));
    report
}

fn describe_winner(snapshot: &Snapshot, route: &Route, candidates: &[Candidate<'_>], report: &mut Report) {
    report.push(("route", route.id.to_string()));
    report.extend(candidates.iter().find(|one| one.verdict == Verdict::Wins).map(|winner| ("rule", rule(winner))));
    let ids = Snapshot::ids_behind(route);
    report.extend(snapshot.files.get(&ids[0]).map(|file| ("file", file.display().to_string())));
    if let Some(policy) = route.policy.as_ref().filter(|policy| !policy.names.is_empty()) {
        let sections = [
            ("access", policy.access.is_some()),
            ("backend TLS", policy.backend_tls.is_some()),
            ("limits", policy.limits.is_some()),
            ("dontWake", !policy.dont_wake.is_empty()),
            ("wake", policy.waits_for_kubelet),
            ("waitingPage", policy.waiting_page.is_some()),
            ("wakeWith", !snapshot.wake_with(route).is_empty()),
            ("retry", policy.retry.is_some()),
            ("cache", policy.cache.is_some()),
            ("idle.connectionsAfter", policy.idle_connections_after.is_some()),
            ("affinity", policy.affinity_cookie.is_some()),
            ("timeouts", policy.sets_timeouts),
            ("scale", policy.scale.is_some()),
            ("awake", !policy.awake.is_empty()),
            ("idle.ask", policy.ask.is_some()),
            ("export", !policy.export_to.is_empty()),
        ];
        let sections: Vec<_> = sections.into_iter().filter_map(|(name, is_set)| is_set.then_some(name)).collect();
        let sections = if sections.is_empty() { "nothing in force".into() } else { sections.join(", ") };
        let names: Vec<_> = policy.names.iter().map(|name| format!("{}/{name}", route.id.namespace)).collect();
        report.push(("policy", format!("RoutePolicy {} ({sections})", names.join(", "))));
    }
    let followers = snapshot.wake_with(route);
    if !followers.is_empty() {
        report.push(("wakeWith", followers.join(", ")));
    }
    for id @ (kind, key) in &ids {
        let problems = snapshot.diagnose(id).problems;
        report.extend(problems.into_iter().map(|problem| ("problem", format!("{kind} {key}: {}", problem.message))));
    }
}

fn rule(candidate: &Candidate<'_>) -> String {
    let Candidate { route, rule, host, path, .. } = candidate;
    let headers = route.rules[*rule].headers().iter().map(|header| format!("header {}", header.name));
    let place = (route.id.kind == RouteKind::InterceptorRoute).then(|| format!("spec.rules[{rule}]"));
    let parts: Vec<_> =
        place.into_iter().chain([format!("host {host}"), format!("path {path}")]).chain(headers).collect();
    parts.join(", ")
}

/// As for curl, the scheme may be left out and a fragment is dropped.
fn url(text: &str) -> Result<Uri, String> {
    let has_scheme =
        text.split_once("://").is_some_and(|(scheme, _)| scheme.bytes().all(|byte| byte.is_ascii_alphabetic()));
    let url = if has_scheme { text.parse::<Uri>() } else { format!("http://{text}").parse() };
    let is_http = |url: &Uri| matches!(url.scheme_str(), Some("http" | "https" | "ws" | "wss" | "tcp"));
    url.ok().filter(is_http).ok_or_else(|| "expected a URL such as https://shop.example.com/cart".into())
}

fn header(text: &str) -> Result<(HeaderName, HeaderValue), String> {
    let parsed =
        text.split_once(':').and_then(|(name, value)| Some((name.trim().parse().ok()?, value.trim().parse().ok()?)));
    parsed.ok_or_else(|| "expected 'Name: value'".into())
}
