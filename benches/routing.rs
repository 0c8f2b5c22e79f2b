//! Look-up and rebuild, from 10 to 100,000 routes: `cargo bench`.

// The trie is not public, so its source is compiled in here, with the modules that a route points into.
#[expect(unused, reason = "only the table is measured")]
#[path = "../src"]
mod product {
    pub mod clock;
    pub mod net;
    pub mod routing;
    pub mod telemetry;
    pub mod upstream;
    pub mod wake;
}

use std::hint::black_box;
use std::sync::Arc;
use std::time::Duration;

use criterion::{BenchmarkId, Criterion, Throughput};
use http::HeaderMap;
use product::{clock, net, routing, telemetry, upstream, wake};
use routing::{HostPattern, PathPattern, Route, RouteId, RouteKind, Rule, Table};

fn host(index: usize) -> String {
    format!("app-{index:06}.example.test")
}

fn routes(count: usize) -> Vec<Arc<Route>> {
    let registry = wake::Registry::new(true);
    let route = |index| {
        let id = RouteId {
            namespace: "bench".into(),
            name: format!("app-{index}").into(),
            kind: RouteKind::InterceptorRoute,
        };
        let rule = Rule::new(
            vec![HostPattern::parse(&host(index)).unwrap()],
            vec![PathPattern::prefix("/api/v1").unwrap()],
            vec![],
        );
        Arc::new(Route::new(id, 0, vec![rule], None, registry.counts(&format!("bench/app-{index}"))))
    };
    (0..count).map(route).collect()
}

fn build(routes: &[Arc<Route>]) -> Table {
    Table::of(routes)
}

fn main() {
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(1))
        .sample_size(10)
        .configure_from_args();
    let mut group = criterion.benchmark_group("table");
    for count in [10, 1000, 10_000, 100_000] {
        let (routes, headers) = (routes(count), HeaderMap::new());
        let mut table = build(&routes);
        // The same number of hosts at every size, so that this measures the trie and not the processor's cache.
        let hosts: Vec<_> = (0..10).map(|tenth| host(tenth * count / 10)).collect();
        let mut next = hosts.iter().cycle();
        group.throughput(Throughput::Elements(1));
        group.bench_function(BenchmarkId::new("look-up", count), |bencher| {
            bencher.iter(|| {
                table.find(next.next().unwrap(), black_box("/api/v1/items/7"), &headers).unwrap().unwrap().static_route
            });
        });
        let mut published = table.clone();
        group.bench_function(BenchmarkId::new("one change", count), |bencher| {
            bencher.iter(|| {
                table.remove(&routes[0]);
                table.insert(&routes[0]);
                published = table.clone();
            });
        });
        group.throughput(Throughput::Elements(count as u64));
        group.bench_function(BenchmarkId::new("rebuild", count), |bencher| {
            bencher.iter_with_large_drop(|| build(&routes));
        });
    }
    group.finish();
    criterion.final_summary();
}
