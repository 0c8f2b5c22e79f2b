//! Lists and watches the pods that one Service selects.

use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use futures_util::TryStreamExt;
use kube::core::{ListMeta, WatchEvent};
use serde::Deserialize;
use tokio::sync::watch;

use super::api::{Api, Error, escape, path};
use super::pod::Pod;

/// A wake needs only one pod, so a Service that selects thousands costs no more than this many.
const MOST_PODS: usize = 16;
/// A watch is then replaced by a new list, which also ends one whose connection has died silently.
const WATCH_FOR: Duration = Duration::from_secs(20);
const RETRY: Duration = Duration::from_secs(1);

/// Pods that have not ended. Terminating ones are among them.
#[derive(Clone, Debug, Default)]
pub struct Pods {
    pub items: Vec<Pod>,
    /// There are more, which were not read.
    pub is_partial: bool,
    /// The watch has failed, and these are the pods as it last saw them.
    pub is_stale: bool,
    version: String,
}

impl Pods {
    pub fn live(&self) -> impl Iterator<Item = &Pod> {
        self.items.iter().filter(|pod| !pod.is_terminating())
    }

    fn put(&mut self, pod: Pod) {
        if let Some(known) = self.items.iter_mut().find(|known| known.metadata.uid == pod.metadata.uid) {
            *known = pod;
        } else if self.items.len() < MOST_PODS {
            self.items.push(pod);
        } else if let Some(leaving) = self.items.iter_mut().find(|known| known.is_terminating()) {
            *leaving = pod;
        } else {
            self.is_partial = true;
        }
    }
}

fn url(namespace: &str, labels: &str) -> String {
    let (pods, running) = (path("v1", namespace, &["pods"]), escape("status.phase!=Failed,status.phase!=Succeeded"));
    format!("{pods}?labelSelector={}&fieldSelector={running}", escape(labels))
}

pub async fn list_pods(api: &Api, namespace: &str, labels: &str) -> Result<Pods, Error> {
    #[derive(Deserialize)]
    struct List {
        metadata: ListMeta,
        items: Vec<Pod>,
    }
    let List { metadata, items } = api.get(&format!("{}&limit={MOST_PODS}", url(namespace, labels))).await?;
    let is_partial = metadata.continue_.is_some_and(|token| !token.is_empty());
    Ok(Pods { items, is_partial, is_stale: false, version: metadata.resource_version.unwrap_or_default() })
}

/// Keeps `pods` up to date. It is `None` until the first list. Only a lack of rights ends this.
pub async fn follow_pods(
    api: &Api,
    namespace: &str,
    labels: &str,
    pods: &watch::Sender<Option<Pods>>,
) -> Result<Infallible, Error> {
    loop {
        let not_before = tokio::time::sleep(RETRY);
        match tokio::time::timeout(WATCH_FOR, list_and_watch(api, namespace, labels, pods)).await {
            Ok(Err(error)) if error.is(403) => return Err(error),
            Ok(Err(error)) => {
                tracing::debug!(namespace, labels, %error, "cannot follow the pods of a waking app");
                pods.send_modify(|pods| pods.iter_mut().for_each(|pods| pods.is_stale = true));
            }
            Ok(Ok(())) | Err(_) => {}
        }
        not_before.await;
    }
}

async fn list_and_watch(
    api: &Api,
    namespace: &str,
    labels: &str,
    pods: &watch::Sender<Option<Pods>>,
) -> Result<(), Error> {
    let listed = list_pods(api, namespace, labels).await?;
    let url = format!("{}&watch=true&resourceVersion={}", url(namespace, labels), escape(&listed.version));
    pods.send_replace(Some(listed));
    let request = http::Request::get(url).body(Vec::new()).map_err(kube::Error::HttpError)?;
    let mut events = pin!(api.0.request_events::<Pod>(request).await?);
    while let Some(event) = events.try_next().await? {
        match event {
            WatchEvent::Added(pod) | WatchEvent::Modified(pod) => {
                pods.send_modify(|pods| pods.get_or_insert_default().put(pod));
            }
            WatchEvent::Deleted(gone) => pods.send_modify(|pods| {
                pods.get_or_insert_default().items.retain(|pod| pod.metadata.uid != gone.metadata.uid);
            }),
            WatchEvent::Bookmark(_) => {}
            WatchEvent::Error(status) => return Err(kube::Error::Api(status).into()),
        }
    }
    Ok(())
}
