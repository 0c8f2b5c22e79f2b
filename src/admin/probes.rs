//! `/livez`, `/readyz` and `/healthz`.

use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use http::StatusCode;

use super::reply::{self, Reply};
use crate::health::{Health, State};
use crate::telemetry::log::escaped;

pub struct Probes {
    pub source: Health,
    /// True from the first table until the signal to stop.
    pub ready: Arc<AtomicBool>,
}

#[derive(serde::Serialize)]
pub(super) struct Check {
    name: String,
    ok: bool,
    state: String,
}

impl Probes {
    pub fn live() -> Reply {
        reply::text(StatusCode::OK, "ok\n")
    }

    /// Stale watches do not count: if they did, an outage of the API server would take every replica out of service.
    pub fn ready(&self, verbose: bool) -> Reply {
        self.verdict(self.is_ready(), verbose)
    }

    pub fn healthy(&self, verbose: bool) -> Reply {
        self.verdict(self.source.is_synced(), verbose)
    }

    pub(super) fn is_ready(&self) -> bool {
        self.ready.load(Relaxed)
    }

    pub(super) fn checks(&self) -> Vec<Check> {
        let synced = self.source.is_synced();
        let table =
            Check { name: "table".into(), ok: synced, state: if synced { "ok" } else { "not built yet" }.into() };
        let watches = self.source.checks().into_iter().map(|check| Check {
            ok: matches!(check.state, State::Live | State::Skipped(_)),
            state: check.state.to_string(),
            name: check.name,
        });
        std::iter::once(table).chain(watches).collect()
    }

    fn verdict(&self, passes: bool, verbose: bool) -> Reply {
        let mut text = String::new();
        if verbose {
            for Check { name, ok, state } in self.checks() {
                let _ = writeln!(text, "[{}]{} {}", if ok { '+' } else { '-' }, escaped(&name), escaped(&state));
            }
        }
        text.push_str(match (passes, self.source.is_synced()) {
            (true, _) => "ok\n",
            (false, false) => "waiting for the first routing table\n",
            (false, true) => "not taking new traffic\n",
        });
        reply::text(if passes { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, text)
    }
}
