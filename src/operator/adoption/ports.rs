//! Which interceptor port belongs to which Service port, and the ConfigMap that records it. No I/O.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;

use super::options::ServiceOptions;
use crate::model::{Assignment, Key};
use crate::operator::conditions::Fault;

/// How long a port stays open once no slice leads to it, for the proxies that have not heard yet.
const LINGER: Duration = Duration::from_secs(30);
/// The same for a refused Service, whose port may be a way around its NetworkPolicy.
const LINGER_WHEN_REFUSED: Duration = Duration::from_secs(4);
/// How long a closed port is given to nobody, so that a straggler cannot reach another app.
const REST: SignedDuration = SignedDuration::from_mins(5);
/// The interceptor's usual ports for metrics, traffic, administration and peers.
const RESERVED: [u16; 5] = [2223, 8080, 8443, 9090, 15443];

pub type Data = BTreeMap<String, String>;

#[derive(Clone, PartialEq)]
enum Entry {
    Assigned(Assignment),
    /// It still counts against the namespace, or making and deleting Services could use up every port.
    Resting {
        since: Timestamp,
        namespace: String,
    },
}

impl Entry {
    fn parse(text: &str) -> Option<Self> {
        let Some(rest) = text.strip_prefix("free since ") else { return text.parse().ok().map(Self::Assigned) };
        let (since, namespace) = rest.split_once(", last used in ")?;
        Some(Self::Resting { since: since.parse().ok()?, namespace: namespace.into() })
    }

    fn namespace(&self) -> &str {
        match self {
            Self::Assigned(assignment) => assignment.service.namespace(),
            Self::Resting { namespace, .. } => namespace,
        }
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Assigned(assignment) => assignment.fmt(f),
            Self::Resting { since, namespace } => write!(f, "free since {since:.0}, last used in {namespace}"),
        }
    }
}

/// What the record says of one Service.
#[derive(Clone, Default, PartialEq)]
pub struct Allotment {
    /// The Service port of each of its interceptor ports.
    pub recorded: BTreeMap<u16, u16>,
    /// The interceptor port to use for each Service port. One outside the range is only kept until it is replaced.
    pub chosen: BTreeMap<u16, u16>,
    pub shortage: Option<Fault>,
}

pub struct Ports {
    options: ServiceOptions,
    /// The ConfigMap's version and data.
    stored: Option<(String, Data)>,
    /// Every entry that was seen in it. One that somebody deletes is put back, because slices still lead there.
    entries: BTreeMap<u16, Entry>,
    /// The port numbers of each Service that has been looked at. A refused one has none.
    wanted: BTreeMap<Key, Vec<u16>>,
    unused_since: HashMap<u16, Instant>,
    allotments: HashMap<Key, Allotment>,
    pub needs_review: bool,
}

/// The outcome of [`Ports::review`].
pub struct Review {
    /// The Services whose allotment has changed.
    pub changed: Vec<Key>,
    /// The version to replace, if the ConfigMap exists, and the data to write.
    pub write: Option<(Option<String>, Data)>,
}

impl Ports {
    pub fn new(options: ServiceOptions) -> Self {
        Self {
            options,
            stored: None,
            entries: BTreeMap::new(),
            wanted: BTreeMap::new(),
            unused_since: HashMap::new(),
            allotments: HashMap::new(),
            needs_review: true,
        }
    }

    pub fn observe(&mut self, stored: Option<(String, Data)>) {
        let data = stored.iter().flat_map(|(_, data)| data);
        self.entries.extend(data.filter_map(|(port, text)| Some((port.parse::<u16>().ok()?, Entry::parse(text)?))));
        (self.stored, self.needs_review) = (stored, true);
    }

    /// Says which ports a Service needs. `None` says that it does not ask for wakegate.
    pub fn want(&mut self, service: &Key, ports: Option<Vec<u16>>) {
        self.needs_review |= self.wanted.get(service) != ports.as_ref();
        match ports {
            Some(ports) => self.wanted.insert(service.clone(), ports),
            None => self.wanted.remove(service),
        };
    }

    pub fn wanted(&self, service: &Key) -> Option<Vec<u16>> {
        self.wanted.get(service).cloned()
    }

    pub fn allotment(&self, service: &Key) -> Allotment {
        self.allotments.get(service).cloned().unwrap_or_default()
    }

