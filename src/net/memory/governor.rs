//! Checks the budget against the real figure, and makes room when it is short.

use std::sync::LazyLock;
use std::time::Duration;

use prometheus::IntGaugeVec;

use super::{Level, Memory, cost};

const INTERVAL_UNDER_PRESSURE: Duration = Duration::from_millis(25);
const INTERVAL: Duration = Duration::from_millis(100);
/// The limit is read again this often, since a pod can be resized while it runs.
const LIMIT_LASTS: Duration = Duration::from_secs(2);
/// The kernel can drop the program's own pages and read them again, so only about as many as are in use count.
const PROGRAM_BYTES: usize = 12 << 20;

static BUDGET: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    prometheus::register_int_gauge_vec!(
        "wakegate_memory_budget_bytes",
        "The memory limit, the room that it leaves for traffic, and what traffic is charged.",
        &["part"]
    )
    .expect("a valid, unique metric")
});

/// Runs for as long as the process. `read_limit` gives the container's memory limit.
pub async fn govern(memory: Memory, read_limit: impl Fn() -> Option<usize>) {
    loop {
        let limit = read_limit();
        if limit != memory.limit() {
            tracing::info!(memory_limit = limit, "the memory limit has changed");
        }
        let Some(limit) = limit else {
            memory.update(None, 0);
            BUDGET.reset();
            tokio::time::sleep(LIMIT_LASTS).await;
            continue;
        };
        let _ = tokio::time::timeout(LIMIT_LASTS, keep_within(memory, limit)).await;
    }
}

async fn keep_within(memory: Memory, limit: usize) {
    let gauges = ["limit", "room", "process", "sockets"].map(|part| BUDGET.with_label_values(&[part]));
    loop {
        memory.update(Some(limit), resident().unwrap_or(PROGRAM_BYTES));
        memory.close_idle_connections(memory.excess(Level::Idle).div_ceil(cost::CONNECTION + cost::HTTP2));
        memory.end_stalled_transfers(memory.excess(Level::Critical).div_ceil(cost::STALLED));
        let (heap, kernel) = memory.charged();
        for (gauge, bytes) in gauges.iter().zip([limit, memory.room(), heap, kernel]) {
            gauge.set(bytes.try_into().unwrap_or(i64::MAX));
        }
        tokio::time::sleep(if memory.is_above(Level::Ample) { INTERVAL_UNDER_PRESSURE } else { INTERVAL }).await;
    }
}

fn resident() -> Option<usize> {
    let pages = std::fs::read_to_string("/proc/self/statm").ok()?;
    let mut sizes =
        pages.split(' ').skip(1).map(|pages| Some(pages.parse::<usize>().ok()? * rustix::param::page_size()));
    let (resident, from_files) = (sizes.next()??, sizes.next()??);
    Some(resident.saturating_sub(from_files) + from_files.min(PROGRAM_BYTES))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_limit_that_changes_is_followed() {
        static LIMIT: AtomicUsize = AtomicUsize::new(0);
        let memory = Memory::new(None);
        tokio::spawn(govern(memory, || Some(LIMIT.load(Relaxed)).filter(|limit| *limit > 0)));
        for limit in [8 << 30, 4 << 30, 0, 16 << 30] {
            LIMIT.store(limit, Relaxed);
            tokio::time::sleep(2 * LIMIT_LASTS).await;
            assert_eq!(memory.limit().unwrap_or(0), limit);
            assert!(limit == 0 || (limit / 2..limit).contains(&memory.room()), "what is resident is taken off");
        }
    }
}
