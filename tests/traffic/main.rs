//! The data path, seen from outside: the real binary between real clients and pods.

#[path = "../support/mod.rs"]
mod support;

mod affinity;
mod bad_pods;
mod cold_start;
mod counts;
mod cut_bodies;
mod drain;
mod faults;
mod forwarding;
mod framing;
mod grpc;
mod idle;
mod large_bodies;
mod limits;
mod matching;
mod memory;
mod oddities;
mod outside_clients;
mod pressure;
mod protocols;
mod remote;
mod rig;
mod service_ports;
mod shop;
mod sockets;
mod stalls;
mod static_replies;
mod trust;
mod upgrades;
