//! From the replicas' findings to the conditions that concern the peer. No I/O.

use std::net::IpAddr;

use crate::model::{Key, RemoteService};
use crate::operator::adoption::replicas::{Replica, Report};
use crate::operator::conditions::{Condition, Fault};
use crate::upstream::{Listing, Reason, RemoteFailure};

pub const PEER_READY: &str = "PeerReady";
pub const EXPORTED: &str = "Exported";
pub const PATH_REACHABLE: &str = "PathReachable";
/// Some replicas get through and some do not.
pub const PARTLY_REACHABLE: &str = "PartlyReachable";

pub struct Verdict<'r> {
    /// The Service's ports, if some replica has been told them.
    pub listing: Option<&'r Listing>,
    pub peer_ready: Condition,
    pub exported: Condition,
    pub path_reachable: Condition,
}

impl<'r> Verdict<'r> {
    /// Only replicas that serve count, and only what they have found out about this very spec.
    pub fn of(key: &Key, remote: &RemoteService, replicas: &'r [Replica]) -> Self {
        if let Err(error) = &remote.spec {
            return Self::without_peer(&Fault::new("Invalid", error));
        }
        let serving = replicas.iter().filter_map(|replica| match &replica.report {
            Report::Serving { remotes, .. } => Some((replica.address.ip(), remotes.as_ref())),
            _ => None,
        });
        if serving.clone().map(|(_, remotes)| remotes.is_none()).reduce(|all, one| all && one) == Some(true) {
            let message = "the interceptors import no Services; set the chart's remoteServices.enabled";
            return Self::without_peer(&Fault::new("Disabled", message));
        }
        let results = serving.filter_map(|(address, remotes)| {
            let finding = remotes?.findings.get(key.as_str()).filter(|it| it.revision == remote.revision)?;
            Some((address, finding.result.as_ref()))
        });
        Self::of_results(&results.collect::<Vec<_>>())
    }

    fn of_results(results: &[(IpAddr, Result<&'r Listing, &'r RemoteFailure>)]) -> Self {
        let holds = |name, reason, message| Condition::fact(name, Some(true), reason, message);
        let peer_ready = holds(PEER_READY, "Connected", "the peer and we accept each other's certificates");
        let mut failures = results.iter().filter_map(|(address, result)| Some((address, result.err()?)));
        let fault = |failure: &RemoteFailure| Fault::new(failure.reason.name(), &failure.message);
        let Some(listing) = results.iter().find_map(|(_, result)| result.ok()) else {
            // The replica that has got furthest knows most.
            return match failures.min_by_key(|(_, failure)| failure.reason != Reason::NotExported) {
                Some((_, failure)) if failure.reason == Reason::NotExported => {
                    let [exported, path_reachable] =
                        [EXPORTED, PATH_REACHABLE].map(|name| Condition::warning(name, false, &fault(failure)));
                    Self { listing: None, peer_ready, exported, path_reachable }
                }
                Some((_, failure)) => Self::without_peer(&fault(failure)),
                None => {
                    let [peer_ready, exported, path_reachable] = [PEER_READY, EXPORTED, PATH_REACHABLE]
                        .map(|name| Condition::fact(name, None, "Pending", "no interceptor has checked the peer yet"));
                    Self { listing: None, peer_ready, exported, path_reachable }
                }
            };
        };
        let refusal = results.iter().find_map(|(_, result)| result.ok()?.refusal.as_ref());
        let path_reachable = if let Some(refusal) = refusal {
            let message = format!("the access rules of the peer's Service turn this cluster away: {refusal}");
            Condition::warning(PATH_REACHABLE, false, &Fault::new("Forbidden", &message))
        } else if let Some((address, failure)) = failures.next() {
            let message = format!("some interceptors get through, but not the one at {address}: {failure}");
            Condition::warning(PATH_REACHABLE, false, &Fault::new(PARTLY_REACHABLE, &message))
        } else {
            holds(PATH_REACHABLE, "Reachable", "the interceptors get through to the Service")
        };
        let exported = holds(EXPORTED, EXPORTED, "the peer exports the Service to us");
        Self { listing: Some(listing), peer_ready, exported, path_reachable }
    }

    fn without_peer(fault: &Fault) -> Self {
        Self {
            listing: None,
            peer_ready: Condition::warning(PEER_READY, false, fault),
            exported: Condition::fact(EXPORTED, None, "PeerNotReady", "the peer cannot be asked"),
            path_reachable: Condition::warning(PATH_REACHABLE, false, fault),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_condition_goes_by_the_replica_that_got_furthest() {
        let (open, closed) = (Listing::default(), Listing { refusal: Some("no".into()), ..Listing::default() });
        let (away, unexported) = (Reason::Unreachable.because(""), Reason::NotExported.because(""));
        for (results, expected) in [
            (vec![], ["Pending", "Pending", "Pending"]),
            (vec![Err(&away)], ["Unreachable", "PeerNotReady", "Unreachable"]),
            (vec![Err(&away), Err(&unexported)], ["Connected", "NotExported", "NotExported"]),
            (vec![Err(&away), Ok(&open)], ["Connected", "Exported", PARTLY_REACHABLE]),
            (vec![Ok(&open), Ok(&closed)], ["Connected", "Exported", "Forbidden"]),
            (vec![Ok(&open), Ok(&open)], ["Connected", "Exported", "Reachable"]),
        ] {
            let results: Vec<_> = results.into_iter().map(|result| (IpAddr::from([10, 0, 0, 1]), result)).collect();
            let Verdict { peer_ready, exported, path_reachable, .. } = Verdict::of_results(&results);
            assert_eq!([peer_ready.reason, exported.reason, path_reachable.reason], expected);
        }
    }
}
