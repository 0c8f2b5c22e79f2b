//! One event as one line of text or JSON.

use std::fmt::{self, Write};

use jiff::Timestamp;
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields, format::Writer};
use tracing_subscriber::registry::LookupSpan;

/// Longer values are cut, so that one request cannot fill the log's queue.
const MAX_VALUE_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Encoder {
    Console,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum TimeEncoding {
    Epoch,
    Millis,
    #[value(alias = "nano")]
    Nanos,
    Iso8601,
    Rfc3339,
    Rfc3339nano,
}

#[derive(Clone, Copy, Debug)]
pub struct Format {
    pub encoder: Encoder,
    pub time: TimeEncoding,
}

impl<S, N> FormatEvent<S, N> for Format
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(&self, _: &FmtContext<'_, S, N>, mut out: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        let mut fields = Fields { encoder: self.encoder, message: String::new(), rest: String::with_capacity(256) };
        event.record(&mut fields);
        let Fields { message, rest, .. } = fields;
        let (time, quote) = self.time(Timestamp::now());
        let level = *event.metadata().level();
        match self.encoder {
            Encoder::Console => writeln!(out, "{time}\t{level}\t{}{rest}", escaped(&message)),
            Encoder::Json => {
                let (level, message) = (lower_case(level), quoted(&message));
                writeln!(out, r#"{{"ts":{quote}{time}{quote},"level":"{level}","msg":{message}{rest}}}"#)
            }
        }
    }
}

impl Format {
    /// The time, and the quote that JSON needs around it.
    fn time(self, now: Timestamp) -> (String, &'static str) {
        let micros = now.as_microsecond();
        match self.time {
            TimeEncoding::Epoch => (format!("{}.{:06}", now.as_second(), micros % 1_000_000), ""),
            TimeEncoding::Millis => (format!("{}.{:03}", micros / 1000, micros % 1000), ""),
            TimeEncoding::Nanos => (now.as_nanosecond().to_string(), ""),
            TimeEncoding::Iso8601 => (format!("{now:.3}"), "\""),
            TimeEncoding::Rfc3339 => (format!("{now:.0}"), "\""),
            TimeEncoding::Rfc3339nano => (format!("{now:.9}"), "\""),
        }
    }
}

fn lower_case(level: Level) -> &'static str {
    match level {
        Level::ERROR => "error",
        Level::WARN => "warn",
        Level::INFO => "info",
        Level::DEBUG | Level::TRACE => "debug",
    }
}

struct Fields {
    encoder: Encoder,
    message: String,
    rest: String,
}

impl Fields {
    fn push(&mut self, field: &Field, value: impl fmt::Display) {
        let name = field.name();
        // Writing to a String cannot fail.
        let _ = match self.encoder {
            Encoder::Console => write!(self.rest, " {name}={value}"),
            Encoder::Json => write!(self.rest, ",\"{name}\":{value}"),
        };
    }
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        let value = &value[..value.floor_char_boundary(MAX_VALUE_BYTES)];
        let is_word = |c: char| c.is_ascii_graphic() && !matches!(c, '"' | '\\' | '=');
        if field.name() == "message" {
            value.clone_into(&mut self.message);
        } else if self.encoder == Encoder::Console && !value.is_empty() && value.chars().all(is_word) {
            self.push(field, value);
        } else {
            self.push(field, quoted(value));
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.push(field, value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.push(field, value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.push(field, value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        if value.is_finite() {
            self.push(field, value);
        } else {
            // JSON has no such number.
            self.record_debug(field, &value);
        }
    }
}

/// `text` with whatever could end a line, steer a terminal or reorder the line written as an escape.
pub fn escaped(text: &str) -> impl fmt::Display {
    fmt::from_fn(move |out| text.chars().try_for_each(|c| write_escaped(out, c)))
}

/// `text` as a JSON string, escaped as by [`escaped`].
fn quoted(text: &str) -> impl fmt::Display {
    fmt::from_fn(move |out| {
        out.write_char('"')?;
        for c in text.chars() {
            if matches!(c, '"' | '\\') {
                out.write_char('\\')?;
            }
            write_escaped(out, c)?;
        }
        out.write_char('"')
    })
}

fn write_escaped(out: &mut fmt::Formatter<'_>, c: char) -> fmt::Result {
    match c {
        '\n' => out.write_str("\\n"),
        '\r' => out.write_str("\\r"),
        '\t' => out.write_str("\\t"),
        '\0'..='\x1f' | '\x7f'..='\u{9f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
            write!(out, "\\u{:04x}", u32::from(c))
        }
        _ => out.write_char(c),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn quoted_text_is_one_line_of_json_that_reads_back(text in "(?s).{0,40}") {
            let line = quoted(&text).to_string();
            assert!(!line.chars().any(char::is_control), "{line:?}");
            assert_eq!(serde_json::from_str::<String>(&line).unwrap(), text);
        }
    }

    #[test]
    fn terminal_and_direction_controls_are_spelled_out() {
        let text = "é\n\x1b[2J\u{9b}\u{202e}";
        assert_eq!(escaped(text).to_string(), r"é\n\u001b[2J\u009b\u202e");
    }

    #[test]
    fn times_are_written_as_zap_writes_them() {
        let now = Timestamp::new(1_700_000_000, 12_345_678).unwrap();
        for (time, expected) in [
            (TimeEncoding::Epoch, "1700000000.012345"),
            (TimeEncoding::Millis, "1700000000012.345"),
            (TimeEncoding::Nanos, "1700000000012345678"),
            (TimeEncoding::Iso8601, "2023-11-14T22:13:20.012Z"),
            (TimeEncoding::Rfc3339, "2023-11-14T22:13:20Z"),
            (TimeEncoding::Rfc3339nano, "2023-11-14T22:13:20.012345678Z"),
        ] {
            let format = Format { encoder: Encoder::Json, time };
            assert_eq!(format.time(now).0, expected);
        }
    }
}
