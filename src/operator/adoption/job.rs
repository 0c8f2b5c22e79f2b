//! Bringing one Service up to date: one that asks for wakegate, or one that did.

use std::rc::Rc;

use k8s_openapi::api::core::v1::Service;
use serde_json::json;
use tokio::time::Instant;

use super::guard::Guard;
use super::memo::{Answers, Memo};
use super::path::{self, Interceptors};
use super::ports::Allotment;
use super::replicas::Replica;
use super::report::{self, ENDPOINTS_SYNCED, PORTS_ALLOCATED};
use super::slice::{Content, Family, Slice};
use super::{private, service};
use crate::model::{Adoption, Key, Kind};
use crate::operator::client::{Client, Error};
use crate::operator::conditions::{Condition, Fault, READY, SCALED};
use crate::operator::route::Context;
use crate::operator::service_scaling::{self, Surroundings, Traffic};
use crate::operator::values::fingerprint;
use crate::operator::workloads;

/// Everything that is known about one Service.
pub struct Case {
    pub key: Key,
    /// `None` if it is gone, or has no sign of wakegate on it.
    pub service: Option<Rc<Service>>,
    /// A RemoteService has the same name.
    pub has_remote_service: bool,
    /// Its private Services and their slices, in the order of [`private::names`].
    pub privates: [Option<Rc<Service>>; 2],
    pub private_slices: [Vec<Rc<Slice>>; 2],
    pub our_slices: Vec<Rc<Slice>>,
    /// Its own slices, with those that were emptied a moment ago.
    pub former_slices: Vec<Rc<Slice>>,
    /// Its own slices have a ready pod.
    pub has_ready_pod: bool,
    pub allotment: Allotment,
    pub replicas: Vec<Replica>,
    /// The NetworkPolicies of its namespace, unless a RoutePolicy says who may call it.
    pub guards: Vec<Guard>,
    pub surroundings: Surroundings,
    pub memo: Memo,
    /// The job's word on the interceptor ports that the Service needs, as [`super::ports::Ports::want`] takes it.
    pub wanted_ports: Option<Vec<u16>>,
    /// Nothing of wakegate's is left.
    pub is_finished: bool,
}

impl Case {
    pub async fn reconcile(&mut self, context: &Context<'_>) -> Result<(), Error> {
        let service = match self.service.clone() {
            Some(service) => Some(service),
            None => context.client.get_as(Kind::Service, &self.key).await?.map(Rc::new),
        };
        let Some(service) = service else {
            // The garbage collector does the same, unless it was told to leave orphans.
            self.wanted_ports = None;
            return self.remove_everything(&context.client).await.map(|()| self.is_finished = true);
        };
        let about = fingerprint(&json!([service.metadata.uid, service.metadata.annotations, service.spec]));
        if self.memo.answers.about != about {
            self.memo.answers = Answers { about, ..Answers::default() };
        }
        match service::adoption(&service) {
            // Its RemoteService has gone, and the garbage collector is about to delete it.
            None if service::is_imported(&service) => Ok(()),
            None => self.give_back(context, &service).await,
            // The watch will bring this version.
            Some(_) if self.service.is_none() => Ok(()),
            // Whatever the garbage collector takes from a Service that is being deleted must not come back.
            Some(_) if service.metadata.deletion_timestamp.is_some() && self.our_slices.is_empty() => Ok(()),
            Some(adoption) => self.adopt(context, &service, adoption).await,
        }
    }

