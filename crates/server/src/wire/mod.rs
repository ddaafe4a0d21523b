//! One module for each wire format, and what they have in common.

pub mod catalog;
pub mod chat;
pub mod completions;
pub mod messages;
pub mod ollama;
mod openai;
pub mod responses;

use std::time::{SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use calla_chat::{Message, ToolCall};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::error::{ApiError, Result};
use crate::json::TextOr;
use crate::request::random;

/// Marks a signature as ours, and gives its version.
const SEAL: &str = "calla1.";
/// Stands for a part of a tool's result that the model cannot read. The tool has run, so a refusal would only
/// wedge the conversation.
const UNREADABLE: &str = "[an image or file was left out: this model reads only text]";

pub type Content = TextOr<Vec<Part>>;

/// A part of a message. Only text is read.
#[derive(Deserialize, JsonSchema)]
pub struct Part {
    #[serde(rename = "type")]
    kind: Option<String>,
    text: Option<String>,
    refusal: Option<String>,
    /// Of a `tool_reference`, with which Claude Code answers a search for tools. It then declares that tool too.
    tool_name: Option<String>,
}

impl Part {
    /// `None` if it is no text.
    fn into_text(self) -> Option<String> {
        let is_text = self.kind.is_none_or(|kind| kind.ends_with("text") || kind == "refusal");
        let reference = self.tool_name.map(|name| format!("{name} is now among your tools."));
        self.text.or(self.refusal).or(reference).or_else(|| is_text.then(String::new))
    }
}

fn join(content: Option<Content>, read: impl Fn(Part) -> Option<String>) -> Option<String> {
    match content {
        None => Some(String::new()),
        Some(TextOr::Text(text)) => Some(text),
        Some(TextOr::Other(parts)) => Some(parts.into_iter().map(read).collect::<Option<Vec<_>>>()?.join("\n")),
    }
}

/// The text of a message in the field `param`.
fn text(content: Option<Content>, param: &str) -> Result<String> {
    join(content, Part::into_text).ok_or_else(|| only_text(param))
}

fn result_text(content: Option<Content>) -> String {
    join(content, |part| part.into_text().or_else(|| Some(UNREADABLE.into()))).unwrap_or_default()
}

fn only_text(param: &str) -> ApiError {
    ApiError::invalid(param, "holds an image, a sound or a file, but this server reads only text")
}

/// Who wrote a message.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    System,
    Developer,
    User,
    Assistant,
    Tool,
}

impl Role {
    fn says(self, text: String) -> Message {
        match self {
            Self::System | Self::Developer => Message::System(text),
            Self::User => Message::User(text),
            Self::Assistant => Message::assistant(text),
            Self::Tool => Message::ToolResult { call_id: None, name: None, content: text },
        }
    }
}

fn thought(reasoning: String) -> Message {
    Message::Assistant { reasoning, content: String::new(), calls: Vec::new() }
}

fn called(call: ToolCall) -> Message {
    Message::Assistant { reasoning: String::new(), content: String::new(), calls: vec![call] }
}

/// A past call. Clients send its arguments as an object or as the text of one.
fn past_call(id: Option<String>, name: Option<String>, arguments: Value) -> ToolCall {
    let arguments = if let Value::String(text) = arguments { text } else { arguments.to_string() };
    ToolCall { id, name: name.unwrap_or_default(), arguments }
}

/// A new call's arguments as an object, with every digit as the model wrote it.
fn arguments(call: &ToolCall) -> Box<RawValue> {
    RawValue::from_string(call.arguments.clone()).unwrap_or_default()
}

/// Reasoning in a form that clients keep and send back even when they drop its text. It is not encrypted.
fn seal(reasoning: &str) -> String {
    format!("{SEAL}{}", STANDARD.encode(reasoning))
}

/// The reasoning that a client sent back. Another server's signature holds none, and is no error.
fn unseal(text: String, signature: Option<String>) -> String {
    let open = |signature: String| String::from_utf8(STANDARD.decode(signature.strip_prefix(SEAL)?).ok()?).ok();
    if text.is_empty() { signature.and_then(open).unwrap_or_default() } else { text }
}

fn new_id(prefix: &str) -> String {
    format!("{prefix}{:016x}{:08x}", random(), random() as u32)
}

fn unix_seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |age| age.as_secs())
}

/// A file can claim any date, and the formatter takes only the years 1970 to 9999.
fn timestamp(time: SystemTime) -> String {
    let latest = UNIX_EPOCH + std::time::Duration::from_secs(253_402_300_799);
    humantime::format_rfc3339_micros(time.clamp(UNIX_EPOCH, latest)).to_string()
}
