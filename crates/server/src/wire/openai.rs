//! What OpenAI's formats share, some of it with Ollama's.

use std::time::SystemTime;

use calla_backend::MAX_TOP_LOGPROBS;
use calla_chat::{Format, Tool, ToolChoice};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{new_id, unix_seconds};
use crate::error::{ApiError, Result, Vendor};
use crate::json::TextOr;
use crate::reply::Usage;
use crate::stream::Out;

/// A tool of Chat Completions or Ollama. Those that are no function are dropped.
#[derive(Deserialize, JsonSchema)]
pub struct NestedTool {
    function: Option<Function>,
}

#[derive(Deserialize, JsonSchema)]
struct Function {
    name: String,
    description: Option<String>,
    /// A JSON Schema.
    #[serde(default)]
    parameters: Value,
    /// Makes the arguments match `parameters`.
    strict: Option<bool>,
}

pub fn functions(tools: Option<Vec<NestedTool>>) -> Vec<Tool> {
    let tool = |Function { name, description, parameters, strict }| Tool {
        name,
        description,
        parameters,
        strict: strict == Some(true),
    };
    tools.into_iter().flatten().filter_map(|tool| tool.function).map(tool).collect()
}

/// A call that the model made earlier.
#[derive(Deserialize, JsonSchema)]
pub struct PastCall {
    id: Option<String>,
    function: PastFunction,
}

#[derive(Deserialize, JsonSchema)]
struct PastFunction {
    name: Option<String>,
    /// A JSON object, or the text of one.
    #[serde(default)]
    arguments: Value,
}

pub fn past_calls(calls: Option<Vec<PastCall>>) -> Vec<calla_chat::ToolCall> {
    calls
        .into_iter()
        .flatten()
        .map(|call| super::past_call(call.id, call.function.name, call.function.arguments))
        .collect()
}

/// One tool, or some that are allowed. Chat Completions nests what Responses leaves flat.
#[derive(Deserialize, JsonSchema)]
pub struct Choice {
    name: Option<String>,
    namespace: Option<String>,
    mode: Option<String>,
    tools: Option<Vec<Choice>>,
    function: Option<Box<Choice>>,
    allowed_tools: Option<Box<Choice>>,
}

impl Choice {
    fn flat(self) -> Self {
        if let Some(inner) = self.function {
            *inner
        } else if let Some(inner) = self.allowed_tools {
            *inner
        } else {
            self
        }
    }

    fn into_name(self) -> Option<String> {
        Some(qualified(self.namespace.as_deref(), self.name?))
    }
}

/// Reads `tool_choice`, and drops the tools that it does not allow.
pub fn tool_choice(choice: Option<TextOr<Choice>>, tools: &mut Vec<Tool>) -> Result<ToolChoice> {
    let invalid =
        || ApiError::invalid("tool_choice", "must be `auto`, `none`, `required`, a function or allowed tools");
    let mode = match choice {
        None => None,
        Some(TextOr::Text(mode)) => Some(mode),
        Some(TextOr::Other(choice)) => match choice.flat() {
            Choice { mode, tools: Some(allowed), .. } => {
                let allowed: std::collections::HashSet<_> =
                    allowed.into_iter().filter_map(|tool| tool.flat().into_name()).collect();
                tools.retain(|tool| allowed.contains(&tool.name));
                mode
            }
            one => return one.into_name().map(ToolChoice::Named).ok_or_else(invalid),
        },
    };
    match mode.as_deref() {
        None | Some("auto") => Ok(ToolChoice::Auto),
        Some("none") => Ok(ToolChoice::None),
        Some("required") => Ok(ToolChoice::Required),
        Some(_) => Err(invalid()),
    }
}

/// What the model calls a tool of a namespace.
pub fn qualified(namespace: Option<&str>, name: String) -> String {
    match namespace {
        Some(namespace) => format!("{}__{name}", namespace.trim_end_matches('_')),
        None => name,
    }
}

