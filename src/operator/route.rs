//! Bringing one object with conditions up to date: a route of either kind, or a policy.

use std::cell::Cell;

use serde_json::{Value, json};

use super::autoscaler::{self, Targets};
use super::client::{Client, Error};
use super::conditions::{self, Condition, Fault, Scaling};
use super::events::{Event, Recorder};
use super::scaled_object::{self, Applied, Existing, Step, Wish};
use super::status::{self, Schema, Update};
use super::values::{fingerprint, items, text};
use crate::model::{Key, Kind, Problem};
use crate::store::Availability;

/// The add-on puts it on every HTTPScaledObject. We add none, since garbage collection does the work.
const FINALIZER: &str = "httpscaledobject.http.keda.sh";

/// What jobs share.
pub struct Context<'a> {
    pub client: Client,
    pub recorder: Recorder,
    pub scaler_address: &'a str,
    /// What the HTTPScaledObject CRD last accepted. We may not read the CRD itself.
    pub schema: Cell<Schema>,
    /// The log has said that HPAs may not be read or patched.
    pub told_of_autoscalers: Cell<bool>,
}

impl Context<'_> {
    fn schema_of(&self, kind: Kind) -> Schema {
        match kind {
            Kind::HttpScaledObject => self.schema.get(),
            _ => Schema::Standard,
        }
    }
}

/// What is kept of an object.
#[derive(Clone, Copy, Debug)]
pub struct Observed {
    pub inputs: Inputs,
    pub is_not_ready: bool,
    conditions: u64,
    lacks_summary: bool,
}

/// The part of an object that its status follows from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Inputs {
    uid: u64,
    generation: i64,
    life: Life,
    /// Only an HTTPScaledObject has one.
    wish: Option<Wish>,
    /// A policy has none.
    targets: Option<Targets>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Life {
    Alive,
    /// Deleted, and held back by the add-on's finalizer.
    Finalizing,
    Leaving,
}

impl Observed {
    pub fn of(kind: Kind, object: &Value, scaler_address: &str) -> Self {
        let metadata = &object["metadata"];
        let owns = kind == Kind::HttpScaledObject;
        let life = if metadata["deletionTimestamp"].is_null() {
            Life::Alive
        } else if owns && items(&metadata["finalizers"]).contains(&FINALIZER.into()) {
            Life::Finalizing
        } else {
            Life::Leaving
        };
        Self {
            inputs: Inputs {
                uid: fingerprint(&text(&metadata["uid"])),
                generation: metadata["generation"].as_i64().unwrap_or_default(),
                life,
                wish: owns.then(|| Wish::of(object, scaler_address)),
                targets: (kind != Kind::RoutePolicy).then(|| Targets::of(kind, object)),
            },
            is_not_ready: status::is_not_ready(object),
            conditions: status::stored_fingerprint(object),
            lacks_summary: owns && !status::has_summary(object),
        }
    }
}

/// What one job leaves to the next.
#[derive(Clone, Copy, Default)]
pub struct Done {
    applied: Option<Applied>,
    /// The fingerprint of the targets and the HPAs that were last found to agree.
    autoscalers: Option<u64>,
}

/// An object, and all that is known about it.
pub struct Case {
    pub kind: Kind,
    pub key: Key,
    pub observed: Observed,
    pub problems: Vec<Problem>,
    pub keda: Availability,
    /// The ScaledObject of the same name.
    pub namesake: Option<Existing>,
    /// A ScaledObject of another name that points at the route.
    pub other_scaler: Option<Key>,
    /// The HPAs of the ScaledObjects that point at the route.
    pub autoscalers: Vec<Key>,
    pub done: Done,
}

