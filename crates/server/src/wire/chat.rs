//! OpenAI Chat Completions.

use axum::response::Response;
use calla_chat::{Conversation, Message, ToolCall};
use schemars::JsonSchema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::openai::{self, Choice, Envelope, NestedTool, OutputFormat, PastCall, StreamOptions};
use super::{Content, Role, new_id, result_text, text};
use crate::arrival::Arrival;
use crate::error::{ApiError, Result};
use crate::generation::finish_reason;
use crate::json::{TextOr, parse};
use crate::reply::{Candidate, Event, Piece, Reply, Score};
use crate::request::{Input, Request};
use crate::stream::{Out, Writer};

#[derive(Deserialize, JsonSchema)]
pub struct ChatRequest {
    model: Option<String>,
    #[schemars(length(min = 1))]
    messages: Vec<ChatMessage>,
    stream: Option<bool>,
    stream_options: Option<StreamOptions>,
    max_tokens: Option<usize>,
    /// Overrides `max_tokens`.
    max_completion_tokens: Option<usize>,
    #[schemars(range(min = 1, max = 1))]
    n: Option<u64>,
    tools: Option<Vec<NestedTool>>,
    tool_choice: Option<TextOr<Choice>>,
    parallel_tool_calls: Option<bool>,
    #[schemars(skip)]
    functions: Option<IgnoredAny>,
    response_format: Option<OutputFormat>,
    /// `none` turns reasoning off, and any other level turns it on.
    reasoning_effort: Option<String>,
    /// Variables for the model's template, such as `enable_thinking`.
    chat_template_kwargs: Option<Map<String, Value>>,
    continue_final_message: Option<bool>,
    logprobs: Option<bool>,
    #[schemars(range(max = 20))]
    top_logprobs: Option<usize>,
    /// Names tokens like `token_id:123`.
    return_tokens_as_token_ids: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
struct ChatMessage {
    role: Role,
    content: Option<Content>,
    reasoning_content: Option<String>,
    reasoning: Option<String>,
    tool_calls: Option<Vec<PastCall>>,
    tool_call_id: Option<String>,
    name: Option<String>,
}

impl ChatMessage {
    fn translate(self) -> Result<Message> {
        Ok(match self.role {
            Role::Assistant => Message::Assistant {
                reasoning: self
                    .reasoning_content
                    .filter(|text| !text.is_empty())
                    .or(self.reasoning)
                    .unwrap_or_default(),
                content: text(self.content, "messages")?,
                calls: openai::past_calls(self.tool_calls),
            },
            Role::Tool => {
                Message::ToolResult { call_id: self.tool_call_id, name: self.name, content: result_text(self.content) }
            }
            role => role.says(text(self.content, "messages")?),
        })
    }
}

pub async fn handle(mut arrival: Arrival) -> Result<Response> {
    let (request, options, as_ids) = arrival.translate(translate).await?;
    let envelope = |model| Envelope::new("chatcmpl-", "chat.completion.chunk", model, options);
    let scored = request.top_logprobs.is_some();
    arrival
        .answer(request, |model| ChatWriter { envelope: envelope(model), scored, as_ids, scores: Vec::new(), calls: 0 })
        .await
}

fn translate(bytes: &mut [u8]) -> Result<(Request, Option<StreamOptions>, bool)> {
    let body: ChatRequest = parse(bytes)?;
    openai::one_choice("n", body.n)?;
    if body.messages.is_empty() {
        return Err(ApiError::invalid("messages", "must hold at least one message"));
    }
    if body.functions.is_some() {
        return Err(ApiError::invalid("functions", "is not supported; use `tools`, which replaced it"));
    }
    let mut tools = openai::functions(body.tools);
    let conversation = Conversation {
        messages: body.messages.into_iter().map(ChatMessage::translate).collect::<Result<_>>()?,
        tool_choice: openai::tool_choice(body.tool_choice, &mut tools)?,
        tools,
        single_call: body.parallel_tool_calls == Some(false),
        format: openai::format(body.response_format, "response_format")?,
        thinking: openai::thinking(body.reasoning_effort),
        thinking_budget: None,
        continue_final: body.continue_final_message == Some(true),
        variables: body.chat_template_kwargs.unwrap_or_default(),
    };
    let top_logprobs = openai::top_logprobs("top_logprobs", body.top_logprobs)?.unwrap_or(0);
    let request = Request {
        model: body.model,
        input: Input::Chat(conversation),
        tuning: parse(bytes)?,
        max_tokens: body.max_completion_tokens.or(body.max_tokens),
        top_logprobs: (body.logprobs == Some(true)).then_some(top_logprobs),
        stream: body.stream == Some(true),
    };
    Ok((request, body.stream_options, body.return_tokens_as_token_ids == Some(true)))
}

struct ChatWriter {
    envelope: Envelope,
    scored: bool,
    as_ids: bool,
    /// Of the tokens whose text is still held back.
    scores: Vec<Score>,
    calls: usize,
}

impl ChatWriter {
    fn delta(&mut self, delta: Value, finish_reason: Option<&str>, out: &mut Out) {
        let mut choice = json!({"index": 0, "delta": null, "logprobs": null, "finish_reason": finish_reason});
        choice["delta"] = delta;
        if !self.scores.is_empty() {
            choice["logprobs"] = self.logprobs(&self.scores);
            self.scores.clear();
        }
        self.envelope.chunk(choice, out);
    }

