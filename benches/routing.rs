//! Look-up and rebuild.

fn main() {}
