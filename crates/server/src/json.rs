//! Request bodies as JSON: the limits, and the types that every wire format uses.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use calla_chat::{Conversation, Message};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, DeserializeOwned, IntoDeserializer};
use serde::{Deserialize, Deserializer};

use crate::error::{ApiError, Kind, Result};
use crate::limits::{JSON_DEPTH, JSON_VALUES};

/// Parses a body, whatever its `Content-Type`: `curl -d` and some clients send none that fits.
pub fn parse<T: DeserializeOwned>(body: &mut [u8]) -> Result<T> {
    let invalid = |problem: &dyn fmt::Display| ApiError::new(Kind::Invalid, format!("the body {problem}"));
    if body.starts_with(b"\xff\xfe") || body.starts_with(b"\xfe\xff") {
        return Err(invalid(&"is UTF-16; send it as UTF-8"));
    }
    screen(body)?;
    let body = body.strip_prefix(b"\xef\xbb\xbf").unwrap_or(body);
    if !body.trim_ascii_start().starts_with(b"{") {
        return Err(invalid(&"must be a JSON object"));
    }
    let malformed = |error: &serde_json::Error| invalid(&format_args!("is not valid JSON: {error}"));
    let mut reader = serde_json::Deserializer::from_slice(body);
    let value = serde_path_to_error::deserialize(&mut reader).map_err(|error| match error.inner() {
        cause if !cause.is_data() => malformed(cause),
        cause if error.path().iter().len() == 0 => invalid(&format_args!("is not valid: {cause}")),
        cause => ApiError::invalid(&error.path().to_string(), format_args!("is not valid: {cause}")),
    })?;
    reader.end().map_err(|error| malformed(&error))?;
    Ok(value)
}

/// Checks nesting and the count of values, in ignored fields too, before anything is allocated for them.
fn screen(body: &mut [u8]) -> Result<()> {
    let (depth, values) = measure(body);
    if depth >= JSON_DEPTH {
        return Err(ApiError::new(Kind::Invalid, format!("the body nests {JSON_DEPTH} or more levels deep")));
    }
    check_count(values)
}

/// Counts the arguments of past calls on top of the body's `values`, since they are parsed again for the template.
pub fn screen_calls(conversation: &Conversation, mut values: usize) -> Result<()> {
    for message in &conversation.messages {
        if let Message::Assistant { calls, .. } = message {
            values += calls.iter().map(|call| measure(&mut call.arguments.clone().into_bytes()).1).sum::<usize>();
        }
    }
    check_count(values)
}

fn check_count(values: usize) -> Result<()> {
    if values > JSON_VALUES {
        let message = format!("the body and its calls' arguments hold more than {JSON_VALUES} JSON values");
        return Err(ApiError::new(Kind::TooLarge, message));
    }
    Ok(())
}

/// The deepest nesting and the count of values. It mends strings on its way.
pub fn measure(text: &mut [u8]) -> (usize, usize) {
    let (mut depth, mut deepest, mut values, mut at) = (0_usize, 0, 0, 0);
    while let Some(&byte) = text.get(at) {
        at += 1;
        match byte {
            b'"' => at = mend_string(text, at),
            b'[' | b'{' => (depth, deepest, values) = (depth + 1, deepest.max(depth + 1), values + 1),
            b']' | b'}' => depth = depth.saturating_sub(1),
            b',' => values += 1,
            _ => {}
        }
    }
    (deepest, values)
}

