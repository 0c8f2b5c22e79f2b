//! The external scaler that KEDA calls.
//!
//! A `link` to each interceptor feeds its counts to the `tracker`. When the tracker sees a request, the `announcer`
//! decides when KEDA is told. KEDA's calls (`service`) read the tracker and the `catalog` of scaling targets. All three
//! are behind one lock in `state`, which is never held across an await.

mod announcer;
mod catalog;
mod demand;
mod fleet;
mod link;
mod metrics;
mod proto;
mod server;
mod service;
mod state;
mod tasks;
mod tls;
mod tracker;
mod trigger;

pub use server::Server;
pub use state::{Options, Scaler};
pub use tasks::run;
pub use tls::{ServerTls, TlsFiles};
