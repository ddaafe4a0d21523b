//! A reply as the items and events of Responses.

use std::collections::HashMap;
use std::time::SystemTime;

use calla_chat::ToolCall;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Declared, Repeated};
use crate::error::ApiError;
use crate::reply::{Ending, Event, Finish, Piece, Reply, Usage};
use crate::stream::{Out, Writer};
use crate::wire::{new_id, seal, unix_seconds};

pub struct ResponseWriter {
    /// Its `output` holds the finished items.
    response: Value,
    declared: HashMap<String, Declared>,
    /// The id and the text so far of the item being written.
    open: Option<(String, Piece)>,
    items: usize,
    events: usize,
}

impl ResponseWriter {
    pub(super) fn new(model: String, declared: HashMap<String, Declared>, repeated: Repeated) -> Self {
        let response = json!({
            "id": new_id("resp_"),
            "object": "response",
            "created_at": unix_seconds(SystemTime::now()),
            "status": "in_progress",
            "model": model,
            "output": [],
            "error": null,
            "incomplete_details": null,
            "usage": null,
            "store": false,
            "tools": repeated.tools.unwrap_or(json!([])),
            "tool_choice": repeated.tool_choice.unwrap_or("auto".into()),
            "parallel_tool_calls": repeated.parallel_tool_calls.unwrap_or(true),
        });
        Self { response, declared, open: None, items: 0, events: 0 }
    }

    fn send(&mut self, kind: &str, mut event: Value, out: &mut Out) {
        event["type"] = format!("response.{kind}").into();
        event["sequence_number"] = self.events.into();
        self.events += 1;
        out.named(&event);
    }

    fn send_response(&mut self, kind: &str, out: &mut Out) {
        self.send(kind, json!({"response": self.response}), out);
    }

    fn send_item(&mut self, kind: &str, item: &Value, out: &mut Out) {
        self.send(kind, json!({"output_index": self.items, "item": item}), out);
    }

    fn send_within(&mut self, kind: &str, id: &str, mut event: Value, out: &mut Out) {
        event["item_id"] = id.into();
        event["output_index"] = self.items.into();
        self.send(kind, event, out);
    }

    fn piece(&mut self, piece: Piece, out: &mut Out) {
        let continues = self.open.as_mut().is_some_and(|(_, so_far)| so_far.absorb(&piece));
        if !continues {
            self.close_text("completed", out);
        }
        let (kind, delta) = match &piece {
            Piece::Call(call) => return self.call(call, out),
            Piece::Reasoning(text) => ("reasoning_text.delta", json!({"content_index": 0, "delta": text})),
            Piece::Content(text) => ("output_text.delta", json!({"content_index": 0, "delta": text, "logprobs": []})),
        };
        let (id, so_far) = self.open.take().unwrap_or_else(|| (self.open_text(&piece, out), piece));
        self.send_within(kind, &id, delta, out);
        self.open = Some((id, so_far));
    }

    fn open_text(&mut self, piece: &Piece, out: &mut Out) -> String {
        let is_reasoning = matches!(piece, Piece::Reasoning(_));
        let id = new_id(if is_reasoning { "rs_" } else { "msg_" });
        self.send_item("output_item.added", &text_item(&id, is_reasoning, "in_progress", &[]), out);
        if !is_reasoning {
            self.send_within("content_part.added", &id, json!({"content_index": 0, "part": output_text("")}), out);
        }
        id
    }

    fn close_text(&mut self, status: &str, out: &mut Out) {
        let item = match self.open.take() {
            Some((id, Piece::Reasoning(text))) => {
                self.send_within("reasoning_text.done", &id, json!({"content_index": 0, "text": text}), out);
                let mut item = text_item(&id, true, status, &[json!({"type": "reasoning_text", "text": text})]);
                item["encrypted_content"] = seal(&text).into();
                item
            }
            Some((id, Piece::Content(text))) => {
                let part = output_text(&text);
                self.send_within(
                    "output_text.done",
                    &id,
                    json!({"content_index": 0, "text": text, "logprobs": []}),
                    out,
                );
                self.send_within("content_part.done", &id, json!({"content_index": 0, "part": part}), out);
                text_item(&id, false, status, &[part])
            }
            _ => return,
        };
        self.finish_item(item, out);
    }

