use tokio::time::advance;

use super::*;

const KEY: &str = "default/shop";
const STALE_AFTER: Duration = Duration::from_secs(10);
const MEMORY: Duration = Duration::from_secs(40);
const SECOND: Duration = Duration::from_secs(1);

fn tracker() -> Tracker {
    Tracker::new(STALE_AFTER, MEMORY)
}

fn report() -> Report {
    Report { key: KEY.into(), ..Report::default() }
}

fn in_flight(in_flight: u32) -> Report {
    Report { in_flight, ..report() }
}

fn added(added: u64, total: u64) -> Report {
    Report { total, added, ..report() }
}

/// A process that has taken `rate` requests in each of the last `seconds`.
fn steady(rate: u64, seconds: u64, total: u64) -> Report {
    Report { total, history: (0..seconds).map(|ago| (ago * 1000 + 999, ago * 1000, rate)).collect(), ..report() }
}

impl Tracker {
    fn streaming(&mut self, reports: &[Report]) -> ReplicaId {
        let id = self.join(Presence::Ready, false);
        self.snapshot(id, "first", reports);
        id
    }

    fn snapshot(&mut self, id: ReplicaId, instance: &str, reports: &[Report]) {
        self.begin(id, Some(instance.into()), true);
        for report in reports {
            self.record(id, Update::Snapshot(report), WindowSpec::default).unwrap();
        }
        self.complete(id);
    }

    fn change(&mut self, id: ReplicaId, report: &Report) -> Option<Signal> {
        self.confirm(id);
        self.record(id, Update::Change(report), WindowSpec::default).unwrap()
    }

    fn poll(&mut self, id: ReplicaId, total: Option<u64>, rate: f64) -> Option<Signal> {
        let polled = Polled { key: KEY, concurrency: 0, total, rate };
        self.begin(id, None, false);
        let signal = self.record(id, Update::Poll(polled), WindowSpec::default);
        self.complete(id);
        signal.unwrap()
    }

    /// Lets time pass while `alive` send heartbeats.
    async fn pass(&mut self, time: Duration, alive: &[ReplicaId]) {
        advance(time).await;
        for id in alive {
            self.confirm(*id);
        }
    }

    #[track_caller]
    fn fresh(&mut self) -> Counts {
        match self.read(KEY) {
            Read::Fresh(counts) => counts,
            other => panic!("not fresh: {other:?}"),
        }
    }

    #[track_caller]
    fn stale(&mut self) -> Counts {
        match self.read(KEY) {
            Read::Stale(counts, _) => counts,
            other => panic!("not stale: {other:?}"),
        }
    }

