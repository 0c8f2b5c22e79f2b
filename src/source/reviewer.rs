//! The operator's front: whole objects as they pass, and diagnoses from a table of its own.

use std::sync::Arc;

use super::compile::Compiler;
use super::feed::{Feed, Seen};
use super::model::Purpose;
use super::subscription::{Need, Subscription};
use super::{Availability, Diagnosis, Error, Health, Key, Kind, Options};
use crate::wake::Registry;

pub struct Reviewer {
    feed: Feed,
    compiler: Compiler,
}

impl Reviewer {
    /// Starts the watches on the current runtime. They end when this is dropped.
    pub fn start(options: Options) -> Result<Self, Error> {
        let subscriptions = Subscription::for_routes(
            &options,
            &[(Kind::Service, Need::Optional), (Kind::ScaledObject, Need::Optional)],
        );
        let feed = Feed::start(options, Purpose::Reviewing, subscriptions, &Health::default())?;
        Ok(Self { feed, compiler: Compiler::new(Arc::new(Registry::new(false)), true) })
    }

    /// Shows `tap` every version of the routes, policies and ScaledObjects, and returns
    /// the objects whose diagnosis may have changed, which may be none.
    ///
    /// The first call returns once everything has been listed. Cancel-safe.
    pub async fn next(&mut self, tap: impl FnMut(Seen<'_>)) -> Vec<(Kind, Key)> {
        let changes = self.feed.changes(tap).await;
        let applied = self.compiler.apply(&self.feed.store, &changes);
        applied.touched.into_iter().collect()
    }

    /// `None` if the object is gone, or is an Ingress of another class.
    pub fn diagnose(&self, kind: Kind, key: &Key) -> Option<Diagnosis> {
        self.compiler.diagnose(&(kind, key.clone()))
    }

    /// A kind that is not watched in this namespace counts as forbidden.
    pub fn availability(&self, kind: Kind, namespace: &str) -> Availability {
        self.feed.store.availability(kind, namespace).unwrap_or(Availability::Forbidden)
    }
}
