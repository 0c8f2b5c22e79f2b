//! Each app's metrics, written a few at a time so that a scrape needs no copy of the ledger.

use std::ops::Bound;
use std::sync::Arc;

use parking_lot::Mutex;

use super::ledger::{App, Ledger, State};
use crate::telemetry::metrics::{Kind, Sink, Source, Value};

const APPS_AT_ONCE: usize = 64;

/// A value, with a label beyond the app's own two.
type Sample = (f64, Option<(&'static str, String)>);

struct Family {
    name: &'static str,
    kind: Kind,
    help: &'static str,
    read: fn(&App) -> Option<Sample>,
}

const FAMILIES: [Family; 7] = [
    Family {
        name: "wakegate_app_state",
        kind: Kind::Gauge,
        help: "1 for the state that the app is in: asleep, waking or awake.",
        read: |app| Some((1.0, Some(("state", app.state.label().into())))),
    },
    Family {
        name: "wakegate_app_ready_pods",
        kind: Kind::Gauge,
        help: "The app's ready pods.",
        read: |app| Some((app.ready_pods.into(), None)),
    },
    Family {
        name: "wakegate_app_asleep_seconds_total",
        kind: Kind::Counter,
        help: "The time that this scaler has seen the app asleep. Every scaler counts it, so do not add them up.",
        read: |app| Some((app.asleep_seconds as f64, None)),
    },
    Family {
        name: "wakegate_app_kept_awake",
        kind: Kind::Gauge,
        help: "1 for the reason why an awake app is not asleep.",
        read: |app| Some((1.0, Some(("reason", format!("{:?}", app.kept_awake_by?))))),
    },
    Family {
        name: "wakegate_app_unreserved_cpu_cores",
        kind: Kind::Gauge,
        help: "The CPU that the app's pods would request if it were not asleep.",
        read: |app| Some((app.unreserved()?.cpu, None)),
    },
    Family {
        name: "wakegate_app_unreserved_memory_bytes",
        kind: Kind::Gauge,
        help: "The memory that the app's pods would request if it were not asleep.",
        read: |app| Some((app.unreserved()?.memory, None)),
    },
    Family {
        name: "wakegate_app_unreserved_gpus",
        kind: Kind::Gauge,
        help: "The GPUs that the app's pods would request if it were not asleep.",
        read: |app| app.spared.filter(|spared| spared.gpus > 0.0).and(Some((app.unreserved()?.gpus, None))),
    },
];

pub struct Exposition {
    ledger: Arc<Mutex<Ledger>>,
    family: usize,
    /// The last app that was written for this family.
    last: Option<Arc<str>>,
}

impl Exposition {
    pub fn new(ledger: Arc<Mutex<Ledger>>) -> Self {
        Self { ledger, family: 0, last: None }
    }
}

impl Source for Exposition {
    fn write_next(&mut self, sink: &mut dyn Sink) -> bool {
        let Some(family) = FAMILIES.get(self.family) else { return false };
        if self.last.is_none() {
            sink.family(family.name, family.kind, family.help);
        }
        let ledger = self.ledger.lock();
        let rest = (self.last.take().map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        for (key, app) in ledger.apps.range(rest).take(APPS_AT_ONCE) {
            self.last = Some(Arc::clone(key));
            // A scaler that cannot tell says nothing, so that it never outvotes one that can.
            let Some((value, label)) = (family.read)(app).filter(|_| app.state != State::Unknown) else { continue };
            let (namespace, name) = key.split_once('/').unwrap_or_default();
            let mut labels = vec![("route_name", name), ("route_namespace", namespace)];
            labels.extend(label.as_ref().map(|(name, value)| (*name, value.as_str())));
            sink.series(&labels, Value::Number(value));
        }
        self.family += usize::from(self.last.is_none());
        true
    }
}
