//! Finds out whether an HTTP/1 head names a `Content-Length`.
//!
//! hyper removes that field when a `Transfer-Encoding` stands beside it, and such a request is refused here.
//! This only looks at the start of each line; hyper remains the parser.

const FIELD: &[u8] = b"content-length:";

#[derive(Debug, Default)]
pub(super) struct HeadScan {
    /// Past the empty lines that may come before a request.
    has_begun: bool,
    /// How much of `FIELD` this line has matched; `None` once it differs.
    matched: Option<usize>,
    pub(super) has_seen_end: bool,
    pub(super) has_length: bool,
}

impl HeadScan {
    /// Takes the head in any pieces, and ignores what follows it.
    pub(super) fn feed(&mut self, mut bytes: &[u8]) {
        if !self.has_begun {
            bytes = bytes.trim_ascii_start();
            self.has_begun = !bytes.is_empty();
        }
        while !self.has_seen_end {
            let Some(matched) = self.matched else {
                let Some(line_end) = memchr::memchr(b'\n', bytes) else { return };
                (bytes, self.matched) = (&bytes[line_end + 1..], Some(0));
                continue;
            };
            let Some((&byte, rest)) = bytes.split_first() else { return };
            if FIELD.get(matched) == Some(&byte.to_ascii_lowercase()) {
                (bytes, self.matched) = (rest, Some(matched + 1));
                self.has_length |= matched + 1 == FIELD.len();
            } else {
                self.has_seen_end = matched == 0 && matches!(byte, b'\r' | b'\n');
                self.matched = None;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_field_of_the_head_counts_however_it_is_split() {
        for (head, expected) in [
            ("POST / HTTP/1.1\r\nConnection: x\r\nCONTENT-Length: 3\r\n\r\n", true),
            ("\r\nPOST / HTTP/1.1\ncontent-length:3\n\n", true),
            ("\r\n\r\n\nPOST / HTTP/1.1\r\nContent-Length: 3\r\n\r\n", true),
            ("POST / HTTP/1.1\r\nX-Content-Length: 3\r\nContent-Lengthy: 3\r\n\r\n", false),
            ("POST / HTTP/1.1\r\nHost: a\r\n\r\n12\r\nContent-Length: 3\n\r\n", false),
        ] {
            for size in 1..=head.len() {
                let mut scan = HeadScan::default();
                head.as_bytes().chunks(size).for_each(|piece| scan.feed(piece));
                assert_eq!(scan.has_length, expected, "{head:?} in pieces of {size}");
            }
        }
    }
}
