//! The hours in which a policy keeps an app awake.

use std::fmt;

use jiff::Timestamp;
use jiff::civil::Weekday;
use jiff::tz::TimeZone;

/// A span of wall-clock time on some days of the week.
#[derive(Clone, Debug)]
pub struct Hours {
    /// The days on which it begins.
    pub days: Box<[Weekday]>,
    /// Both are minutes since midnight. If `to` is not after `from`, the span ends on the next day.
    pub from: u16,
    pub to: u16,
    pub zone: TimeZone,
}

impl Hours {
    /// This reads the zone's clock, so daylight saving needs no rule of its own.
    pub fn contains(&self, time: Timestamp) -> bool {
        let local = self.zone.to_datetime(time);
        let (day, minute) = (local.weekday(), i32::from(local.hour()) * 60 + i32::from(local.minute()));
        let (has_begun, has_ended) = (minute >= self.from.into(), minute >= self.to.into());
        if self.from < self.to {
            has_begun && !has_ended && self.days.contains(&day)
        } else {
            (has_begun && self.days.contains(&day)) || (!has_ended && self.days.contains(&day.previous()))
        }
    }
}

impl fmt::Display for Hours {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [from, to] = [self.from, self.to].map(|minutes| format!("{:02}:{:02}", minutes / 60, minutes % 60));
        write!(out, "{from} to {to} in {}", self.zone.iana_name().unwrap_or_default())
    }
}
