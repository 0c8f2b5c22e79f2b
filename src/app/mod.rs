//! The only wiring: roles, runtimes, readiness and shutdown.
