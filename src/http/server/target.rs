//! Percent-encodes the bytes in a request's target that Go and nginx accept and hyper does not.
//!
//! Examples are the quotes in `/?q={"a":1}`, and text in Latin-1. Only the request line is looked at, and hyper
//! remains the parser.

use percent_encoding::percent_encode_byte;

/// How far the request line has been read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum RequestLine {
    #[default]
    Method,
    Path,
    Query,
    /// The target has ended, or this is no request line.
    Passed,
}

impl RequestLine {
    /// Takes the next bytes of a head, and returns them mended if they need it. Mended bytes need no more mending.
    pub(super) fn mend(&mut self, bytes: &[u8]) -> Option<Vec<u8>> {
        let (mut mended, mut copied, mut index) = (Vec::new(), 0, 0);
        while let Some(&byte) = bytes.get(index).filter(|_| *self != Self::Passed) {
            let mut length = Some(1);
            match (*self, byte) {
                (Self::Method, b' ') => *self = Self::Path,
                (_, ..=b' ') => *self = Self::Passed,
                (Self::Path, b'?') => *self = Self::Query,
                (Self::Path, b'<' | b'>' | b'`') | (Self::Query, b'<' | b'>' | b'"') => length = None,
                (Self::Path | Self::Query, 0x80..) => length = utf8_length(&bytes[index..]),
                _ => {}
            }
            if length.is_none() {
                mended.extend_from_slice(&bytes[copied..index]);
                mended.extend_from_slice(percent_encode_byte(byte).as_bytes());
                copied = index + 1;
            }
            index += length.unwrap_or(1);
        }
        (copied > 0).then(|| [&mended, &bytes[copied..]].concat())
    }
}

/// The length of the character that `bytes` begin with, if it is valid UTF-8.
fn utf8_length(bytes: &[u8]) -> Option<usize> {
    bytes[..bytes.len().min(4)].utf8_chunks().next()?.valid().chars().next().map(char::len_utf8)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_target_is_mended_however_the_head_is_split() {
        let head = b"GET /<a>\"?q={\"a\":\xe9}` HTTP/1.1\r\nEtag: \"<\xe9>\"\r\n\r\n\"";
        let expected = b"GET /%3Ca%3E\"?q={%22a%22:%E9}` HTTP/1.1\r\nEtag: \"<\xe9>\"\r\n\r\n\"";
        for size in 1..=head.len() {
            let mut line = RequestLine::default();
            let mended: Vec<_> = head.chunks(size).flat_map(|piece| line.mend(piece).unwrap_or(piece.into())).collect();
            assert_eq!(mended, expected, "in pieces of {size}");
        }
    }

    #[test]
    fn utf8_and_whatever_follows_a_line_break_are_left_alone() {
        assert_eq!(RequestLine::default().mend("GET /é?日 HTTP/1.1".as_bytes()), None);
        assert_eq!(RequestLine::default().mend(b"\nGET /?\""), None);
    }
}