/// The form of the answer.
#[derive(Deserialize, JsonSchema)]
pub struct OutputFormat {
    #[serde(rename = "type")]
    kind: FormatKind,
    /// Where Responses and Messages put the JSON Schema.
    schema: Option<Value>,
    /// Where Chat Completions puts it.
    json_schema: Option<NestedSchema>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum FormatKind {
    Text,
    JsonObject,
    JsonSchema,
}

#[derive(Deserialize, JsonSchema)]
struct NestedSchema {
    schema: Option<Value>,
}

pub fn format(format: Option<OutputFormat>, param: &str) -> Result<Format> {
    let Some(OutputFormat { kind, schema, json_schema }) = format else { return Ok(Format::Text) };
    match (kind, json_schema.and_then(|nested| nested.schema).or(schema)) {
        (FormatKind::Text, _) => Ok(Format::Text),
        (_, Some(schema)) => Ok(Format::Schema(schema)),
        (FormatKind::JsonObject, None) => Ok(Format::Json),
        (FormatKind::JsonSchema, None) => Err(ApiError::invalid(param, "has the type `json_schema` but no `schema`")),
    }
}

/// The models have one level of effort, so a level only turns reasoning on or off.
pub fn thinking(effort: Option<String>) -> Option<bool> {
    effort.map(|effort| effort != "none")
}

pub fn one_choice(param: &str, count: Option<u64>) -> Result<()> {
    match count {
        None | Some(1) => Ok(()),
        Some(_) => Err(ApiError::invalid(param, "must be 1; send one request for each answer")),
    }
}

pub fn top_logprobs(param: &str, count: Option<usize>) -> Result<Option<usize>> {
    if count > Some(MAX_TOP_LOGPROBS) {
        return Err(ApiError::invalid(param, format_args!("must be at most {MAX_TOP_LOGPROBS}")));
    }
    Ok(count)
}

#[derive(Deserialize, JsonSchema)]
pub struct StreamOptions {
    /// Adds a last chunk with `usage` and no choices.
    include_usage: Option<bool>,
}

/// What surrounds the choices of Chat Completions and Completions.
pub struct Envelope {
    id: String,
    created: u64,
    model: String,
    chunk_object: &'static str,
    include_usage: bool,
    pub usage: Usage,
}

impl Envelope {
    pub fn new(prefix: &str, chunk_object: &'static str, model: String, options: Option<StreamOptions>) -> Self {
        let include_usage = options.is_some_and(|options| options.include_usage == Some(true));
        let created = unix_seconds(SystemTime::now());
        Self { id: new_id(prefix), created, model, chunk_object, include_usage, usage: Usage::default() }
    }

    pub fn chunk(&self, choice: Value, out: &mut Out) {
        out.data(&self.wrap(self.chunk_object, vec![choice]));
    }

    pub fn close(&self, out: &mut Out) {
        if self.include_usage {
            out.data(&self.whole(self.chunk_object, Vec::new()));
        }
        out.raw("data: [DONE]\n\n");
    }

    pub fn whole(&self, object: &str, choices: Vec<Value>) -> Value {
        let Usage { prompt, cached, output, reasoning } = self.usage;
        let mut whole = self.wrap(object, choices);
        whole["usage"] = json!({
            "prompt_tokens": prompt,
            "completion_tokens": output,
            "total_tokens": prompt + output,
            "prompt_tokens_details": {"cached_tokens": cached},
            "completion_tokens_details": {"reasoning_tokens": reasoning},
        });
        whole
    }

    fn wrap(&self, object: &str, choices: Vec<Value>) -> Value {
        let mut wrapped = json!({"id": self.id, "object": object, "created": self.created, "model": self.model});
        wrapped["choices"] = choices.into();
        wrapped
    }

    pub fn heartbeat(out: &mut Out) {
        out.raw(": keep-alive\n\n");
    }

    pub fn fail(error: &ApiError, out: &mut Out) {
        out.data(&error.body(Vendor::OpenAi));
        out.raw("data: [DONE]\n\n");
    }
}
