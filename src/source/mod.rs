//! Cluster watches or files, compiled into routes.