/// Returns the end of the string whose text starts at `at`, and turns each lone surrogate in it into U+FFFD.
///
/// JavaScript clients make those when they cut a tool's output inside an emoji. A refusal would end the whole
/// conversation, as every later request holds the same text.
fn mend_string(body: &mut [u8], mut at: usize) -> usize {
    let unit = |body: &[u8], at: usize| {
        let digits = body.get(at..at + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    loop {
        match body.get(at) {
            None | Some(b'"') => return at + 1,
            Some(b'\\') => match unit(body, at) {
                Some(0xd800..0xdc00) if matches!(unit(body, at + 6), Some(0xdc00..0xe000)) => at += 12,
                Some(0xd800..0xe000) => body[at..at + 6].copy_from_slice(b"\\ufffd"),
                _ => at += 2,
            },
            Some(_) => at += 1,
        }
    }
}

/// A string, or else a `T`. Unlike an untagged enum, it reports what is wrong inside the `T`.
#[derive(Clone, Debug)]
pub enum TextOr<T> {
    Text(String),
    Other(T),
}

impl TextOr<Vec<String>> {
    pub fn into_list(self) -> Vec<String> {
        match self {
            Self::Text(text) => vec![text],
            Self::Other(list) => list,
        }
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for TextOr<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        deserializer.deserialize_any(TextOrVisitor(PhantomData))
    }
}

struct TextOrVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> de::Visitor<'de> for TextOrVisitor<T> {
    type Value = TextOr<T>;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a string or this field's structured form")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> std::result::Result<Self::Value, E> {
        Ok(TextOr::Text(text.to_owned()))
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> std::result::Result<Self::Value, E> {
        T::deserialize(value.into_deserializer()).map(TextOr::Other)
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, items: A) -> std::result::Result<Self::Value, A::Error> {
        T::deserialize(SeqAccessDeserializer::new(items)).map(TextOr::Other)
    }

    fn visit_map<A: de::MapAccess<'de>>(self, fields: A) -> std::result::Result<Self::Value, A::Error> {
        T::deserialize(MapAccessDeserializer::new(fields)).map(TextOr::Other)
    }
}

impl<T: JsonSchema> JsonSchema for TextOr<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("TextOr{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({"anyOf": [{"type": "string"}, generator.subschema_for::<T>()]})
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::{Value, json};

    use super::*;

    fn read(text: &str) -> Result<Value> {
        parse(&mut text.as_bytes().to_vec())
    }

    #[test]
    fn a_byte_order_mark_and_crlf_change_nothing() {
        assert_eq!(read("\u{feff}{\r\n\"a\": 1\r\n}\r\n").unwrap(), json!({"a": 1}));
    }

    #[test]
    fn nesting_is_refused_from_the_limit_on() {
        let nested = |depth: usize| format!("{{\"a\":{}{}}}", "[".repeat(depth - 1), "]".repeat(depth - 1));
        assert!(read(&nested(JSON_DEPTH - 1)).is_ok());
        assert!(read(&nested(JSON_DEPTH)).unwrap_err().message.contains("levels deep"));
    }

    #[test]
    fn too_many_values_are_refused() {
        let body = format!("{{\"a\":[{}0]}}", "0,".repeat(JSON_VALUES));
        assert_eq!(read(&body).unwrap_err().kind, Kind::TooLarge);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Default::default() })]

        #[test]
        fn escaped_utf16_reads_as_its_lossy_decoding(
            units in prop::collection::vec(prop_oneof![0xd7fe_u16..0xd802, 0xdbfe_u16..0xdc02, 0xdffe_u16..0xe002], 0..8)
        ) {
            let escaped: String = units.iter().map(|unit| format!("\\u{unit:04x}")).collect();
            let expected = json!({"a": String::from_utf16_lossy(&units)});
            prop_assert_eq!(read(&format!("{{\"a\":\"{escaped}\"}}")).unwrap(), expected);
        }

        #[test]
        fn brackets_and_escapes_inside_strings_are_only_text(text in r#"(\[{60}|\\|"|ud83d|,|é){0,12}"#) {
            let value = json!({"a": text});
            prop_assert_eq!(read(&value.to_string()).unwrap(), value);
        }

        #[test]
        fn a_body_cut_anywhere_is_refused(cut in 0_usize..32) {
            let whole = r#"{"a":["\ud83d\ude00\\",{"b":12}]}"#;
            prop_assert!(read(whole).is_ok() && read(&whole[..cut]).is_err());
        }
    }
}
