//! The interceptor's control thread: watches, table builds, the monitor of wakes, the checks of
//! imported Services and certificate reloads.
//!
//! These can be busy for a while, so they share a thread with neither traffic nor probes.

use tokio::sync::{mpsc, oneshot};

use super::{Selection, block_on};
use crate::health::Health;
use crate::source::{Outputs, Publisher};
use crate::{membership, monitor};

/// How many wakes may wait for the monitor to hear of them.
const WAKE_QUEUE: usize = 1024;

/// Starts the thread, which also runs `chores`. It runs until the process ends, so the future resolves only if it fails.
pub fn start(
    selection: Selection,
    outputs: Outputs,
    health: Health,
    chores: impl Future<Output = ()> + Send + 'static,
    monitor: monitor::Options,
    membership: membership::Options,
) -> std::io::Result<impl Future<Output = crate::net::BoxError>> {
    let (sender, ended) = oneshot::channel();
    std::thread::Builder::new().name("control".into()).spawn(move || {
        let _ = sender.send(block_on(async {
            let source = selection.connect().await?;
            let client = source.origin.client();
            tokio::spawn(monitor::keep_awake(std::sync::Arc::clone(&outputs.table), monitor.clone()));
            match client.clone().filter(|_| source.service_ports.is_some() && !membership.addresses.is_empty()) {
                Some(client) => drop(tokio::spawn(membership::run(client, source.scopes(), membership))),
                // The replica has no slice to leave.
                None => drop(membership),
            }
            let mut publisher = Publisher::start(source, outputs, health)?;
            if let Some(client) = client {
                let (wakes, waking) = mpsc::channel(WAKE_QUEUE);
                publisher.announce_wakes_to(wakes);
                tokio::spawn(monitor::run(client, monitor, waking));
            }
            tokio::join!(publisher.run(), chores);
            Ok(())
        }));
    })?;
    Ok(async { ended.await.ok().and_then(Result::err).unwrap_or_else(|| "the control thread has stopped".into()) })
}
