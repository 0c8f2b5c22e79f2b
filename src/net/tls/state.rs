//! The process's TLS settings and certificate files, kept up to date.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;

use super::files::Files;
use super::protocol::Protocol;
use super::{Error, Options};

pub(super) const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

/// The process's TLS state. Cheap to clone.
#[derive(Clone)]
pub struct Tls(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub(super) options: Options,
    pub(super) protocol: Protocol,
    pub(super) files: ArcSwap<Files>,
}

impl Tls {
    /// Checks the options and reads the files that they name.
    pub fn load(options: Options) -> Result<Self, Error> {
        let protocol = Protocol::new(&options)?;
        let files = ArcSwap::from_pointee(Files::load(&options)?);
        Ok(Self(Arc::new(Shared { options, protocol, files })))
    }

    /// Follows changes to the files for ever. It does blocking I/O, so keep it off the workers.
    pub async fn watch(self) {
        let options = &self.0.options;
        if options.default_pair.is_none() && options.store_dirs.is_empty() && options.ca_dirs.is_empty() {
            return std::future::pending().await;
        }
        loop {
            tokio::time::sleep(RELOAD_INTERVAL).await;
            self.reload();
        }
    }

    pub(super) fn reload(&self) {
        if let Some(files) = self.0.files.load().reload(&self.0.options) {
            self.0.files.store(Arc::new(files));
            tracing::info!("certificate files reloaded");
        }
    }
}

impl std::fmt::Debug for Tls {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Tls").field(&self.0.options).finish()
    }
}
