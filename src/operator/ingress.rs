//! An Ingress's address, and Events for what of it cannot be served. It has no conditions.

use serde_json::{Value, json};

use super::client::Error;
use super::conditions::Fault;
use super::events::Event;
use super::route::Context;
use super::values::{fingerprint, items};
use crate::model::{Class, Key, Kind, Problem};

/// For one version of one Ingress.
const MOST_EVENTS: usize = 40;

/// What is kept of an Ingress.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Observed {
    version: u64,
    addresses: u64,
}

impl Observed {
    pub fn of(object: &Value) -> Self {
        let metadata = &object["metadata"];
        Self {
            version: fingerprint(&[&metadata["uid"], &metadata["generation"]]),
            addresses: fingerprint(&items(&object["status"]["loadBalancer"]["ingress"])),
        }
    }
}

/// What has been done for an Ingress while it was of our class.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Served {
    /// The fingerprint of the faults that Events have told of.
    reported: Option<u64>,
}

pub struct Case {
    key: Key,
    observed: Observed,
    /// `None` when it is not of our class.
    faults: Option<Vec<Fault>>,
    /// `None` while ours are not known.
    addresses: Option<Vec<Value>>,
    pub served: Option<Served>,
}

impl Case {
    pub fn new(
        key: Key,
        observed: Observed,
        problems: Option<Vec<Problem>>,
        addresses: Option<Vec<Value>>,
        served: Option<Served>,
    ) -> Self {
        let faults = problems.map(|problems| {
            let known = problems.iter().filter(|it| it.class != Class::Unknown);
            let faults = known.map(|problem| Fault::new(problem.reason, &problem.message));
            faults.take(MOST_EVENTS).collect()
        });
        Self { served: served.or(faults.as_ref().map(|_| Served::default())), key, observed, faults, addresses }
    }

    pub fn needs_work(&self) -> bool {
        self.new_addresses().is_some() || self.served != self.served_in_full()
    }

    pub async fn reconcile(&mut self, context: &Context<'_>) -> Result<(), Error> {
        let (client, kind, key) = (&context.client, Kind::Ingress, &self.key);
        let Some(object) = client.get(kind, key).await? else {
            return Ok(());
        };
        let live = Observed::of(&object);
        if live.version != self.observed.version {
            // The diagnosis is of another version. The watch will bring this one.
            return Ok(());
        }
        self.observed = live;

        if self.served != self.served_in_full() {
            for fault in self.faults.iter().flatten() {
                let event = Event {
                    is_warning: true,
                    reason: fault.reason,
                    message: &fault.message,
                    occasion: &object["metadata"]["generation"],
                };
                let recorder = &context.recorder;
                recorder.record(client, (kind, key), &object, event).await;
            }
        }
        if let Some(addresses) = self.new_addresses() {
            let status = json!({"loadBalancer": {"ingress": addresses}});
            client.set_status(kind, key, &object, status).await?;
        }
        self.served = self.served_in_full();
        Ok(())
    }

    fn served_in_full(&self) -> Option<Served> {
        let faults = self.faults.as_ref()?;
        let reported = (!faults.is_empty()).then(|| fingerprint(&(self.observed.version, faults)));
        Some(Served { reported })
    }

    /// One that has left our class loses our addresses, unless its new controller was quicker.
    fn new_addresses(&self) -> Option<&[Value]> {
        let ours = self.addresses.as_deref()?;
        let shows_ours = self.observed.addresses == fingerprint(&ours);
        match self.faults {
            Some(_) => (!shows_ours).then_some(ours),
            None => (self.served.is_some() && shows_ours && !ours.is_empty()).then_some(&[]),
        }
    }
}
