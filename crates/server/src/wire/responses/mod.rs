//! OpenAI Responses, as Codex uses it: every request brings its whole history, and nothing is stored.

mod writer;

use std::collections::HashMap;

use axum::response::Response;
use calla_chat::{Conversation, Message, Tool};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use self::writer::ResponseWriter;
use super::openai::{self, Choice, OutputFormat, qualified};
use super::{Content, Role, called, past_call, result_text, text, thought, unseal};
use crate::arrival::Arrival;
use crate::error::{ApiError, Kind, Result};
use crate::json::{TextOr, parse};
use crate::request::{Input, Request};
use crate::stream::{EVENTS, Out, Writer, streamed};

#[derive(Deserialize, JsonSchema)]
pub struct ResponseRequest {
    model: Option<String>,
    instructions: Option<String>,
    input: TextOr<Vec<Item>>,
    stream: Option<bool>,
    max_output_tokens: Option<usize>,
    tools: Option<Vec<FlatTool>>,
    tool_choice: Option<TextOr<Choice>>,
    parallel_tool_calls: Option<bool>,
    reasoning: Option<Reasoning>,
    text: Option<TextOptions>,
    #[schemars(skip)]
    previous_response_id: Option<IgnoredAny>,
    #[schemars(skip)]
    conversation: Option<IgnoredAny>,
    #[schemars(skip)]
    background: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
struct Reasoning {
    /// `none` turns reasoning off, and any other level turns it on.
    effort: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct TextOptions {
    format: Option<OutputFormat>,
}

/// A message, reasoning, a call or its result. Items of other types are dropped.
#[derive(Deserialize, JsonSchema)]
struct Item {
    #[serde(rename = "type")]
    kind: Option<String>,
    role: Option<Role>,
    content: Option<Content>,
    summary: Option<Content>,
    encrypted_content: Option<String>,
    call_id: Option<String>,
    name: Option<String>,
    namespace: Option<String>,
    #[serde(default)]
    arguments: Value,
    input: Option<String>,
    // Its shape depends on the item's type.
    #[serde(default)]
    #[schemars(with = "Option<Content>")]
    output: Value,
}

impl Item {
    fn translate(self) -> Result<Option<Message>> {
        let name = self.name.map(|name| qualified(self.namespace.as_deref(), name));
        Ok(Some(match self.kind.as_deref().unwrap_or("message") {
            "message" => {
                let role = self.role.ok_or_else(|| ApiError::invalid("input", "holds a message with no `role`"))?;
                role.says(text(self.content, "input")?)
            }
            "reasoning" => match unseal(text(self.content, "input")?, self.encrypted_content) {
                reasoning if reasoning.is_empty() => thought(text(self.summary, "input")?),
                reasoning => thought(reasoning),
            },
            "function_call" => called(past_call(self.call_id, name, self.arguments)),
            "custom_tool_call" => {
                called(past_call(self.call_id, name, json!({"input": self.input.unwrap_or_default()})))
            }
            "function_call_output" | "custom_tool_call_output" => {
                let invalid = |cause| ApiError::invalid("input", format_args!("holds an invalid `output`: {cause}"));
                let content = result_text(serde_json::from_value(self.output).map_err(invalid)?);
                Message::ToolResult { call_id: self.call_id, name: None, content }
            }
            "item_reference" => return Err(not_stored("input")),
            _ => return Ok(None),
        }))
    }
}

/// A `function`, a `custom` tool or a `namespace` of those. Hosted tools are dropped.
#[derive(Deserialize, JsonSchema)]
struct FlatTool {
    #[serde(rename = "type")]
    kind: String,
    name: Option<String>,
    description: Option<String>,
    #[serde(default)]
    parameters: Value,
    strict: Option<bool>,
    format: Option<Grammar>,
    tools: Option<Vec<FlatTool>>,
}

#[derive(Deserialize, JsonSchema)]
struct Grammar {
    syntax: Option<String>,
    definition: Option<String>,
}

/// How the client knows a tool.
#[derive(Clone)]
struct Declared {
    namespace: Option<String>,
    name: String,
    is_custom: bool,
}

/// The tools as the model sees them, and the way back from their names.
#[derive(Default)]
struct Toolbox {
    tools: Vec<Tool>,
    declared: HashMap<String, Declared>,
}

impl Toolbox {
    fn add(&mut self, tools: Option<Vec<FlatTool>>, namespace: Option<&str>) -> Result<()> {
        for tool in tools.into_iter().flatten() {
            let name = match (tool.kind.as_str(), tool.name) {
                // It is copied into the name of each of its tools.
                ("namespace", Some(name)) if name.len() > 256 => {
                    return Err(ApiError::invalid("tools", "holds a namespace whose name is longer than 256 bytes"));
                }
                ("namespace", name) => {
                    self.add(tool.tools, name.as_deref())?;
                    continue;
                }
                ("function" | "custom", Some(name)) => name,
                ("function" | "custom", None) => return Err(ApiError::invalid("tools", "holds a tool with no `name`")),
                _ => continue,
            };
            let (flat, is_custom) = (qualified(namespace, name.clone()), tool.kind == "custom");
            self.declared.insert(flat.clone(), Declared { namespace: namespace.map(Into::into), name, is_custom });
            self.tools.push(match is_custom {
                true => custom_tool(flat, tool.description, tool.format),
                false => Tool {
                    name: flat,
                    description: tool.description,
                    parameters: tool.parameters,
                    strict: tool.strict == Some(true),
                },
            });
        }
        Ok(())
    }
}

/// The model knows only functions, so a tool that takes free text becomes one with a single string.
fn custom_tool(name: String, description: Option<String>, format: Option<Grammar>) -> Tool {
    let grammar = format.and_then(|Grammar { syntax, definition }| {
        Some(format!("The input must match this {} grammar:\n{}", syntax?, definition?))
    });
    let description = description.into_iter().chain(grammar).reduce(|first, second| format!("{first}\n\n{second}"));
    let parameters = json!({"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]});
    Tool { name, description, parameters, strict: false }
}

fn not_stored(param: &str) -> ApiError {
    ApiError::invalid(param, "needs a stored response, and this server stores none; send the whole history as `input`")
}

/// The settings that a response repeats, because the official types require them.
#[derive(Clone, Deserialize)]
struct Repeated {
    tools: Option<Value>,
    tool_choice: Option<Value>,
    parallel_tool_calls: Option<bool>,
}

pub async fn handle(mut arrival: Arrival) -> Result<Response> {
    let (request, declared, repeated) = arrival.translate(translate).await?;
    let (streams, model, record) = (request.stream, request.model.clone(), arrival.record.clone());
    match arrival.answer(request, |model| ResponseWriter::new(model, declared, repeated.clone())).await {
        // Codex compacts its history only when it learns of the overflow from an event.
        Err(error) if error.kind == Kind::Overflow && streams => {
            record.error.set(error.code()).ok();
            let (mut writer, mut out) =
                (ResponseWriter::new(model.unwrap_or_default(), HashMap::new(), repeated), Out::default());
            writer.open(0, &mut out);
            writer.fail(&error, &mut out);
            Ok(streamed(EVENTS, futures_util::stream::iter([out])))
        }
        outcome => outcome,
    }
}

fn translate(bytes: &mut [u8]) -> Result<(Request, HashMap<String, Declared>, Repeated)> {
    let body: ResponseRequest = parse(bytes)?;
    let stateful = [
        ("previous_response_id", body.previous_response_id.is_some()),
        ("conversation", body.conversation.is_some()),
        ("background", body.background == Some(true)),
    ];
    if let Some((param, _)) = stateful.iter().find(|(_, is_set)| *is_set) {
        return Err(not_stored(param));
    }
    let mut messages = Vec::from_iter(body.instructions.map(Message::System));
    match body.input {
        TextOr::Text(text) => messages.push(Message::User(text)),
        TextOr::Other(items) => {
            for item in items {
                messages.extend(item.translate()?);
            }
        }
    }
    let mut toolbox = Toolbox::default();
    toolbox.add(body.tools, None)?;
    let conversation = Conversation {
        messages,
        tool_choice: openai::tool_choice(body.tool_choice, &mut toolbox.tools)?,
        tools: toolbox.tools,
        single_call: body.parallel_tool_calls == Some(false),
        format: openai::format(body.text.and_then(|text| text.format), "text.format")?,
        thinking: openai::thinking(body.reasoning.and_then(|reasoning| reasoning.effort)),
        ..Conversation::default()
    };
    let request = Request {
        model: body.model,
        input: Input::Chat(conversation),
        tuning: parse(bytes)?,
        max_tokens: body.max_output_tokens,
        top_logprobs: None,
        stream: body.stream == Some(true),
    };
    Ok((request, toolbox.declared, parse(bytes)?))
}
