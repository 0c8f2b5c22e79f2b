//! How an app has spent the last 24 hours.

use serde::Serialize;

pub const SLOT_SECONDS: i64 = 1800;
const SLOTS: usize = 48;

/// The seconds of one half hour that were spent asleep, and those spent awake or waking. The rest were not observed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Slot(u16, u16);

#[derive(Clone)]
pub struct Day {
    oldest_first: [Slot; SLOTS],
    /// The number of the last slot, counted from the Unix epoch.
    newest: i64,
}

impl Default for Day {
    fn default() -> Self {
        Self { oldest_first: [Slot::default(); SLOTS], newest: 0 }
    }
}

impl Day {
    /// Adds a few seconds that have just ended. `now` is in Unix seconds.
    pub fn add(&mut self, now: i64, seconds: u16, is_asleep: bool) {
        let number = now / SLOT_SECONDS;
        // A clock that was set back goes on in the newest slot.
        if let Ok(passed @ 1..) = usize::try_from(number - self.newest) {
            let passed = passed.min(SLOTS);
            self.oldest_first[..passed].fill(Slot::default());
            self.oldest_first.rotate_left(passed);
            self.newest = number;
        }
        let Slot(asleep, awake) = &mut self.oldest_first[SLOTS - 1];
        let sum = if is_asleep { asleep } else { awake };
        *sum = sum.saturating_add(seconds);
    }

    pub fn slots(&self) -> &[Slot] {
        &self.oldest_first
    }

    pub fn asleep_seconds(&self) -> u32 {
        self.oldest_first.iter().map(|slot| u32::from(slot.0)).sum()
    }

    pub fn awake_seconds(&self) -> u32 {
        self.oldest_first.iter().map(|slot| u32::from(slot.1)).sum()
    }

    /// Whether it has been awake for an hour or more, and has not been seen asleep.
    pub fn is_sleepless(&self) -> bool {
        self.asleep_seconds() == 0 && self.awake_seconds() >= 3600
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_is_kept_for_a_day_and_gaps_stay_empty() {
        let (mut day, start) = (Day::default(), 1_000_000 * SLOT_SECONDS);
        day.add(start, 5, true);
        for slot in [2, 3] {
            day.add(start + slot * SLOT_SECONDS, 1800, false);
        }
        assert_eq!(day.slots()[44..], [Slot(5, 0), Slot(0, 0), Slot(0, 1800), Slot(0, 1800)]);
        assert!(!day.is_sleepless());
        day.add(start + 48 * SLOT_SECONDS, 1, false);
        assert_eq!((day.asleep_seconds(), day.awake_seconds(), day.is_sleepless()), (0, 3601, true));
        day.add(start, 2, false);
        assert_eq!(day.slots()[47], Slot(0, 3));
        day.add(start + 1000 * SLOT_SECONDS, 1, false);
        assert_eq!((day.awake_seconds(), day.is_sleepless()), (1, false));
    }
}