    async fn adopt(&mut self, context: &Context<'_>, service: &Service, adoption: Adoption) -> Result<(), Error> {
        let client = &context.client;
        let has_private = adoption == Adoption::Proxy
            && !service::is_external_name(service)
            && !service::selector(service).is_empty();
        let mut refusal = service::refusal(service);
        if has_private {
            refusal = refusal.or(private::ensure(client, &self.key, service, &self.privates).await?);
        }
        let guard = self.guard(client, service).await?;
        let is_guarded = guard.is_some();
        refusal = refusal.or(guard);
        let numbers = service::ports(service).iter().map(service::number);
        self.wanted_ports = Some(numbers.filter(|_| refusal.is_none()).collect());
        refusal = refusal.or_else(|| self.allotment.shortage.clone());

        // A sleeping app that is refused from now on is woken, and its callers are held until then.
        let has_pod = self.has_ready_pod || self.private_has_ready_pod();
        let holds_on = refusal.is_some() && !is_guarded && !has_pod && self.leads_to_interceptors();
        self.memo.leaving_since = self.memo.leaving_since.filter(|_| holds_on);
        let holds_on = holds_on && self.memo.may_wait_for_a_pod();

        let (mut slices, mut unserved, mut awaits_answer) = (Vec::new(), None, false);
        for family in Family::all_of(service) {
            let path = match refusal {
                None => self.interceptors(family).for_ports(service::ports(service)),
                Some(_) if holds_on => self.interceptors(family).in_use(),
                Some(_) => path::Path::default(),
            };
            awaits_answer |= path.awaits_answer;
            match path.content {
                Some(_) if adoption == Adoption::WakeOnly && self.has_ready_pod => {}
                Some(slice) => slices.push(slice),
                None => {
                    unserved = Some(family);
                    slices.extend(self.to_pods(family).into_iter().filter(|_| has_private));
                }
            }
        }
        let ports = self.ports_condition(service, refusal.as_ref());
        let is_awaiting = awaits_answer || ports.holds.is_none();
        self.memo.awaiting_since = is_awaiting.then(|| self.memo.awaiting_since.unwrap_or_else(Instant::now));

        let written = self.write_slices(client, service, &slices).await;
        let endpoints = match &written {
            Ok(()) => self.endpoints_condition(adoption, refusal.is_some(), unserved),
            Err(Error::Refused { code: 400 | 403 | 422, message }) => {
                Condition::warning(ENDPOINTS_SYNCED, false, &Fault::new("EndpointSliceRefused", message))
            }
            Err(_) => return written,
        };
        let traffic = match (endpoints.holds, adoption) {
            (None, _) => None,
            (Some(true), Adoption::Proxy) if refusal.is_none() => Some(Traffic::Proxied),
            (_, Adoption::WakeOnly) if refusal.is_none() => Some(Traffic::WakeOnly),
            _ => Some(Traffic::Direct),
        };
        let conditions = report::with_ready([ports, endpoints, self.scale(context, service, traffic).await?]);
        report::write(context, &self.key, service, &conditions).await?;
        self.memo.is_ready = conditions.iter().find(|it| it.name == READY).and_then(|it| it.holds);
        self.remove_unneeded_privates(client, has_private).await.and(written)
    }

    async fn give_back(&mut self, context: &Context<'_>, service: &Service) -> Result<(), Error> {
        let client = &context.client;
        (self.wanted_ports, self.memo.awaiting_since, self.memo.is_ready) = (None, None, None);
        let holds_on = !self.has_ready_pod && !self.our_slices.is_empty() && self.memo.may_wait_for_a_pod();
        if holds_on {
            let mut slices = Vec::new();
            for family in Family::all_of(service) {
                let path = self.interceptors(family).in_use();
                slices.extend(path.content.map_or_else(|| self.to_pods(family), |content| vec![content]));
            }
            self.write_slices(client, service, &slices).await?;
        }
        // A tenant can write a slice that looks like ours. That is no reason to touch a workload.
        let was_adopted = report::is_marked(service) || self.privates.iter().any(Option::is_some);
        let must_wake = was_adopted && !self.memo.answers.is_woken;
        let woken = if must_wake { service_scaling::give_back(client, &self.key).await } else { Ok(()) };
        self.memo.answers.is_woken = woken.is_ok();
        if holds_on {
            let message = "wakegate keeps its EndpointSlices until the Service's own have a ready pod";
            let conditions = [READY, SCALED].map(|name| Condition::fact(name, Some(false), "GivingBack", message));
            return if report::is_marked(service) {
                report::write(context, &self.key, service, &conditions).await.and(woken)
            } else {
                woken
            };
        }
        self.remove_everything(client).await.and(woken)?;
        report::erase(context, &self.key, service).await?;
        self.is_finished = true;
        Ok(())
    }

