//! Paths in rules, and the ways a backend might read the path of a request.

use std::borrow::Cow;
use std::fmt;

use percent_encoding::percent_decode;

/// Bounds the depth of the trie.
const MOST_SEGMENTS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PathKind {
    /// The path and everything below it, by whole segments.
    Prefix,
    Exact {
        trailing_slash: bool,
    },
    /// Every path, after all other rules of the same host: an Ingress's default backend.
    LastResort,
}

/// The paths that a rule takes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PathPattern {
    /// Without slashes at either end.
    trimmed: Box<str>,
    kind: PathKind,
}

impl PathPattern {
    pub fn everything() -> Self {
        Self { trimmed: Box::default(), kind: PathKind::Prefix }
    }

    pub fn last_resort() -> Self {
        Self { trimmed: Box::default(), kind: PathKind::LastResort }
    }

    pub fn prefix(path: &str) -> Result<Self, String> {
        Self::new(path, PathKind::Prefix)
    }

    pub fn exact(path: &str) -> Result<Self, String> {
        Self::new(path, PathKind::Exact { trailing_slash: path.trim_start_matches('/').ends_with('/') })
    }

    fn new(path: &str, kind: PathKind) -> Result<Self, String> {
        let pattern = Self { trimmed: path.trim_matches('/').into(), kind };
        if pattern.segments().count() > MOST_SEGMENTS {
            return Err(format!("a path may have at most {MOST_SEGMENTS} segments"));
        }
        Ok(pattern)
    }

    pub fn kind(&self) -> PathKind {
        self.kind
    }

    pub(super) fn segments(&self) -> impl Iterator<Item = &[u8]> {
        (!self.trimmed.is_empty()).then(|| self.trimmed.split('/')).into_iter().flatten().map(str::as_bytes)
    }

    pub(super) fn depth(&self) -> usize {
        self.segments().count()
    }

    /// Matches as Express and IIS do, to which neither letter case nor a trailing slash matters.
    pub(super) fn matches_loosely(&self, path: &[u8]) -> bool {
        let path = path.strip_prefix(b"/").unwrap_or(path);
        path.split_at_checked(self.trimmed.len()).is_some_and(|(start, rest)| {
            let is_below = rest.starts_with(b"/") && (rest.len() == 1 || self.kind == PathKind::Prefix);
            start.eq_ignore_ascii_case(self.trimmed.as_bytes()) && (rest.is_empty() || is_below)
        })
    }

    /// `path` is decoded, as in [`super::Match::path`].
    pub fn matches(&self, path: &[u8]) -> bool {
        let path = path.strip_prefix(b"/").unwrap_or(path);
        let Some(rest) = path.strip_prefix(self.trimmed.as_bytes()) else {
            return false;
        };
        match self.kind {
            PathKind::Exact { trailing_slash: true } => rest == b"/",
            PathKind::Exact { trailing_slash: false } => rest.is_empty(),
            PathKind::Prefix | PathKind::LastResort => {
                self.trimmed.is_empty() || rest.first().is_none_or(|&next| next == b'/')
            }
        }
    }
}

impl fmt::Display for PathPattern {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            PathKind::Prefix => write!(out, "/{}", self.trimmed),
            PathKind::Exact { trailing_slash } => {
                write!(out, "/{}{} (exact)", self.trimmed, if trailing_slash { "/" } else { "" })
            }
            PathKind::LastResort => out.write_str("/ (default backend)"),
        }
    }
}

/// The percent-decoded path, and the other readings of it that backends are known to take.
pub(super) fn readings(path: &str) -> (Cow<'_, [u8]>, impl Iterator<Item = Vec<u8>>) {
    let raw = path.as_bytes();
    let is_plain = !raw.iter().any(|byte| matches!(byte, b'%' | b';' | b'\\'))
        && !raw.windows(2).any(|pair| pair == b"//" || pair == b"/.");
    let decoded = if is_plain { raw.into() } else { Cow::from(percent_decode(raw)) };
    let spellings = if is_plain { Vec::new() } else { spellings(path) };
    let readings = spellings.into_iter().flat_map(|path| {
        let ways = if is_disputed(&path) { 27 } else { 1 };
        (0..ways).map(move |way| read(&path, STAGES[way % 3], STAGES[way / 3 % 3], DOTS[way / 9]))
    });
    (decoded, readings)
}

/// Whether servers can disagree about the path's slashes or dot segments.
fn is_disputed(path: &str) -> bool {
    let decoded = Cow::from(percent_decode(path.as_bytes()));
    let slashes = |path: &[u8]| path.split(|&byte| byte == b'/').count();
    slashes(path.as_bytes()) != slashes(&decoded)
        || decoded.windows(2).any(|pair| pair == b"//")
        || decoded.split(|&byte| byte == b'/').any(|segment| segment == b"." || segment == b"..")
}

/// The path, and what servers make of it before they look at its segments. Servlet containers drop the parameters
/// that follow a semicolon, and IIS and Node's URL parser take a backslash for a slash. Some do so after decoding.
fn spellings(path: &str) -> Vec<String> {
    let without_parameters = |path: &str| {
        path.split('/').map(|segment| segment.split(';').next().unwrap_or_default()).collect::<Vec<_>>().join("/")
    };
    let mut spellings = vec![
        path.to_owned(),
        without_parameters(path),
        without_parameters(&path.replace("%3B", ";").replace("%3b", ";")),
        path.replace('\\', "/"),
        path.replace("%5C", "/").replace("%5c", "/").replace('\\', "/"),
    ];
    spellings.sort_unstable();
    spellings.dedup();
    spellings
}

/// When a step happens, relative to resolving dot segments.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Never,
    Before,
    After,
}
const STAGES: [Stage; 3] = [Stage::Never, Stage::Before, Stage::After];

#[derive(Clone, Copy, PartialEq)]
enum Dots {
    Kept,
    Literal,
    AlsoEncoded,
}
const DOTS: [Dots; 3] = [Dots::Kept, Dots::Literal, Dots::AlsoEncoded];

fn read(path: &str, decode_slashes: Stage, merge_slashes: Stage, dots: Dots) -> Vec<u8> {
    let apply = |mut path: String, stage| {
        if decode_slashes == stage {
            path = path.replace("%2F", "/");
        }
        if merge_slashes == stage {
            let mut previous = ' ';
            path.retain(|next| std::mem::replace(&mut previous, next) != '/' || next != '/');
        }
        path
    };
    let path = apply(path.replace("%2f", "%2F"), Stage::Before);
    let path = apply(resolve_dots(path, dots), Stage::After);
    // A slash that is still encoded stays inside its segment.
    percent_decode(path.replace("%2F", "%252F").as_bytes()).collect()
}

fn resolve_dots(path: String, dots: Dots) -> String {
    if dots == Dots::Kept {
        return path;
    }
    let mut kept = vec![""];
    let mut ends_in_dots = false;
    for segment in path.strip_prefix('/').unwrap_or(&path).split('/') {
        let read = if dots == Dots::AlsoEncoded {
            percent_decode(segment.as_bytes()).into()
        } else {
            Cow::from(segment.as_bytes())
        };
        ends_in_dots = matches!(&*read, b"." | b"..");
        if !ends_in_dots {
            kept.push(segment);
        } else if read.len() == 2 && kept.len() > 1 {
            kept.pop();
        }
    }
    if ends_in_dots {
        kept.push("");
    }
    kept.join("/")
}
