//! Lists and then watches one subscription, for ever.
//!
//! kube-runtime's watcher would do the same, but it reports neither a connection that has gone silent nor one that
//! works again. Readiness, `/healthz` and the staleness alert need both. A test below shows this.

use std::fmt::Write;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use http::StatusCode;
use http_body_util::BodyExt;
use kube::Client;
use prometheus::{IntCounterVec, Opts};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout, timeout_at};

use super::request::{self, Backoff, Failure, escape};
use crate::health::Reporter;
use crate::model::{BODY_LABEL, Decoder, Kind, Metadata, SERVICE_LABEL};
use crate::store::{Availability, Budget, Event, Need, Scope, Subscription};
use crate::telemetry::metrics::register;

/// The server is asked to end each watch after this many seconds. One that outlives that by `GRACE` is dead.
const WATCH_SECONDS: std::ops::RangeInclusive<u64> = 15..=19;
const GRACE: Duration = Duration::from_secs(4);
/// A busy API server may queue a new watch for 15 s before it answers. Giving up sooner would only add to its load.
const OPENING: Duration = Duration::from_secs(20);
/// When a connection has died silently, the idle ones in the pool probably have too. So many of the next attempts
/// get only `GRACE` to open.
const HASTY_OPENINGS: u8 = 2;
const LONGEST_RETRY: Duration = Duration::from_secs(2);
const LONGEST_RETRY_WHEN_REFUSED: Duration = Duration::from_secs(10);
/// An API server that is starting may deny a kind that it has. One denied for longer is gone.
const REMOVED_AFTER: Duration = Duration::from_secs(10);
/// The same before the first list. It is shorter, because every start without an optional kind waits for it.
const ABSENT_AFTER: Duration = Duration::from_secs(2);
const LONGEST_RETRY_WHEN_IN_DOUBT: Duration = Duration::from_millis(250);

const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";

static RELISTS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let opts = Opts::new("wakegate_source_relists_total", "Times that a watch had to list everything again.");
    register(IntCounterVec::new(opts, &["watch"]))
});

pub struct Watch {
    pub client: Client,
    pub subscription: Subscription,
    /// The subscription's place in the feed.
    pub index: usize,
    pub decoder: Decoder,
    pub events: mpsc::Sender<Event>,
    pub reporter: Reporter,
    /// How many of the feed's required subscriptions have not been listed yet.
    pub unlisted: Arc<AtomicUsize>,
}

#[derive(Default)]
struct Progress {
    /// Where to resume. Without it, the next step is a list.
    version: Option<String>,
    /// What the feed was last told.
    availability: Option<Availability>,
    /// When the present unbroken run of denials began.
    denied_since: Option<Instant>,
    hasty_openings: u8,
    backoff: Backoff,
    budget: Budget,
}

#[derive(Debug, PartialEq)]
enum Verdict {
    Failed,
    /// Denied from the start, though not yet for long enough to believe it.
    InDoubt,
    Absent(Availability),
}

impl Progress {
    /// What a failure with this status says of the kind.
    fn judge(&mut self, code: Option<u16>, need: Need) -> Verdict {
        let listed = self.availability == Some(Availability::Available);
        let absence = match (code, need) {
            (Some(404), Need::IfInstalled | Need::Optional) => Availability::NotInstalled,
            // Losing the right to read objects does not delete them: they stay, as stale.
            (Some(403), Need::Optional) if !listed => Availability::Forbidden,
            _ => {
                self.denied_since = None;
                return Verdict::Failed;
            }
        };
        let denied_for = self.denied_since.get_or_insert_with(Instant::now).elapsed();
        match self.availability {
            None if denied_for < ABSENT_AFTER => Verdict::InDoubt,
            Some(Availability::Available) if denied_for < REMOVED_AFTER => Verdict::Failed,
            _ => Verdict::Absent(absence),
        }
    }
}

impl Watch {
    pub async fn run(self) {
        let mut progress = Progress::default();
        loop {
            let began = Instant::now();
            match self.step(&mut progress).await {
                // A watch that ends at once must not become a busy loop.
                Ok(()) if began.elapsed() < Duration::from_secs(1) => progress.backoff.wait(LONGEST_RETRY).await,
                Ok(()) => progress.backoff = Backoff::default(),
                Err(failure) => self.recover(failure, &mut progress).await,
            }
        }
    }

    async fn step(&self, progress: &mut Progress) -> Result<(), Failure> {
        // What was left out has to be read again. Doing so only between watches bounds how often.
        if progress.budget.has_room_again() {
            progress.version = None;
        }
        if progress.version.is_none() {
            progress.budget = Budget::default();
            progress.version = Some(self.list(&mut progress.budget).await?);
            if progress.availability.replace(Availability::Available) == Some(Availability::Available) {
                RELISTS.with_label_values(&[&self.reporter.name]).inc();
            } else if self.subscription.need == Need::Required {
                self.unlisted.fetch_sub(1, Relaxed);
            }
            progress.denied_since = None;
        }
        self.follow(progress).await
    }

