//! The page itself: one document that loads nothing but `status.json`.

use std::sync::LazyLock;

use base64::Engine;
use http::HeaderValue;
use http::header::CONTENT_SECURITY_POLICY;

use crate::admin::reply::{self, Reply};

const DOCUMENT: &str = concat!(
    "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n",
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n",
    "<title>wakegate status</title>\n<style>",
    include_str!("page.css"),
    "</style>\n",
    include_str!("page.html"),
    "<script>",
    include_str!("page.js"),
    "</script>\n</html>\n",
);

/// A second guard for request text: the browser runs no script and no style but these two.
static POLICY: LazyLock<HeaderValue> = LazyLock::new(|| {
    let hash = |text: &str| {
        // A browser hashes after it has made line ends uniform.
        let digest = ring::digest::digest(&ring::digest::SHA256, text.replace("\r\n", "\n").as_bytes());
        base64::engine::general_purpose::STANDARD.encode(digest)
    };
    let (script, style) = (hash(include_str!("page.js")), hash(include_str!("page.css")));
    format!(
        "default-src 'none'; connect-src 'self'; script-src 'sha256-{script}'; style-src 'sha256-{style}'; \
         base-uri 'none'; frame-ancestors 'none'"
    )
    .try_into()
    .expect("base64 is valid in a header")
});

pub fn reply() -> Reply {
    let mut reply = reply::whole("text/html; charset=utf-8", DOCUMENT);
    reply.headers_mut().insert(CONTENT_SECURITY_POLICY, POLICY.clone());
    reply
}
