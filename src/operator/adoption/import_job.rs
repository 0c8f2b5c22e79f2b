//! Bringing one RemoteService up to date, with the local Service and the slices that go with it.

use std::rc::Rc;

use k8s_openapi::api::core::v1::Service;
use tokio::time::Instant;

use super::import::verdict::Verdict;
use super::import::{local_service, status};
use super::job::Case;
use super::report::{self, ENDPOINTS_SYNCED, PORTS_ALLOCATED};
use super::service;
use super::slice::Family;
use crate::model::{Kind, RemoteService};
use crate::operator::client::{Client, Error};
use crate::operator::conditions::{Condition, Fault};
use crate::operator::route::Context;
use crate::operator::values::text;

impl Case {
    /// Does all that is due under the case's name, which a RemoteService and a Service of another's may share.
    pub async fn run(&mut self, context: &Context<'_>) -> Result<(), Error> {
        if !self.has_remote_service {
            return self.reconcile(context).await;
        }
        let stored = match self.service.clone() {
            Some(service) => Some(service),
            None => context.client.get_as(Kind::Service, &self.key).await?.map(Rc::new),
        };
        let own_result = match &stored {
            Some(service) if service::is_imported(service) => Ok(()),
            _ => self.reconcile(context).await,
        };
        self.import(context, stored.as_deref()).await.and(own_result)
    }

    async fn import(&mut self, context: &Context<'_>, stored: Option<&Service>) -> Result<(), Error> {
        let client = &context.client;
        let object = client.get(Kind::RemoteService, &self.key).await?;
        // Whatever the garbage collector takes from one that is being deleted must not come back.
        let Some(object) = object.filter(|object| object["metadata"]["deletionTimestamp"].is_null()) else {
            return Ok(());
        };
        let (remote, replicas) =
            (RemoteService::decode(&self.key, 0, &object["spec"].to_string()), self.replicas.clone());
        let Verdict { listing, peer_ready, exported, path_reachable } = Verdict::of(&self.key, &remote, &replicas);

        let ours = stored.filter(|service| service::is_imported(service));
        let refusal = if stored.is_some() && ours.is_none() {
            let message = format!("Service {} exists and does not belong to this RemoteService", self.key.name());
            Some(Fault::new("NameClash", &message))
        } else {
            let ports = listing.map(|listing| &*listing.ports);
            local_service::ensure(client, &self.key, text(&object["metadata"]["uid"]), ours, ports).await?
        };
        let [ports, endpoints] = match ours {
            Some(service) => self.lead_to_interceptors(client, service, refusal).await?,
            None => without_service(refusal.as_ref()),
        };
        let conditions = report::with_ready([peer_ready, exported, ports, endpoints, path_reachable]);
        self.memo.is_import_ready = conditions[0].holds;
        let numbers: Vec<_> = ours.into_iter().flat_map(service::ports).map(service::number).collect();
        status::write(context, &self.key, &object, &conditions, &numbers).await
    }

    /// The slices stay while the peer is away, so that callers are held and then told why.
    async fn lead_to_interceptors(
        &mut self,
        client: &Client,
        service: &Service,
        refusal: Option<Fault>,
    ) -> Result<[Condition; 2], Error> {
        self.wanted_ports = Some(service::ports(service).iter().map(service::number).collect());
        let refusal = refusal.or_else(|| self.allotment.shortage.clone());
        let ports = self.ports_condition(service, refusal.as_ref());
        let (mut slices, mut unserved, mut is_awaiting) = (Vec::new(), None, ports.holds.is_none());
        for family in Family::all_of(service) {
            let path = self.interceptors(family).for_ports(service::ports(service));
            is_awaiting |= path.awaits_answer;
            unserved = unserved.or(path.content.is_none().then_some(family));
            slices.extend(path.content);
        }
        self.memo.awaiting_since = is_awaiting.then(|| self.memo.awaiting_since.unwrap_or_else(Instant::now));
        let fact = |holds, reason, message| Condition::fact(ENDPOINTS_SYNCED, holds, reason, message);
        let endpoints = match (self.write_slices(client, service, &slices).await, unserved) {
            (Err(Error::Refused { code: 400 | 403 | 422, message }), _) => {
                Condition::warning(ENDPOINTS_SYNCED, false, &Fault::new("EndpointSliceRefused", &message))
            }
            (Err(error), _) => return Err(error),
            (Ok(()), None) => fact(Some(true), "Proxied", "the Service leads to the interceptors"),
            (Ok(()), Some(_)) if self.memo.awaits_replicas() => {
                fact(None, "Pending", "the interceptors are opening the ports")
            }
            (Ok(()), Some(family)) => {
                let message = format!("no interceptor with an {} address is known to listen for it", family.name());
                Condition::warning(ENDPOINTS_SYNCED, false, &Fault::new("NoInterceptor", &message))
            }
        };
        Ok([ports, endpoints])
    }
}

fn without_service(refusal: Option<&Fault>) -> [Condition; 2] {
    [PORTS_ALLOCATED, ENDPOINTS_SYNCED].map(|name| match refusal {
        Some(fault) => Condition::warning(name, false, fault),
        None => Condition::fact(name, None, "Pending", "the Service is made once the peer has listed its ports"),
    })
}
