//! Other clusters: the peer port, at which they reach the Services that this cluster exports, and the checks of the
//! Services that it imports from them. The way to an imported Service is in `upstream`.

mod answer;
mod checker;
mod exports;
mod finding;
mod link;
mod metrics;

pub use checker::{Import, check_imports};
pub use exports::Exports;
pub use finding::Findings;
pub use link::Port;