    /// Works out what the record should say.
    ///
    /// A port is kept while a slice `leads_to` it, and while its Service `is_adopted` and has not been looked at.
    pub fn review(
        &mut self,
        now: Timestamp,
        is_adopted: impl Fn(&Key) -> bool,
        leads_to: impl Fn(&Key, u16) -> bool,
    ) -> Review {
        self.needs_review = false;
        self.entries
            .retain(|_, entry| !matches!(entry, Entry::Resting { since, .. } if now.duration_since(*since) >= REST));
        let mut allotments = self.recorded();
        let mut next = self.entries.clone();
        self.assign(&mut next, &mut allotments);

        let mut unused_since = HashMap::new();
        for (service, allotment) in &allotments {
            let wanted = self.wanted.get(service);
            let is_refused = wanted.is_some_and(Vec::is_empty) || allotment.shortage.is_some();
            for (&port, number) in &allotment.recorded {
                let is_wanted =
                    wanted.map_or_else(|| is_adopted(service), |numbers| !is_refused && numbers.contains(number));
                if (is_wanted && allotment.chosen.get(number) == Some(&port)) || leads_to(service, port) {
                    continue;
                }
                let since = self.unused_since.get(&port).copied().unwrap_or_else(Instant::now);
                unused_since.insert(port, since);
                if since.elapsed() >= if is_refused { LINGER_WHEN_REFUSED } else { LINGER } {
                    let resting = Entry::Resting { since: now, namespace: service.namespace().into() };
                    self.entries.insert(port, resting.clone());
                    next.insert(port, resting);
                }
            }
        }
        self.unused_since = unused_since;
        // A port that is about to close must not get into a slice while the record is on its way.
        let is_assigned = |port: &u16| matches!(self.entries.get(port), Some(Entry::Assigned(_)));
        for allotment in allotments.values_mut() {
            allotment.recorded.retain(|port, _| is_assigned(port));
            allotment.chosen.retain(|_, port| is_assigned(port));
        }

        let before = std::mem::replace(&mut self.allotments, allotments);
        let services = before.keys().filter(|key| !self.allotments.contains_key(key)).chain(self.allotments.keys());
        let changed = services.filter(|key| before.get(key) != self.allotments.get(key)).cloned().collect();
        let data: Data = next.iter().map(|(port, entry)| (port.to_string(), entry.to_string())).collect();
        let is_stored = self.stored.as_ref().map_or(data.is_empty(), |(_, stored)| *stored == data);
        Review {
            changed,
            write: (!is_stored).then(|| (self.stored.as_ref().map(|(version, _)| version.clone()), data)),
        }
    }

    fn recorded(&self) -> HashMap<Key, Allotment> {
        let mut allotments = HashMap::<Key, Allotment>::new();
        for (&port, entry) in &self.entries {
            if let Entry::Assigned(assignment) = entry {
                let allotment = allotments.entry(assignment.service.clone()).or_default();
                allotment.recorded.insert(port, assignment.port);
                if self.options.port_range.contains(&port) {
                    allotment.chosen.insert(assignment.port, port);
                }
            }
        }
        allotments
    }

