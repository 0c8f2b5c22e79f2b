//! Where a Service's slices can lead: to the interceptors that listen for it, or straight to its pods. No I/O.

use std::collections::HashSet;
use std::rc::Rc;

use k8s_openapi::api::core::v1::ServicePort;
use k8s_openapi::api::discovery::v1::EndpointPort;

use super::ports::Allotment;
use super::replicas::{Replica, Report};
use super::service;
use super::slice::{Content, Endpoint, Family, Slice};
use crate::model::{Assignment, Key};

/// The API server takes no more in one slice.
const MOST_ENDPOINTS: usize = 1000;

/// What is known of the way through the interceptors, for one address family of one Service.
pub struct Interceptors<'a> {
    pub service: &'a Key,
    pub family: Family,
    pub allotment: &'a Allotment,
    pub replicas: &'a [Replica],
    /// The slices that wakegate has written for the Service.
    pub ours: &'a [Rc<Slice>],
}

#[derive(Default)]
pub struct Path {
    /// `None` if no interceptor can take the traffic.
    pub content: Option<Content>,
    /// The next answer from a replica may change this.
    pub awaits_answer: bool,
}

impl Interceptors<'_> {
    /// The way for all of these ports. Until a replica listens on them all, the way in use is kept.
    pub fn for_ports(&self, ports: &[ServicePort]) -> Path {
        let ports = ports.iter().map(|port| {
            Some(EndpointPort {
                name: Some(port.name.clone().unwrap_or_default()),
                port: Some((*self.allotment.chosen.get(&service::number(port))?).into()),
                protocol: Some("TCP".into()),
                app_protocol: port.app_protocol.clone(),
            })
        });
        let Some(mut ports) = ports.collect::<Option<Vec<_>>>() else { return self.in_use() };
        ports.sort_by(|one, other| one.name.cmp(&other.name));
        let path = self.to_listeners(ports);
        if path.content.is_some() { path } else { Path { awaits_answer: path.awaits_answer, ..self.in_use() } }
    }

    /// The way that the slice has now, with the replicas that still listen there.
    pub fn in_use(&self) -> Path {
        let Some(current) = self.current() else { return Path::default() };
        let mut ports = current.content.ports.clone();
        ports.retain(|port| self.assignment(port).is_some());
        if ports.is_empty() {
            return Path::default();
        }
        let mut path = self.to_listeners(ports.clone());
        if path.content.is_none() {
            // If Kubernetes can reach them and the operator cannot, the fault is likely on the operator's side.
            let unheard = self.in_family().filter(|it| it.is_ready && matches!(it.report, Report::Unreachable));
            path.content = self.content(ports, unheard.filter(|replica| is_in(current, replica)));
        }
        path
    }

    fn to_listeners(&self, ports: Vec<EndpointPort>) -> Path {
        let assignments: Vec<_> = ports.iter().filter_map(|port| self.assignment(port)).collect();
        let listens = |it: &&Replica| assignments.iter().all(|(port, assignment)| it.report.listens(*port, assignment));
        // A replica that stops takes itself out of the slice. An answer from before that must not put it back.
        let is_confirmed = |replica: &&Replica| {
            self.current().is_none_or(|slice| {
                let seen = slice.written().map(|written| written.seen);
                is_in(slice, replica) || matches!(replica.report, Report::Serving { asked, .. } if Some(asked) > seen)
            })
        };
        let listeners = self.in_family().filter(listens);
        let members = listeners.clone().filter(is_confirmed);
        let candidates = self.in_family().filter(|it| matches!(it.report, Report::Serving { .. } | Report::Unasked));
        let awaits_answer = members.clone().count() < candidates.count();
        // An answer that is about to come may spare every Service the detour to its pods, and every app a wake.
        let is_undecided = listeners.count() > 0 || self.in_family().any(|it| matches!(it.report, Report::Unasked));
        let unchanged = || self.current().filter(|_| is_undecided).map(|slice| slice.content.clone());
        Path { content: self.content(ports, members).or_else(unchanged), awaits_answer }
    }

    fn content<'r>(&self, ports: Vec<EndpointPort>, members: impl Iterator<Item = &'r Replica>) -> Option<Content> {
        let mut endpoints: Vec<_> = members.map(|replica| Endpoint::ready(replica.address.ip())).collect();
        endpoints.sort_by_key(|endpoint| endpoint.address);
        endpoints.dedup();
        (!endpoints.is_empty()).then_some(Content { family: self.family, is_to_interceptors: true, ports, endpoints })
    }

    fn current(&self) -> Option<&Slice> {
        let mut ours = self.ours.iter().map(Rc::as_ref);
        ours.find(|slice| slice.content.family == self.family && slice.content.is_to_interceptors)
    }

    fn in_family(&self) -> impl Iterator<Item = &Replica> + Clone {
        self.replicas.iter().filter(|replica| Family::of(replica.address.ip()) == self.family)
    }

    fn assignment(&self, port: &EndpointPort) -> Option<(u16, String)> {
        let port = port.port?.try_into().ok()?;
        Some((
            port,
            Assignment { service: self.service.clone(), port: *self.allotment.recorded.get(&port)? }.to_string(),
        ))
    }
}

fn is_in(slice: &Slice, replica: &Replica) -> bool {
    slice.content.endpoints.iter().any(|endpoint| endpoint.address == replica.address.ip())
}

