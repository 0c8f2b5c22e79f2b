//! The bodies of the fuzz targets in `fuzz/`. Each takes any bytes and checks a property of what
//! we parse or normalise ourselves. They also run below, as ordinary seeded tests.
#![expect(clippy::missing_panics_doc, reason = "a panic is how a fuzz target reports a finding")]

use std::sync::{Arc, LazyLock};
use std::time::Instant;

use http::HeaderMap;
use percent_encoding::percent_decode;

use crate::api;
use crate::routing::{HostPattern, PathPattern, Route, RouteId, RouteKind, Rule, Table, normalize_host};
use crate::source::Snapshot;
use crate::wake::Registry;

/// The input is a host in a request, a space, and a host in a rule.
pub fn host(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    let (given, rule) = text.split_once(' ').unwrap_or((&text, &text));
    let pattern = HostPattern::parse(rule);
    if let Ok(pattern) = &pattern {
        assert_eq!(HostPattern::parse(&pattern.to_string()).as_ref(), Ok(pattern));
    }

    let normal = normalize_host(given);
    assert_eq!(normalize_host(&given.to_ascii_uppercase()), normal);
    let Some(normal) = normal else { return };
    assert!(normal.bytes().all(|byte| byte.is_ascii_graphic() && !b"/@\\?#%".contains(&byte)));
    assert_eq!(normalize_host(&normal).as_ref(), Some(&normal));
    assert_eq!(normalize_host(&format!("{normal}:8080")).as_ref(), Some(&normal));

    if let Ok(pattern) = pattern {
        let expected = pattern.matches(&normal);
        let table = table_of([("only", Rule::new(vec![pattern], Vec::new(), Vec::new()))]);
        assert_eq!(table.find(&normal, "/", &HeaderMap::new()).map(|found| found.is_some()), Ok(expected));
    }
}

/// Whichever way a backend reads a path that we accept, it lies in the route that we chose.
pub fn path(data: &[u8]) {
    const LONGEST_FIRST: [&str; 4] = ["/a/b/a", "/a/b", "/a", "/b"];
    static TABLE: LazyLock<Table> = LazyLock::new(|| {
        let rule = |prefix| Rule::new(Vec::new(), PathPattern::prefix(prefix).into_iter().collect(), Vec::new());
        table_of(LONGEST_FIRST.map(|prefix| (prefix, rule(prefix))))
    });
    let raw = String::from_utf8_lossy(data);
    let path = format!("/{raw}");
    let Ok(found) = TABLE.find("any.test", &path, &HeaderMap::new()) else {
        assert!(path.contains(['%', '.', ';', '\\']) || path.contains("//"), "a plain path was refused");
        return;
    };
    let chosen = found.map(|found| &*found.route.id.name);

    let decode = |text: &str| percent_decode(text.as_bytes()).decode_utf8_lossy().into_owned();
    let decoded_then_split: Vec<String> = decode(&raw).split('/').map(str::to_owned).collect();
    let split_then_decoded: Vec<String> = raw.split('/').map(decode).collect();
    for segments in [decoded_then_split, split_then_decoded] {
        let merged: Vec<String> = segments.iter().filter(|segment| !segment.is_empty()).cloned().collect();
        for reading in [without_dots(&segments), without_dots(&merged), merged, segments] {
            let contains = |prefix: &&str| {
                prefix[1..].split('/').enumerate().all(|(at, name)| reading.get(at).is_some_and(|own| own == name))
            };
            assert_eq!(LONGEST_FIRST.into_iter().find(contains), chosen, "{path:?} read as {reading:?}");
        }
    }
}

fn without_dots(segments: &[String]) -> Vec<String> {
    let mut kept = Vec::new();
    for segment in segments {
        match segment.as_str() {
            "." => {}
            ".." => drop(kept.pop()),
            _ => kept.push(segment.clone()),
        }
    }
    kept
}

