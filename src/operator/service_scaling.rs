//! Decides how the workload behind a Service is scaled, and brings that about.
//!
//! wakegate writes a ScaledObject only while it sees the traffic of every Service that selects the workload's pods.
//! The scaler, in turn, calls an adopted Service idle only while the `Scaled` condition from here is true.

use std::sync::Arc;

use serde_json::Value;

use super::client::{Client, Error};
use super::conditions::{Condition, Fault, SCALED};
use super::route::Context;
use super::surroundings::{Neighbour, services_of};
pub use super::surroundings::{Surroundings, affected};
use super::values::{items, text};
use super::workload_scaled_object::{self as generated, Member};
use super::workloads::{self, Candidate};
use crate::model::{Adoption, Key, Kind, ScaledObject, Workload, service_subject};
use crate::routing::Scale;
use crate::workload::path;

const WORKLOAD: &str = "wakegate.dev/workload";
const IGNORE_SERVICES: &str = "wakegate.dev/ignore-services";
const SKIP: &str = "wakegate.dev/skip-scaled-object";

/// Which way a Service's traffic goes now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Traffic {
    /// Through the interceptors, and no other way.
    Proxied,
    /// Through the interceptors only while no pod is ready.
    WakeOnly,
    /// Straight to the pods.
    Direct,
}

/// Why a Service is not scaled, or why that could not be found out.
enum Stop {
    Fault(Fault),
    Error(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

fn stop(reason: &'static str, message: &str) -> Stop {
    Stop::Fault(Fault::new(reason, message))
}

/// Returns the Service's `Scaled` condition. An error means that the job should be tried again.
pub async fn settle(
    context: &Context<'_>,
    service: &Value,
    traffic: Traffic,
    around: &Surroundings,
) -> Result<Condition, Error> {
    let job = Job { client: &context.client, scaler_address: context.scaler_address, service, traffic, around };
    let (holds, Fault { reason, message }) = match Box::pin(job.run()).await {
        Ok((reason, message)) => (true, Fault::new(reason, &message)),
        Err(Stop::Fault(fault)) => (false, fault),
        Err(Stop::Error(Error::Refused { code: code @ ..429, message })) => {
            (false, Fault::new(if code == 403 { "Forbidden" } else { "ScaledObjectFailed" }, &message))
        }
        Err(Stop::Error(error)) => return Err(error),
    };
    Ok(Condition { name: SCALED, holds: Some(holds), reason, message, is_warning: !holds })
}

/// Stops scaling the workload behind a Service that is no longer adopted, and wakes it.
pub async fn give_back(client: &Client, service: &Key) -> Result<(), Error> {
    let (kind, subject, mut naming) = (Kind::ScaledObject, service_subject(service), Vec::new());
    let collection = path(kind.api_version(), service.namespace(), &[kind.plural()]);
    let listed = workloads::list(client, &collection, "", |object: Value| {
        let key = service.sibling(text(&object["metadata"]["name"]));
        let found = ScaledObject::of(&key, &object);
        naming.extend(found.subjects.contains(&subject).then(|| (key, Arc::new(found))));
    });
    match listed.await {
        // Without KEDA, nothing has been scaled.
        Err(error) if error.is(404) => Ok(()),
        Err(error) => Err(error),
        Ok(()) => Box::pin(wake(client, &naming)).await,
    }
}

/// Nothing will wake these workloads from now on, so none may stay at zero.
async fn wake(client: &Client, naming: impl IntoIterator<Item = &(Key, Arc<ScaledObject>)>) -> Result<(), Error> {
    for (key, scaled_object) in naming {
        if scaled_object.generated.is_some() {
            generated::withdraw(client, key).await?;
        } else if scaled_object.pause.is_none() {
            workloads::raise(client, key.namespace(), &scaled_object.workload, scaled_object.first_replicas.min(1))
                .await?;
        }
    }
    Ok(())
}

struct Job<'a> {
    client: &'a Client,
    scaler_address: &'a str,
    service: &'a Value,
    traffic: Traffic,
    around: &'a Surroundings,
}

/// The Services that select one workload's pods.
#[derive(Default)]
struct Group<'a> {
    /// Those whose traffic wakegate sees, each with its object.
    seen: Vec<(&'a Neighbour, Value)>,
    unseen: Vec<&'a Key>,
}

impl Group<'_> {
    /// Fails if one of `others` could carry traffic, and no annotation says that it does not matter.
    fn rule_out<'k>(&self, others: impl IntoIterator<Item = &'k Key>, workload: &Workload) -> Result<(), Stop> {
        let lists = || self.seen.iter().map(|(_, object)| annotation(object, IGNORE_SERVICES));
        let is_ignored = |name: &&str| lists().flat_map(|list| list.split(',')).any(|it| it.trim() == *name);
        let names: Vec<_> = others.into_iter().map(Key::name).filter(|name| !is_ignored(name)).collect();
        if names.is_empty() {
            return Ok(());
        }
        let message = format!(
            "{workload} could be busy with traffic that is not counted, because other Services select its pods: \
             {names}. Adopt them too, or if their traffic need not keep the app awake, annotate this Service with \
             {IGNORE_SERVICES}: \"{names}\"",
            names = names.join(",")
        );
        Err(stop("OtherService", &message))
    }
}

