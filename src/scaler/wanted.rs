//! The routes that have asked for a first pod, and that the raiser is looking after.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::Notify;

use super::demand::Signal;

/// Any more are left to KEDA.
const MOST_ROUTES: usize = 4096;

#[derive(Default)]
struct Route {
    /// It has asked again since the raiser last looked.
    has_asked: bool,
    restart: Arc<Notify>,
}

#[derive(Default)]
pub(super) struct Wanted {
    routes: HashMap<Arc<str>, Route>,
    new: Vec<Arc<str>>,
}

impl Wanted {
    pub(super) fn signal(&mut self, key: &str, signal: Signal) {
        if signal == Signal::Served {
            return;
        }
        if let Some(route) = self.routes.get_mut(key) {
            route.has_asked = true;
            if signal == Signal::Wake {
                route.restart.notify_one();
            }
        } else if self.routes.len() < MOST_ROUTES {
            let key: Arc<str> = key.into();
            self.routes.insert(Arc::clone(&key), Route::default());
            self.new.push(key);
        }
    }

    pub(super) fn has_new(&self) -> bool {
        !self.new.is_empty()
    }

    pub(super) fn take_new(&mut self) -> Vec<Arc<str>> {
        std::mem::take(&mut self.new)
    }

    /// Is notified when the route begins another wake.
    pub(super) fn restart_of(&self, key: &str) -> Arc<Notify> {
        self.routes.get(key).map(|route| Arc::clone(&route.restart)).unwrap_or_default()
    }

    /// Returns whether the route still wants a pod, and forgets it if not.
    pub(super) fn renew(&mut self, key: &str, is_held: bool) -> bool {
        let has_asked = self.routes.get_mut(key).is_some_and(|route| std::mem::take(&mut route.has_asked));
        if !has_asked && !is_held {
            self.routes.remove(key);
        }
        has_asked || is_held
    }
}