/// A duration can be added to the clock, written out and read back, and its terms add up.
pub fn duration(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    let Ok(value) = api::duration::parse(&text) else { return };
    assert!(Instant::now().checked_add(value).is_some());
    assert_eq!(api::duration::parse(&format!("{}ns", value.as_nanos())), Ok(value));
    let terms = text.trim_start_matches(['+', '-']);
    if terms != "0" {
        let twice = api::duration::parse(&terms.repeat(2));
        assert!(twice == Ok(value * 2) || twice == Err(api::duration::Error::TooLong), "{text:?}: {twice:?}");
    }
}

/// Any file compiles to a table or to mistakes, and to the same ones as Windows would save it.
pub fn manifest(data: &[u8]) {
    let as_given = read_manifests(data);
    if let Ok(text) = std::str::from_utf8(data)
        && !text.contains(['\r', '\0', '\u{feff}'])
    {
        let saved = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        assert_eq!(read_manifests(saved.as_bytes()), as_given, "{text}");
    }
}

/// The routes with their rules, and the number of mistakes.
fn read_manifests(data: &[u8]) -> (Vec<(RouteId, Vec<Rule>)>, usize) {
    let snapshot = Snapshot::of_bytes(data);
    for id in snapshot.ids() {
        snapshot.diagnose(id);
    }
    let routes = snapshot.table().routes();
    (routes.iter().map(|route| (route.id.clone(), route.rules.to_vec())).collect(), snapshot.mistakes.len())
}

fn table_of<const N: usize>(routes: [(&str, Rule); N]) -> Table {
    let (mut table, registry) = (Table::default(), Registry::new(false));
    for (name, rule) in routes {
        let id = RouteId { namespace: "default".into(), name: name.into(), kind: RouteKind::InterceptorRoute };
        table.insert(&Arc::new(Route::new(id, 0, vec![rule], None, registry.counts(name))));
    }
    table
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    const SEED: &str = include_str!("../fuzz/seeds/manifests.yaml");

    /// Feeds `target` strings of up to `most` of the pieces, which are separated by `|`.
    fn run(target: fn(&[u8]), pieces: &str, most: usize) {
        let pieces: Vec<&str> = pieces.split('|').collect();
        let mut random = Rng::with_seed(1);
        for _ in 0..5_000 {
            let input: String = (0..random.usize(..=most)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            target(input.as_bytes());
        }
    }

    #[test]
    fn hosts() {
        run(super::host, "a|B|a.b|.|.| | *.|*|:|:80|[|]|::1|[::FFFF:1.2.3.4]|@|é|\0", 6);
    }

    #[test]
    fn paths() {
        run(super::path, "a|b|a/|b/|/|/|.|..|../|%2e|%2E|%2f|%2F|%61|%25|%|2f|;|é", 8);
    }

    #[test]
    fn durations() {
        run(super::duration, "0|1|59|.|.5|9223372036854775807|2562047|ns|µs|ms|s|m|h|1h|-|+| |d", 5);
    }

    #[test]
    fn manifests() {
        let (routes, mistakes) = super::read_manifests(SEED.as_bytes());
        assert_eq!((routes.len(), mistakes), (3, 0), "the seed must be valid, or mutations get nowhere");

        let odd = r#"null|[]|{}|""|-1|0|1e99|4294967296|99999h|1ns|"*"|"\n"|"é\0"|&a [*a]|*a|!!binary x|"("|- |'|{"#;
        let odd: Vec<&str> = odd.split('|').collect();
        let documents: Vec<&str> = SEED.split("---\n").collect();
        let mut random = Rng::with_seed(1);
        for _ in 0..600 {
            // One value of one document is replaced, so that most of it still gets past the parser.
            let mut text = documents[random.usize(..documents.len())].to_owned();
            let values: Vec<usize> = text.match_indices(": ").map(|(at, _)| at + 2).collect();
            let start = values[random.usize(..values.len())];
            let length = text[start..].find([',', '}', '\n']).unwrap();
            text.replace_range(start..start + length, odd[random.usize(..odd.len())]);
            super::manifest(text.as_bytes());
        }
        for _ in 0..30 {
            let mut bytes = SEED.as_bytes()[..random.usize(1..SEED.len())].to_vec();
            let at = random.usize(..bytes.len());
            bytes[at] = random.u8(..);
            super::manifest(&bytes);
        }
    }
}
