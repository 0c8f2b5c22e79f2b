//! The hold stage. [`crate::wake::Hold`] does the waiting; this adds what an HTTP request can get in its place.

mod asleep;
mod read_ahead;
mod successor;
mod waiter;
mod waiting_page;

pub(super) use self::asleep::{Asleep, Diversion};
pub(super) use self::waiter::Waiter;