impl Case {
    /// Whether the fingerprints show anything to write.
    pub fn needs_work(&self, context: &Context<'_>) -> bool {
        let fault = match self.step() {
            Step::Leave => None,
            Step::Refuse(fault) => Some(fault),
            Step::Apply | Step::Delete | Step::Release => return true,
        };
        match self.observed.inputs.life {
            Life::Alive => {
                let conditions = self.conditions(fault.as_ref());
                !self.is_stored(&conditions, context.schema_of(self.kind)) || self.unchecked_autoscalers().is_some()
            }
            Life::Finalizing => true,
            Life::Leaving => false,
        }
    }

    pub async fn reconcile(&mut self, context: &Context<'_>) -> Result<(), Error> {
        let Some(object) = context.client.get(self.kind, &self.key).await? else {
            return Ok(());
        };
        let live = Observed::of(self.kind, &object, context.scaler_address);
        if live.inputs != self.observed.inputs {
            // The diagnosis is of another version. The watch will bring this one.
            return Ok(());
        }
        self.observed = live;

        let scaled = self.settle_scaled_object(context, &object).await;
        let fault = match (&scaled, live.inputs.life) {
            (Ok(_), Life::Finalizing) => return self.finalize(context, &object).await,
            (Ok(fault), Life::Alive) => fault.clone(),
            (Err(Error::Refused { message, .. }), Life::Alive) => {
                let message = format!("the ScaledObject could not be written: {message}");
                Some(Fault::new("ScaledObjectFailed", &message))
            }
            _ => return scaled.map(drop),
        };
        let conditions = self.conditions(fault.as_ref());
        self.store_conditions(context, &object, &conditions).await?;
        scaled?;
        self.settle_autoscalers(context).await
    }

    /// The route's targets, if its HPAs have not been compared with them yet.
    fn unchecked_autoscalers(&self) -> Option<Targets> {
        let is_checked = |targets: &Targets| self.done.autoscalers == Some(fingerprint(&(targets, &self.autoscalers)));
        self.observed.inputs.targets.filter(|targets| !self.autoscalers.is_empty() && !is_checked(targets))
    }

    async fn settle_autoscalers(&mut self, context: &Context<'_>) -> Result<(), Error> {
        let Some(targets) = self.unchecked_autoscalers() else { return Ok(()) };
        // An edit that is undone while KEDA is at work must be checked afresh too.
        self.done.autoscalers = None;
        let mut all_agree = true;
        for hpa in &self.autoscalers {
            match autoscaler::refresh(&context.client, hpa, (self.kind, &self.key), targets).await {
                // The add-on's chart grants no right on HPAs.
                Err(error) if error.is(403) => {
                    if !context.told_of_autoscalers.replace(true) {
                        tracing::warn!(%error, "without get and patch on horizontalpodautoscalers, an edit of scalingMetric does not reach the HPA of a ScaledObject that you wrote");
                    }
                }
                agrees => all_agree &= agrees?,
            }
        }
        if !all_agree {
            return Err(Error::Pending);
        }
        self.done.autoscalers = Some(fingerprint(&(&targets, &self.autoscalers)));
        Ok(())
    }

    /// What to do about the ScaledObject of the same name, if anything could be.
    fn wish(&self) -> Option<Wish> {
        let Inputs { life, wish, .. } = self.observed.inputs;
        wish.filter(|wish| life == Life::Alive || *wish == Wish::Orphan)
    }

    fn step(&self) -> Step {
        let Some(wish) = self.wish() else {
            return Step::Leave;
        };
        let uid = self.observed.inputs.uid;
        match scaled_object::plan(wish, uid, self.namesake.as_ref(), self.done.applied) {
            Step::Apply if self.keda == Availability::NotInstalled => Step::Refuse(Fault::keda_not_installed()),
            step => step,
        }
    }

