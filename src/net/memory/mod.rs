//! The memory budget, and the limits that follow from it.

mod budget;
mod capacity;

pub use budget::{Memory, Reservation};
pub use capacity::Capacity;
