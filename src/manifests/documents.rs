//! From a file's bytes to its documents.

use std::borrow::Cow;

use serde_json::Value;

use super::outline::Outline;

/// Calls `each` for every document that is not empty. An error never quotes the file, which may hold secrets.
pub fn parse(bytes: &[u8], each: impl FnMut(Value)) -> Result<(), String> {
    // Joining files with `cat` leaves byte order marks at the start of later lines too.
    split(&decode(bytes)?.replace("\n\u{feff}", "\n"), each)
}

/// Reads UTF-8, or the UTF-16 with a byte order mark that PowerShell's `>` writes.
fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, String> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    // No manifest holds a NUL, and the YAML parser would take one for the end of the file.
    match text.find(|c| c == '\0' || (malformed && c == char::REPLACEMENT_CHARACTER)) {
        Some(at) => Err(format!("line {} is not UTF-8 text; save the file as UTF-8", text[..at].split('\n').count())),
        None => Ok(text),
    }
}

fn split(text: &str, mut each: impl FnMut(Value)) -> Result<(), String> {
    let mut emit = |outline: Outline| {
        outline.unfold(|mut document| {
            normalize(&mut document);
            each(document);
        })
    };

    // JSON values in a row, as `jq` prints them, are not YAML.
    let json = || serde_json::Deserializer::from_str(text);
    if text.trim_start().starts_with(['{', '['])
        && json().into_iter::<serde::de::IgnoredAny>().all(|value| value.is_ok())
    {
        for document in json().into_iter() {
            emit(document.map_err(|error| error.to_string())?)?;
        }
        return Ok(());
    }
    for document in serde_saphyr::read_with_options(&mut text.as_bytes(), yaml_options()) {
        emit(document.map_err(|error| error.render_with_formatter(&serde_saphyr::UserMessageFormatter))?)?;
    }
    Ok(())
}

/// Lifts the limits on size, and keeps those on depth and on the expansion of aliases.
fn yaml_options() -> serde_saphyr::Options {
    serde_saphyr::options! {
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_reader_input_bytes: None,
            max_documents: usize::MAX,
            max_events: usize::MAX,
            max_nodes: usize::MAX,
            max_total_scalar_bytes: 1 << 30,
            max_buffered_comment_events: 1 << 20,
            enforce_alias_anchor_ratio: false,
        },
    }
}

/// As for kubectl, a null field is one left out, and 80.0 is 80.
fn normalize(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(normalize);
        }
        Value::Array(items) => items.iter_mut().for_each(normalize),
        Value::Number(number) => {
            if let Some(whole) = number.to_string().strip_suffix(".0").and_then(|digits| digits.parse::<i64>().ok()) {
                *value = whole.into();
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn documents(bytes: &[u8]) -> Result<Vec<Value>, String> {
        let mut all = Vec::new();
        parse(bytes, |document| all.push(document)).map(|()| all)
    }

    #[test]
    fn every_way_of_saving_reads_the_same() {
        let clean = "a: é\n---\nb: [1]\n";
        let utf16 = |order: fn(u16) -> [u8; 2]| format!("\u{feff}{clean}").encode_utf16().flat_map(order).collect();
        let forms: [Vec<u8>; 8] = [
            clean.into(),
            clean.replace('\n', "\r\n").into(),
            "\u{feff}a: é\n---\n\u{feff}b: [1]".into(),
            "---\n# Source: a.yaml\n---\na: é\nc: null\n...\n---\n---\nb:\n- 1\n---\n".into(),
            "{\n\t\"a\": \"\\u00e9\"\n}\n{\"b\": [1]}".into(),
            "{a: é}\n---\n{b: [1.0]}".into(),
            utf16(u16::to_le_bytes),
            utf16(u16::to_be_bytes),
        ];
        for form in forms {
            assert_eq!(documents(&form), Ok(vec![json!({"a": "é"}), json!({"b": [1]})]), "{form:?}");
        }
    }

    #[test]
    fn errors_give_the_line_and_do_not_quote_it() {
        let error = documents(b"a: 1\nkey: hunter2: x\n").unwrap_err();
        assert!(error.contains("line 2") && !error.contains("hunter2"), "{error}");
        assert!(documents(b"a: 1\na: 2\n").unwrap_err().contains("duplicate"));
        assert!(documents(b"a: 1\nb: \xe9\n").unwrap_err().contains("line 2 is not UTF-8"));
    }

    #[test]
    fn what_is_not_a_manifest_is_refused() {
        for (text, cause) in [
            ("a\0:\0 \x001\0", "line 1 is not UTF-8"),
            ("a: 1\n\0\nb: 2\n", "line 2 is not UTF-8"),
            ("a:\u{a0}1\nb:\u{a0}2\n", "an ordinary space"),
            ("```yaml\na: 1\n```\n", "line 1"),
            ("a: 1\n{{- if .Values.b }}\nb: 2\n", "line "),
        ] {
            let error = documents(text.as_bytes()).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn a_list_comes_an_item_at_a_time() {
        let list = |item| json!({"kind": "List", "items": [{"a": item}]});
        assert_eq!(documents(b"items:\n- a: 1\n- a: 2\nkind: List\n"), Ok(vec![list(1), list(2)]));
        assert_eq!(documents(b"items: 3\n1: a\n"), Ok(vec![json!({"1": "a"})]));
    }

    #[test]
    fn depth_is_bounded() {
        assert!(documents(("[".repeat(5000) + &"]".repeat(5000)).as_bytes()).is_err());
    }
}
