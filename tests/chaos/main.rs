//! Mixed traffic, every request with an id, while pods, routes, the API server and the interceptors
//! come and go. `make chaos` runs the ignored tests; `CHAOS_SEED` picks another order of events.

#[path = "../support/mod.rs"]
mod support;

mod app;
mod clients;
mod huge_body;
mod ledger;
mod slow_replies;
mod world;

use std::sync::Arc;
use std::time::Instant;

use ledger::Ledger;
use support::{Cluster, eventually, with_cluster};
use world::{Event, World};

#[test]
fn a_short_run_loses_nothing() {
    with_cluster(async |cluster| {
        run(cluster, 5_000, 1).await;
    });
}

#[test]
#[ignore = "takes minutes: run it with `make chaos`"]
fn a_million_requests_lose_nothing_and_memory_stays_flat() {
    with_cluster(async |cluster| {
        let memory = run(cluster, 1_000_000, 12).await;
        // The first quarter is for pools and buffers to reach their working size.
        let quarters: Vec<u64> = memory.chunks(memory.len() / 4).map(median).collect();
        eprintln!("memory of the interceptor that is never rolled, by quarter: {quarters:?} KiB");
        assert!(quarters[3] <= quarters[1] + quarters[1] / 10 + 512, "memory grows");
    });
}

/// Sends at least `requests`, through `rounds` of every event in a random order. Returns the memory
/// in use after each event.
async fn run(cluster: &Cluster, requests: usize, rounds: usize) -> Vec<u64> {
    let seed = std::env::var("CHAOS_SEED").map_or(1, |seed| seed.parse().expect("CHAOS_SEED is a number"));
    let mut random = fastrand::Rng::with_seed(seed);
    let ledger = Arc::new(Ledger::default());
    let mut world = World::start(cluster, ledger.clone()).await;
    let began = Instant::now();
    let clients = clients::start(world.entrance(), &ledger, &mut random);

    let between_events = requests.div_ceil(rounds * Event::ALL.len());
    let mut memory = Vec::new();
    for round in 1..=rounds {
        let mut events = Event::ALL;
        random.shuffle(&mut events);
        for event in events {
            let before = ledger.sent();
            world.suffer(event, &mut random).await;
            wait_until_sent(&ledger, (before + between_events).max(ledger.sent() + 100)).await;
            memory.push(world.memory_kib());
        }
        eprintln!("round {round} of {rounds}: {} requests, {} KiB", ledger.sent(), world.memory_kib());
    }
    clients.stop().await;
    world.wait_idle().await;

    let report = ledger.report();
    eprintln!("seed {seed}, {:.0?}\n{report}", began.elapsed());
    assert!(report.is_clean(), "requests were lost, duplicated or corrupted");
    assert!(report.was_eventful(), "the run proved too little");
    memory
}

/// However long it takes, so long as traffic keeps moving.
async fn wait_until_sent(ledger: &Ledger, count: usize) {
    while ledger.sent() < count {
        let next = count.min(ledger.sent() + 1000);
        eventually("traffic to keep moving", async || ledger.sent() >= next).await;
    }
}

fn median(values: &[u64]) -> u64 {
    let mut sorted = values.to_vec();
    sorted.sort_unstable();
    sorted[sorted.len() / 2]
}
