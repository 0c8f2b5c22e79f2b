//! Traffic counts: what is in flight on each route, and how fast it comes.

mod clients;
mod exposition;
mod key;
mod registry;
mod route;
mod series;
mod window;

pub use clients::FrequentClient;
pub use key::{SERVICE_MARK, service_key};
pub use registry::Registry;
pub use route::{Held, InFlight, QUIET, RouteCounts, Snapshot};
pub use series::{DURATION_BOUNDS, HistogramSnapshot, RequestSeries, WakeOutcome};
pub use window::{Window, WindowSpec};
