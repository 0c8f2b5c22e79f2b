//! RemoteServices: the local Service that stands for each, and its conditions.
//!
//! The operator never talks to a peer and reads no Secret. It goes by what the interceptors have found, because they
//! are the ones that must get through.

pub mod local_service;
pub mod status;
pub mod verdict;
