//! The memory budget, and the limits of the process.

mod budget;
mod capacity;
pub mod cost;
mod governor;

pub use budget::{Level, Memory, Reservation};
pub use capacity::Capacity;
pub use governor::govern;