    fn call(&mut self, call: &ToolCall, out: &mut Out) {
        let undeclared = || Declared { namespace: None, name: call.name.clone(), is_custom: false };
        let Declared { namespace, name, is_custom } = self.declared.get(&call.name).cloned().unwrap_or_else(undeclared);
        let (kind, prefix, field, text) = match is_custom {
            true => ("custom_tool_call", "ctc_", "input", custom_input(call)),
            false => ("function_call", "fc_", "arguments", call.arguments.clone()),
        };
        let id = new_id(prefix);
        let mut item = json!({"id": id, "type": kind, "status": "in_progress", "call_id": new_id("call_"), "name": name, field: ""});
        if let Some(namespace) = namespace {
            item["namespace"] = namespace.into();
        }
        self.send_item("output_item.added", &item, out);
        self.send_within(&format!("{kind}_{field}.delta"), &id, json!({"delta": text}), out);
        self.send_within(&format!("{kind}_{field}.done"), &id, json!({"name": name, field: text}), out);
        (item["status"], item[field]) = ("completed".into(), text.into());
        self.finish_item(item, out);
    }

    fn finish_item(&mut self, item: Value, out: &mut Out) {
        self.send_item("output_item.done", &item, out);
        self.response["output"].as_array_mut().expect("`output` is a list").push(item);
        self.items += 1;
    }

    fn end(&mut self, ending: &Ending, out: &mut Out) {
        let status = if ending.finish == Finish::Length { "incomplete" } else { "completed" };
        self.close_text(status, out);
        let Usage { prompt, cached, output, reasoning } = ending.usage;
        self.response["status"] = status.into();
        self.response["incomplete_details"] =
            (ending.finish == Finish::Length).then(|| json!({"reason": "max_output_tokens"})).into();
        self.response["usage"] = json!({
            "input_tokens": prompt,
            "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": 0},
            "output_tokens": output,
            "output_tokens_details": {"reasoning_tokens": reasoning},
            "total_tokens": prompt + output,
        });
        self.send_response(status, out);
    }
}

fn text_item(id: &str, is_reasoning: bool, status: &str, content: &[Value]) -> Value {
    match is_reasoning {
        true => json!({"id": id, "type": "reasoning", "status": status, "summary": [], "content": content}),
        false => json!({"id": id, "type": "message", "status": status, "role": "assistant", "content": content}),
    }
}

fn output_text(text: &str) -> Value {
    json!({"type": "output_text", "text": text, "annotations": []})
}

/// If the model gave no `input`, the tool gets what it did give, and can say what is wrong with it.
fn custom_input(call: &ToolCall) -> String {
    let arguments: Value = serde_json::from_str(&call.arguments).unwrap_or_default();
    arguments["input"].as_str().unwrap_or(&call.arguments).into()
}

impl Writer for ResponseWriter {
    fn open(&mut self, _prompt_tokens: usize, out: &mut Out) {
        self.send_response("created", out);
        self.send_response("in_progress", out);
    }

    fn event(&mut self, event: Event, out: &mut Out) {
        match event {
            Event::Piece(piece) => self.piece(piece, out),
            Event::End(ending) => self.end(&ending, out),
            Event::Score(_) => {}
        }
    }

    /// Codex's idle timer ignores comments.
    fn heartbeat(&mut self, out: &mut Out) {
        self.send_response("in_progress", out);
    }

    fn fail(&mut self, error: &ApiError, out: &mut Out) {
        self.response["status"] = "failed".into();
        self.response["error"] = json!({"code": error.code(), "message": error.message});
        self.send_response("failed", out);
    }

    fn whole(mut self, mut replies: Vec<Reply>) -> impl Serialize {
        let (Reply { pieces, ending, .. }, mut unsent) = (replies.swap_remove(0), Out::default());
        pieces.into_iter().for_each(|piece| self.piece(piece, &mut unsent));
        self.end(&ending, &mut unsent);
        self.response
    }
}