    #[track_caller]
    fn assert_rate(&mut self, expected: f64) {
        let rate = self.fresh().rate;
        let near = (rate - expected).abs() <= 0.05 * expected;
        assert!(near, "the rate is {rate}, not {expected}");
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_known_until_a_replica_has_given_all_its_counts() {
    let mut tracker = tracker();
    assert_eq!(tracker.read(KEY), Read::Unknown);
    let id = tracker.join(Presence::Ready, false);
    tracker.begin(id, Some("first".into()), true);
    assert_eq!(tracker.read(KEY), Read::Unknown);
    tracker.complete(id);
    assert_eq!(tracker.read(KEY), Read::Fresh(Counts::default()));
}

#[tokio::test(start_paused = true)]
async fn concurrency_is_the_exact_sum() {
    let mut tracker = tracker();
    let other = Report { key: "default/other".into(), ..in_flight(10) };
    let first = tracker.streaming(&[in_flight(3), other]);
    let second = tracker.streaming(&[in_flight(4)]);
    let fleet = |tracker: &mut Tracker| match tracker.read(FLEET) {
        Read::Fresh(counts) => counts.concurrency,
        other => panic!("{other:?}"),
    };
    assert_eq!((tracker.fresh().concurrency, fleet(&mut tracker)), (7, 17));
    tracker.change(first, &in_flight(1));
    assert_eq!((tracker.fresh().concurrency, fleet(&mut tracker)), (5, 15));
    tracker.remove(first, "default/other");
    tracker.leave(second);
    assert_eq!((tracker.fresh().concurrency, fleet(&mut tracker)), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn the_last_counts_of_the_only_replica_stand_until_it_is_left_out() {
    let mut tracker = tracker();
    let id = tracker.streaming(&[in_flight(3)]);
    assert!(tracker.fail(id));
    advance(9 * SECOND).await;
    assert_eq!(tracker.fresh().concurrency, 3);
    advance(SECOND).await;
    assert_eq!(tracker.stale().concurrency, 3);
    advance(STALE_LIMIT).await;
    assert_eq!(tracker.read(KEY), Read::Unknown);
}

#[tokio::test(start_paused = true)]
async fn a_stale_replica_is_counted_for_three_minutes_or_until_it_leaves() {
    for leaves in [false, true] {
        let mut tracker = tracker();
        let good = tracker.streaming(&[in_flight(2)]);
        let hung = tracker.streaming(&[in_flight(5)]);
        tracker.pass(STALE_AFTER, &[good]).await;
        assert!(matches!(tracker.read(KEY), Read::Stale(counts, 1) if counts.concurrency == 7));
        tracker.pass(179 * SECOND, &[good]).await;
        assert!(matches!(tracker.read(KEY), Read::Stale(..)));
        if leaves {
            tracker.leave(hung);
        } else {
            tracker.pass(SECOND, &[good]).await;
        }
        assert_eq!(tracker.fresh().concurrency, 2);
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_replica_that_may_have_requests_turns_stale() {
    let mut tracker = tracker();
    tracker.streaming(&[]);
    let starting = tracker.join(Presence::Unready, true);
    assert!(!tracker.fail(starting));
    tracker.fresh();

    tracker.set_presence(starting, Presence::Ready);
    tracker.set_presence(starting, Presence::Unready);
    tracker.join(Presence::Draining, false);
    assert!(matches!(tracker.read(KEY), Read::Stale(_, 2)));
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_has_said_goodbye_is_not_missed() {
    let mut tracker = tracker();
    let (stays, goes) = (tracker.streaming(&[]), tracker.streaming(&[]));
    tracker.goodbye(goes);
    tracker.set_presence(goes, Presence::Draining);
    tracker.pass(2 * STALE_AFTER, &[stays]).await;
    assert_eq!(tracker.fresh(), Counts::default());
}

#[tokio::test(start_paused = true)]
async fn a_quick_request_is_remembered_and_a_long_one_from_its_end() {
    let mut tracker = tracker();
    let id = tracker.streaming(&[]);
    assert_eq!(tracker.change(id, &added(1, 1)), Some(Signal::Served));
    tracker.pass(39 * SECOND, &[id]).await;
    assert!(tracker.fresh().active);
    tracker.pass(SECOND, &[id]).await;
    assert!(!tracker.fresh().active);

    tracker.change(id, &in_flight(1));
    tracker.pass(10 * MEMORY, &[id]).await;
    tracker.change(id, &in_flight(0));
    tracker.pass(39 * SECOND, &[id]).await;
    assert_eq!(tracker.demand(KEY), Demand::Recent);
}

#[tokio::test(start_paused = true)]
async fn only_the_first_replica_to_begin_a_wake_is_news() {
    let mut tracker = tracker();
    let (first, second) = (tracker.streaming(&[]), tracker.streaming(&[]));
    let wake = Report { cold: true, wake: true, ..in_flight(1) };
    assert_eq!(tracker.change(first, &wake), Some(Signal::Wake));
    assert_eq!(tracker.change(second, &wake), Some(Signal::Cold));
    assert_eq!(tracker.demand(KEY), Demand::Held);
    tracker.change(first, &in_flight(0));
    assert_eq!(tracker.change(second, &in_flight(1)), Some(Signal::Served));
    assert_eq!(tracker.change(first, &wake), Some(Signal::Wake));
}

#[tokio::test(start_paused = true)]
async fn wake_with_adds_at_most_one() {
    let mut tracker = tracker();
    let kept = [Report { kept: true, ..report() }];
    tracker.streaming(&kept);
    tracker.streaming(&kept);
    let counts = tracker.fresh();
    assert_eq!((counts.concurrency, counts.active), (1, true));
}

#[tokio::test(start_paused = true)]
async fn a_restarted_scaler_has_the_rate_and_the_activity_at_once() {
    let mut tracker = tracker();
    tracker.streaming(&[steady(15, 60, 9_000_000)]);
    tracker.streaming(&[steady(5, 60, 3_000_000)]);
    tracker.assert_rate(20.0);
    assert!(tracker.fresh().active);
}

#[tokio::test(start_paused = true)]
async fn a_reconnection_counts_only_what_was_missed() {
    let mut tracker = tracker();
    let id = tracker.streaming(&[steady(20, 60, 5000)]);
    advance(5 * SECOND).await;
    tracker.snapshot(id, "first", &[steady(20, 60, 5100)]);
    tracker.assert_rate(20.0);
    tracker.goodbye(id);
    tracker.snapshot(id, "first", &[steady(20, 60, 5100)]);
    tracker.assert_rate(20.0);
}

#[tokio::test(start_paused = true)]
async fn replicas_that_restart_join_and_leave_do_not_move_the_rate() {
    let mut tracker = tracker();
    let old = tracker.streaming(&[steady(20, 60, 5000)]);
    advance(3 * SECOND).await;
    tracker.snapshot(old, "second", &[steady(20, 3, 60)]);
    tracker.assert_rate(20.0);

    let new = tracker.streaming(&[]);
    for second in 1..=10 {
        advance(SECOND).await;
        tracker.change(old, &added(10, 60 + 10 * second));
        tracker.change(new, &added(10, 10 * second));
        tracker.assert_rate(20.0);
    }
    tracker.leave(old);
    tracker.assert_rate(20.0);
}

#[tokio::test(start_paused = true)]
async fn a_restart_is_noticed_when_the_total_is_the_same() {
    let mut tracker = tracker();
    let id = tracker.streaming(&[steady(1, 1, 1)]);
    advance(10 * MEMORY).await;
    tracker.snapshot(id, "second", &[steady(1, 1, 1)]);
    assert!(tracker.fresh().active);
}

#[tokio::test(start_paused = true)]
async fn a_polled_total_of_unknown_age_is_neither_a_spike_nor_a_zero() {
    let mut tracker = tracker();
    let id = tracker.join(Presence::Ready, false);
    assert_eq!(tracker.poll(id, Some(1_000_000), 0.0), None);
    let counts = tracker.fresh();
    assert!(counts.rate <= 0.0 && counts.rate_unknown);
    for second in 1..=60 {
        advance(SECOND).await;
        tracker.poll(id, Some(1_000_000 + 20 * second), 0.0);
    }
    tracker.assert_rate(20.0);
    assert!(!tracker.fresh().rate_unknown);

    // Ten minutes' requests come in one poll, and then the process restarts.
    advance(600 * SECOND).await;
    tracker.poll(id, Some(1_000_000 + 20 * 660), 0.0);
    tracker.assert_rate(20.0);
    advance(2 * SECOND).await;
    tracker.poll(id, Some(40), 0.0);
    tracker.assert_rate(20.0);
}

#[tokio::test(start_paused = true)]
async fn the_first_request_on_a_new_polled_replica_is_a_wake() {
    for total in [1, 1_000_000] {
        let mut tracker = tracker();
        let id = tracker.join(Presence::Ready, true);
        assert_eq!(tracker.poll(id, Some(total), 0.0), Some(Signal::Wake));
        tracker.assert_rate(1.0);
        assert_eq!(tracker.poll(id, Some(total + 1), 0.0), Some(Signal::Served));
        assert_eq!(tracker.poll(id, Some(total + 1), 0.0), None);
    }
}

#[tokio::test(start_paused = true)]
async fn a_replica_without_a_total_gives_its_own_rate() {
    let mut tracker = tracker();
    let id = tracker.join(Presence::Ready, false);
    assert_eq!(tracker.poll(id, None, 0.0), None);
    assert_eq!(tracker.poll(id, None, 2.5), Some(Signal::Wake));
    tracker.streaming(&[steady(10, 60, 600)]);
    tracker.assert_rate(12.5);
    assert_eq!(tracker.poll(id, None, 2.0), None);
}

#[tokio::test(start_paused = true)]
async fn one_request_shows_in_a_long_window_after_a_long_silence() {
    let mut tracker = tracker();
    let id = tracker.streaming(&[steady(1, 1, 1)]);
    tracker.resize(KEY, WindowSpec::new(3600 * SECOND, 60 * SECOND).unwrap());
    tracker.pass(Duration::from_mins(40), &[id]).await;
    tracker.prune();
    assert!(tracker.fresh().rate > 0.0);
    tracker.pass(Duration::from_mins(22), &[id]).await;
    assert!(tracker.fresh().rate <= 0.0);
}

#[tokio::test(start_paused = true)]
async fn slow_polls_and_repeated_history_keep_a_long_window_small() {
    let mut tracker = tracker();
    let id = tracker.join(Presence::Ready, true);
    tracker.poll(id, Some(1), 0.0);
    tracker.resize(KEY, WindowSpec::new(3600 * SECOND, 60 * SECOND).unwrap());
    for poll in 1..=1000 {
        advance(2 * SECOND).await;
        tracker.poll(id, Some(40 * poll), 0.0);
    }
    tracker.streaming(&(1..=100).map(|round| steady(20, 1, 20 * round)).collect::<Vec<_>>());
    tracker.assert_rate(20.0);
    let buckets = tracker.routes.get_mut(KEY).unwrap().window.as_mut().unwrap().history(Moment::now());
    assert!(buckets.len() <= 60, "{}", buckets.len());
    assert_eq!(buckets.iter().map(|bucket| bucket.2).sum::<u32>(), 40_020);
}

#[tokio::test(start_paused = true)]
async fn untouched_entries_are_pruned_but_not_open_requests_or_services() {
    let mut tracker = tracker();
    let named = |key: &str, in_flight| Report { key: key.into(), in_flight, ..report() };
    let id = tracker.streaming(&[
        steady(1, 1, 1_000_000),
        named("default/socket", 1),
        named("default/service:web", 0),
        named("default/unused", 0),
    ]);
    tracker.pass(Duration::from_mins(59), &[id]).await;
    tracker.prune();
    assert_eq!(tracker.routes.len(), 3);
    tracker.pass(Duration::from_mins(1), &[id]).await;
    tracker.prune();
    let mut left: Vec<_> = tracker.routes.keys().map(AsRef::as_ref).collect();
    left.sort_unstable();
    assert_eq!(left, ["default/service:web", "default/socket"]);

    tracker.change(id, &added(1, 1_000_001));
    tracker.assert_rate(1.0);
    tracker.leave(id);
    advance(MEMORY + ASSUMED_COOLDOWN).await;
    tracker.prune();
    assert!(tracker.routes.is_empty() && tracker.replicas.is_empty());
}

#[tokio::test(start_paused = true)]
async fn absurd_numbers_and_keys_do_no_harm() {
    let mut tracker = tracker();
    let id = tracker.streaming(&[Report {
        total: u64::MAX,
        history: vec![(u64::MAX, u64::MAX, 1), (0, 5000, 1), (u64::MAX, 0, u64::MAX)],
        idle_ms: Some(u64::MAX),
        ..in_flight(u32::MAX)
    }]);
    for _ in 0..3 {
        tracker.change(id, &added(u64::MAX, 0));
    }
    assert!(tracker.fresh().rate.is_finite());
    for key in [FLEET, "", &"a/".repeat(300)] {
        let report = Report { key: key.into(), ..in_flight(1) };
        let outcome = tracker.record(id, Update::Change(&report), WindowSpec::default);
        assert!(matches!(outcome, Err(RecordError::Key(_))));
    }
}

#[tokio::test(start_paused = true)]
async fn requests_of_unknown_age_cast_doubt_for_as_long_as_they_could_count() {
    for total in [0, 500] {
        let mut tracker = tracker();
        let id = tracker.join(Presence::Ready, false);
        for second in 0..130 {
            tracker.poll(id, Some(total), 0.0);
            if second == 50 {
                tracker.resize(KEY, WindowSpec::new(120 * SECOND, SECOND).unwrap());
            }
            let counts = tracker.fresh();
            assert_eq!(counts.rate_unknown, total > 0 && second < 120, "{second}");
            assert_eq!(counts.activity_unknown, total > 0 && second < 40, "{second}");
            assert!(matches!(tracker.read(FLEET), Read::Fresh(all) if all.activity_unknown == counts.activity_unknown));
            advance(SECOND).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_starting_replica_gives_neither_a_zero_nor_a_doubt() {
    let mut tracker = tracker();
    let restarted = tracker.streaming(&[in_flight(3)]);
    tracker.pass(2 * MEMORY, &[restarted]).await;
    tracker.starting(restarted);
    assert_eq!(tracker.read(KEY), Read::Unknown);

    let other = tracker.streaming(&[]);
    tracker.pass(2 * STALE_AFTER, &[other]).await;
    let counts = tracker.fresh();
    assert_eq!((counts.concurrency, counts.active), (0, true));
    tracker.snapshot(restarted, "second", &[in_flight(1)]);
    assert_eq!(tracker.fresh().concurrency, 1);
}

#[tokio::test(start_paused = true)]
async fn a_fresh_replica_tells_whether_a_route_is_asleep() {
    let mut tracker = tracker();
    let awake = [Report { awake: true, ..report() }];
    let (good, _hung) = (tracker.streaming(&awake), tracker.streaming(&awake));
    tracker.pass(STALE_AFTER, &[good]).await;
    assert!(!tracker.stale().asleep);
    tracker.change(good, &report());
    assert!(tracker.stale().asleep);
    assert!(matches!(tracker.read(FLEET), Read::Stale(counts, 1) if !counts.asleep));
}

#[tokio::test(start_paused = true)]
async fn a_route_with_pods_is_not_forgotten_however_long_it_is_idle() {
    let mut tracker = tracker();
    let id = tracker.streaming(&[Report { awake: true, ..report() }]);
    tracker.pass(2 * ENTRY_TTL, &[id]).await;
    tracker.prune();
    advance(STALE_AFTER).await;
    tracker.prune();
    assert!(!tracker.stale().asleep);
    tracker.leave(id);
    assert_eq!(tracker.read(KEY), Read::Unknown);
}

#[tokio::test(start_paused = true)]
async fn a_sleeping_route_has_its_zero_while_the_only_replica_is_replaced() {
    const SERVICE: &str = "default/service:web";
    let mut tracker = tracker();
    let id = tracker.streaming(&[Report { key: SERVICE.into(), ..report() }]);
    tracker.leave(id);
    advance(STALE_LIMIT).await;
    tracker.prune();
    assert!(tracker.stale().asleep);
    assert!(matches!(tracker.read(SERVICE), Read::Stale(counts, _) if counts.asleep && counts.listed));
    advance(STALE_AFTER).await;
    assert_eq!(tracker.read(KEY), Read::Unknown);
}

#[tokio::test(start_paused = true)]
async fn a_polled_route_is_taken_to_be_asleep_once_the_default_cooldown_has_passed() {
    let mut tracker = tracker();
    let id = tracker.join(Presence::Ready, true);
    tracker.poll(id, Some(1), 0.0);
    tracker.pass(ASSUMED_COOLDOWN, &[id]).await;
    tracker.join(Presence::Ready, true);
    assert!(!tracker.stale().asleep);
    tracker.pass(MEMORY, &[id]).await;
    assert!(tracker.stale().asleep);
}

#[tokio::test(start_paused = true)]
async fn the_rate_does_not_fall_for_want_of_a_stale_replicas_requests() {
    let mut tracker = tracker();
    let good = tracker.streaming(&[Report { awake: true, ..report() }]);
    tracker.streaming(&[steady(20, 60, 5000)]);
    let before = tracker.fresh().rate;
    tracker.pass(120 * SECOND, &[good]).await;
    assert!(before > 19.0 && tracker.stale().rate >= before);
}
