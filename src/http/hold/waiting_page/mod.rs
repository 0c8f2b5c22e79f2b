//! The page that a browser sees while its app starts.
//!
//! A `Refresh` header repeats the navigation, which is held like the first
//! while the page stays on screen. So the app gets the request once, the moment that it is up.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode, header};

const PAGE: &str = include_str!("page.html");

/// Ends every page. Where the address has a fragment, browsers take `Refresh` for a jump within the page.
const RELOAD_FRAGMENT: &str = concat!(
    r##"<script>if(location.href.includes("#")){const t=setTimeout(()=>location.reload(),1500);"##,
    r#"addEventListener("beforeunload",()=>clearTimeout(t))}</script>"#,
);

/// For the built-in page. The digest is that of the script above.
const CONTENT_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; \
                              script-src 'sha256-bYnrloMC763YpDbvbtON6ABhSgJmSZmliH3Ln/wIu+s='";

/// The bar stops here: the estimate is no promise.
const MAX_PERCENT: u128 = 95;

/// Whether a person is waiting for a page, and the browser can safely ask for it again.
pub fn is_navigation(method: &Method, headers: &HeaderMap) -> bool {
    if method != Method::GET || headers.contains_key(header::UPGRADE) {
        return false;
    }
    if let Some(mode) = headers.get("sec-fetch-mode") {
        return mode == "navigate";
    }
    // Browsers send that header only to secure origins. Elsewhere, only navigations put HTML first.
    let wants_html = headers.get(header::ACCEPT).is_some_and(|accept| accept.as_bytes().starts_with(b"text/html"));
    wants_html && headers.get("x-requested-with").is_none_or(|with| with != "XMLHttpRequest")
}

/// How far a wake has come.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    pub waited: Duration,
    /// From the route's last wakes, if it has had any.
    pub expected: Option<Duration>,
}

impl Progress {
    fn remaining(self) -> Option<Duration> {
        self.expected?.checked_sub(self.waited)
    }

    fn message(self) -> String {
        match self.expected {
            None => "This should only take a moment.".to_owned(),
            Some(usual) if self.waited > usual.saturating_add(usual / 2).max(Duration::from_secs(5)) => {
                format!("This usually takes about {}, but is taking longer now.", in_words(usual))
            }
            Some(usual) => format!("This usually takes about {}.", in_words(usual)),
        }
    }

    fn percent(self) -> u128 {
        let share = self.expected.map_or(0, |expected| self.waited.as_millis() * 100 / expected.as_millis().max(1));
        share.min(MAX_PERCENT)
    }
}

/// The 503 reply, from the route's own `template` if it has one.
pub fn render(template: Option<&[u8]>, host: &str, progress: Progress) -> Response<Bytes> {
    let seconds = |span: Option<Duration>| span.map(|span| whole_seconds(span).to_string()).unwrap_or_default();
    let page = fill(&template.map_or(PAGE.into(), String::from_utf8_lossy), |name| match name {
        "host" => Some(escape(host)),
        "message" => Some(progress.message()),
        "waitedSeconds" => Some(progress.waited.as_secs().to_string()),
        "expectedSeconds" => Some(seconds(progress.expected)),
        "remainingSeconds" => Some(seconds(progress.remaining())),
        "percent" => Some(progress.percent().to_string()),
        _ => None,
    });

    let mut response = Response::new(Bytes::from(page + RELOAD_FRAGMENT));
    *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("text/html; charset=utf-8"));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(header::REFRESH, HeaderValue::from_static("1"));
    headers.insert(header::RETRY_AFTER, progress.remaining().map_or(1, whole_seconds).into());
    if template.is_none() {
        headers.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(CONTENT_POLICY));
    }
    response
}

/// Replaces each known `{{name}}` in one pass, so that a value is never read as a template.
fn fill(template: &str, value_of: impl Fn(&str) -> Option<String>) -> String {
    let mut pieces = template.split("{{");
    let mut page = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.split_once("}}").and_then(|(name, rest)| Some((value_of(name.trim())?, rest))) {
            Some((value, rest)) => page.extend([value.as_str(), rest]),
            None => page.extend(["{{", piece]),
        }
    }
    page
}

/// Leaves nothing that is markup, wherever a template puts it: in text, an attribute or a script's string.
fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for letter in text.chars() {
        if letter.is_ascii_alphanumeric() || matches!(letter, '.' | '-' | '_') {
            escaped.push(letter);
        } else {
            escaped.extend(["&#", &u32::from(letter).to_string(), ";"]);
        }
    }
    escaped
}

fn whole_seconds(span: Duration) -> u64 {
    span.saturating_add(Duration::from_millis(500)).as_secs().max(1)
}

fn in_words(span: Duration) -> String {
    match whole_seconds(span) {
        1 => "a second".to_owned(),
        seconds @ ..90 => format!("{seconds} seconds"),
        seconds => format!("{} minutes", seconds.saturating_add(30) / 60),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn page(template: &str, host: &str, waited: u64, expected: Option<u64>) -> String {
        let progress = Progress { waited: Duration::from_secs(waited), expected: expected.map(Duration::from_secs) };
        String::from_utf8(render(Some(template.as_bytes()), host, progress).into_body().into())
            .unwrap()
            .replace(RELOAD_FRAGMENT, "")
    }

    #[test]
    fn the_host_stays_text() {
        assert_eq!(page("{{host}}", "<b>'{{percent}}", 0, None), "&#60;b&#62;&#39;&#123;&#123;percent&#125;&#125;");
    }

    #[test]
    fn other_braces_in_a_template_are_left_alone() {
        assert_eq!(page("{{ host }} {{other}} a{{b }}} {{", "a.test", 0, None), "a.test {{other}} a{{b }}} {{");
    }

    #[test]
    fn the_wait_is_told_from_past_wakes() {
        let template = "{{message}}|{{remainingSeconds}}|{{percent}}";
        assert_eq!(page(template, "", 2, None), "This should only take a moment.||0");
        assert_eq!(page(template, "", 2, Some(8)), "This usually takes about 8 seconds.|6|25");
        assert_eq!(page(template, "", 0, Some(170)), "This usually takes about 3 minutes.|170|0");
        assert_eq!(
            page(template, "", 13, Some(8)),
            "This usually takes about 8 seconds, but is taking longer now.||95"
        );
    }

    #[test]
    fn only_page_loads_are_navigations() {
        let html = ("accept", "text/html,application/xhtml+xml,*/*;q=0.8");
        for (method, headers, expected) in [
            (Method::GET, vec![html], true),
            (Method::GET, vec![("sec-fetch-mode", "navigate")], true),
            (Method::GET, vec![html, ("sec-fetch-mode", "cors")], false),
            (Method::GET, vec![html, ("x-requested-with", "XMLHttpRequest")], false),
            (Method::GET, vec![html, ("upgrade", "websocket")], false),
            (Method::GET, vec![("accept", "*/*")], false),
            (Method::POST, vec![html, ("sec-fetch-mode", "navigate")], false),
        ] {
            let map = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
            assert_eq!(is_navigation(&method, &map), expected, "{method} {headers:?}");
        }
    }
}
