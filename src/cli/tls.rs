//! The interceptor's TLS settings.

use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;

use super::values::{self, List};
use crate::net::tls::{self, CipherSuite, Curve, DefaultPair, Version};

#[derive(clap::Args)]
#[command(next_help_heading = "TLS")]
pub struct TlsArgs {
    /// Open the TLS listener, which an Ingress class does too
    #[arg(long, env = "KEDA_HTTP_PROXY_TLS_ENABLED")]
    proxy_tls_enabled: bool,
    /// The port for traffic over TLS
    #[arg(long, env = "KEDA_HTTP_PROXY_TLS_PORT", value_name = "PORT", default_value_t = 8443)]
    proxy_tls_port: u16,
    /// The default certificate chain, in PEM
    #[arg(long, env = "KEDA_HTTP_PROXY_TLS_CERT_PATH", value_name = "FILE", default_value = "/certs/tls.crt")]
    proxy_tls_cert_path: PathBuf,
    /// The default certificate's key, in PEM
    #[arg(long, env = "KEDA_HTTP_PROXY_TLS_KEY_PATH", value_name = "FILE", default_value = "/certs/tls.key")]
    proxy_tls_key_path: PathBuf,
    /// Folders of certificates to choose from by SNI, comma-separated [default: none]
    #[arg(long, env = "KEDA_HTTP_PROXY_TLS_CERT_STORE_PATHS", value_name = "DIRS")]
    #[arg(default_value = "", hide_default_value = true, value_parser = list::<PathBuf>)]
    proxy_tls_cert_store_paths: List<PathBuf>,
    /// Forward the TLS listener's requests over TLS [default: true, but false with an Ingress class]
    #[arg(long, env = "WAKEGATE_TLS_TO_BACKENDS")]
    tls_to_backends: Option<bool>,
    /// Folders of CAs to trust for backends, besides the system's, comma-separated [default: none]
    #[arg(long, env = "KEDA_HTTP_TLS_CA_DIRS", value_name = "DIRS")]
    #[arg(default_value = "", hide_default_value = true, value_parser = list::<PathBuf>)]
    tls_ca_dirs: List<PathBuf>,
    /// Accept any certificate from a backend
    #[arg(long, env = "KEDA_HTTP_TLS_SKIP_VERIFY")]
    tls_skip_verify: bool,
    /// 1.2 or 1.3 [default: 1.2]
    #[arg(long, env = "KEDA_HTTP_TLS_MIN_VERSION", value_name = "VERSION", value_parser = one::<Version>)]
    tls_min_version: Option<Version>,
    /// 1.2 or 1.3 [default: 1.3]
    #[arg(long, env = "KEDA_HTTP_TLS_MAX_VERSION", value_name = "VERSION", value_parser = one::<Version>)]
    tls_max_version: Option<Version>,
    /// TLS 1.2 cipher suites by their Go names, comma-separated [default: all]
    #[arg(long, env = "KEDA_HTTP_TLS_CIPHER_SUITES", value_name = "NAMES")]
    #[arg(default_value = "", hide_default_value = true, value_parser = list::<CipherSuite>)]
    tls_cipher_suites: List<CipherSuite>,
    /// Key-exchange curves in order of preference, comma-separated [default: all]
    #[arg(long, env = "KEDA_HTTP_TLS_CURVE_PREFERENCES", value_name = "NAMES")]
    #[arg(default_value = "", hide_default_value = true, value_parser = list::<Curve>)]
    tls_curve_preferences: List<Curve>,
}

impl TlsArgs {
    /// The TLS listener's port, if it is to be open.
    pub fn port(&self, serves_ingress: bool) -> Option<u16> {
        (self.proxy_tls_enabled || serves_ingress).then_some(self.proxy_tls_port)
    }

    pub fn to_backends(&self, serves_ingress: bool) -> bool {
        self.tls_to_backends.unwrap_or(!serves_ingress)
    }

    pub fn options(self, serves_ingress: bool) -> tls::Options {
        let listens = self.port(serves_ingress).is_some();
        tls::Options {
            min_version: self.tls_min_version,
            max_version: self.tls_max_version,
            cipher_suites: self.tls_cipher_suites,
            curves: self.tls_curve_preferences,
            skip_verify: self.tls_skip_verify,
            ca_dirs: self.tls_ca_dirs,
            default_pair: listens.then_some(DefaultPair {
                certificate: self.proxy_tls_cert_path,
                key: self.proxy_tls_key_path,
                required: !serves_ingress,
            }),
            store_dirs: if listens { self.proxy_tls_cert_store_paths } else { Vec::new() },
        }
    }
}

fn one<T: FromStr<Err: Display>>(text: &str) -> Result<T, String> {
    text.trim().parse().map_err(|error: T::Err| error.to_string())
}

fn list<T: FromStr<Err: Display>>(text: &str) -> Result<List<T>, String> {
    values::list(text, one)
}
