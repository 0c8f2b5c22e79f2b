//! Parsers for settings. Each error says what is accepted.

use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;

use crate::api::values::{is_name, network};
pub use crate::app::settings::{boolean, duration};
use crate::model::Key;
use crate::routing::HostPattern;

pub fn positive_duration(text: &str) -> Result<Duration, String> {
    duration(text)
        .ok()
        .filter(|duration| !duration.is_zero())
        .ok_or_else(|| "expected a duration above zero, such as 500ms, 20s or 1m30s".into())
}

pub fn port(text: &str) -> Result<u16, String> {
    text.trim().parse().map_err(|_| "expected a port from 0 to 65535".into())
}

pub fn count(text: &str) -> Result<usize, String> {
    text.trim().parse().map_err(|_| "expected a whole number, 0 or more".into())
}

pub fn positive_count(text: &str) -> Result<usize, String> {
    count(text).ok().filter(|&count| count > 0).ok_or_else(|| "expected a whole number above 0".into())
}

/// Bytes, with Kubernetes' suffixes.
pub fn size(text: &str) -> Result<usize, String> {
    let text = text.trim();
    let digits = text.trim_end_matches(char::is_alphabetic);
    let unit: Option<usize> = match &text[digits.len()..] {
        "" => Some(1),
        "k" => Some(1000),
        "M" => Some(1_000_000),
        "G" => Some(1_000_000_000),
        "Ki" => Some(1 << 10),
        "Mi" => Some(1 << 20),
        "Gi" => Some(1 << 30),
        _ => None,
    };
    unit.and_then(|unit| unit.checked_mul(digits.parse().ok()?))
        .ok_or_else(|| "expected a whole number of bytes, or of k, M, G, Ki, Mi or Gi, such as 64Mi".into())
}

pub fn positive_size(text: &str) -> Result<usize, String> {
    Some(size(text)?).filter(|&bytes| bytes > 0).ok_or_else(|| "expected a size above 0, such as 64Mi".into())
}

pub fn ip_address(text: &str) -> Result<IpAddr, String> {
    let bare = text.trim().trim_matches(['[', ']']);
    bare.parse().map_err(|_| "expected an IP address without a port, such as 127.0.0.1 or ::1".into())
}

/// The alias keeps clap from splitting a value itself, which would trip over a trailing comma.
pub type List<T> = Vec<T>;

/// A comma-separated list, where spaces and empty items mean nothing.
pub fn list<T>(text: &str, item: impl Fn(&str) -> Result<T, String>) -> Result<List<T>, String> {
    let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
    items.map(item).collect()
}

pub fn networks(text: &str) -> Result<List<IpNet>, String> {
    list(text, |item| {
        network(item).ok_or_else(|| "expected comma-separated address ranges, such as 10.0.0.0/8,fd00::/8".into())
    })
}

pub fn hosts(text: &str) -> Result<List<HostPattern>, String> {
    list(text, HostPattern::parse)
}

/// An object, as `namespace/name`.
pub fn key(text: &str) -> Result<Key, String> {
    let parts = text.split_once('/').and_then(|(left, name)| namespace(left).ok().zip(object_name(name).ok()));
    parts.map(|(namespace, name)| Key::new(&namespace, &name)).ok_or_else(|| "expected namespace/name".into())
}

pub fn namespaces(text: &str) -> Result<List<String>, String> {
    list(text, namespace)
}

/// One namespace's name.
pub fn namespace(text: &str) -> Result<String, String> {
    let name = text.trim();
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    if (1..=63).contains(&name.len()) && name.chars().all(allowed) && name.trim_matches('-') == name {
        Ok(name.to_owned())
    } else {
        Err("expected a namespace's name: up to 63 lower-case letters, digits and inner dashes".into())
    }
}

/// The name of an object in a namespace.
pub fn object_name(text: &str) -> Result<String, String> {
    let name = text.trim();
    if is_name(name) {
        Ok(name.to_owned())
    } else {
        Err("expected a name without a namespace: lower-case letters, digits, dashes and dots".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_kubernetes_suffixes() {
        for (text, bytes) in [("0", 0), ("67108864", 64 << 20), (" 64Mi\n", 64 << 20), ("2k", 2000), ("1Gi", 1 << 30)] {
            assert_eq!(size(text), Ok(bytes), "{text}");
        }
        for text in ["", "Mi", "64m", "64MB", "-1", "1.5Gi", "99999999999999Gi", "6é"] {
            assert!(size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn lists_forgive_spaces_and_stray_commas() {
        let expected = ["10.0.0.0/8", "::1/128"].map(|range| range.parse().unwrap());
        assert_eq!(networks(" 10.0.0.0/8, ::1,"), Ok(expected.into()));
        assert!(networks("10.0.0.0/33").is_err());
    }
}