    /// Adds the ports that are missing to `next`. A Service gets all that it lacks, or none.
    fn assign(&self, next: &mut BTreeMap<u16, Entry>, allotments: &mut HashMap<Key, Allotment>) {
        let ServiceOptions { port_range, ports_per_namespace: most, .. } = &self.options;
        let is_free = |port: &u16| !self.entries.contains_key(port) && !RESERVED.contains(port);
        let mut free = port_range.clone().filter(is_free).collect::<Vec<_>>().into_iter();
        let mut taken = HashMap::<&str, usize>::new();
        for (_, entry) in self.entries.range(port_range.clone()) {
            *taken.entry(entry.namespace()).or_default() += 1;
        }
        for (service, numbers) in &self.wanted {
            let allotment = allotments.entry(service.clone()).or_default();
            let missing: Vec<u16> = numbers.iter().copied().filter(|it| !allotment.chosen.contains_key(it)).collect();
            let taken = taken.entry(service.namespace()).or_default();
            if !missing.is_empty() && *taken + missing.len() > *most {
                let message = format!(
                    "a namespace may have {most} interceptor ports, counting those freed in the last five minutes"
                );
                allotment.shortage = Some(Fault::new("TooManyPorts", &message));
            } else if missing.len() > free.len() {
                let message =
                    format!("the interceptors have no free port in {}-{}", port_range.start(), port_range.end());
                allotment.shortage = Some(Fault::new("NoFreePort", &message));
            } else {
                *taken += missing.len();
                for (number, port) in missing.into_iter().zip(&mut free) {
                    next.insert(port, Entry::Assigned(Assignment { service: service.clone(), port: number }));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ports(range: std::ops::RangeInclusive<u16>, ports_per_namespace: usize) -> Ports {
        let key = Key::new("wakegate", "any");
        Ports::new(ServiceOptions { record: key.clone(), interceptors: key, port_range: range, ports_per_namespace })
    }

    /// Reviews and stores until nothing is left to write, and returns the record.
    fn settle(ports: &mut Ports, now: Timestamp, is_led_to: bool) -> Vec<String> {
        while let Some((_, data)) = ports.review(now, |_| false, |_, _| is_led_to).write {
            ports.observe(Some((String::new(), data)));
        }
        ports.entries.iter().map(|(port, entry)| format!("{port} {entry}")).collect()
    }

    fn shortage(ports: &Ports, service: &Key) -> Option<&'static str> {
        ports.allotment(service).shortage.map(|fault| fault.reason)
    }

    #[tokio::test(start_paused = true)]
    async fn a_port_lingers_and_then_rests_before_another_service_gets_it() {
        let (mut ports, start) = (ports(8080..=8081, 9), Timestamp::UNIX_EPOCH);
        let (old, new) = (Key::new("a", "old"), Key::new("b", "new"));
        ports.want(&old, Some(vec![80]));
        assert_eq!(settle(&mut ports, start, false), ["8081 a/old:80"]);
        ports.want(&old, None);
        ports.want(&new, Some(vec![80]));
        for is_led_to in [true, true, false] {
            assert_eq!(settle(&mut ports, start, is_led_to), ["8081 a/old:80"]);
            tokio::time::advance(LINGER).await;
        }
        assert_eq!(settle(&mut ports, start, false), ["8081 free since 1970-01-01T00:00:00Z, last used in a"]);
        assert_eq!(shortage(&ports, &new), Some("NoFreePort"));
        assert_eq!(settle(&mut ports, start + REST, false), ["8081 b/new:80"]);
        assert_eq!(shortage(&ports, &new), None);
    }

    #[tokio::test(start_paused = true)]
    async fn one_namespace_cannot_take_every_port_even_by_churn() {
        let (mut ports, now) = (ports(100..=199, 2), Timestamp::UNIX_EPOCH);
        let [first, second, other] =
            [("a", "first"), ("a", "second"), ("b", "other")].map(|(ns, name)| Key::new(ns, name));
        ports.want(&first, Some(vec![80, 443]));
        settle(&mut ports, now, false);
        ports.want(&first, None);
        settle(&mut ports, now, false);
        tokio::time::advance(LINGER).await;
        ports.want(&second, Some(vec![80]));
        ports.want(&other, Some(vec![80]));
        assert_eq!(settle(&mut ports, now, false)[2..], ["102 b/other:80"]);
        assert_eq!(shortage(&ports, &second), Some("TooManyPorts"));
    }

    #[tokio::test(start_paused = true)]
    async fn a_deleted_record_comes_back_and_a_port_outside_the_range_is_replaced() {
        let (mut ports, shop) = (ports(100..=199, 9), Key::new("a", "shop"));
        let data = Data::from([("150".into(), "a/shop:80".into()), ("900".into(), "a/shop:443".into())]);
        ports.observe(Some(("1".into(), data.clone())));
        ports.observe(None);
        assert_eq!(ports.review(Timestamp::UNIX_EPOCH, |_| true, |_, _| true).write, Some((None, data)));
        ports.want(&shop, Some(vec![80, 443]));
        assert_eq!(
            settle(&mut ports, Timestamp::UNIX_EPOCH, true),
            ["100 a/shop:443", "150 a/shop:80", "900 a/shop:443"]
        );
        assert_eq!(ports.allotment(&shop).chosen, [(80, 150), (443, 100)].into());
    }
}