    /// The refusal, if a NetworkPolicy guards the pods. One that may do so counts when no workload tells more.
    async fn guard(&mut self, client: &Client, service: &Service) -> Result<Option<Fault>, Error> {
        let selector = service::selector(service);
        for guard in &self.guards {
            let covers = if let Some(covers) = guard.covers_all_with(&selector) {
                covers
            } else {
                if self.memo.answers.templates.is_none() {
                    let terms = service::model(service).and_then(|it| it.selector).unwrap_or_default();
                    let found = workloads::selected_by(client, self.key.namespace(), &terms).await?;
                    self.memo.answers.templates = Some(found.into_iter().map(|it| it.labels).collect());
                }
                let templates = self.memo.answers.templates.as_deref().unwrap_or_default();
                templates.is_empty() || templates.iter().any(|labels| guard.covers(labels))
            };
            if covers {
                return Ok(Some(guard.refusal()));
            }
        }
        Ok(None)
    }

    /// Without `traffic`, the way is about to change, and the workload is left as it is.
    async fn scale(
        &mut self,
        context: &Context<'_>,
        service: &Service,
        traffic: Option<Traffic>,
    ) -> Result<Condition, Error> {
        let Some(traffic) = traffic else {
            return Ok(Condition::fact(SCALED, None, "Pending", "the traffic does not pass through wakegate yet"));
        };
        let inputs = (traffic, fingerprint(&self.surroundings));
        if let Some((settled, condition)) = &self.memo.answers.scaled
            && *settled == inputs
        {
            return Ok(condition.clone());
        }
        self.memo.answers.scaled = None;
        let condition = service_scaling::settle(context, &json!(service), traffic, &self.surroundings).await?;
        self.memo.answers.scaled = Some((inputs, condition.clone()));
        Ok(condition)
    }

    pub fn ports_condition(&self, service: &Service, refusal: Option<&Fault>) -> Condition {
        if let Some(fault) = refusal {
            return Condition::warning(PORTS_ALLOCATED, false, fault);
        }
        let numbers = service::ports(service).iter().map(service::number);
        let pairs = numbers.map(|number| Some(format!("{number} is {}", self.allotment.chosen.get(&number)?)));
        match pairs.collect::<Option<Vec<_>>>() {
            Some(pairs) => {
                let fact = Fault::new("Allocated", &format!("on the interceptors, port {}", pairs.join(", ")));
                Condition::fact(PORTS_ALLOCATED, Some(true), fact.reason, &fact.message)
            }
            None => Condition::fact(PORTS_ALLOCATED, None, "Pending", "the operator has not recorded the ports yet"),
        }
    }

    /// `unserved` is an address family that no interceptor can take.
    fn endpoints_condition(&self, adoption: Adoption, is_refused: bool, unserved: Option<Family>) -> Condition {
        let fact = |holds, reason, message| Condition::fact(ENDPOINTS_SYNCED, holds, reason, message);
        match (unserved, adoption) {
            _ if is_refused => {
                fact(Some(true), "Direct", "the Service is refused, so its traffic goes straight to its pods")
            }
            (Some(_), _) if self.memo.awaits_replicas() => {
                fact(None, "Pending", "the interceptors are opening the ports")
            }
            (Some(family), _) => {
                let message = format!(
                    "no interceptor with an {} address is known to listen for this Service, so its traffic goes straight to its pods",
                    family.name()
                );
                Condition::warning(ENDPOINTS_SYNCED, false, &Fault::new("NoInterceptor", &message))
            }
            (None, Adoption::Proxy) => fact(Some(true), "Proxied", "all traffic passes through the interceptors"),
            (None, Adoption::WakeOnly) => {
                fact(Some(true), "WakeOnly", "the interceptors take the traffic while no pod is ready")
            }
        }
    }

