//! The latest version of every object, and the events that keep it current. No I/O.

mod budget;
mod event;
mod index;
mod objects;
mod subscription;

pub use budget::{Budget, MEBIBYTES_PER_NAMESPACE};
pub use event::Event;
pub use index::Index;
pub use objects::{Changes, Epoch, Store};
pub use subscription::{Availability, Need, Scope, Subscription};
