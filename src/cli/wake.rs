//! `wakegate wake`.

use std::io::Write;
use std::time::Duration;

use http::Method;
use jiff::Timestamp;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use super::kubectl::KubectlArgs;
use super::values;
use crate::app;
use crate::model::{AWAKE_UNTIL, Key, Kind, ScaledObject, service_subject};
use crate::telemetry::log::escaped;
use crate::wake::Phase;
use crate::workload::{Api, Error, Inspector, Pod, Scale, list_pods, path, stall_of_all, stall_of_pod};

const DEFAULT_STAY: Duration = Duration::from_mins(5);
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A workload that has no pod after this long is looked into.
const NO_POD_AFTER: Duration = Duration::from_secs(5);

/// Wake an app, and wait until it has a ready pod
#[derive(clap::Args)]
pub struct Args {
    /// The name of a route or a Service
    #[arg(value_parser = values::object_name)]
    name: String,
    #[command(flatten)]
    cluster: KubectlArgs,
    /// Keep it awake for this long from now; 0 takes an earlier request back [default: at least 5m]
    #[arg(long = "for", value_name = "DURATION", value_parser = values::duration)]
    stay: Option<Duration>,
    /// How long to wait for a ready pod
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = values::positive_duration)]
    timeout: Duration,
}

pub fn run(Args { name, cluster, stay, timeout: patience }: Args) -> app::Result {
    app::block_on(async {
        let api = Api(cluster.connect().await?);
        let app = Key::new(api.0.default_namespace(), &name);
        let subjects = [app.clone(), service_subject(&app)];
        let inspector = Inspector::new(api.clone());
        let found = inspector.scaled_object_for(&subjects, app.clone()).await?;
        let (key, scaled_object) = found.ok_or_else(|| format!("no ScaledObject has a trigger for {app}"))?;

        if stay.is_some_and(|stay| stay.is_zero()) {
            annotate(&api, &key, None).await?;
            return Ok(writeln!(std::io::stdout(), "{app} may sleep again")?);
        }
        if let Some(pause) = scaled_object.pause.filter(|pause| pause.keeps_zero)
            && Scale::read(&api, key.namespace(), &scaled_object.workload).await?.wanted() == 0
        {
            return Err(format!("ScaledObject {key} is paused by its annotation {}", pause.annotation).into());
        }
        let until = Timestamp::now().checked_add(stay.unwrap_or(DEFAULT_STAY))?;
        let until = scaled_object.awake_until.filter(|_| stay.is_none()).map_or(until, |earlier| earlier.max(until));
        annotate(&api, &key, Some(until)).await?;
        writeln!(std::io::stdout(), "{app} is to stay awake until {until:.0}")?;

        let mut wait = Wait { api, inspector, key, scaled_object, began: Instant::now(), shown: Vec::new() };
        let ready = timeout(patience, Box::pin(wait.until_ready())).await;
        ready.map_err(|_| format!("{app} has no ready pod after {patience:?}"))?
    })
}

async fn annotate(api: &Api, key: &Key, until: Option<Timestamp>) -> Result<(), Error> {
    let kind = Kind::ScaledObject;
    let path = path(kind.api_version(), key.namespace(), &[kind.plural(), key.name()]);
    let change = json!({"metadata": {"annotations": {AWAKE_UNTIL: until.map(|until| format!("{until:.0}"))}}});
    api.write(Method::PATCH, &path, &change).await
}

struct Wait {
    api: Api,
    inspector: Inspector,
    key: Key,
    scaled_object: ScaledObject,
    began: Instant,
    /// The lines that have been printed, so that each is printed once.
    shown: Vec<String>,
}

impl Wait {
    async fn until_ready(&mut self) -> app::Result {
        let (namespace, workload) = (self.key.namespace().to_owned(), self.scaled_object.workload.clone());
        let scale = Scale::read(&self.api, &namespace, &workload).await?;
        let selector = scale.selector().ok_or_else(|| format!("{workload} does not say which pods are its own"))?;
        loop {
            let pods = match list_pods(&self.api, &namespace, selector).await {
                Ok(pods) => pods,
                Err(error @ (Error::Unanswered(_) | Error::Refused { code: 429 | 500.., .. })) => {
                    self.show(error.to_string())?;
                    sleep(4 * POLL_INTERVAL).await;
                    continue;
                }
                Err(error) => return Err(error.into()),
            };
            for (phase, is_reached) in [
                (Phase::Scaled, pods.live().next().is_some()),
                (Phase::Scheduled, pods.live().any(Pod::is_scheduled)),
                (Phase::Started, pods.live().any(|pod| pod.running().is_some())),
                (Phase::Ready, pods.live().any(Pod::is_ready)),
            ] {
                if is_reached {
                    self.show(phase.label().into())?;
                }
            }
            if pods.live().any(Pod::is_ready) {
                return Ok(());
            }
            let stall = if pods.live().next().is_none() && self.began.elapsed() >= NO_POD_AFTER {
                sleep(4 * POLL_INTERVAL).await;
                // The wait goes on even if the user may not read all that a diagnosis needs.
                let found = self.inspector.why_no_pod(&self.scaled_object.subjects, &mut Some(self.key.clone())).await;
                found.unwrap_or_default()
            } else {
                stall_of_all(&pods, stall_of_pod)
            };
            match stall {
                Some(stall) if stall.is_final => return Err(format!("{}: {}", stall.reason, stall.message).into()),
                Some(stall) => self.show(format!("stalled: {}: {}", stall.reason, stall.message))?,
                None => {}
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    fn show(&mut self, line: String) -> std::io::Result<()> {
        if !self.shown.contains(&line) {
            writeln!(std::io::stdout(), "{:6.1}s  {}", self.began.elapsed().as_secs_f64(), escaped(&line))?;
            self.shown.push(line);
        }
        Ok(())
    }
}