    pub fn interceptors(&self, family: Family) -> Interceptors<'_> {
        let Self { key: service, allotment, replicas, our_slices: ours, .. } = self;
        Interceptors { service, family, allotment, replicas, ours }
    }

    /// Until Kubernetes has listed the pods of the private Service, those that are already known stay.
    fn to_pods(&self, family: Family) -> Vec<Content> {
        let sources = self.private_slices.iter().chain([&self.our_slices, &self.former_slices]);
        let mut sources =
            sources.filter(|it| it.iter().any(|it| it.content.family == family && !it.content.is_to_interceptors));
        sources.next().map(|slices| path::to_pods(family, slices)).unwrap_or_default()
    }

    fn leads_to_interceptors(&self) -> bool {
        self.our_slices.iter().any(|slice| slice.content.is_to_interceptors)
    }

    fn private_has_ready_pod(&self) -> bool {
        self.private_slices.iter().flatten().any(|slice| slice.content.has_ready())
    }

    pub async fn write_slices(&self, client: &Client, service: &Service, wanted: &[Content]) -> Result<(), Error> {
        let names = write_slices(client, &self.key, service, wanted, &self.our_slices).await?;
        self.remove_slices_except(client, &names).await
    }

    async fn remove_slices_except(&self, client: &Client, kept: &[Key]) -> Result<(), Error> {
        for slice in self.our_slices.iter().filter(|slice| !kept.contains(&slice.key)) {
            let read = json!({"metadata": {"resourceVersion": slice.written().map(|written| &written.version)}});
            client.delete(Kind::EndpointSlice, &slice.key, &read).await?;
        }
        Ok(())
    }

    /// A private Service stays until something else lists its pods.
    async fn remove_unneeded_privates(&self, client: &Client, has_private: bool) -> Result<(), Error> {
        if has_private {
            let is_usual_in_use = self.privates[0].is_some() && !self.private_slices[0].is_empty();
            if is_usual_in_use && let Some(spare) = &self.privates[1] {
                private::delete(client, &private::names(&self.key)[1], spare).await?;
            }
        } else if self.has_ready_pod || !self.private_has_ready_pod() {
            self.remove_privates(client).await?;
        }
        Ok(())
    }

    async fn remove_privates(&self, client: &Client) -> Result<(), Error> {
        for (key, private) in private::names(&self.key).iter().zip(&self.privates) {
            if let Some(private) = private {
                private::delete(client, key, private).await?;
            }
        }
        Ok(())
    }

    async fn remove_everything(&self, client: &Client) -> Result<(), Error> {
        self.remove_slices_except(client, &[]).await?;
        self.remove_privates(client).await
    }
}

/// Writes those of the `wanted` slices that differ from the `stored` ones, and returns the names of all.
pub async fn write_slices(
    client: &Client,
    key: &Key,
    service: &Service,
    wanted: &[Content],
    stored: &[Rc<Slice>],
) -> Result<Vec<Key>, Error> {
    let mut names = Vec::new();
    for (at, content) in wanted.iter().enumerate() {
        let name = content.name(key, wanted[..at].iter().filter(|it| it.family == content.family).count());
        match stored.iter().find(|slice| slice.key == name).and_then(|slice| Some((slice, slice.written()?))) {
            None => client.create(Kind::EndpointSlice, &name, &content.object(&name, service)).await?,
            Some((slice, written)) if slice.content == *content && written.intact_for == service.metadata.uid => {}
            Some((_, written)) => {
                let mut object = content.object(&name, service);
                object["metadata"]["resourceVersion"] = written.version.as_str().into();
                client.replace(Kind::EndpointSlice, &name, &object).await?;
            }
        }
        names.push(name);
    }
    Ok(names)
}