    async fn recover(&self, failure: Failure, progress: &mut Progress) {
        let Subscription { kind, need, .. } = self.subscription;
        // RBAC is checked first, so a kind that is not installed answers 403 too. Discovery tells the two apart.
        let failure = match failure.code() {
            Some(403) if need == Need::IfInstalled => match request::is_installed(&self.client, kind).await {
                Ok(true) => return self.report_missing_right(&failure, progress).await,
                Ok(false) => Failure::from_status(&[], StatusCode::NOT_FOUND, None),
                Err(other) => other,
            },
            _ => failure,
        };
        // An API server that is starting denies everything for a while. As long as it denies what the role certainly
        // may read, its denial of an optional kind means nothing.
        if failure.code() == Some(403)
            && progress.availability.is_none()
            && self.unlisted.load(Relaxed) > 0
            && need == Need::Optional
        {
            progress.denied_since = None;
            return progress.backoff.wait(LONGEST_RETRY).await;
        }
        // 410: the version is too old. 504: it is ahead of the server's. 404: the kind went.
        if matches!(failure.code(), Some(404 | 410 | 504)) {
            progress.version = None;
        }
        let verdict = progress.judge(failure.code(), need);
        if verdict == Verdict::InDoubt {
            return progress.backoff.wait(LONGEST_RETRY_WHEN_IN_DOUBT).await;
        }
        if let Verdict::Absent(absence) = verdict {
            self.reporter.skipped(if absence == Availability::Forbidden { "not permitted" } else { "not installed" });
            if progress.availability.replace(absence) != Some(absence) {
                self.send(Event::ListEnded(self.index, absence)).await;
            }
            return progress.backoff.wait(LONGEST_RETRY_WHEN_REFUSED).await;
        }
        let ago = if let Failure::Silent(time) = failure { time } else { Duration::ZERO };
        self.reporter.failed(&failure.to_string(), ago);
        tokio::time::sleep(failure.retry_after().unwrap_or_default()).await;
        progress.backoff.wait(LONGEST_RETRY).await;
    }

    async fn report_missing_right(&self, failure: &Failure, progress: &mut Progress) {
        let kind = self.subscription.kind;
        let group = kind.api_version().split_once('/').map_or("", |(group, _)| group);
        self.reporter.denied(&format!(
            "the {kind} CRD is installed, so this account needs list and watch on {}.{group}; {failure}",
            kind.plural()
        ));
        progress.denied_since = None;
        progress.backoff.wait(LONGEST_RETRY).await;
    }

    /// Lists page by page, and returns the version to watch from.
    async fn list(&self, budget: &mut Budget) -> Result<String, Failure> {
        #[derive(Deserialize)]
        struct Page<'a> {
            metadata: PageMetadata,
            #[serde(borrow)]
            items: Option<Vec<&'a RawValue>>,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct PageMetadata {
            resource_version: String,
            r#continue: Option<String>,
        }