    async fn settle_scaled_object(&mut self, context: &Context<'_>, owner: &Value) -> Result<Option<Fault>, Error> {
        let (client, key) = (&context.client, &self.key);
        let mut live = None;
        if self.wish().is_some() && self.keda != Availability::NotInstalled {
            live = client.get(Kind::ScaledObject, key).await?;
            self.namesake = live.as_ref().map(|live| Existing::of(key, live));
        }
        match (self.step(), &live) {
            (Step::Refuse(fault), _) => return Ok(Some(fault)),
            (Step::Apply, live) => {
                let address = context.scaler_address;
                let (written, applied) = scaled_object::apply(client, key, owner, live.as_ref(), address).await?;
                (self.namesake, self.done.applied) = (Some(written), Some(applied));
                tracing::info!(object = %key, "applied the ScaledObject");
            }
            (Step::Delete, Some(live)) => {
                client.delete(Kind::ScaledObject, key, live).await?;
                self.namesake = None;
                tracing::info!(object = %key, "deleted the ScaledObject, as annotated");
            }
            (Step::Release, Some(live)) => {
                scaled_object::release(client, key, live).await?;
                tracing::info!(object = %key, "orphaned the ScaledObject, as annotated");
            }
            (Step::Leave, _) | (Step::Delete | Step::Release, None) => {}
        }
        Ok(None)
    }

    async fn finalize(&self, context: &Context<'_>, object: &Value) -> Result<(), Error> {
        let finalizers = items(&object["metadata"]["finalizers"]).iter();
        let others = finalizers.filter(|it| **it != FINALIZER).cloned().collect();
        let client = &context.client;
        let patched = client.set_metadata(self.kind, &self.key, object, "finalizers", others);
        patched.await.map(drop)
    }

    fn conditions(&self, fault: Option<&Fault>) -> Vec<Condition> {
        let route = (self.kind, self.key.clone());
        let namesake = self.namesake.as_ref();
        let scaler = if namesake.is_some_and(|it| it.routes.contains(&route)) {
            Some(&self.key)
        } else {
            self.other_scaler.as_ref()
        };
        let scaling = Scaling { keda: self.keda, scaled_by: scaler.map(Key::name), fault };
        let scaling = (self.kind != Kind::RoutePolicy).then_some(&scaling);
        conditions::of(&self.problems, scaling)
    }

    fn is_stored(&self, conditions: &[Condition], schema: Schema) -> bool {
        let wanted = status::wanted_fingerprint(conditions, self.observed.inputs.generation, schema);
        self.observed.conditions == wanted && !self.observed.lacks_summary
    }

    /// Stores the conditions in whichever form the CRD accepts.
    async fn store_conditions(
        &self,
        context: &Context<'_>,
        object: &Value,
        conditions: &[Condition],
    ) -> Result<(), Error> {
        let schema = context.schema_of(self.kind);
        match self.store_as(context, object, conditions, schema).await {
            Err(error) if error.is(422) && self.kind == Kind::HttpScaledObject => {
                let schema = schema.other();
                let stored = self.store_as(context, object, conditions, schema).await;
                stored.map_err(|second| if second.is(422) { error } else { second })?;
                if context.schema.replace(schema) != schema && schema == Schema::ReadyOnly {
                    tracing::info!("this HTTPScaledObject CRD takes only the Ready condition");
                }
                Ok(())
            }
            result => result,
        }
    }

    async fn store_as(
        &self,
        context: &Context<'_>,
        object: &Value,
        conditions: &[Condition],
        schema: Schema,
    ) -> Result<(), Error> {
        if self.is_stored(conditions, schema) {
            return Ok(());
        }
        let update = Update::of(object, conditions, self.observed.inputs.generation, schema);
        let mut status = match self.kind {
            Kind::HttpScaledObject => status::summary(object),
            _ => json!({}),
        };
        status["conditions"] = update.entries.into();
        let (client, kind, key) = (&context.client, self.kind, &self.key);
        client.set_status(kind, key, object, status).await?;
        for condition in update.news {
            let event = Event {
                is_warning: condition.is_warning,
                reason: condition.reason,
                message: &condition.message,
                occasion: &object["metadata"]["resourceVersion"],
            };
            let recorder = &context.recorder;
            recorder.record(client, (kind, key), object, event).await;
        }
        Ok(())
    }
}
