//! Reads objects from YAML or JSON files, and sends them to the store as a cluster would.

mod documents;
mod follow;
mod load;
mod outline;
mod schema;
mod walk;

pub use follow::follow;
pub use load::{Error, Loaded, Loader, Mistake};