impl<'a> Job<'a> {
    /// Returns the reason and the message of a condition that is true.
    async fn run(&self) -> Result<(&'static str, String), Stop> {
        let around = self.around;
        if self.traffic == Traffic::Direct {
            wake(self.client, around.naming()).await?;
            return Err(stop("NotProxied", "the app is not scaled while its traffic goes straight to its pods"));
        }
        if !around.has_keda {
            return Err(Stop::Fault(Fault::keda_not_installed()));
        }
        if let Some(kind) = around.hidden {
            return Err(stop("Forbidden", &format!("the operator may not read {}", kind.plural())));
        }
        let found = self.find_workload().await;
        if !matches!(found, Err(Stop::Error(_))) {
            self.withdraw_from_others(found.as_ref().ok()).await?;
        }
        let candidate = found?;
        let group = self.group(&candidate).await?;
        let of_workload = || around.scaled_objects.iter().filter(|(_, it)| is_same(&it.workload, &candidate.workload));
        if let Some((key, theirs)) = of_workload().find(|(_, it)| it.generated.is_none()) {
            for (ours, _) in of_workload().filter(|(_, it)| it.generated.is_some()) {
                generated::delete(self.client, ours).await?;
            }
            return self.review_theirs(key, theirs, &group);
        }
        if let Some(fault) = self.objection(&candidate.workload, &group).await? {
            for (key, _) in around.naming().filter(|(_, it)| it.generated.is_some()) {
                generated::withdraw(self.client, key).await?;
            }
            return Err(Stop::Fault(fault));
        }
        self.write(&candidate, &group).await
    }

    async fn find_workload(&self) -> Result<Candidate, Stop> {
        let (client, namespace) = (self.client, self.around.key.namespace());
        let selector = &self.around.own().ok_or_else(|| stop("NoWorkload", "the Service has no selector"))?.selector;
        let given = annotation(self.service, WORKLOAD);
        if !given.is_empty() {
            let invalid = |cause: &str| stop("NoWorkload", &format!("{WORKLOAD} is \"{given:.300}\", {cause}"));
            let workload = workloads::parse(given)
                .ok_or_else(|| invalid("but must be Deployment/NAME, StatefulSet/NAME or Rollout/NAME"))?;
            let found = workloads::get(client, namespace, &workload).await?;
            let found = found.ok_or_else(|| invalid("which does not exist"))?;
            return Some(found)
                .filter(|it| it.is_selected_by(selector))
                .ok_or_else(|| invalid("but the Service does not select its pods"));
        }
        // The choice stands once it is made, so that a canary beside the app does not end its scaling.
        for (_, chosen) in self.around.naming().filter(|(_, it)| it.generated.is_none() || it.subjects.len() == 1) {
            match workloads::get(client, namespace, &chosen.workload).await? {
                Some(found) if found.is_selected_by(selector) => return Ok(found),
                _ => {}
            }
        }
        let mut found = workloads::selected_by(client, namespace, selector).await?;
        if found.len() > 1 {
            let names: Vec<_> = found.iter().map(|it| format!("{}/{}", it.workload.kind(), it.workload.name)).collect();
            let message = format!("annotate the Service with {WORKLOAD} to choose among {}", names.join(", "));
            return Err(stop("AmbiguousWorkload", &message));
        }
        // The user's own ScaledObject may scale a kind that wakegate does not know.
        let theirs = self.around.naming().find(|(_, it)| it.generated.is_none());
        let assumed = theirs.map(|(_, it)| Candidate::assumed(it.workload.clone(), selector));
        let message = format!("no Deployment, StatefulSet or Rollout has pods with the labels {selector}");
        found.pop().or(assumed).ok_or_else(|| stop("NoWorkload", &message))
    }

