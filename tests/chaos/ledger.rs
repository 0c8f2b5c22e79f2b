//! What became of each request, as its client and the pods tell it.

use std::fmt;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// How long after a kill the proxy may still write to a socket whose close it has yet to read.
const UNNOTICED_FOR: Duration = Duration::from_millis(250);
const EXAMPLES_SHOWN: usize = 20;

pub type Id = usize;
pub type PodNumber = u32;

/// How a request ended for its client.
#[derive(Debug)]
pub enum Outcome {
    Succeeded {
        waited: bool,
    },
    /// The client hung up on purpose.
    Abandoned,
    /// A 502, or a response that broke off: what the death of a pod may cause.
    CutOff(String),
    Failed(String),
    Corrupted(String),
}

struct Record {
    workload: &'static str,
    idempotent: bool,
    began: Instant,
    deliveries: u8,
    last_pod: Option<PodNumber>,
}

struct Kill {
    workload: &'static str,
    pod: PodNumber,
    during: std::ops::Range<Instant>,
}

#[derive(Default)]
struct Entries {
    records: Vec<Record>,
    kills: Vec<Kill>,
    cut_off: Vec<(Id, Instant, String)>,
    report: Report,
}

#[derive(Default)]
pub struct Ledger(Mutex<Entries>);

impl Ledger {
    pub fn begin(&self, workload: &'static str, idempotent: bool) -> Id {
        let records = &mut self.0.lock().records;
        records.push(Record { workload, idempotent, began: Instant::now(), deliveries: 0, last_pod: None });
        records.len() - 1
    }

    pub fn sent(&self) -> usize {
        self.0.lock().records.len()
    }

    pub fn delivered(&self, id: Id, workload: &str, pod: PodNumber) {
        let mut entries = self.0.lock();
        match entries.records.get_mut(id).filter(|record| record.workload == workload) {
            Some(record) => {
                record.deliveries = record.deliveries.saturating_add(1);
                record.last_pod = Some(pod);
            }
            None => entries.report.corrupted.push(format!("{id} reached {workload}, for which it was not meant")),
        }
    }

    pub fn record(&self, id: Id, outcome: Outcome) {
        let mut entries = self.0.lock();
        let report = &mut entries.report;
        match outcome {
            Outcome::Succeeded { waited } => {
                report.succeeded += 1;
                report.waited += usize::from(waited);
            }
            Outcome::Abandoned => report.abandoned += 1,
            Outcome::Failed(how) => report.lost.push(format!("{id}: {how}")),
            Outcome::Corrupted(how) => report.corrupted.push(format!("{id}: {how}")),
            Outcome::CutOff(how) => entries.cut_off.push((id, Instant::now(), how)),
        }
    }

    /// To be called when the pod is dead, with the time just before it was killed.
    pub fn killed(&self, workload: &'static str, pod: PodNumber, began: Instant) {
        self.0.lock().kills.push(Kill { workload, pod, during: began..Instant::now() + UNNOTICED_FOR });
    }

    pub fn report(&self) -> Report {
        let Entries { records, kills, cut_off, mut report } = std::mem::take(&mut *self.0.lock());
        report.sent = records.len();
        for (id, ended, how) in cut_off {
            let record = &records[id];
            // A request that no pod read can only have been lying in the socket of the one killed.
            let died_with = |kill: &Kill| {
                let overlaps = record.began < kill.during.end && kill.during.start < ended;
                overlaps && kill.workload == record.workload && record.last_pod.is_none_or(|pod| pod == kill.pod)
            };
            if kills.iter().any(died_with) {
                report.died_with_pod += 1;
            } else {
                report.lost.push(format!("{id}: {how}; read by pod {:?}", record.last_pod));
            }
        }
        for (id, record) in records.iter().enumerate().filter(|(_, record)| record.deliveries > 1) {
            if record.idempotent {
                report.repeated += 1;
            } else {
                report.duplicated.push(format!("{id}: delivered {} times", record.deliveries));
            }
        }
        report
    }
}

#[derive(Default)]
pub struct Report {
    sent: usize,
    succeeded: usize,
    waited: usize,
    abandoned: usize,
    died_with_pod: usize,
    repeated: usize,
    lost: Vec<String>,
    duplicated: Vec<String>,
    corrupted: Vec<String>,
}

impl Report {
    /// Whether the faults hit requests at all.
    pub fn was_eventful(&self) -> bool {
        self.waited > 0 && self.died_with_pod + self.repeated > 0 && self.succeeded > self.sent / 10 * 9
    }

    pub fn is_clean(&self) -> bool {
        self.lost.is_empty() && self.duplicated.is_empty() && self.corrupted.is_empty()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (count, what) in [
            (self.sent, "sent"),
            (self.succeeded, "succeeded"),
            (self.waited, "of those after waiting for a pod"),
            (self.abandoned, "abandoned by their clients, on purpose"),
            (self.died_with_pod, "already written to a pod that was killed"),
            (self.repeated, "idempotent and delivered again"),
        ] {
            writeln!(out, "{count:>9} {what}")?;
        }
        for (cases, what) in [(&self.lost, "lost"), (&self.duplicated, "duplicated"), (&self.corrupted, "corrupted")] {
            writeln!(out, "{:>9} {what}", cases.len())?;
            for case in cases.iter().take(EXAMPLES_SHOWN) {
                writeln!(out, "{:>12}{case}", "")?;
            }
        }
        Ok(())
    }
}

#[test]
fn only_a_request_on_the_killed_pod_is_excused_and_only_a_repeated_post_is_a_duplicate() {
    let ledger = Ledger::default();
    let [on_killed, on_other, other_workload] = ["a", "a", "b"].map(|workload| ledger.begin(workload, false));
    ledger.delivered(on_killed, "a", 1);
    ledger.delivered(on_other, "a", 2);
    ledger.killed("a", 1, Instant::now());
    for id in [on_killed, on_other, other_workload] {
        ledger.record(id, Outcome::CutOff("502".to_owned()));
    }
    for idempotent in [true, false] {
        let id = ledger.begin("a", idempotent);
        ledger.delivered(id, "a", 1);
        ledger.delivered(id, "a", 2);
    }
    ledger.delivered(on_other, "b", 3);

    let report = ledger.report();
    assert_eq!((report.died_with_pod, report.lost.len()), (1, 2));
    assert_eq!((report.repeated, report.duplicated.len(), report.corrupted.len()), (1, 1, 1));
    assert!(!report.is_clean());
}
