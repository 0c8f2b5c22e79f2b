//! `/queue/stream`: pushes the counts to a scaler, in the format of [`wire`].
//!
//! Lines are made only when the connection has room, by comparing the counts with what this scaler
//! was last told. So a slow scaler gets fewer lines, and nothing piles up for it.

use std::{collections::HashMap, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use bytes::Bytes;
use http::StatusCode;
use tokio::{
    sync::{
        OwnedSemaphorePermit, Semaphore,
        broadcast::{self, error::RecvError},
    },
    time::{Interval, MissedTickBehavior},
};
use tokio_util::{
    sync::CancellationToken,
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};

use super::{
    reply::{self, Reply},
    wire::{self, Line, Report},
};
use crate::{
    clock::Moment,
    routing::Table,
    wake::{QUIET, Registry, RouteCounts, Stall},
};

/// How often routes that are in use are looked at. A wake does not wait for it.
const TICK: Duration = Duration::from_millis(250);
/// How often all routes are looked at, to find those that were added or removed, or gained or lost their pods.
const FULL_PASS: Duration = Duration::from_secs(2);
/// A pass works in batches of this many routes or bytes, so that a wake waits for one batch at most.
const BATCH_ROUTES: usize = 256;
const BATCH_BYTES: usize = 16 * 1024;
/// Keeps a line far below [`wire::MAX_LINE`].
const MAX_HISTORY: usize = 120;
/// A scaler that is turned away polls, and soon asks again.
const MAX_STREAMS: usize = 32;

/// Serves the streams. Cheap to clone.
#[derive(Clone)]
pub struct Feed {
    registry: Arc<Registry>,
    table: Arc<ArcSwap<Table>>,
    instance: u128,
    room: Arc<Semaphore>,
    open: TaskTracker,
    closing: CancellationToken,
}

impl Feed {
    pub fn new(registry: Arc<Registry>, table: Arc<ArcSwap<Table>>) -> Self {
        Self {
            registry,
            table,
            instance: fastrand::u128(..),
            room: Arc::new(Semaphore::new(MAX_STREAMS)),
            open: TaskTracker::new(),
            closing: CancellationToken::new(),
        }
    }

    pub fn respond(&self) -> Reply {
        let Ok(permit) = self.room.clone().try_acquire_owned() else {
            return reply::text(StatusCode::SERVICE_UNAVAILABLE, "too many streams are open\n");
        };
        let chunks = futures_util::stream::unfold(Session::new(self, permit), async |mut session| {
            Some((session.next_chunk().await?, session))
        });
        reply::stream(wire::CONTENT_TYPE, chunks)
    }

    /// Sends the last counts and a goodbye on every stream. Call it once the proxy has drained.
    pub async fn close(&self) {
        self.closing.cancel();
        // New streams are still served: a scaler that is refused polls, and a poll has no goodbye.
        self.open.close();
        // A scaler that does not read must not hold up the exit.
        let _ = tokio::time::timeout(wire::HEARTBEAT, self.open.wait()).await;
        // The last chunk may have been taken and not yet written.
        tokio::task::yield_now().await;
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Snapshot,
    Changes,
    Goodbye,
    Ended,
}

/// What was last sent to this scaler about a route.
#[derive(Clone, Default, PartialEq)]
struct Sent {
    total: u64,
    wakes: u64,
    in_flight: u32,
    kept: bool,
    kept_by: Option<Arc<str>>,
    cold: bool,
    /// `None` while the route is not awake.
    pods: Option<u32>,
    stall: Option<Arc<Stall>>,
}

struct Session {
    registry: Arc<Registry>,
    table: Arc<ArcSwap<Table>>,
    closing: CancellationToken,
    signals: broadcast::Receiver<Arc<RouteCounts>>,
    ticks: Interval,
    phase: Phase,
    /// The stream was opened after the drain. Its snapshot is final, and the process may exit at any moment.
    opened_late: bool,
    /// A route has no entry here until there is something to say about it.
    sent: HashMap<Arc<str>, Sent>,
    /// Routes that can change without a signal, each with the time at which it was last in use.
    watched: HashMap<Arc<str>, Moment>,
    /// The routes that had a ready pod when the last full pass began, each with the number of them.
    awake: HashMap<Arc<str>, u32>,
    /// What is left of the present pass.
    backlog: Vec<Arc<RouteCounts>>,
    in_full_pass: bool,
    last_full_pass: Moment,
    last_chunk: Moment,
    out: Vec<u8>,
    _permit: OwnedSemaphorePermit,
    _open: TaskTrackerToken,
}

impl Session {
    fn new(feed: &Feed, permit: OwnedSemaphorePermit) -> Self {
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut session = Self {
            registry: feed.registry.clone(),
            table: feed.table.clone(),
            closing: feed.closing.clone(),
            // Subscribed before the first pass, so that no wake falls between the two.
            signals: feed.registry.subscribe(),
            ticks,
            phase: Phase::Snapshot,
            opened_late: feed.closing.is_cancelled(),
            sent: HashMap::new(),
            watched: HashMap::new(),
            awake: HashMap::new(),
            backlog: Vec::new(),
            in_full_pass: false,
            last_full_pass: Moment::LONG_AGO,
            last_chunk: Moment::now(),
            out: Vec::new(),
            _permit: permit,
            _open: feed.open.token(),
        };
        let instance = format!("{:032x}", feed.instance);
        session.write(&Line::Hello { version: wire::VERSION, instance, reports_awake: true });
        session.begin_full_pass();
        session
    }

    async fn next_chunk(&mut self) -> Option<Bytes> {
        while self.out.is_empty() {
            let busy = self.in_full_pass || !self.backlog.is_empty();
            let live = self.phase == Phase::Changes;
            tokio::select! {
                biased;
                () = self.closing.cancelled(), if live => {
                    self.phase = Phase::Goodbye;
                    self.begin_full_pass();
                }
                _ = self.ticks.tick(), if live && !busy => self.tick(),
                signal = self.signals.recv(), if live => self.signalled(signal),
                () = tokio::task::yield_now(), if busy => self.work(),
                else => return None,
            }
        }
        self.last_chunk = Moment::now();
        Some(std::mem::take(&mut self.out).into())
    }

    fn signalled(&mut self, signal: Result<Arc<RouteCounts>, RecvError>) {
        match signal {
            Ok(counts) => self.report_changes(&counts, Moment::now()),
            Err(_) => self.last_full_pass = Moment::LONG_AGO,
        }
        // Signals that never cease must not keep a pass from ending.
        if !self.signals.is_empty() && !self.backlog.is_empty() {
            self.work();
        }
    }

    fn tick(&mut self) {
        let now = Moment::now();
        if now + TICK >= self.last_chunk + wire::HEARTBEAT {
            self.write(&Line::Heartbeat);
        }
        // The registry signals the first request after `QUIET`; the margin covers a late tick.
        self.watched.retain(|_, used| now < *used + QUIET + FULL_PASS);
        if now >= self.last_full_pass + FULL_PASS {
            self.begin_full_pass();
        } else {
            self.backlog = self.watched.keys().filter_map(|key| self.registry.get(key)).collect();
        }
    }

    fn begin_full_pass(&mut self) {
        let routes = self.table.load().routes();
        self.awake.clear();
        for route in &routes {
            if let Some(target) = route.target.as_ref().filter(|target| target.is_ready()) {
                // The ports of one Service share a key, and may have different pods.
                let pods = self.awake.entry(route.counts.key().clone()).or_default();
                *pods = (*pods).max(target.endpoints().ready.try_into().unwrap_or(u32::MAX));
            }
        }
        self.backlog = self.registry.all();
        self.in_full_pass = true;
        self.last_full_pass = Moment::now();
    }

    fn work(&mut self) {
        let now = Moment::now();
        for _ in 0..BATCH_ROUTES {
            match self.backlog.pop() {
                Some(counts) => self.report_changes(&counts, now),
                None => return self.end_pass(),
            }
            if self.out.len() >= BATCH_BYTES {
                return;
            }
        }
    }

    fn end_pass(&mut self) {
        self.backlog = Vec::new();
        if !std::mem::take(&mut self.in_full_pass) {
            return;
        }
        let gone = self.sent.extract_if(|key, _| self.registry.get(key).is_none());
        for key in gone.map(|(key, _)| key).collect::<Vec<_>>() {
            self.write(&Line::Removed { key });
        }
        if self.phase == Phase::Snapshot {
            self.write(&Line::Synced);
            self.phase = Phase::Changes;
        }
        // A late `synced` and the goodbye share a chunk. With `synced` alone, the scaler would count this replica again.
        if self.phase == Phase::Goodbye || self.opened_late {
            self.write(&Line::Goodbye);
            self.phase = Phase::Ended;
        }
    }

    /// Writes a line for the route if the scaler's view of it is out of date.
    fn report_changes(&mut self, counts: &RouteCounts, now: Moment) {
        let (key, seen) = (counts.key(), counts.snapshot(now));
        let used = if seen.in_flight > 0 || seen.led || seen.waking { now } else { seen.last_began };
        if now < used + QUIET {
            self.watched.insert(key.clone(), used);
        }
        let current = Sent {
            total: seen.total,
            wakes: seen.wakes_begun,
            in_flight: seen.in_flight,
            kept: seen.led,
            kept_by: counts.kept_by(),
            cold: seen.waking,
            pods: self.awake.get(key).copied(),
            stall: seen.waking.then(|| counts.stall()).flatten(),
        };
        let sent = self.sent.get(key).cloned();
        if sent
            .as_ref()
            .map_or_else(|| current == Sent::default() && !wire::is_service_key(key), |sent| *sent == current)
        {
            return;
        }
        self.sent.insert(key.clone(), current.clone());

        let mut report = Report {
            key: key.clone(),
            in_flight: current.in_flight,
            total: current.total,
            kept: current.kept,
            kept_by: current.kept_by,
            cold: current.cold,
            awake: current.pods.is_some(),
            pods: current.pods.unwrap_or_default(),
            stall: current
                .stall
                .map(|stall| wire::Stall { reason: stall.reason.to_string().into(), message: stall.message.clone() }),
            ..Report::default()
        };
        if self.phase == Phase::Snapshot {
            report.history = history(counts, now);
            report.idle_ms = (seen.last_began != Moment::LONG_AGO).then(|| age_ms(seen.last_began, now));
        } else {
            let sent = sent.unwrap_or_default();
            // The counts of a route that was deleted and made again start over.
            report.added = current.total.checked_sub(sent.total).unwrap_or(current.total);
            report.wake = current.wakes != sent.wakes && current.wakes > 0;
        }
        self.write(&Line::Route(report));
    }

    fn write(&mut self, line: &Line) {
        // Strings and numbers going into memory: this cannot fail.
        let _ = serde_json::to_writer(&mut self.out, line);
        self.out.push(b'\n');
    }
}

fn history(counts: &RouteCounts, now: Moment) -> Vec<(u64, u64, u64)> {
    let buckets = counts.window_history(now);
    let groups = buckets.rchunks(buckets.len().div_ceil(MAX_HISTORY).max(1));
    let item = |group: &[(Moment, Moment, u32)]| {
        let requests = group.iter().map(|bucket| u64::from(bucket.2)).sum();
        Some((age_ms(group.first()?.0, now), age_ms(group.last()?.1, now), requests))
    };
    groups.filter_map(item).collect()
}

fn age_ms(moment: Moment, now: Moment) -> u64 {
    u64::try_from(now.since(moment).as_millis()).unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt as _;
    use http_body_util::BodyExt as _;
    use tokio::time::Instant;

    use super::*;
    use crate::wake::{InFlight, Wake, WakeCause, WindowSpec};

    fn request(counts: &Arc<RouteCounts>) -> InFlight {
        counts.begin(Moment::now(), true, || ([127, 0, 0, 1].into(), b""))
    }

    async fn chunk(reply: &mut Reply) -> Vec<Line> {
        let data = reply.frame().await.unwrap().unwrap().into_data().unwrap();
        serde_json::Deserializer::from_slice(&data).into_iter().map(Result::unwrap).collect()
    }

    async fn synced(feed: &Feed) -> (Reply, Vec<Line>) {
        let (mut reply, mut lines) = (feed.respond(), Vec::new());
        while !lines.contains(&Line::Synced) {
            lines.extend(chunk(&mut reply).await);
        }
        (reply, lines)
    }

    #[tokio::test(start_paused = true)]
    async fn idle_routes_cost_only_heartbeats_and_a_wake_waits_for_no_timer() {
        let registry = Arc::new(Registry::new(true));
        let routes: Vec<_> = (0..2000).map(|index| registry.counts(&format!("a/{index}"))).collect();
        let (mut reply, opening) = synced(&Feed::new(registry, Arc::default())).await;
        assert_eq!(opening.len(), 2);
        for _ in 0..20 {
            let since = Instant::now();
            assert_eq!(chunk(&mut reply).await, [Line::Heartbeat]);
            assert!((2 * TICK..=wire::HEARTBEAT).contains(&since.elapsed()));
        }

        let _held = request(&routes[7]);
        routes[7].join_wake(&Wake::new(Moment::now(), WakeCause::default()), Moment::now());
        let wake =
            Report { key: "a/7".into(), in_flight: 1, total: 1, added: 1, cold: true, wake: true, ..Report::default() };
        assert_eq!(chunk(&mut reply).now_or_never().unwrap(), [Line::Route(wake)]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_scaler_that_falls_behind_misses_no_request() {
        let registry = Arc::new(Registry::new(true));
        let (mut reply, _) = synced(&Feed::new(registry.clone(), Arc::default())).await;
        for index in 0..3000 {
            drop(request(&registry.counts(&format!("a/{index}"))));
        }
        let (mut added, started) = (0, Instant::now());
        while started.elapsed() < FULL_PASS / 2 {
            for line in chunk(&mut reply).await {
                added += if let Line::Route(report) = line { report.added } else { 0 };
            }
        }
        assert_eq!(added, 3000);
    }

    #[tokio::test(start_paused = true)]
    async fn a_long_history_is_shortened_without_loss() {
        let registry = Arc::new(Registry::new(true));
        let counts = registry.counts("a/b");
        counts.configure(WindowSpec::new(Duration::from_secs(1000), Duration::from_secs(1)).unwrap(), true);
        for _ in 0..900 {
            drop(request(&counts));
            tokio::time::advance(Duration::from_secs(1)).await;
        }
        let (_, lines) = synced(&Feed::new(registry, Arc::default())).await;
        let Line::Route(Report { history, idle_ms, .. }) = &lines[1] else { panic!("{lines:?}") };
        assert!(history.len() <= MAX_HISTORY);
        assert_eq!(history.iter().map(|item| item.2).sum::<u64>(), 900);
        assert_eq!((history[0].1, history[history.len() - 1].0, *idle_ms), (1000, 900_000, Some(1000)));
    }

    #[tokio::test(start_paused = true)]
    async fn a_stream_opened_during_or_after_the_close_is_never_synced_without_a_goodbye() {
        let feed = Feed::new(Arc::new(Registry::new(true)), Arc::default());
        let (early, _) = synced(&feed).await;
        let mut close = std::pin::pin!(feed.close());
        assert!(close.as_mut().now_or_never().is_none());
        assert_eq!(feed.respond().status(), 200);
        assert_eq!(synced(&feed).await.1[1..], [Line::Synced, Line::Goodbye]);
        drop(early);
        close.await;
        assert_eq!(synced(&feed).await.1[1..], [Line::Synced, Line::Goodbye]);
    }

    #[tokio::test]
    async fn the_number_of_streams_is_bounded() {
        let feed = Feed::new(Arc::new(Registry::new(true)), Arc::default());
        let mut open: Vec<_> = (0..MAX_STREAMS).map(|_| feed.respond()).collect();
        assert_eq!(feed.respond().status(), 503);
        open.pop();
        assert_eq!(feed.respond().status(), 200);
    }
}
