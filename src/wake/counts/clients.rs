//! The clients that keep a route awake the longest.
//!
//! Only the first request of each second is looked at. The Space-Saving algorithm picks which clients are remembered.

use std::net::IpAddr;
use std::time::Duration;

use crate::clock::Moment;
use crate::wake::demand::excerpt;

const KEPT_CLIENTS: usize = 5;
/// Scores halve this often, so that a client which has stopped makes way.
const HALF_LIFE: Duration = Duration::from_hours(1);
/// A request keeps its app awake until this long after its end. It is KEDA's default cooldown.
const COOLDOWN: Duration = Duration::from_mins(5);

#[derive(Clone, Debug)]
pub struct FrequentClient {
    pub address: IpAddr,
    pub user_agent: Box<str>,
    /// For how long its requests alone would have kept the app awake. It may be too low, but never too high.
    pub time: Duration,
    id: ClientId,
    /// How often it was seen, plus the score of the client that it displaced. This only helps it to stay in the list.
    sightings: u32,
    open_requests: u32,
    last_ended: Moment,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct ClientId(u32);

#[derive(Debug, Default)]
pub(super) struct Clients {
    seen: Vec<FrequentClient>,
    last_id: u32,
    /// The clients' times are complete up to this moment.
    settled: Moment,
    halved: Moment,
}

impl Clients {
    /// Notes a request, which lasts until [`Self::end`] is called.
    pub(super) fn begin(&mut self, now: Moment, address: IpAddr, user_agent: &[u8]) -> ClientId {
        self.settle(now);
        let user_agent = excerpt(user_agent);
        if let Some(known) =
            self.seen.iter_mut().find(|seen| seen.address == address && *seen.user_agent == *user_agent)
        {
            known.sightings += 1;
            known.open_requests += 1;
            return known.id;
        }
        self.last_id = self.last_id.wrapping_add(1);
        let id = ClientId(self.last_id);
        let user_agent = user_agent.into();
        let client = FrequentClient {
            address,
            user_agent,
            time: Duration::ZERO,
            id,
            sightings: 1,
            open_requests: 1,
            last_ended: now,
        };
        if self.seen.len() < KEPT_CLIENTS {
            self.seen.reserve_exact(1);
            self.seen.push(client);
        } else if let Some(weakest) = self.seen.iter_mut().min_by_key(|it| (it.open_requests > 0, it.sightings)) {
            *weakest = FrequentClient { sightings: weakest.sightings + 1, ..client };
        }
        id
    }

    pub(super) fn end(&mut self, now: Moment, id: ClientId) {
        self.settle(now);
        if let Some(client) = self.seen.iter_mut().find(|client| client.id == id) {
            client.open_requests = client.open_requests.saturating_sub(1);
            client.last_ended = now;
        }
    }

    pub(super) fn longest_first(&mut self, now: Moment) -> Vec<FrequentClient> {
        self.settle(now);
        let mut clients = self.seen.clone();
        clients.sort_by_key(|client| std::cmp::Reverse(client.time));
        clients
    }

    fn settle(&mut self, now: Moment) {
        let halvings = (now.since(self.halved).as_secs() / HALF_LIFE.as_secs()).min(31) as u32;
        if halvings > 0 {
            self.halved = now;
        }
        for client in &mut self.seen {
            // Time that is still being spent is not made smaller for having gone unread.
            let (open, closed) = (now, now.min(client.last_ended + COOLDOWN));
            if client.open_requests > 0 {
                client.time = client.time / (1 << halvings) + open.since(self.settled);
            } else {
                client.time = (client.time + closed.since(self.settled)) / (1 << halvings);
            }
            client.sightings >>= halvings;
        }
        self.settled = self.settled.max(now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_open_socket_and_a_rare_probe_rank_above_a_burst_and_a_crowd() {
        let (mut clients, start) = (Clients::default(), Moment::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        let address = |host| IpAddr::from([192, 0, 2, host]);
        clients.begin(start, address(0), b"socket");
        let mut request = |second, host, agent: &str| {
            let id = clients.begin(at(second), address(host), agent.as_bytes());
            clients.end(at(second), id);
        };
        for second in 1..=200 {
            request(second, 0, "burst");
        }
        for (minute, stranger) in (4..50).zip(1..) {
            request(60 * minute, 0, "probe");
            request(60 * minute + 1, stranger, "browser");
        }
        let ranked = clients.longest_first(at(3000));
        let ranked: Vec<_> = ranked.iter().map(|client| (&*client.user_agent, client.time.as_secs())).collect();
        assert_eq!(ranked.len(), KEPT_CLIENTS);
        assert_eq!(ranked[..3], [("socket", 3000), ("probe", 2760), ("burst", 499)]);
    }
}
