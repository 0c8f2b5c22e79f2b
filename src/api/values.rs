//! Values that are written the same way in objects and in settings.

use std::net::IpAddr;

use ipnet::IpNet;

/// Names go into keys, metric labels and host names, which rely on this.
pub fn is_name(text: &str) -> bool {
    (1..=253).contains(&text.len()) && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'))
}

/// A DNS label, as the names of namespaces and Services are.
pub fn is_label(text: &str) -> bool {
    is_name(text) && text.len() <= 63 && !text.contains('.') && !text.starts_with('-') && !text.ends_with('-')
}

/// An address range; a lone address is a range of one.
pub fn network(text: &str) -> Option<IpNet> {
    text.parse().ok().or_else(|| Some(text.parse::<IpAddr>().ok()?.into()))
}

pub fn is_cookie_name(text: &str) -> bool {
    (1..=128).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}
