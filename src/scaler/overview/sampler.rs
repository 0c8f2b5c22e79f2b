//! Brings the ledger up to date with what the interceptors have reported.

use std::sync::Arc;

use super::ledger::{Ledger, State};
use super::reason::Reason;
use crate::admin::wire;
use crate::model::Key;
use crate::scaler::coverage::Verdict;
use crate::scaler::state::{self, Scaler};
use crate::scaler::tracker::Sighting;

/// A longer gap means that the process was stopped, or that the clock was set. Nothing is known of that time.
const LONGEST_GAP_SECONDS: u16 = 30;

pub fn sample(scaler: &Scaler, ledger: &mut Ledger) {
    let now = jiff::Timestamp::now().as_second();
    let gap = u16::try_from(now - std::mem::replace(&mut ledger.sampled, now)).ok();
    let seconds = gap.filter(|gap| *gap <= LONGEST_GAP_SECONDS).unwrap_or(0);
    ledger.round += 1;

    let shared = &*scaler.state.lock();
    let census = shared.tracker.census();
    for key in shared.catalog.keys().chain(shared.tracker.services()) {
        if !ledger.apps.contains_key(key) {
            ledger.apps.insert(Arc::from(key), Box::default());
        }
        // Two kinds of route may share a key.
        let Some(app) = ledger.apps.get_mut(key).filter(|app| app.round != ledger.round) else { continue };
        let sighting = census.as_ref().map(|sight| sight(key));
        let state = match sighting {
            None => State::Unknown,
            Some(seen) if seen.is_awake => State::Awake,
            Some(seen) if seen.is_wanted || scaler.scaled_objects.awake_until(key).is_some() => State::Waking,
            Some(_) => State::Asleep,
        };
        app.round = ledger.round;
        app.advance(now, seconds, state);
        app.ready_pods = sighting.map_or(0, |seen| seen.ready_pods);
        app.kept_awake_by = sighting.filter(|seen| seen.is_awake).map(|seen| reason(scaler, shared, key, seen));
    }
    // Only interceptors list Services, so a Service is not forgotten while none of them answers.
    ledger.apps.retain(|key, app| {
        let is_unheard = app.round != ledger.round && census.is_none() && wire::is_service_key(key);
        if is_unheard {
            app.advance(now, seconds, State::Unknown);
            app.kept_awake_by = None;
        }
        is_unheard || app.round == ledger.round
    });
}

pub fn subject(key: &str) -> Key {
    let (namespace, name) = key.split_once('/').unwrap_or_default();
    Key::new(namespace, name)
}

/// What would keep the app awake even without traffic comes first.
fn reason(scaler: &Scaler, shared: &state::State, key: &str, seen: Sighting) -> Reason {
    let scaled_object = scaler.scaled_objects.first_naming(&subject(key));
    let coverage = shared.coverage.verdict(key, scaler.options.activity_memory);
    match scaled_object.as_deref() {
        _ if matches!(coverage, Verdict::Incomplete | Verdict::WhileAsleep) => Reason::NotCounted,
        // With none at all, the scaler may only lack the right to read them.
        None if !scaler.scaled_objects.is_empty() => Reason::NoScaledObject,
        Some(it) if it.pause.is_some() => Reason::Paused,
        Some(it) if it.keeps_pods => Reason::MinReplicas,
        Some(it) if it.failure.is_some() => Reason::ScaledObjectNotReady,
        _ if scaler.scaled_objects.awake_until(key).is_some() => Reason::Requested,
        _ if shared.kept_awake_by(key).is_some() => Reason::Policy,
        _ if seen.is_led => Reason::WakeWith,
        _ if seen.has_traffic => Reason::Traffic,
        Some(it) if it.has_other_activity => Reason::OtherTrigger,
        _ => Reason::Idle,
    }
}
