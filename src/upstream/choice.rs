//! Which pod a request goes to.

use std::sync::Arc;
use std::time::Duration;

use super::backend::{Backend, State};
use super::peer::{Lease, Peer};
use super::token::PodToken;
use crate::clock::Moment;

/// How often a line looks at whether the pace has made room.
pub const PACE_STEP: Duration = Duration::from_millis(10);

/// How a request may be placed.
#[derive(Clone, Copy, Debug)]
pub struct Choice {
    /// Straight to a pod, rather than through the Service.
    pub direct: bool,
    pub per_pod: Option<u32>,
    /// This pod and no other, for as long as it is ready and accepts connections.
    pub pod: Option<PodToken>,
}

impl Backend {
    /// A place on the less busy of two random pods that are not failing and have room.
    pub fn lease(&self, choice: Choice, now: Moment) -> Option<Lease> {
        let state = self.state.load();
        if state.ready == 0 {
            return None;
        } else if let Some(wanted) = state.wanted(choice, now) {
            return wanted.lease(choice.limit(1));
        }
        let (peers, share) = state.peers(choice);
        let limit = choice.limit(share);
        let has_room = |peer: &&Arc<Peer>| !peer.is_suspect(now) && peer.in_flight() < limit;
        let usable = |peer: &&Arc<Peer>| has_room(peer) && !peer.health.is_left_out(now, peers.len());
        let better_of_two = match peers {
            [] => return None,
            [only] => Some(only).filter(usable),
            _ => {
                let first = fastrand::usize(..peers.len());
                let second = (first + fastrand::usize(1..peers.len())) % peers.len();
                let two = [&peers[first], &peers[second]].into_iter().filter(usable);
                // The first is a random one, which is the choice if the second has just answered with an error.
                two.reduce(|first, second| {
                    let is_better = second.in_flight() < first.in_flight() && !second.health.answered_with_error();
                    if is_better { second } else { first }
                })
            }
        };
        let chosen = better_of_two.or_else(|| least_busy(peers.iter().filter(usable))).or_else(|| {
            let are_all_left_out = peers.iter().all(|peer| peer.health.is_left_out(now, peers.len()));
            least_busy(peers.iter().filter(has_room).filter(|_| are_all_left_out))
        })?;
        chosen.lease(limit).inspect(|_| chosen.health.note_chosen(now, peers.len()))
    }

    /// A place whether or not a pod is ready, for a fallback. `None` if the backend has no address.
    pub fn lease_regardless(&self, choice: Choice, now: Moment) -> Option<Lease> {
        self.lease(choice, now)
            .or_else(|| self.state.load().peers(choice).0.iter().min_by_key(|peer| peer.since())?.lease(u32::MAX))
    }

    /// Whether the last dial to some pod did not fail.
    pub fn is_reachable(&self, choice: Choice) -> bool {
        self.state.load().peers(choice).0.iter().any(|peer| !peer.is_failing())
    }

    /// A place for a request that has waited in line. A new pod takes such a crowd at a rising pace.
    pub fn lease_paced(&self, choice: Choice, now: Moment) -> Result<Lease, NoRoom> {
        let state = self.state.load();
        if state.ready == 0 {
            return Err(NoRoom::UntilChange);
        } else if let Some(wanted) = state.wanted(choice, now) {
            return wanted.lease(choice.limit(1)).ok_or(NoRoom::UntilChange);
        }
        let (peers, share) = state.peers(choice);
        let limit = choice.limit(share);
        // While some pod works, waiting for it beats dialling one that does not and losing the place in line.
        let is_avoided = |peer: &Peer| peer.is_suspect(now) || peer.health.is_left_out(now, peers.len());
        let any_works = peers.iter().any(|peer| !is_avoided(peer));
        let below_limit = peers.iter().filter(|peer| peer.in_flight() < limit);
        if below_limit.clone().next().is_none() {
            return Err(NoRoom::UntilChange);
        }
        let may_take = |peer: &&Arc<Peer>| {
            !(any_works && is_avoided(peer)) && peer.in_flight() < pace(now.since(peer.since())).saturating_mul(share)
        };
        let chosen = least_busy(below_limit.filter(may_take)).ok_or(NoRoom::AtThisPace)?;
        chosen.lease(limit).inspect(|_| chosen.health.note_chosen(now, peers.len())).ok_or(NoRoom::AtThisPace)
    }
}

