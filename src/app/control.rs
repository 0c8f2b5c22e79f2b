//! The interceptor's control thread: watches, table builds and certificate reloads.
//!
//! These can be busy for a while, so they share a thread with neither traffic nor probes.

use tokio::sync::oneshot;

use super::{Selection, block_on};
use crate::health::Health;
use crate::net::tls::Tls;
use crate::source::{Outputs, Publisher};

/// Starts the thread. It runs until the process ends, so the future resolves only if it fails.
pub fn start(
    selection: Selection,
    outputs: Outputs,
    health: Health,
    tls: Tls,
) -> std::io::Result<impl Future<Output = crate::net::BoxError>> {
    let (sender, ended) = oneshot::channel();
    std::thread::Builder::new().name("control".into()).spawn(move || {
        let _ = sender.send(block_on(async {
            let publisher = Publisher::start(selection.connect().await?, outputs, health)?;
            tokio::join!(publisher.run(), tls.watch());
            Ok(())
        }));
    })?;
    Ok(async { ended.await.ok().and_then(Result::err).unwrap_or_else(|| "the control thread has stopped".into()) })
}
