//! `Cache-Control`, and the other header syntax that caching reads.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, HeaderName, header};

/// The directives of a request or a reply that a shared cache acts on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(clippy::struct_excessive_bools, reason = "each is a directive of its own")]
pub(super) struct Directives {
    pub no_store: bool,
    pub no_cache: bool,
    pub private: bool,
    pub public: bool,
    pub must_revalidate: bool,
    pub proxy_revalidate: bool,
    pub only_if_cached: bool,
    pub max_age: Option<u32>,
    pub s_maxage: Option<u32>,
    pub min_fresh: Option<u32>,
    pub max_stale: Option<u32>,
    pub stale_while_revalidate: Option<u32>,
    pub stale_if_error: Option<u32>,
}

impl Directives {
    /// Doubt goes against reuse: a bad number is 0, and of two the smaller counts.
    pub fn parse(headers: &HeaderMap) -> Self {
        let mut found = Self::default();
        for directive in members(headers, &header::CACHE_CONTROL) {
            let mut halves = directive.splitn(2, |byte| *byte == b'=');
            let name = halves.next().unwrap_or_default().trim_ascii().to_ascii_lowercase();
            let value = halves.next();
            let lower = |slot: &mut Option<u32>| {
                let seconds = value.and_then(|value| seconds(unquote(value))).unwrap_or(0);
                *slot = Some(slot.map_or(seconds, |earlier| earlier.min(seconds)));
            };
            match name.as_slice() {
                b"no-store" => found.no_store = true,
                b"no-cache" => found.no_cache = true,
                b"private" => found.private = true,
                b"public" => found.public = true,
                b"must-revalidate" => found.must_revalidate = true,
                b"proxy-revalidate" => found.proxy_revalidate = true,
                b"only-if-cached" => found.only_if_cached = true,
                b"max-age" => lower(&mut found.max_age),
                b"s-maxage" => lower(&mut found.s_maxage),
                b"min-fresh" => lower(&mut found.min_fresh),
                b"max-stale" if value.is_none() => found.max_stale = Some(u32::MAX),
                b"max-stale" => lower(&mut found.max_stale),
                b"stale-while-revalidate" => lower(&mut found.stale_while_revalidate),
                b"stale-if-error" => lower(&mut found.stale_if_error),
                _ => {}
            }
        }
        if !headers.contains_key(header::CACHE_CONTROL) {
            found.no_cache = members(headers, &header::PRAGMA).any(|member| member.eq_ignore_ascii_case(b"no-cache"));
        }
        found
    }
}

/// The members of a comma-separated header, over all its lines. Commas inside quotes do not separate.
pub(super) fn members<'a>(headers: &'a HeaderMap, name: &HeaderName) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    let lines = headers.get_all(name).into_iter().flat_map(|line| {
        let line = line.as_bytes();
        // A quote that is never closed must not hide a `private` behind it.
        let balanced = line.split(|byte| *byte == b'"').count() % 2 == 1;
        let mut quoted = false;
        line.split(move |byte| {
            quoted ^= balanced && *byte == b'"';
            *byte == b',' && !quoted
        })
    });
    lines.map(<[u8]>::trim_ascii).filter(|member| !member.is_empty())
}

/// Digits only, saturating as RFC 9111 asks.
pub(super) fn seconds(text: &[u8]) -> Option<u32> {
    if text.is_empty() {
        return None;
    }
    text.iter()
        .try_fold(0_u32, |sum, byte| Some(sum.saturating_mul(10).saturating_add(char::from(*byte).to_digit(10)?)))
}

pub(super) fn duration(seconds: u32) -> Duration {
    Duration::from_secs(seconds.into())
}

pub(super) fn date(headers: &HeaderMap, name: &HeaderName) -> Option<SystemTime> {
    httpdate::parse_http_date(headers.get(name)?.to_str().ok()?).ok()
}

fn unquote(value: &[u8]) -> &[u8] {
    value.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\"")).unwrap_or(value)
}

#[cfg(test)]
mod tests {
    use http::HeaderValue;

    use super::*;

    fn parse(lines: &[&[u8]]) -> Directives {
        let lines = lines.iter().map(|line| (header::CACHE_CONTROL, HeaderValue::from_bytes(line).unwrap()));
        Directives::parse(&lines.collect())
    }

    #[test]
    fn private_is_found_however_it_is_written() {
        let cases: [&[&[u8]]; 6] = [
            &[b"PRIVATE"],
            &[b"max-age=60", b"private"],
            &[b"private=\"set-cookie, x\""],
            &[b"x=\"open, private"],
            &[b"x=\xff, private"],
            &[b" , private ,"],
        ];
        for lines in cases {
            assert!(parse(lines).private, "{lines:?}");
        }
    }

    #[test]
    fn doubtful_numbers_go_against_reuse() {
        for (line, expected) in [
            ("max-age=060", Some(60)),
            ("max-age=\"60\"", Some(60)),
            ("max-age=99999999999999999999999", Some(u32::MAX)),
            ("max-age=60, max-age=5", Some(5)),
            ("max-age=-1", Some(0)),
            ("max-age=1.5", Some(0)),
            ("max-age", Some(0)),
            ("x=\"a, max-age=60\"", None),
        ] {
            assert_eq!(parse(&[line.as_bytes()]).max_age, expected, "{line}");
        }
    }
}
