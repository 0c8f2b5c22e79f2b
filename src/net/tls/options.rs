//! The TLS settings that the process was started with.

use std::path::PathBuf;

use super::{CipherSuite, Curve, Version};

/// Process-wide TLS settings. Versions, suites and curves apply in both directions.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub min_version: Option<Version>,
    pub max_version: Option<Version>,
    /// Limits TLS 1.2 only, as in Go. Empty allows all.
    pub cipher_suites: Vec<CipherSuite>,
    /// In order of preference. Empty allows all.
    pub curves: Vec<Curve>,
    /// Accept any certificate from a backend, unless its route names a CA.
    pub skip_verify: bool,
    /// Folders of CAs to trust for backends, besides the system's.
    pub ca_dirs: Vec<PathBuf>,
    /// `None` when the TLS listener is off.
    pub default_pair: Option<DefaultPair>,
    /// Folders of certificates to choose from by SNI.
    pub store_dirs: Vec<PathBuf>,
}

/// The certificate for clients that ask for no name, or for one that has no other.
#[derive(Clone, Debug)]
pub struct DefaultPair {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// Whether start-up fails when neither file exists.
    pub required: bool,
}
