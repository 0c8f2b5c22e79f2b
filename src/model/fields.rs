//! Values that several kinds share. Each error begins with the field at fault.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, StatusCode};

use super::key::Key;
use crate::api::common::{self, StaticResponse};
use crate::api::duration;
use crate::routing::{HeaderMatch, Rule};

/// Bounds the trie nodes of one object, whose hosts and paths multiply.
const HEAVIEST_RULES: usize = 50_000;

#[derive(Debug, Clone, PartialEq)]
pub enum Port {
    Number(u16),
    Name(Box<str>),
}

impl Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Name(name) => write!(f, "{name:?}"),
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct ServicePort {
    pub service: Key,
    pub port: Port,
}

impl ServicePort {
    pub(super) fn new(
        field: &str,
        owner: &Key,
        service: &str,
        number: Option<i32>,
        name: Option<&str>,
    ) -> Result<Self, String> {
        // The name becomes part of a host name, where a dot would reach into another namespace.
        let is_label = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
        if !(1..=63).contains(&service.len()) || !service.bytes().all(is_label) {
            return Err(format!("{field}: {service:?} is not the name of a Service in this namespace"));
        }
        let port = match (number, name) {
            (Some(number), None) => match u16::try_from(number) {
                Ok(number @ 1..) => Port::Number(number),
                _ => return Err(format!("{field}: expected a port from 1 to 65535, found {number}")),
            },
            (None, Some(name)) => Port::Name(name.into()),
            _ => return Err(format!("{field}: give the port either by number or by name")),
        };
        Ok(Self { service: owner.sibling(service), port })
    }
}

/// A static reply whose ConfigMap has not been looked up yet.
pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Body,
}

pub enum Body {
    Inline(Bytes),
    ConfigMap(Key, Option<Box<str>>),
}

/// A header map panics when it is full. This bound leaves room for wakegate's own headers, whatever the names hash to.
const MOST_HEADERS: usize = 4096;

impl Reply {
    pub(super) fn new(field: &str, owner: &Key, given: StaticResponse, default: StatusCode) -> Result<Self, String> {
        let mut headers = HeaderMap::new();
        let at = |cause| format!("{field}.headers: {cause}");
        if let Some(count) = given.headers.as_ref().map(BTreeMap::len).filter(|count| *count > MOST_HEADERS) {
            return Err(at(format!("expected at most {MOST_HEADERS}, found {count}")));
        }
        for (name, value) in given.headers.iter().flatten() {
            let header = HeaderMatch::parse(name, Some(value)).map_err(at)?;
            if let Some(value) = header.value {
                headers.append(header.name, value);
            }
        }
        let body = match (given.body, given.body_from_config_map) {
            (Some(_), Some(_)) => return Err(format!("{field}: set body or bodyFromConfigMap, not both")),
            (None, Some(from)) => {
                Body::ConfigMap(owner.sibling(&from.name), from.key.filter(|key| !key.is_empty()).map(Into::into))
            }
            (body, None) => Body::Inline(body.unwrap_or_default().into()),
        };
        let status = given.status_code.map_or(Ok(default), |code| status(&format!("{field}.statusCode"), code))?;
        Ok(Self { status, headers, body })
    }
}

/// A status that can end a response, which 1xx cannot.
pub(super) fn status(field: &str, code: i32) -> Result<StatusCode, String> {
    let valid = u16::try_from(code).ok().filter(|code| (200..600).contains(code));
    valid
        .and_then(|code| StatusCode::from_u16(code).ok())
        .ok_or_else(|| format!("{field}: expected a status from 200 to 599, found {code}"))
}

pub(super) fn duration(field: &str, text: &str) -> Result<Duration, String> {
    duration::parse(text).map_err(|error| format!("{field}: {error}, found {text:?}"))
}

pub(super) fn at_least(field: &str, least: u32, given: impl Into<i64>) -> Result<u32, String> {
    let given = given.into();
    u32::try_from(given)
        .ok()
        .filter(|given| *given >= least)
        .ok_or_else(|| format!("{field}: expected at least {least}, found {given}"))
}

/// Parses each entry of a list. An error names the entry.
pub(super) fn each<In, Out>(
    field: impl Display,
    list: impl IntoIterator<Item = In>,
    mut parse: impl FnMut(In) -> Result<Out, String>,
) -> Result<Vec<Out>, String> {
    let list = list.into_iter().enumerate();
    list.map(|(index, entry)| parse(entry).map_err(|cause| format!("{field}[{index}]: {cause}"))).collect()
}

pub(super) fn headers(field: impl Display, given: Option<&[common::HeaderMatch]>) -> Result<Vec<HeaderMatch>, String> {
    each(format_args!("{field}.headers"), given.unwrap_or_default(), |header| {
        HeaderMatch::parse(&header.name, header.value.as_deref())
    })
}

pub(super) fn check_weight<'a>(rules: impl IntoIterator<Item = &'a Rule>) -> Result<(), String> {
    let weight = rules.into_iter().map(Rule::weight).fold(0, usize::saturating_add);
    if weight > HEAVIEST_RULES {
        return Err(format!("spec: hosts times path segments come to {weight}, and may be at most {HEAVIEST_RULES}"));
    }
    Ok(())
}