        let kind = self.subscription.kind;
        let (accept, limit) = match kind {
            // Only the version is wanted: Secrets are fetched by name.
            Kind::Secret => (METADATA_LIST, 1),
            // Each may be a mebibyte, and a page is held whole.
            Kind::ConfigMap => (request::JSON, 2),
            _ => (request::JSON, 250),
        };
        let first = format!("{}limit={limit}", self.url());
        let mut bytes = request::read(&self.client, &first, accept).await?;
        self.send(Event::ListBegan(self.index)).await;
        loop {
            let page: Page = serde_json::from_slice(&bytes).map_err(Failure::broken)?;
            let mut next = None;
            if kind != Kind::Secret {
                let objects = page.items.iter().flatten();
                let updates = objects.filter_map(|json| {
                    let metadata = Metadata::of(json.get()).ok()?;
                    Some(budget.admit(self.decoder.decode(kind, &metadata, json.get())))
                });
                self.send(Event::Page(self.index, updates.collect())).await;
                next = page.metadata.r#continue.filter(|token| !token.is_empty());
            }
            let Some(token) = next else {
                self.reporter.live();
                self.send(Event::ListEnded(self.index, Availability::Available)).await;
                return Ok(page.metadata.resource_version);
            };
            bytes = request::read(&self.client, &format!("{first}&continue={}", escape(&token)), accept).await?;
        }
    }

    /// Follows one watch request to its end.
    async fn follow(&self, progress: &mut Progress) -> Result<(), Failure> {
        let seconds = fastrand::u64(WATCH_SECONDS);
        let url = format!(
            "{}watch=true&allowWatchBookmarks=true&timeoutSeconds={seconds}&resourceVersion={}",
            self.url(),
            escape(progress.version.as_deref().unwrap_or_default()),
        );
        let accept = if self.subscription.kind == Kind::Secret { METADATA } else { request::JSON };
        let patience = if progress.hasty_openings > 0 { GRACE } else { OPENING };
        progress.hasty_openings = progress.hasty_openings.saturating_sub(1);
        let opening = timeout(patience, request::open(&self.client, &url, accept));
        let mut body = opening.await.map_err(|_| Failure::Silent(patience))??;
        progress.hasty_openings = 0;
        self.reporter.live();

        let mut heard = Instant::now();
        let deadline = heard + Duration::from_secs(seconds) + GRACE;
        let mut line = Vec::new();
        loop {
            let Ok(frame) = timeout_at(deadline, body.frame()).await else {
                progress.hasty_openings = HASTY_OPENINGS;
                return Err(Failure::Silent(heard.elapsed()));
            };
            let Some(frame) = frame else { return Ok(()) };
            heard = Instant::now();
            let data = frame.map_err(Failure::broken)?.into_data().unwrap_or_default();
            for piece in data.split_inclusive(|byte| *byte == b'\n') {
                line.extend_from_slice(piece);
                if piece.ends_with(b"\n") {
                    // Whatever is wrong with an event, resuming would only meet it again.
                    progress.version = None;
                    progress.version = Some(self.handle(&std::mem::take(&mut line), &mut progress.budget).await?);
                }
            }
        }
    }

    /// Passes one event on, and returns its version.
    async fn handle(&self, line: &[u8], budget: &mut Budget) -> Result<String, Failure> {
        #[derive(Deserialize)]
        struct Line<'a> {
            r#type: &'a str,
            #[serde(borrow)]
            object: &'a RawValue,
        }
        let line: Line = serde_json::from_slice(line).map_err(Failure::broken)?;
        let json = line.object.get();
        if line.r#type == "ERROR" {
            return Err(Failure::from_status(json.as_bytes(), StatusCode::INTERNAL_SERVER_ERROR, None));
        }
        let metadata = Metadata::of(json).map_err(Failure::broken)?;
        match (line.r#type, self.subscription.kind) {
            ("BOOKMARK", _) => {}
            (_, Kind::Secret) => self.send(Event::SecretTouched(metadata.key(Kind::Secret))).await,
            ("DELETED", kind) => {
                let key = metadata.key(kind);
                budget.release(&key);
                self.send(Event::Deleted(kind, key)).await;
            }
            (_, kind) => self.send(Event::Updated(budget.admit(self.decoder.decode(kind, &metadata, json)))).await,
        }
        Ok(metadata.resource_version)
    }

    /// The collection's URL with its selectors, ready for more parameters.
    fn url(&self) -> String {
        let Subscription { kind, scope, .. } = &self.subscription;
        let mut url = request::collection(*kind, self.subscription.namespace()) + "?";
        let mut select = |by: &str, selector: &str| {
            let _ = write!(url, "{by}Selector={}&", escape(selector));
        };
        match scope {
            Scope::AllExcept(ignored) if !ignored.is_empty() => {
                let terms: Vec<_> = ignored.iter().map(|name| format!("metadata.namespace!={name}")).collect();
                select("field", &terms.join(","));
            }
            Scope::Object(key) => select("field", &format!("metadata.name={}", key.name())),
            Scope::Service(key) => select("label", &format!("{SERVICE_LABEL}={}", key.name())),
            Scope::AllExcept(_) | Scope::Namespace(_) => {}
        }
        if *kind == Kind::ConfigMap {
            select("label", &format!("{BODY_LABEL}=true"));
        }
        url
    }

    async fn send(&self, event: Event) {
        // The feed aborts this task when it is dropped, so a closed channel needs no handling.
        let _ = self.events.send(event).await;
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use futures_util::StreamExt;
    use k8s_openapi::api::core::v1::Service;
    use kube::client::Body;
    use kube::runtime::watcher;
    use tokio::time::{advance, sleep};

    use super::*;
    use crate::health::{Health, State};
    use crate::model::Purpose;

    const MINUTE: Duration = Duration::from_mins(1);

    /// How the server below treats a request: it waits this long, and then answers with this status.
    type Behaviour = (Duration, u16);

    /// An API server with no objects. `behave` is told whether the request is a watch, and the time since the start.
    fn server(behave: impl Fn(bool, Duration) -> Behaviour + Send + 'static) -> Client {
        let began = Instant::now();
        let service = tower::service_fn(move |request: http::Request<Body>| {
            let is_watch = request.uri().to_string().contains("watch=true");
            let (delay, status) = behave(is_watch, began.elapsed());
            let body = if is_watch { "" } else { r#"{"metadata": {"resourceVersion": "1"}, "items": []}"# };
            async move {
                sleep(delay).await;
                let response = http::Response::builder().status(status).header("retry-after", "7");
                Ok::<_, Infallible>(response.body(Body::from(body.as_bytes().to_vec())).unwrap())
            }
        });
        Client::new(service, "default")
    }

    fn start(client: Client, need: Need, unlisted: &Arc<AtomicUsize>) -> impl Fn() -> State + use<> {
        let health = Health::default();
        let watch = Watch {
            client,
            subscription: Subscription { kind: Kind::Service, need, scope: Scope::AllExcept(Vec::new()) },
            index: 0,
            decoder: Decoder::new(Purpose::Routing, None),
            events: mpsc::channel(1).0,
            reporter: health.add("services".into()),
            unlisted: Arc::clone(unlisted),
        };
        tokio::spawn(watch.run());
        move || health.checks().remove(0).state
    }

    #[tokio::test(start_paused = true)]
    async fn silence_and_recovery_are_reported_which_the_librarys_watcher_cannot_do() {
        let silent_for_a_while = |_, time| {
            let is_silent = (MINUTE..3 * MINUTE).contains(&time);
            (if is_silent { 60 * MINUTE } else { Duration::from_secs(1) }, 200)
        };
        let ours = start(server(silent_for_a_while), Need::Optional, &Arc::default());
        let api = kube::Api::<Service>::all(server(silent_for_a_while));
        let theirs = watcher::watcher(api, watcher::Config::default().timeout(15));
        let theirs = tokio::spawn(theirs.take_until(sleep(5 * MINUTE)).collect::<Vec<_>>());

        sleep(2 * MINUTE).await;
        assert!(matches!(ours(), State::Stale { .. }));
        sleep(2 * MINUTE).await;
        assert_eq!(ours(), State::Live);
        let heard = theirs.await.unwrap();
        assert!(matches!(heard[..], [Ok(watcher::Event::Init), Ok(watcher::Event::InitDone)]), "{heard:?}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_watch_that_is_queued_is_waited_for() {
        let queued = |is_watch, _| (Duration::from_secs(if is_watch { 15 } else { 0 }), 200);
        let state = start(server(queued), Need::Optional, &Arc::default());
        for _ in 0..60 {
            sleep(Duration::from_secs(1)).await;
            assert_eq!(state(), State::Live);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn retry_after_is_honoured() {
        let (sender, times) = std::sync::mpsc::channel();
        let busy = move |_, time| {
            sender.send(time).unwrap();
            (Duration::ZERO, 429)
        };
        let _state = start(server(busy), Need::Optional, &Arc::default());
        sleep(MINUTE).await;
        let times: Vec<Duration> = times.try_iter().collect();
        assert!(
            times.len() > 5 && times.windows(2).all(|pair| pair[1] >= pair[0] + Duration::from_secs(7)),
            "{times:?}"
        );
    }

    #[tokio::test(start_paused = true)]
    async fn a_denial_is_not_believed_while_required_kinds_are_denied_too() {
        let unlisted = Arc::new(AtomicUsize::new(1));
        let optional = start(server(|_, _| (Duration::ZERO, 403)), Need::Optional, &unlisted);
        let starting = |_, time| (Duration::ZERO, if time < MINUTE { 403 } else { 200 });
        let _required = start(server(starting), Need::Required, &unlisted);
        sleep(MINUTE).await;
        assert_eq!(optional(), State::Syncing(None));
        sleep(MINUTE).await;
        assert!(matches!(optional(), State::Skipped(_)));
    }

    #[tokio::test(start_paused = true)]
    async fn only_an_unbroken_run_of_denials_is_absence() {
        for (availability, code, patience, meanwhile, absence) in [
            (None, 404, ABSENT_AFTER, Verdict::InDoubt, Availability::NotInstalled),
            (None, 403, ABSENT_AFTER, Verdict::InDoubt, Availability::Forbidden),
            (Some(Availability::Available), 404, REMOVED_AFTER, Verdict::Failed, Availability::NotInstalled),
        ] {
            let mut progress = Progress { availability, ..Progress::default() };
            for outage in [None, Some(500)] {
                assert_eq!(progress.judge(Some(code), Need::Optional), meanwhile);
                advance(2 * patience).await;
                assert_eq!(progress.judge(outage, Need::Optional), Verdict::Failed);
            }
            for _ in 0..2 {
                assert_eq!(progress.judge(Some(code), Need::Optional), meanwhile);
                advance(patience / 2).await;
            }
            assert_eq!(progress.judge(Some(code), Need::Optional), Verdict::Absent(absence));
            assert_eq!(progress.judge(Some(code), Need::Required), Verdict::Failed);
        }
    }
}
