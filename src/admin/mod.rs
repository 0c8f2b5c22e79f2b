//! Probes, counts, metrics and the status page.
