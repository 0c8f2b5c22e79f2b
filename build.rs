//! Generates the gRPC service.

fn main() {}
