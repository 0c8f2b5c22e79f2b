//! Adds up what several interceptors say of one app.

use serde::{Deserialize, Serialize};
use serde_json::Value;

const KEPT: usize = 5;
/// Interceptors take demand that has got no pod within this many seconds for the same wake.
const UNANSWERED_WAKE_SECONDS: f64 = 300.0;

/// The part of a route's status that the scaler does not know itself.
#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Details {
    #[serde(skip_serializing)]
    pub key: String,
    held: u32,
    in_flight: u32,
    requests: u64,
    requests_per_second: f64,
    recent_rates: Vec<f64>,
    wakes: Vec<Wake>,
    clients: Vec<Client>,
    // Every interceptor says the same of the rest.
    kind: String,
    rules: Vec<Value>,
    port: Value,
    service: Value,
    fallback: Value,
    placeholder: bool,
    pods: Vec<String>,
    certificates: Vec<Value>,
    policy: Value,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Wake {
    /// Wakes are ordered by this, because each interceptor works out their ages at another moment.
    started_at: jiff::Timestamp,
    seconds_ago: f64,
    took_seconds: Option<f64>,
    under_way: bool,
    timeline: Vec<Value>,
    stall: Value,
    method: String,
    path: String,
    user_agent: String,
    /// The interceptor that saw it begin.
    replica: String,
    /// Tells interceptors apart even if they have the same name.
    #[serde(skip)]
    source: usize,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Client {
    address: String,
    user_agent: String,
    active_seconds: u32,
}

impl Details {
    pub fn add(&mut self, mut other: Self, replica: &str, source: usize) {
        for wake in &mut other.wakes {
            replica.clone_into(&mut wake.replica);
            wake.source = source;
        }
        if self.key.is_empty() {
            *self = other;
            return;
        }
        self.held = self.held.saturating_add(other.held);
        self.in_flight = self.in_flight.saturating_add(other.in_flight);
        self.requests = self.requests.saturating_add(other.requests);
        self.requests_per_second += other.requests_per_second;
        self.recent_rates.resize(self.recent_rates.len().max(other.recent_rates.len()), 0.0);
        for (sum, rate) in self.recent_rates.iter_mut().zip(other.recent_rates) {
            *sum += rate;
        }
        self.add_wakes(other.wakes);
        self.add_clients(other.clients);
    }

    /// Each interceptor that holds a request records a wake of its own. The first of those is the cause.
    fn add_wakes(&mut self, more: Vec<Wake>) {
        self.wakes.extend(more);
        self.wakes.sort_by_key(|wake| wake.started_at);
        self.wakes.dedup_by(|later, first| {
            let lasted = if first.under_way { f64::INFINITY } else { UNANSWERED_WAKE_SECONDS };
            later.source != first.source
                && later.started_at.duration_since(first.started_at).as_secs_f64()
                    <= first.took_seconds.unwrap_or(lasted)
        });
        self.wakes.reverse();
        self.wakes.truncate(KEPT);
    }

    /// A client's times on different interceptors overlap, so the longest stands for all.
    fn add_clients(&mut self, more: Vec<Client>) {
        for client in more {
            let is_same = |it: &&mut Client| it.address == client.address && it.user_agent == client.user_agent;
            match self.clients.iter_mut().find(is_same) {
                Some(known) => known.active_seconds = known.active_seconds.max(client.active_seconds),
                None => self.clients.push(client),
            }
        }
        self.clients.sort_by_key(|client| std::cmp::Reverse(client.active_seconds));
        self.clients.truncate(KEPT);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_wake_that_two_interceptors_saw_is_listed_once_with_its_first_cause() {
        let mut all = Details::default();
        for (replica, wakes, seconds) in [("a", [(501, 1.0), (10, 2.0)], 7), ("b", [(500, 2.0), (20, 1.0)], 30)] {
            let wakes =
                wakes.map(|(at, took)| json!({"startedAt": jiff::Timestamp::constant(at, 0), "tookSeconds": took}));
            let one = json!({"key": "x/y", "held": 2, "wakes": wakes, "clients": [{"activeSeconds": seconds}]});
            all.add(serde_json::from_value(one).unwrap(), replica, seconds);
        }
        assert_eq!(all.wakes.iter().map(|wake| &*wake.replica).collect::<Vec<_>>(), ["b", "b", "a"]);
        assert_eq!((all.held, all.clients.len(), all.clients[0].active_seconds), (4, 1, 30));
    }
}
