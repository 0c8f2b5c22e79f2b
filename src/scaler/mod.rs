//! The external scaler that KEDA calls.
//!
//! A `link` to each interceptor feeds its counts to the `tracker`. When the tracker sees a request, the `announcer`
//! decides when KEDA is told. KEDA's calls (`service`) read the tracker and the `catalog` of scaling targets. All three
//! are behind one lock in `state`, which is never held across an await.
//!
//! In a cluster, the `raiser` also lifts a wanted workload from zero when KEDA is late, and the `reporter` writes the
//! causes of stalled wakes to the routes. The `overview` only looks on: it serves the status page and each app's metrics.

mod announcer;
mod catalog;
mod coverage;
mod deletion_cost;
mod demand;
mod fleet;
mod keepers;
mod link;
mod metrics;
mod overview;
mod proto;
mod raiser;
mod reporter;
mod requested;
mod server;
mod service;
mod stalls;
mod state;
mod tasks;
mod tls;
mod tracker;
mod trigger;
mod wanted;

pub use overview::Overview;
pub use server::Server;
pub use state::{Options, Scaler};
pub use tasks::{act, run};
pub use tls::{ServerTls, TlsFiles};
