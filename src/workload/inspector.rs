//! Finds out why an app has no pod at all, from its ScaledObject and its workload.

use std::time::Duration;

use kube::core::ListMeta;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::api::{Api, Error, escape, path};
use super::scale::Scale;
use crate::model::{Key, Kind, Pause, ScaledObject, Workload};
use crate::wake::{Stall, StallReason};

const PAGE: usize = 100;
/// Admission says one of these when it would refuse the same pod again. A full quota empties as other apps sleep.
const LASTING_REFUSALS: [&str; 3] = ["denied", "violates", "must specify"];

pub struct Inspector {
    api: Api,
    /// When the next search of a namespace may begin. Searches take turns and rest, to spare the API server.
    next_search: Mutex<Instant>,
}

enum Search {
    Found(Key, ScaledObject),
    /// `has_others` says that some ScaledObject does not use wakegate, so it may scale the app on another signal.
    Missing {
        has_others: bool,
    },
}

impl Inspector {
    pub fn new(api: Api) -> Self {
        Self { api, next_search: Mutex::new(Instant::now()) }
    }

    /// `subjects` are the keys of the routes that want the app, which share a namespace. `name` remembers the
    /// ScaledObject from one call to the next.
    pub async fn why_no_pod(&self, subjects: &[Key], name: &mut Option<Key>) -> Result<Option<Stall>, Error> {
        let Some(first) = subjects.first() else { return Ok(None) };
        // A ScaledObject is usually named after its route or its Service.
        let guess = name.take().unwrap_or_else(|| first.sibling(first.name().rsplit(':').next().unwrap_or_default()));
        match self.find(subjects, guess).await? {
            Search::Found(key, scaled_object) => self.inspect(name.insert(key), &scaled_object).await,
            Search::Missing { has_others } => {
                let message = format!("no ScaledObject has a trigger for {first}, and the app has no pod");
                Ok(Some(StallReason::NoScaledObject.because(message).final_if(!has_others)))
            }
        }
    }

    /// A ScaledObject that has a trigger for one of `subjects`. The one named `guess` is tried first.
    pub async fn scaled_object_for(&self, subjects: &[Key], guess: Key) -> Result<Option<(Key, ScaledObject)>, Error> {
        Ok(match self.find(subjects, guess).await? {
            Search::Found(key, scaled_object) => Some((key, scaled_object)),
            Search::Missing { .. } => None,
        })
    }

    async fn find(&self, subjects: &[Key], guess: Key) -> Result<Search, Error> {
        let is_wanted = |found: &ScaledObject| found.subjects.iter().any(|subject| subjects.contains(subject));
        match self.api.scaled_object(&guess).await? {
            Some(found) if is_wanted(&found) => return Ok(Search::Found(guess, found)),
            _ => {}
        }
        let mut next_search = self.next_search.lock().await;
        tokio::time::sleep_until(*next_search).await;
        let began = Instant::now();
        let result = self.search(&guess, is_wanted).await;
        *next_search = Instant::now() + (began.elapsed() * 4).min(Duration::from_secs(10));
        result
    }

    async fn search(&self, sibling: &Key, is_wanted: impl Fn(&ScaledObject) -> bool) -> Result<Search, Error> {
        #[derive(Deserialize)]
        struct Page {
            metadata: ListMeta,
            items: Vec<Box<RawValue>>,
        }
        let kind = Kind::ScaledObject;
        let collection = path(kind.api_version(), sibling.namespace(), &[kind.plural()]);
        let (mut token, mut has_others) = (String::new(), false);
        loop {
            let page: Page = match self.api.get(&format!("{collection}?limit={PAGE}&continue={}", escape(&token))).await
            {
                // Without KEDA, something else must be what scales the app.
                Err(error) if error.is(404) => return Ok(Search::Missing { has_others: true }),
                page => page?,
            };
            for item in page.items {
                let object: Value = serde_json::from_str(item.get()).unwrap_or_default();
                let key = sibling.sibling(object["metadata"]["name"].as_str().unwrap_or_default());
                let found = ScaledObject::of(&key, &object);
                if is_wanted(&found) {
                    return Ok(Search::Found(key, found));
                }
                has_others |= found.subjects.is_empty();
            }
            token = page.metadata.continue_.unwrap_or_default();
            if token.is_empty() {
                return Ok(Search::Missing { has_others });
            }
        }
    }

    async fn inspect(&self, key: &Key, scaled_object: &ScaledObject) -> Result<Option<Stall>, Error> {
        let (name, workload) = (key.name(), &scaled_object.workload);
        let scale = match Scale::read(&self.api, key.namespace(), workload).await {
            Err(error) if error.is(404) => {
                let message = format!("ScaledObject {name} scales {workload}, which does not exist");
                return Ok(Some(StallReason::NoWorkload.because(message).final_if(true)));
            }
            scale => scale?,
        };
        Ok(Some(match (scale.wanted(), scaled_object.pause, &scaled_object.failure) {
            (0, Some(Pause { annotation, keeps_zero }), _) => StallReason::Paused
                .because(format!("ScaledObject {name} is paused by its annotation {annotation}"))
                .final_if(keeps_zero),
            (0, None, None) => StallReason::NotScaled.because(format!("KEDA has not raised {workload} from zero")),
            (0, None, Some(failure)) => {
                StallReason::NotScaled.because(format!("{workload} is at zero, and ScaledObject {name} says {failure}"))
            }
            _ if scale.existing() > 0 => {
                StallReason::NoPod.because(format!("{workload} has pods, but the Service selects none of them"))
            }
            _ => self.why_none_created(key.namespace(), workload).await?,
        }))
    }

    /// Only a Deployment keeps the refusal in its status. Other kinds leave it in Events.
    async fn why_none_created(&self, namespace: &str, workload: &Workload) -> Result<Stall, Error> {
        let mut object = Value::Null;
        if (workload.api_version(), workload.kind()) == ("apps/v1", "Deployment") {
            object = self.api.get(&path("apps/v1", namespace, &["deployments", &workload.name])).await?;
        }
        let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
        let failure = conditions.find(|it| it["type"] == "ReplicaFailure" && it["status"] == "True");
        Ok(match failure.and_then(|failure| failure["message"].as_str()) {
            Some(why) => StallReason::NoPod
                .because(format!("{workload} cannot create a pod: {why}"))
                .final_if(LASTING_REFUSALS.iter().any(|words| why.contains(words))),
            None => StallReason::NoPod.because(format!("{workload} has created no pod; its Events may say why")),
        })
    }
}

impl Api {
    /// A fresh reading. `None` if there is no such ScaledObject.
    pub async fn scaled_object(&self, key: &Key) -> Result<Option<ScaledObject>, Error> {
        let kind = Kind::ScaledObject;
        match self.get(&path(kind.api_version(), key.namespace(), &[kind.plural(), key.name()])).await {
            Err(error) if error.is(404) => Ok(None),
            object => Ok(Some(ScaledObject::of(key, &object?))),
        }
    }
}