    /// Withdraws from a workload that the Service led to before. One that other Services share is left to their jobs.
    async fn withdraw_from_others(&self, chosen: Option<&Candidate>) -> Result<(), Error> {
        for (key, ours) in self.around.naming().filter(|(_, it)| it.generated.is_some()) {
            let is_shared = services_of(ours).any(|other| {
                other != self.around.key && self.around.services.iter().any(|neighbour| neighbour.key == other)
            });
            if !is_shared && chosen.is_none_or(|chosen| !is_same(&chosen.workload, &ours.workload)) {
                generated::withdraw(self.client, key).await?;
            }
        }
        Ok(())
    }

    /// The job of each Service in a group arrives at the same one, so they all want the same ScaledObject.
    async fn group(&self, candidate: &Candidate) -> Result<Group<'a>, Error> {
        let mut group = Group::default();
        for service in &self.around.services {
            if service.key == self.around.key {
                group.seen.push((service, self.service.clone()));
            } else if candidate.is_selected_by(&service.selector)
                && let Some(object) = self.client.get(Kind::Service, &service.key).await?
            {
                let is_seen = match service.adoption {
                    Some(Adoption::Proxy) => ["PortsAllocated", "EndpointsSynced"].into_iter().all(|name| {
                        items(&object["status"]["conditions"])
                            .iter()
                            .any(|it| it["type"] == name && it["status"] == "True")
                    }),
                    Some(Adoption::WakeOnly) => false,
                    // An Ingress's policy asks for it to be scaled on that Ingress's traffic.
                    None => service.wish.is_some(),
                };
                if is_seen {
                    group.seen.push((service, object));
                } else {
                    group.unseen.push(&service.key);
                }
            }
        }
        Ok(group)
    }

    fn review_theirs(
        &self,
        key: &Key,
        theirs: &ScaledObject,
        group: &Group<'_>,
    ) -> Result<(&'static str, String), Stop> {
        let (name, workload, service) = (key.name(), &theirs.workload, self.around.key.name());
        if !theirs.subjects.contains(&service_subject(&self.around.key)) {
            let message = format!(
                "ScaledObject {name} scales {workload} without regard to this Service: add an external-push trigger \
                 with scalerAddress: {} and service: {service}",
                self.scaler_address
            );
            return Err(stop("NoTrigger", &message));
        }
        if !theirs.has_other_activity {
            if self.traffic == Traffic::WakeOnly {
                let message = format!(
                    "the app will never sleep: wakegate does not see its traffic while it is awake, and ScaledObject \
                     {name} has no other trigger that could tell when it is idle"
                );
                return Err(stop("NoOtherTrigger", &message));
            }
            let uncounted =
                group.seen.iter().map(|(it, _)| &it.key).filter(|it| !theirs.subjects.contains(&service_subject(it)));
            group.rule_out(uncounted.chain(group.unseen.iter().copied()), workload)?;
        }
        check_ready(key, theirs)?;
        let is_ignored = self.around.own().is_some_and(|own| own.wish.is_some());
        let note = if is_ignored { ", so the policy's scale has no effect" } else { "" };
        Ok(("ScaledObjectFound", format!("ScaledObject {name} scales {workload}{note}")))
    }

    /// Why wakegate must have no ScaledObject for the workload.
    async fn objection(&self, workload: &Workload, group: &Group<'_>) -> Result<Option<Fault>, Error> {
        let is_wake_only = self.traffic == Traffic::WakeOnly;
        if is_wake_only || group.seen.iter().any(|(_, object)| annotation(object, SKIP) == "true") {
            let message = format!(
                "{workload} has no ScaledObject of your own, and wakegate writes none for a Service that {}",
                if is_wake_only { "is wake-only".into() } else { format!("has the annotation {SKIP}") }
            );
            return Ok(Some(Fault::new("NoScaledObject", &message)));
        }
        if let Err(Stop::Fault(fault)) = group.rule_out(group.unseen.iter().copied(), workload) {
            return Ok(Some(fault));
        }
        let mut found = None;
        let collection = path("autoscaling/v2", self.around.key.namespace(), &["horizontalpodautoscalers"]);
        // This leaves out most of KEDA's own, of which there may be one for each app.
        let query = "labelSelector=%21scaledobject.keda.sh%2Fname&";
        let listed = workloads::list(self.client, &collection, query, |hpa: Value| {
            let target = &hpa["spec"]["scaleTargetRef"];
            let is_kedas = items(&hpa["metadata"]["ownerReferences"]).iter().any(|it| it["kind"] == "ScaledObject");
            if !is_kedas && target["kind"] == workload.kind() && target["name"] == *workload.name {
                found = Some(text(&hpa["metadata"]["name"]).to_owned());
            }
        });
        listed.await?;
        Ok(found.map(|hpa| {
            let message = format!(
                "HorizontalPodAutoscaler {hpa} already scales {workload}: delete it, or move its metrics into a \
                 ScaledObject of your own"
            );
            Fault::new("AutoscalerInTheWay", &message)
        }))
    }

    async fn write(&self, candidate: &Candidate, group: &Group<'_>) -> Result<(&'static str, String), Stop> {
        let members = group.seen.iter().map(|(service, object)| {
            let scale = match &service.wish {
                None => Scale::default(),
                Some((_, Some(scale))) => *scale,
                // The defaults could stop an app that the policy means to keep running.
                Some((policy, None)) => {
                    return Err(stop(
                        "InvalidPolicy",
                        &format!("the scale of RoutePolicy {} is invalid", policy.name()),
                    ));
                }
            };
            Ok(Member { key: service.key.clone(), uid: object["metadata"]["uid"].clone(), scale })
        });
        let members = members.collect::<Result<Vec<_>, _>>()?;
        let key = self.around.key.sibling(&generated::name(&candidate.workload));
        let live = self.client.get(Kind::ScaledObject, &key).await?;
        let existing = live.as_ref().map(|live| ScaledObject::of(&key, live));
        if existing.as_ref().is_some_and(|it| it.generated.is_none() || it.workload != candidate.workload) {
            let message = format!("the name {} is taken by a ScaledObject for something else", key.name());
            return Err(stop("ScaledObjectNotOwned", &message));
        }
        if live.as_ref().is_some_and(|live| live["metadata"]["deletionTimestamp"].is_string()) {
            return Err(stop(
                "ScaledObjectLeaving",
                &format!("waiting for KEDA to let go of ScaledObject {}", key.name()),
            ));
        }
        generated::apply(self.client, &key, live.as_ref(), (candidate, &members), self.scaler_address).await?;
        existing.iter().try_for_each(|existing| check_ready(&key, existing))?;
        Ok(("ScaledObjectWritten", format!("ScaledObject {} scales {}", key.name(), candidate.workload)))
    }
}

fn check_ready(key: &Key, scaled_object: &ScaledObject) -> Result<(), Stop> {
    let Some(failure) = &scaled_object.failure else { return Ok(()) };
    Err(stop("ScaledObjectNotReady", &format!("ScaledObject {} is not Ready: {failure}", key.name())))
}

/// A kind may be served in several versions.
fn is_same(one: &Workload, other: &Workload) -> bool {
    one.kind() == other.kind() && one.name == other.name
}

fn annotation<'v>(object: &'v Value, name: &str) -> &'v str {
    text(&object["metadata"]["annotations"][name])
}
