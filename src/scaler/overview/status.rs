//! The scaler's `/status.json`. It has the shape of an interceptor's, so that one page shows both.

use std::sync::Arc;

use futures_util::StreamExt;
use http::StatusCode;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::Value;

use super::day::Slot;
use super::details::{self, Answer, Check};
use super::ledger::{App, Ledger, State};
use super::merge::Details;
use super::reason::Reason;
use crate::admin::reply::{self, Reply};
use crate::admin::status::Query;
use crate::scaler::Scaler;
use crate::telemetry::log::clipped_causes;
use crate::wake::SERVICE_MARK;
use crate::workload::Requests;

/// With [`ASKED_AT_ONCE`], this bounds the memory that an answer takes.
const MOST_APPS: usize = 100;
const ASKED_AT_ONCE: usize = 4;
const STATES: [&str; 5] = ["waking", "awake", "asleep", "unknown", "sleepless"];

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    version: &'static str,
    ready: bool,
    /// The interceptors whose details are in this answer.
    replicas: Vec<String>,
    checks: Vec<Check>,
    problem_count: usize,
    problems: Vec<Value>,
    summary: Summary,
    /// All apps that the query matches, added up.
    day: Totals,
    matched: usize,
    routes: Vec<AppStatus>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Summary {
    routes: usize,
    waking: usize,
    awake: usize,
    asleep: usize,
    unknown: usize,
    sleepless: usize,
    held: u64,
    in_flight: u64,
    requests_per_second: f64,
}

/// Over the last 24 hours, as far as this scaler has seen them.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Totals {
    asleep_seconds: u64,
    awake_seconds: u64,
    unreserved_hours: Option<Requests>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct AppStatus {
    key: Arc<str>,
    namespace: String,
    name: String,
    state: State,
    ready_pods: u32,
    sleepless: bool,
    reason: Option<Reason>,
    /// The reason in words.
    kept_awake_by: Option<Arc<str>>,
    awake_until: Option<jiff::Timestamp>,
    day: Totals,
    half_hours: Vec<Slot>,
    #[serde(flatten)]
    details: Details,
}

pub async fn reply(scaler: &Scaler, ledger: &Mutex<Ledger>, query: &Query) -> Reply {
    if query.state.as_deref().is_some_and(|state| !STATES.contains(&state)) {
        return reply::text(StatusCode::BAD_REQUEST, format!("state must be one of {}\n", STATES.join(", ")));
    }
    let mut status = Status { version: env!("CARGO_PKG_VERSION"), ready: scaler.is_ready(), ..Status::default() };
    status.survey(scaler, &ledger.lock(), query);

    let keys: Vec<_> = status.routes.iter().map(|app| Arc::clone(&app.key)).collect();
    let (words, addresses) = (query.words.join(" "), scaler.replicas.lock().clone());
    let (keys, words) = (&keys, &words);
    let ask = |address| async move { (address, details::fetch(address, keys, words).await) };
    let mut answers = futures_util::stream::iter(addresses).map(ask).buffer_unordered(ASKED_AT_ONCE);
    while let Some((address, answer)) = answers.next().await {
        match answer {
            Ok(answer) => status.add(answer),
            Err(error) => {
                let cause = clipped_causes(error.as_ref(), 200);
                let state = format!("its requests, wakes and clients are left out: {cause}");
                status.checks.push(Check { name: format!("interceptor {address}"), ok: false, state });
            }
        }
    }
    status.replicas.sort();
    status.checks.sort_by(|one, other| one.name.cmp(&other.name));
    reply::whole("application/json", serde_json::to_vec(&status).unwrap_or_default())
}

impl Status {
    /// Adds up all apps, and lists those that `query` asks for, the most urgent first.
    fn survey(&mut self, scaler: &Scaler, ledger: &Ledger, query: &Query) {
        let (summary, mut matched) = (&mut self.summary, Vec::new());
        for (key, app) in &ledger.apps {
            let is_sleepless = app.day.is_sleepless();
            summary.routes += 1;
            summary.sleepless += usize::from(is_sleepless);
            *match app.state {
                State::Waking => &mut summary.waking,
                State::Awake => &mut summary.awake,
                State::Asleep => &mut summary.asleep,
                State::Unknown => &mut summary.unknown,
            } += 1;
            let is_in = |state| if state == "sleepless" { is_sleepless } else { state == app.state.label() };
            let (namespace, name) = split(key);
            if query.state.as_deref().is_none_or(is_in)
                && query.names(namespace, name)
                && query.finds(|| key.to_string())
            {
                self.day.add(app);
                matched.push((key, app));
            }
        }
        self.matched = matched.len();
        matched.sort_by_key(|(_, app)| app.state);
        let page = matched.into_iter().skip(query.offset).take(query.limit.min(MOST_APPS));
        self.routes = page.map(|(key, app)| AppStatus::new(scaler, key, app)).collect();
    }

    fn add(&mut self, answer: Answer) {
        let Answer { replica, summary, checks, problem_count, problems, routes } = answer;
        self.summary.held += u64::from(summary.held);
        self.summary.in_flight += u64::from(summary.in_flight);
        self.summary.requests_per_second += summary.requests_per_second;
        let failing = checks.into_iter().filter(|check| !check.ok);
        self.checks.extend(failing.map(|check| Check { name: format!("{replica}: {}", check.name), ..check }));
        // Interceptors read the same objects, so one list of problems stands for all.
        if problem_count > self.problem_count {
            (self.problem_count, self.problems) = (problem_count, problems);
        }
        for details in routes {
            if let Some(app) = self.routes.iter_mut().find(|app| *app.key == details.key) {
                app.details.add(details, &replica, self.replicas.len());
            }
        }
        self.replicas.push(replica);
    }
}

/// The namespace, and the name of the route or the Service.
fn split(key: &str) -> (&str, &str) {
    let (namespace, name) = key.split_once('/').unwrap_or_default();
    (namespace, name.strip_prefix(SERVICE_MARK).unwrap_or(name))
}

impl Totals {
    fn add(&mut self, app: &App) {
        self.asleep_seconds += u64::from(app.day.asleep_seconds());
        self.awake_seconds += u64::from(app.day.awake_seconds());
        if let Some(hours) = app.unreserved_hours() {
            self.unreserved_hours = Some(self.unreserved_hours.unwrap_or_default() + hours);
        }
    }
}

impl AppStatus {
    fn new(scaler: &Scaler, key: &Arc<str>, app: &App) -> Self {
        let ((namespace, name), mut day) = (split(key), Totals::default());
        day.add(app);
        Self {
            key: Arc::clone(key),
            namespace: namespace.into(),
            name: name.into(),
            state: app.state,
            ready_pods: app.ready_pods,
            sleepless: app.day.is_sleepless(),
            reason: app.kept_awake_by,
            kept_awake_by: app.kept_awake_by.map(|reason| {
                let policy = (reason == Reason::Policy).then(|| scaler.state.lock().kept_awake_by(key));
                policy.flatten().unwrap_or_else(|| reason.message().into())
            }),
            awake_until: scaler.scaled_objects.awake_until(key),
            day,
            half_hours: app.day.slots().to_vec(),
            details: Details::default(),
        }
    }
}
