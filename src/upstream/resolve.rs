//! Turns names into addresses. While DNS gives no answer the last one stands, so that its outage is not the route's.

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use dns_lookup::LookupErrorKind;
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use tokio::time::timeout;

use crate::clock::Moment;

/// How long an answer is used, so that a crowd makes one query.
const ANSWER_LASTS: Duration = Duration::from_secs(5);
const FAILURE_LASTS: Duration = Duration::from_millis(250);
const PATIENCE: Duration = Duration::from_secs(10);
const PATIENCE_WITH_OLD_ANSWER: Duration = Duration::from_millis(250);
const REMEMBERED_NAMES: usize = 1024;
const REMEMBERED_ADDRESSES: usize = 64;
const TRIED_ADDRESSES: usize = 4;

static NAMES: LazyLock<Cache<Arc<str>, Arc<Name>>> = LazyLock::new(|| Cache::new(REMEMBERED_NAMES));

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceAddress {
    /// `<service>.<namespace>`, an ExternalName, or a peer's name or IP address.
    pub host: Arc<str>,
    pub port: u16,
}

#[derive(Default)]
struct Name {
    /// The addresses, and until when they need no query.
    answer: Mutex<(Vec<IpAddr>, Moment)>,
    querying: Arc<tokio::sync::Mutex<()>>,
}

/// A few addresses to try in order; none if the name has never resolved.
pub(super) async fn resolve(service: &ServiceAddress) -> Vec<SocketAddr> {
    let name = Name::of(&service.host);
    let (has_answer, until) = {
        let answer = name.answer.lock();
        (!answer.0.is_empty(), answer.1)
    };
    if Moment::now() >= until {
        if let Ok(turn) = Arc::clone(&name.querying).try_lock_owned() {
            // A task of its own, so that a late answer still counts.
            let (name, host) = (Arc::clone(&name), Arc::clone(&service.host));
            tokio::spawn(async move {
                name.query(host).await;
                drop(turn);
            });
        }
        let _ = timeout(if has_answer { PATIENCE_WITH_OLD_ANSWER } else { PATIENCE }, name.querying.lock()).await;
    }
    let addresses = &name.answer.lock().0;
    // A headless Service resolves to its pods; starting anywhere spreads connections over them.
    let (before, after) = addresses.split_at(fastrand::usize(..addresses.len().max(1)));
    after.iter().chain(before).take(TRIED_ADDRESSES).map(|&address| SocketAddr::new(address, service.port)).collect()
}

impl Name {
    fn of(host: &Arc<str>) -> Arc<Self> {
        let Ok(name) = NAMES.get_or_insert_with(host, || Ok::<_, Infallible>(Arc::default()));
        name
    }

    async fn query(&self, host: Arc<str>) {
        let look_up = move || match dns_lookup::lookup_host(&host) {
            Ok(found) => Some(found.take(REMEMBERED_ADDRESSES).collect()),
            // The name is known not to exist, so its old addresses may be someone else's by now.
            Err(error) if matches!(error.kind(), LookupErrorKind::NoName | LookupErrorKind::NoData) => Some(Vec::new()),
            Err(_) => None,
        };
        let found = tokio::task::spawn_blocking(look_up).await;
        let (addresses, until) = &mut *self.answer.lock();
        if let Ok(Some(found)) = found {
            *addresses = found;
        }
        *until = Moment::now() + if addresses.is_empty() { FAILURE_LASTS } else { ANSWER_LASTS };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_in_use_is_remembered_among_any_number_of_others() {
        let busy = Arc::from("busy.test");
        let first = Name::of(&busy);
        for number in 0..4 * REMEMBERED_NAMES {
            Name::of(&format!("{number}.test").into());
            assert!(Arc::ptr_eq(&Name::of(&busy), &first), "forgotten after {number} others");
        }
        assert!(NAMES.len() <= REMEMBERED_NAMES);
    }
}
