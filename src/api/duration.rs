//! Durations in Go's syntax, such as `500ms` or `1m30s`.

use std::time::Duration;

const UNITS: [(&str, u128); 8] = [
    ("ns", 1),
    ("us", 1_000),
    ("\u{b5}s", 1_000),
    ("\u{3bc}s", 1_000),
    ("ms", 1_000_000),
    ("s", 1_000_000_000),
    ("m", 60_000_000_000),
    ("h", 3_600_000_000_000),
];

/// Why a text is not a duration.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("expected a duration such as 500ms, 30s or 1h30m (units: ns, us, ms, s, m, h)")]
    Syntax,
    #[error("expected a duration that is not negative")]
    Negative,
    #[error("expected a duration of at most 292 years")]
    TooLong,
}

/// Parses what Go's `time.ParseDuration` does, except values below zero.
pub fn parse(text: &str) -> Result<Duration, Error> {
    let mut rest = text.strip_prefix(['+', '-']).unwrap_or(text);
    if rest == "0" {
        return Ok(Duration::ZERO);
    }
    if rest.is_empty() {
        return Err(Error::Syntax);
    }
    let mut nanos = 0_u128;
    while !rest.is_empty() {
        let (number, after) = split_while(rest, is_numeric);
        let (unit, after) = split_while(after, |c| !is_numeric(c));
        nanos = nanos.saturating_add(term(number, unit)?);
        rest = after;
    }
    if nanos > 0 && text.starts_with('-') {
        return Err(Error::Negative);
    }
    // Go's limit, which also keeps `Instant + Duration` from overflowing.
    let nanos = i64::try_from(nanos).map_err(|_| Error::TooLong)?;
    Ok(Duration::from_nanos(nanos.unsigned_abs()))
}

fn is_numeric(c: char) -> bool {
    c.is_ascii_digit() || c == '.'
}

fn split_while(text: &str, keep: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !keep(c)).unwrap_or(text.len()))
}

/// One number and its unit, in nanoseconds.
fn term(number: &str, unit: &str) -> Result<u128, Error> {
    let &(_, scale) = UNITS.iter().find(|(name, _)| *name == unit).ok_or(Error::Syntax)?;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if fraction.contains('.') || (whole.is_empty() && fraction.is_empty()) {
        return Err(Error::Syntax);
    }
    let digit = |byte: u8| u128::from(byte - b'0');
    let whole = whole.bytes().fold(0_u128, |sum, byte| sum.saturating_mul(10).saturating_add(digit(byte)));
    let fraction = fraction.bytes().rev().fold(0, |sum, byte| (sum + digit(byte) * scale) / 10);
    Ok(whole.saturating_mul(scale).saturating_add(fraction))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_go_reads() {
        for (text, nanos) in [
            ("0", 0),
            ("-0s", 0),
            ("+5s", 5_000_000_000),
            ("1m30s", 90_000_000_000),
            ("1.5h", 5_400_000_000_000),
            (".5ms", 500_000),
            ("5.s", 5_000_000_000),
            ("1\u{b5}s1\u{3bc}s1us1ns", 3_001),
            ("0.100000000000000000000h", 360_000_000_000),
            ("9223372036854775807ns", i64::MAX.unsigned_abs()),
        ] {
            assert_eq!(parse(text), Ok(Duration::from_nanos(nanos)), "{text}");
        }
    }

    #[test]
    fn names_what_is_wrong() {
        for text in ["", "5", "s", ".s", "soon", "1d", "1 s", " 1s", "1.2.3s", "1S", "-", "1s-1s"] {
            assert_eq!(parse(text), Err(Error::Syntax), "{text}");
        }
        assert_eq!(parse("-1s"), Err(Error::Negative));
        assert_eq!(parse("9223372036854775808ns"), Err(Error::TooLong));
        assert_eq!(parse(&format!("{}h", "9".repeat(60))), Err(Error::TooLong));
    }
}
