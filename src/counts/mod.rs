//! Traffic counts: what is in flight, how fast it comes, and what woke each route.

mod clients;
mod exposition;
mod key;
mod moment;
mod registry;
mod route;
mod series;
mod wakes;
mod window;

pub use clients::FrequentClient;
pub use key::{SERVICE_MARK, service_key};
pub use moment::Moment;
pub use registry::Registry;
pub use route::{Held, InFlight, QUIET, RouteCounts, Snapshot};
pub use series::{DURATION_BOUNDS, HistogramSnapshot, RequestSeries, WakeOutcome};
pub use wakes::{Nap, Wake, WakeCause};
pub use window::{Window, WindowSpec};

/// Request text that is kept in memory: at most 120 bytes of it, as valid UTF-8.
fn excerpt(text: &[u8]) -> std::borrow::Cow<'_, str> {
    String::from_utf8_lossy(&text[..text.len().min(120)])
}
