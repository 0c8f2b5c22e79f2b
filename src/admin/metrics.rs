//! `/metrics`, in Prometheus' text format.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use tokio::time::{Instant, sleep};

use super::reply::{self, Reply};
use crate::telemetry::metrics::{Source, Text, write_process_wide};
use crate::wake::Registry;

const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";
/// A large scrape rests between chunks, or it would take the workers' core or their CPU quota all at once.
const REST: Duration = Duration::from_millis(1);
const CHUNKS_BETWEEN_RESTS: usize = 2;
/// After this long a scrape stops resting, so that it ends within Prometheus's timeout.
const RESTS_FOR: Duration = Duration::from_secs(2);

/// The metrics that every role has.
pub fn process_wide() -> Reply {
    reply::whole(CONTENT_TYPE, process_wide_text())
}

/// The metrics that every role has, and each route's.
pub fn with_routes(counts: &Registry) -> Reply {
    with(counts.exposition())
}

/// The metrics that every role has, and those of `more`.
pub fn with(more: impl Source + Send + 'static) -> Reply {
    let chunks = std::iter::once(process_wide_text()).chain(Text::chunks(more));
    reply::chunks(CONTENT_TYPE, with_rests(chunks.map(Bytes::from)))
}

fn process_wide_text() -> String {
    let mut text = Text::default();
    write_process_wide(&mut text);
    text.finish()
}

fn with_rests<T>(chunks: impl Iterator<Item = T>) -> impl Stream<Item = T> {
    let began = Instant::now();
    futures_util::stream::iter(chunks.zip(1..)).then(move |(chunk, number): (T, usize)| async move {
        if number % CHUNKS_BETWEEN_RESTS == 0 && began.elapsed() < RESTS_FOR {
            sleep(REST).await;
        }
        chunk
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_scrape_rests_in_proportion_to_its_size_up_to_a_bound() {
        for (chunks, millis) in [(1, 0), (200, 100), (20_000, 2000)] {
            let began = Instant::now();
            assert_eq!(with_rests(0..chunks).count().await, chunks);
            assert_eq!(began.elapsed(), Duration::from_millis(millis), "{chunks} chunks");
        }
    }
}
