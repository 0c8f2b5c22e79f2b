//! Starts a follower for each app that begins to wake, within bounds.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::mpsc;

use super::follower::follow;
use super::report::STALLS;
use super::shared::{Options, Shared};
use crate::clock::Moment;
use crate::wake::App;

/// Each follower has a connection to the API server. A wake without one waits for the kubelet, until there is room.
const MOST_FOLLOWERS: usize = 128;
/// One namespace's stuck apps must leave room for the others'.
const MOST_IN_NAMESPACE: usize = 64;
/// How long a namespace whose pods may not be read is left alone.
const FORBIDDEN_PAUSE: Duration = Duration::from_mins(1);

/// Runs until it is dropped.
pub async fn run(client: kube::Client, options: Options, mut waking: mpsc::Receiver<Weak<App>>) -> Infallible {
    LazyLock::force(&STALLS);
    let shared = Arc::new(Shared::new(client, options));
    let (mut followed, mut followers) = (Vec::<Arc<App>>::new(), FuturesUnordered::new());
    let (mut forbidden, mut has_told) = (HashMap::<String, Moment>::new(), false);
    loop {
        let app = tokio::select! {
            Some(app) = waking.recv() => app.upgrade(),
            Some((app, result)) = followers.next() => {
                followed.retain(|other| !Arc::ptr_eq(other, &app));
                if let Err(error) = result {
                    let now = Moment::now();
                    forbidden.retain(|_, until| now < *until);
                    forbidden.insert(App::backend(&app).namespace().into(), now + FORBIDDEN_PAUSE);
                    if !std::mem::replace(&mut has_told, true) {
                        tracing::info!(%error, "without list and watch on pods, wakes wait for the kubelet and are not diagnosed");
                    }
                }
                // Its next wake may have begun just now.
                Some(app)
            }
            else => std::future::pending().await,
        };
        let now = Moment::now();
        let Some(app) = app.filter(|app| app.is_waking(now)) else { continue };
        let namespace = app.backend().namespace();
        if let Some(selection) = app.pod_selection()
            && followed.len() < MOST_FOLLOWERS
            && followed.iter().all(|other| !Arc::ptr_eq(other, &app))
            && followed.iter().filter(|other| other.backend().namespace() == namespace).count() < MOST_IN_NAMESPACE
            && forbidden.get(namespace).is_none_or(|until| now >= *until)
        {
            followed.push(Arc::clone(&app));
            let shared = &shared;
            followers.push(Box::pin(async move {
                let result = follow(shared, &app, &selection).await;
                (app, result)
            }));
        }
    }
}
