use std::{cell::Cell, task::Waker};

use super::*;

const KEY: &str = "default/shop";
const STEP: Duration = Duration::from_millis(10);

/// Streams as their clients see them, with the time of each message in milliseconds.
struct Rig {
    announcer: Announcer,
    start: Instant,
    demand: Cell<Demand>,
    streams: Vec<(Arc<Notifier>, Vec<u128>)>,
}

impl Rig {
    fn new() -> Self {
        Self {
            announcer: Announcer::default(),
            start: Instant::now(),
            demand: Cell::new(Demand::Idle),
            streams: Vec::new(),
        }
    }

    fn open(&mut self, key: &str) -> StreamId {
        let (id, notifier) = self.announcer.open(key, self.demand.get());
        self.streams.push((notifier, Vec::new()));
        id
    }

    fn signal(&mut self, key: &str, signal: Signal, demand: Demand) {
        self.demand.set(demand);
        self.announcer.signal(key, signal);
    }

    async fn pass(&mut self, millis: u64) {
        let end = Instant::now() + Duration::from_millis(millis);
        while Instant::now() < end {
            if (self.announcer.next_due()).is_some_and(|due| due <= Instant::now()) {
                self.announcer.send_due(|_| self.demand.get());
            }
            for (notifier, times) in &mut self.streams {
                if poll(notifier) == Poll::Ready(Some(())) {
                    times.push(self.start.elapsed().as_millis());
                }
            }
            tokio::time::advance(STEP).await;
        }
    }

    fn times(&self, stream: usize) -> &[u128] {
        &self.streams[stream].1
    }
}

fn poll(notifier: &Notifier) -> Poll<Option<()>> {
    notifier.poll(&mut Context::from_waker(Waker::noop()))
}

#[tokio::test(start_paused = true)]
async fn an_idle_stream_is_silent_and_has_no_timer() {
    let mut rig = Rig::new();
    rig.open(KEY);
    rig.signal("default/other", Signal::Wake, Demand::Held);
    rig.pass(1000).await;
    assert_eq!(rig.times(0), []);
    assert_eq!(rig.announcer.next_due(), None);
}

#[tokio::test(start_paused = true)]
async fn a_wake_is_told_at_once_and_repeated_with_back_off_while_held() {
    let mut rig = Rig::new();
    rig.open(KEY);
    rig.signal(KEY, Signal::Wake, Demand::Held);
    rig.pass(190_000).await;
    let seconds = [0, 1, 3, 7, 15, 31, 63, 123, 183];
    assert_eq!(rig.times(0), seconds.map(|second| second * 1000));
}

#[tokio::test(start_paused = true)]
async fn repeats_end_with_the_hold_and_the_next_wake_is_at_once() {
    let mut rig = Rig::new();
    rig.open(KEY);
    rig.signal(KEY, Signal::Wake, Demand::Held);
    rig.pass(1500).await;
    rig.demand.set(Demand::Recent);
    rig.pass(3500).await;
    assert_eq!(rig.announcer.next_due(), None);
    rig.signal(KEY, Signal::Wake, Demand::Held);
    rig.pass(1500).await;
    assert_eq!(rig.times(0), [0, 1000, 5000, 6000]);
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_placeholder_requests_is_one_wake() {
    let mut rig = Rig::new();
    rig.open(KEY);
    rig.signal(KEY, Signal::Wake, Demand::Recent);
    for _ in 0..200 {
        rig.pass(100).await;
        rig.signal(KEY, Signal::Cold, Demand::Recent);
    }
    assert_eq!(rig.times(0), [0, 1000, 3000, 7000, 15_000]);
}

#[tokio::test(start_paused = true)]
async fn a_served_route_speaks_once_in_ten_seconds() {
    let mut rig = Rig::new();
    rig.open(KEY);
    for _ in 0..100 {
        rig.signal(KEY, Signal::Served, Demand::InFlight);
        rig.pass(250).await;
    }
    rig.demand.set(Demand::Idle);
    rig.pass(30_000).await;
    assert_eq!(rig.times(0), [0, 10_000, 20_000]);
    assert_eq!(rig.announcer.next_due(), None);
}

#[tokio::test(start_paused = true)]
async fn busy_routes_share_five_messages_a_second_and_a_wake_does_not_wait() {
    let mut rig = Rig::new();
    rig.open(KEY);
    rig.demand.set(Demand::InFlight);
    for route in 0..60 {
        rig.open(&format!("default/busy-{route}"));
    }
    rig.pass(5050).await;
    // It is last in line when its app goes away.
    rig.signal(KEY, Signal::Served, Demand::InFlight);
    rig.signal(KEY, Signal::Wake, Demand::InFlight);
    rig.pass(55_000).await;

    assert_eq!(rig.times(0)[0], 5050);
    let mut served: Vec<_> = (1..=60).flat_map(|route| rig.times(route)).collect();
    served.sort();
    assert!(served.windows(6).all(|six| six[5] - six[0] >= 1000));
    for route in 1..=60 {
        let times = rig.times(route);
        assert!(times.len() >= 4, "route {route} starves: {times:?}");
        assert!(times.windows(2).all(|two| two[1] - two[0] >= 10_000));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_opens_during_a_hold_hears_of_it() {
    let mut rig = Rig::new();
    rig.demand.set(Demand::Held);
    rig.open(KEY);
    rig.open(KEY);
    rig.pass(1500).await;
    assert_eq!([rig.times(0), rig.times(1)], [[0, 1000], [0, 1000]]);
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_has_left_leaves_nothing_behind() {
    let mut rig = Rig::new();
    rig.demand.set(Demand::Held);
    let id = rig.open(KEY);
    rig.announcer.remove(id);
    assert_eq!(rig.announcer.next_due(), None);
    assert!(rig.announcer.streams.is_empty() && rig.announcer.by_key.is_empty());
}

#[tokio::test(start_paused = true)]
async fn closing_ends_open_streams_and_later_ones() {
    let mut rig = Rig::new();
    rig.open(KEY);
    rig.announcer.close();
    rig.open(KEY);
    for (notifier, _) in &rig.streams {
        assert_eq!(poll(notifier), Poll::Ready(None));
    }
}
