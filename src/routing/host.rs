//! Host names in requests and in rules, read the same way.

use std::borrow::Cow;
use std::fmt;
use std::net::Ipv6Addr;
use std::sync::Arc;

const LONGEST_HOST: usize = 255;

/// A `Host` value without its port, letter case and trailing dot. `None` if it is not a host.
pub fn normalize_host(authority: &str) -> Option<Cow<'_, str>> {
    let is_port = |rest: &str| {
        rest.is_empty() || rest.strip_prefix(':').is_some_and(|port| port.bytes().all(|byte| byte.is_ascii_digit()))
    };
    if let Some(bracketed) = authority.strip_prefix('[') {
        let (address, rest) = bracketed.split_once(']')?;
        let address: Ipv6Addr = address.parse().ok()?;
        return is_port(rest).then(|| format!("[{address}]").into());
    }
    let (mut end, mut has_capitals) = (0, false);
    for byte in authority.bytes() {
        match byte {
            b'a'..=b'z' | b'0'..=b'9' | b'.' | b'-' | b'_' | b'~' => {}
            b'A'..=b'Z' => has_capitals = true,
            _ => break,
        }
        end += 1;
    }
    let (name, rest) = authority.split_at_checked(end)?;
    let name = name.strip_suffix('.').unwrap_or(name);
    if !is_port(rest) || name.len() > LONGEST_HOST || name.ends_with('.') {
        return None;
    }
    Some(if has_capitals { name.to_ascii_lowercase().into() } else { name.into() })
}

/// The hosts that a rule takes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum HostPattern {
    Any,
    Exact(Arc<str>),
    /// `*.suffix`, for any number of labels. Holds the suffix without the dot.
    Suffix(Arc<str>),
    /// An Ingress's `*.suffix`, for exactly one label.
    OneLabel(Arc<str>),
}

impl HostPattern {
    pub fn parse(pattern: &str) -> Result<Self, String> {
        if let Ok(address) = pattern.parse::<Ipv6Addr>() {
            return Ok(Self::Exact(format!("[{address}]").into()));
        }
        let invalid = || format!("{pattern:?} is not a host name, an IP address, \"*.suffix\" or \"*\"");
        let Some(rest) = pattern.strip_prefix('*') else {
            let name = normalize_host(pattern).ok_or_else(invalid)?;
            return Ok(if name.is_empty() { Self::Any } else { Self::Exact(name.into()) });
        };
        let rest = normalize_host(rest).ok_or_else(invalid)?;
        match rest.strip_prefix('.') {
            Some(suffix) => Ok(Self::Suffix(suffix.into())),
            None if rest.is_empty() => Ok(Self::Any),
            None => Err(invalid()),
        }
    }

    /// The same pattern as an Ingress reads it.
    pub fn one_label(self) -> Self {
        match self {
            Self::Suffix(suffix) => Self::OneLabel(suffix),
            other => other,
        }
    }

    /// `host` is normalized.
    pub fn matches(&self, host: &str) -> bool {
        let labels = |suffix: &str| host.strip_suffix(suffix)?.strip_suffix('.').filter(|labels| !labels.is_empty());
        match self {
            Self::Any => true,
            Self::Exact(name) => **name == *host,
            Self::Suffix(suffix) => labels(suffix).is_some(),
            Self::OneLabel(suffix) => labels(suffix).is_some_and(|labels| !labels.contains('.')),
        }
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => out.write_str("*"),
            Self::Exact(name) => out.write_str(name),
            Self::Suffix(suffix) | Self::OneLabel(suffix) => write!(out, "*.{suffix}"),
        }
    }
}
