//! Follows the frames in one direction of a WebSocket, to tell messages from pings. It keeps none of their content.

/// A Close frame with the status 1001, "going away".
pub(super) const GOING_AWAY: &[u8] = &[0x88, 0x02, 0x03, 0xe9];

const CLOSE: u8 = 0x8;
const LONGEST_HEADER: usize = 14;

#[derive(Default)]
pub(super) struct Frames {
    header: [u8; LONGEST_HEADER],
    header_length: usize,
    /// What is still to come of the frame whose header was last complete.
    remaining: u64,
    has_closed: bool,
}

impl Frames {
    /// Takes the next bytes. Returns whether any of them belong to a message, as opposed to a control frame.
    pub fn scan(&mut self, mut bytes: &[u8]) -> bool {
        let mut has_payload = false;
        while let [first, rest @ ..] = bytes {
            if self.remaining > 0 {
                let taken = usize::try_from(self.remaining).unwrap_or(usize::MAX).min(bytes.len());
                (self.remaining, bytes) = (self.remaining - taken as u64, &bytes[taken..]);
            } else {
                self.push(*first);
                bytes = rest;
            }
            has_payload |= self.opcode() < CLOSE;
        }
        has_payload
    }

    /// Whether a Close frame could be sent next.
    pub fn may_close(&self) -> bool {
        self.header_length == 0 && self.remaining == 0 && !self.has_closed
    }

    fn opcode(&self) -> u8 {
        self.header[0] & 0x0f
    }

    fn push(&mut self, byte: u8) {
        self.header[self.header_length] = byte;
        self.header_length += 1;
        let (short_length, mask_bytes) = (self.header[1] & 0x7f, 4 * usize::from(self.header[1] >> 7));
        let length_bytes = match short_length {
            126 => 2,
            127 => 8,
            _ => 0,
        };
        if self.header_length == 2 + length_bytes + mask_bytes {
            let long_length = self.header[2..2 + length_bytes].iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte));
            self.remaining = if length_bytes == 0 { short_length.into() } else { long_length };
            self.has_closed |= self.opcode() == CLOSE;
            self.header_length = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_messages_are_payload_however_the_bytes_are_split() {
        let frame = |header: &[u8], length| [header, &vec![0x89; length]].concat();
        let sent = [
            (frame(&[0x89, 0x82, 1, 2, 3, 4], 2), false),
            (frame(&[0x81, 0x00], 0), true),
            (frame(&[0x02, 0x7e, 0x01, 0x00], 256), true),
            (frame(&[0x8a, 0x00], 0), false),
            (frame(&[0x80, 0xff, 0, 0, 0, 0, 0, 1, 0, 0, 1, 2, 3, 4], 65_536), true),
            (frame(&[0x89, 0x7d], 125), false),
        ];
        for size in [1, 3, 100_000] {
            let mut frames = Frames::default();
            for (bytes, is_message) in &sent {
                for (index, piece) in bytes.chunks(size).enumerate() {
                    assert_eq!(frames.may_close(), index == 0);
                    assert_eq!(frames.scan(piece), *is_message);
                }
            }
            assert!(!frames.scan(GOING_AWAY) && !frames.may_close());
        }
    }
}
