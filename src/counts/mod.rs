//! Traffic counts.
