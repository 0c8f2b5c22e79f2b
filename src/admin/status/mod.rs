//! The status page, and its data as JSON.

mod list;
mod page;
mod policy;
mod query;
mod route;

use std::collections::HashSet;
use std::sync::Arc;

use arc_swap::ArcSwap;
use http::{StatusCode, Uri};
use serde::Serialize;
use tokio::sync::Mutex;

use super::probes::{Check, Probes};
use super::reply::{self, Reply};
use crate::clock::Moment;
use crate::health::Health;
use crate::net::tls::Hosts;
use crate::routing::{Route, Table};
pub use query::{Query, parameters};
use route::{RouteStatus, State};

const MAX_PROBLEMS: usize = 100;

pub struct Status {
    table: Arc<ArcSwap<Table>>,
    hosts: Arc<ArcSwap<Hosts>>,
    /// One survey runs at a time, however many pages are open.
    turn: Arc<Mutex<()>>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Summary {
    routes: usize,
    waking: usize,
    awake: usize,
    asleep: usize,
    unusable: usize,
    held: u64,
    in_flight: u64,
    requests_per_second: f64,
}

#[derive(Serialize)]
struct Problem {
    object: String,
    reason: &'static str,
    message: String,
}

/// All of an answer but its routes.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Overview {
    version: &'static str,
    /// The host's name, which in a cluster is the pod's.
    replica: String,
    ready: bool,
    checks: Vec<Check>,
    problem_count: usize,
    problems: Vec<Problem>,
    summary: Summary,
    matched: usize,
}

impl Status {
    pub fn new(table: Arc<ArcSwap<Table>>, hosts: Arc<ArcSwap<Hosts>>) -> Self {
        Self { table, hosts, turn: Arc::default() }
    }

    pub fn page() -> Reply {
        page::reply()
    }

    pub async fn json(&self, probes: &Probes, target: &Uri) -> Reply {
        let query = match Query::parse(target) {
            Ok(query) => query,
            Err(expected) => return reply::text(StatusCode::BAD_REQUEST, expected),
        };
        if query.state.as_deref().is_some_and(|state| State::parse(state).is_none()) {
            return reply::text(StatusCode::BAD_REQUEST, "state must be waking, awake, asleep or unusable\n");
        }
        let turn = Arc::clone(&self.turn).lock_owned().await;
        let (table, source) = (self.table.load_full(), probes.source.clone());
        let mut overview = Overview {
            version: env!("CARGO_PKG_VERSION"),
            replica: dns_lookup::get_hostname().unwrap_or_default(),
            ready: probes.is_ready(),
            checks: probes.checks(),
            ..Overview::default()
        };
        // Sorting every route takes milliseconds, and this thread also tells scalers of wakes.
        let survey = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            overview.add_problems(&source, &query);
            let routes = overview.survey(&table, &query);
            serde_json::to_vec(&overview).map(|head| (head, routes))
        });
        let Ok(Ok((mut head, routes))) = survey.await else {
            return reply::text(StatusCode::INTERNAL_SERVER_ERROR, "cannot list the routes\n");
        };
        // The routes go inside the same object, in place of its closing brace.
        head.pop();
        head.extend(br#","routes":["#);
        let hosts = self.hosts.load_full();
        reply::json_items(head, routes, "]}\n", move |out, route| {
            serde_json::to_writer(out, &RouteStatus::new(&route, &hosts, Moment::now()))
        })
    }
}

impl Overview {
    /// Adds up all routes, and returns those that `query` asks for, the most urgent first.
    fn survey(&mut self, table: &Table, query: &Query) -> Vec<Arc<Route>> {
        let (now, summary) = (Moment::now(), &mut self.summary);
        let mut counted = HashSet::new();
        let wanted = query.state.as_deref().and_then(State::parse);
        let mut keys: Option<HashSet<_>> = query.keys.as_ref().map(|keys| keys.iter().map(String::as_str).collect());
        let mut matched = Vec::new();
        for route in table.routes() {
            let counts = route.counts.snapshot(now);
            let state = State::of(&route, &counts);
            summary.routes += 1;
            *match state {
                State::Waking => &mut summary.waking,
                State::Unusable => &mut summary.unusable,
                State::Awake => &mut summary.awake,
                State::Asleep => &mut summary.asleep,
            } += 1;
            // Ingress routes to one Service share their counts.
            if counted.insert(Arc::as_ptr(&route.counts)) {
                summary.held += u64::from(counts.held);
                summary.in_flight += u64::from(counts.in_flight);
                summary.requests_per_second += counts.rate;
            }
            let is_listed = if let Some(keys) = &mut keys {
                keys.remove(&**route.counts.key())
            } else {
                wanted.is_none_or(|wanted| wanted == state)
                    && query.names(&route.id.namespace, &route.id.name)
                    && query.finds(|| route::searchable(&route))
            };
            if is_listed {
                matched.push((state, route));
            }
        }
        self.matched = matched.len();
        matched.sort_by_key(|(state, _)| *state);
        matched.into_iter().skip(query.offset).take(query.limit).map(|(_, route)| route).collect()
    }

    fn add_problems(&mut self, source: &Health, query: &Query) {
        for (kind, key, problem) in source.problems() {
            let object = format!("{kind} {key}");
            if query.finds(|| object.clone()) {
                self.problem_count += 1;
                if self.problems.len() < MAX_PROBLEMS {
                    self.problems.push(Problem { object, reason: problem.reason, message: problem.message });
                }
            }
        }
    }
}
