//! Backends, their pods and connections.
