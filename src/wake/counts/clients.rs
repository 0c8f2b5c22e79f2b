//! The clients that most keep a route awake, by the Space-Saving algorithm.

use std::net::IpAddr;
use std::time::Duration;

use crate::clock::Moment;
use crate::wake::demand::excerpt;

const KEPT_CLIENTS: usize = 5;
/// Scores halve this often, so that a client which has stopped makes way.
const HALF_LIFE: Duration = Duration::from_hours(1);

#[derive(Clone, Debug)]
pub struct FrequentClient {
    pub address: IpAddr,
    pub user_agent: Box<str>,
    /// How many recent seconds began with a request from this client. It may be too low, but never too high.
    pub seconds: u32,
    /// The score of the client that it displaced, which only helps it to stay in the list.
    inherited: u32,
}

#[derive(Debug, Default)]
pub(super) struct Clients {
    seen: Vec<FrequentClient>,
    halved: Moment,
}

impl Clients {
    pub(super) fn credit(&mut self, now: Moment, address: IpAddr, user_agent: &[u8]) {
        if now.since(self.halved) >= HALF_LIFE {
            self.halved = now;
            for client in &mut self.seen {
                client.seconds /= 2;
                client.inherited /= 2;
            }
        }
        let user_agent = excerpt(user_agent);
        let score = |client: &FrequentClient| client.seconds + client.inherited;
        if let Some(known) =
            self.seen.iter_mut().find(|seen| seen.address == address && *seen.user_agent == *user_agent)
        {
            known.seconds += 1;
        } else if self.seen.len() < KEPT_CLIENTS {
            self.seen.reserve_exact(1);
            self.seen.push(FrequentClient { address, user_agent: user_agent.into(), seconds: 1, inherited: 0 });
        } else if let Some(weakest) = self.seen.iter_mut().min_by_key(|client| score(client)) {
            *weakest = FrequentClient { address, user_agent: user_agent.into(), seconds: 1, inherited: score(weakest) };
        }
    }

    pub(super) fn most_frequent_first(&self) -> Vec<FrequentClient> {
        let mut clients = self.seen.clone();
        clients.sort_by_key(|client| std::cmp::Reverse(client.seconds));
        clients
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steady_client_stands_out_from_a_crowd_of_strangers() {
        let (mut clients, now) = (Clients::default(), Moment::now());
        for stranger in 0..200 {
            clients.credit(now, IpAddr::from([192, 0, 2, stranger]), b"browser");
            clients.credit(now, IpAddr::from([198, 51, 100, 1]), b"uptime");
        }
        let ranked = clients.most_frequent_first();
        assert_eq!(ranked.len(), KEPT_CLIENTS);
        assert_eq!((&*ranked[0].user_agent, ranked[0].seconds, ranked[1].seconds), ("uptime", 200, 1));
    }
}