/// Slices that lead straight to the pods of `sources`. Pods whose named ports have other numbers cannot share one.
pub fn to_pods(family: Family, sources: &[Rc<Slice>]) -> Vec<Content> {
    let (mut groups, mut seen) = (Vec::<Content>::new(), HashSet::new());
    for source in sources.iter().map(|slice| &slice.content).filter(|it| it.family == family && !it.is_to_interceptors)
    {
        for endpoint in source.endpoints.iter().filter(|endpoint| seen.insert(endpoint.address)) {
            let endpoint = endpoint.clone().explicit();
            match groups.iter_mut().find(|it| it.ports == source.ports && it.endpoints.len() < MOST_ENDPOINTS) {
                Some(group) => group.endpoints.push(endpoint),
                None => groups.push(Content { ports: source.ports.clone(), endpoints: vec![endpoint], ..*source }),
            }
        }
    }
    for group in &mut groups {
        group.endpoints.sort_by_key(|endpoint| endpoint.address);
    }
    groups
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;
    use tokio::time::Instant;

    use super::*;

    fn replica(host: u8, report: Report) -> Replica {
        Replica { address: ([10, 0, 0, host], 9090).into(), is_ready: true, report }
    }

    fn listening(assignment: &str, asked: Instant) -> Report {
        Report::of(
            &serde_json::from_value(json!({"serving": true, "ports": {"100": assignment}})).unwrap(),
            None,
            asked,
        )
    }

    fn slice(name: &str, port: u16, hosts: &[u8]) -> Rc<Slice> {
        let endpoints: Vec<_> = hosts.iter().map(|host| json!({"addresses": [format!("10.0.0.{host}")]})).collect();
        let object = json!({
            "metadata": {"labels": {"wakegate.dev/leads-to": "interceptors", "kubernetes.io/service-name": "shop"}},
            "addressType": "IPv4", "ports": [{"port": port}], "endpoints": endpoints,
        });
        Slice::of(Key::new("a", name), serde_json::from_value(object).unwrap()).unwrap().into()
    }

    /// The last byte of each member's address, for a Service with these ports whose slice has `current`.
    fn members(numbers: &[i32], current: &[u8], replicas: &[Replica]) -> Vec<String> {
        let recorded = [(100, 80), (101, 443)].into();
        let allotment = Allotment { recorded, chosen: [(80, 100), (443, 101)].into(), shortage: None };
        let ours = Vec::from_iter((!current.is_empty()).then(|| slice("shop.wakegate-ipv4", 100, current)));
        let (service, allotment) = (&Key::new("a", "shop"), &allotment);
        let ports: Vec<_> = numbers.iter().map(|&port| ServicePort { port, ..ServicePort::default() }).collect();
        let path = Interceptors { service, family: Family::V4, allotment, replicas, ours: &ours }.for_ports(&ports);
        path.content.iter().flat_map(|it| &it.endpoints).map(|it| it.address.to_string().split_off(7)).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_replica_that_listens_for_that_very_port_is_a_member() {
        let now = Instant::now();
        let reports =
            [listening("a/shop:80", now), listening("b/shop:80", now), Report::NotServing, Report::Unreachable];
        let replicas: Vec<_> = (1..).zip(reports).map(|(host, report)| replica(host, report)).collect();
        assert_eq!(members(&[80], &[], &replicas), ["1"]);
        assert_eq!(members(&[80], &[1, 2, 3, 4], &replicas), ["1"]);
        assert!(members(&[80, 443], &[], &replicas).is_empty());
        assert_eq!(members(&[80, 443], &[1], &replicas), ["1"], "a new port does not interrupt the others");
    }

    #[tokio::test(start_paused = true)]
    async fn replicas_that_only_the_operator_cannot_reach_stay() {
        let unready = Replica { is_ready: false, ..replica(2, Report::Unreachable) };
        let replicas = [replica(1, Report::Unreachable), unready, replica(3, Report::Unreachable)];
        assert_eq!(members(&[80], &[1, 2], &replicas), ["1"]);
        assert!(members(&[80], &[], &replicas).is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn a_replica_that_has_left_returns_only_on_a_newer_answer() {
        let (before, after) = (Instant::now(), Instant::now() + Duration::from_secs(1));
        let replicas = |asked| [replica(1, listening("a/shop:80", before)), replica(2, listening("a/shop:80", asked))];
        assert_eq!(members(&[80], &[1], &replicas(before)), ["1"]);
        assert_eq!(members(&[80], &[1], &replicas(after)), ["1", "2"]);
    }

    #[tokio::test(start_paused = true)]
    async fn the_last_member_stays_until_its_successor_has_been_asked() {
        assert_eq!(members(&[80], &[1], &[replica(2, Report::Unasked)]), ["1"]);
        assert!(members(&[80], &[1], &[replica(2, Report::NotServing)]).is_empty());
    }

    #[test]
    fn pods_share_a_slice_only_if_they_share_their_ports() {
        let sources = [slice("x", 80, &[2]), slice("y", 81, &[3]), slice("z", 80, &[1, 2])];
        let sizes = |family| to_pods(family, &sources).iter().map(|it| it.endpoints.len()).collect::<Vec<_>>();
        assert_eq!((sizes(Family::V4), sizes(Family::V6)), (vec![2, 1], vec![]));
    }
}