/// A pod that has just answered with an error is passed over half of the time, however idle that has left it.
fn least_busy<'p>(peers: impl Iterator<Item = &'p Arc<Peer>>) -> Option<&'p Arc<Peer>> {
    peers.min_by_key(|peer| (peer.health.answered_with_error() && fastrand::bool(), peer.in_flight()))
}

/// When it is worth looking for a place again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoRoom {
    UntilChange,
    AtThisPace,
}

impl Choice {
    /// The most requests in flight on a peer that stands for `share` pods.
    fn limit(self, share: u32) -> u32 {
        self.per_pod.map_or(u32::MAX, |limit| limit.saturating_mul(share))
    }
}

impl State {
    fn wanted(&self, choice: Choice, now: Moment) -> Option<&Arc<Peer>> {
        self.pod(choice.pod?).filter(|peer| !peer.is_suspect(now))
    }

    /// Where requests can go, and how many pods stand behind each of those.
    fn peers(&self, choice: Choice) -> (&[Arc<Peer>], u32) {
        if (choice.direct || choice.per_pod.is_some() || self.service.is_none()) && !self.pods.is_empty() {
            (&self.pods, 1)
        } else {
            (self.service.as_slice(), u32::try_from(self.ready).unwrap_or(u32::MAX))
        }
    }
}

/// How many requests from the line may be in flight on a pod of this age: 32 at first, about 500 after
/// a second, and 10,000 after eight. Quick requests pass far faster, on the connections that they free.
fn pace(age: Duration) -> u32 {
    let tenths = u32::try_from(age.as_millis() / 100).unwrap_or(u32::MAX);
    let hundredths = u32::try_from(age.as_millis() / 10).unwrap_or(u32::MAX);
    hundredths.saturating_mul(4).saturating_add(tenths.saturating_mul(tenths)).saturating_add(32)
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use super::*;
    use crate::upstream::Endpoints;

    const DIRECT: Choice = Choice { direct: true, per_pod: None, pod: None };

    fn pods(count: u16) -> Endpoints {
        let pods: Vec<_> = (1..=count).map(|port| SocketAddr::from(([127, 0, 0, 1], port))).collect();
        Endpoints { ready: pods.len(), pods, ..Endpoints::default() }
    }

    #[tokio::test(start_paused = true)]
    async fn a_crowd_is_paced_and_a_later_pod_shares_it() {
        let backend = Backend::new("a", "b");
        assert!(backend.lease_paced(DIRECT, Moment::now()).is_err());
        backend.set(pods(1));
        let admit = || std::iter::from_fn(|| backend.lease_paced(DIRECT, Moment::now()).ok()).collect::<Vec<_>>();
        let mut first = admit();
        assert_eq!(first.len(), 32);
        first.pop();
        first.extend(admit());
        assert_eq!(first.len(), 32);
        backend.set(pods(2));
        let second = admit();
        assert!(second.len() == 32 && second.iter().all(|lease| !Arc::ptr_eq(&lease.peer, &first[0].peer)));
        tokio::time::advance(Duration::from_millis(100)).await;
        assert_eq!(admit().len(), 2 * 41);
    }

    #[test]
    fn a_pod_that_flaps_is_still_as_busy_as_it_was() {
        let (backend, limited) = (Backend::new("a", "b"), Choice { direct: true, per_pod: Some(1), pod: None });
        backend.set(pods(1));
        let lease = backend.lease(limited, Moment::now()).unwrap();
        backend.set(pods(0));
        backend.set(pods(1));
        assert!(backend.lease(limited, Moment::now()).is_none());
        drop(lease);
        assert!(backend.lease(limited, Moment::now()).is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn a_pod_that_refused_is_avoided_for_a_while() {
        let (backend, now) = (Backend::new("a", "b"), Moment::now());
        backend.set(pods(3));
        let refused = backend.lease(DIRECT, now).unwrap();
        refused.note_refusal(now);
        let takes_it = |now| {
            (0..100)
                .map(|_| backend.lease(DIRECT, now).unwrap())
                .collect::<Vec<_>>()
                .iter()
                .any(|lease| Arc::ptr_eq(&lease.peer, &refused.peer))
        };
        assert!(!takes_it(now));
        assert!(takes_it(now + Duration::from_secs(3)));
    }
}