    fn logprobs(&self, scores: &[Score]) -> Value {
        let entry = |token: &Candidate| json!({"token": token.name(self.as_ids), "logprob": token.logprob, "bytes": token.bytes});
        let content = scores.iter().map(|score| {
            let mut own = entry(&score.own);
            own["top_logprobs"] = score.top.iter().map(entry).collect();
            own
        });
        Value::from_iter([("content", content.collect()), ("refusal", Value::Null)])
    }
}

fn call_json(index: usize, call: &ToolCall) -> Value {
    let function = json!({"name": call.name, "arguments": call.arguments});
    json!({"index": index, "id": new_id("call_"), "type": "function", "function": function})
}

impl Writer for ChatWriter {
    fn open(&mut self, _prompt_tokens: usize, out: &mut Out) {
        self.delta(json!({"role": "assistant", "content": ""}), None, out);
    }

    fn event(&mut self, event: Event, out: &mut Out) {
        match event {
            Event::Score(score) => self.scores.push(score),
            Event::Piece(Piece::Reasoning(text)) => {
                self.delta(json!({"reasoning_content": text, "reasoning": text}), None, out)
            }
            Event::Piece(Piece::Content(text)) => self.delta(json!({"content": text}), None, out),
            Event::Piece(Piece::Call(call)) => {
                self.delta(json!({"tool_calls": [call_json(self.calls, &call)]}), None, out);
                self.calls += 1;
            }
            Event::End(ending) => {
                self.envelope.usage = ending.usage;
                self.delta(json!({}), Some(finish_reason(&ending.finish)), out);
            }
        }
    }

    fn heartbeat(&mut self, out: &mut Out) {
        Envelope::heartbeat(out);
    }

    fn fail(&mut self, error: &ApiError, out: &mut Out) {
        Envelope::fail(error, out);
    }

    fn close(&mut self, out: &mut Out) {
        self.envelope.close(out);
    }

    fn whole(mut self, replies: Vec<Reply>) -> impl Serialize {
        let Reply { scores, ending, .. } = &replies[0];
        let (reasoning, content, calls) = replies[0].parts();
        let mut message = json!({"role": "assistant", "content": (!content.is_empty()).then_some(content)});
        if !reasoning.is_empty() {
            message["reasoning_content"] = reasoning.clone().into();
            message["reasoning"] = reasoning.into();
        }
        if !calls.is_empty() {
            message["tool_calls"] = calls.into_iter().enumerate().map(|(index, call)| call_json(index, call)).collect();
        }
        let mut choice = json!({"index": 0, "message": message, "finish_reason": finish_reason(&ending.finish)});
        choice["logprobs"] = self.scored.then(|| self.logprobs(scores)).into();
        self.envelope.usage = ending.usage;
        self.envelope.whole("chat.completion", vec![choice])
    }
}
