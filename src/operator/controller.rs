//! The leader's loop: follow the cluster, and run a job for each object that is out of date.

use std::cell::Cell;
use std::collections::HashMap;

use futures_util::StreamExt;
use futures_util::future::OptionFuture;
use futures_util::stream::{self, FuturesUnordered};

use super::backend_scaling::Backends;
use super::client::Client;
use super::events::Recorder;
use super::known::{Arrival, Case, Known};
use super::options::Options;
use super::orphans::Orphans;
use super::route::Context;
use super::status::Schema;
use super::{addresses, adoption, claims, metrics, outcome};
use crate::model::{Id, Kind};
use crate::source::{self, Reviewer, Seen};

/// Each job makes one call at a time, so this bounds the load on the API server.
const JOBS: usize = 8;

/// Never ends unless it cannot start. Dropping it stops every watch and write.
pub async fn run(client: &kube::Client, options: &Options) -> Result<(), source::Error> {
    let mut reviewer = Reviewer::start(options.source.clone())?;
    let context = Context {
        client: Client(client.clone()),
        recorder: Recorder::new(),
        scaler_address: &options.scaler_address,
        schema: Cell::new(Schema::Standard),
        told_of_autoscalers: Cell::new(false),
    };
    let mut addresses = stream::iter(options.publish_service.clone())
        .flat_map(|service| addresses::watch(client.clone(), service))
        .boxed_local()
        .fuse();

    let scopes = options.source.scopes();
    let mut services = options.services.as_ref().map(|it| adoption::Controller::start(&context, it, &scopes));

    let mut known = Known::new();
    // Held back until the diagnoses have caught up with them.
    let mut arrivals = HashMap::new();
    let mut jobs = FuturesUnordered::new();
    let (mut backends, mut backend_jobs) = (Backends::new(), FuturesUnordered::new());
    let (mut orphans, mut orphan_jobs) = (Orphans::default(), FuturesUnordered::new());
    let (mut recording, mut record_failed) = (FuturesUnordered::new(), false);
    loop {
        if recording.is_empty()
            && let Some(key) = &options.source.hosts.claims
            && let Some(data) = reviewer.unrecorded_claims(key)
        {
            recording.push(Box::pin(claims::record(&context.client, key, data, record_failed)));
        }
        while jobs.len() < JOBS
            && let Some((id, case)) = known.next_case(&reviewer, &context)
        {
            jobs.push(Box::pin(work(id, case, &context)));
        }
        while backend_jobs.len() < JOBS
            && let Some(job) = backends.next_job(reviewer.store())
        {
            backend_jobs.push(Box::pin(job.run(&context)));
        }
        while orphan_jobs.len() < JOBS
            && let Some(job) = orphans.next_job(reviewer.store(), &context.client)
        {
            orphan_jobs.push(Box::pin(job));
        }
        if let Some(services) = &mut services {
            services.dispatch(&reviewer);
        }
        let pending = i64::try_from(
            known.queue.len() + backends.pending() + services.as_ref().map_or(0, adoption::Controller::pending),
        );
        metrics::PENDING.set(pending.unwrap_or(i64::MAX));

        let tap = |seen: Seen<'_>| {
            if let Some(arrival) = Arrival::of(&seen, context.scaler_address) {
                arrivals.insert((seen.kind, seen.key.clone()), arrival);
            }
        };
        tokio::select! {
            changed = reviewer.next(tap) => {
                for (id, arrival) in std::mem::take(&mut arrivals) {
                    if id.0 == Kind::ScaledObject {
                        orphans.notice(reviewer.store(), &id.1);
                    }
                    known.admit(id, arrival);
                }
                backends.notice(reviewer.store(), &changed);
                if let Some(services) = &mut services {
                    services.notice(&reviewer, &changed);
                }
                known.recheck(changed);
            }
            Some((id, case, succeeded)) = jobs.next() => {
                known.remember(&id, &case);
                known.queue.finish(id, succeeded);
            }
            Some((job, result)) = backend_jobs.next() => backends.finish(&job, &result),
            Some(()) = orphan_jobs.next() => {}
            is_due = backends.tick() => if is_due {
                backends.sweep(reviewer.store());
            },
            Some(written) = recording.next() => {
                record_failed = !written;
                reviewer.claims_changed |= record_failed;
            }
            Some(addresses) = addresses.next() => known.publish(addresses),
            Some(()) = OptionFuture::from(services.as_mut().map(adoption::Controller::step)) => {}
            () = known.queue.tick() => {}
        }
    }
}

async fn work(id: Id, mut case: Case, context: &Context<'_>) -> (Id, Case, bool) {
    let result = match &mut case {
        Case::Route(case) => case.reconcile(context).await,
        Case::Ingress(case) => case.reconcile(context).await,
    };
    outcome::record(id.0, &id.1, &result);
    (id, case, result.is_ok())
}
