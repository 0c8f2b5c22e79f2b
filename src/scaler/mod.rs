//! KEDA's gRPC service, and the tracker of replicas' counts.

pub mod wire;
