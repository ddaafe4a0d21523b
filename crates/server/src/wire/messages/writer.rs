//! A reply as the blocks and events of Messages.

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::error::{ApiError, Vendor};
use crate::reply::{Ending, Event, Finish, Piece, Reply, Usage};
use crate::stream::{Out, Writer};
use crate::wire::{arguments, new_id, seal};

pub struct MessageWriter {
    model: String,
    shows_thinking: bool,
    /// The block being written, so far.
    open: Option<Piece>,
    blocks: usize,
}

/// Not a [`Value`], which would round the long numbers in a call's input.
#[derive(Serialize)]
struct Whole {
    #[serde(flatten)]
    head: Value,
    content: Vec<WholeBlock>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum WholeBlock {
    Thinking { thinking: String, signature: String },
    Text { text: String },
    ToolUse { id: String, name: String, input: Box<RawValue> },
}

impl MessageWriter {
    pub fn new(model: String, shows_thinking: bool) -> Self {
        Self { model, shows_thinking, open: None, blocks: 0 }
    }

    fn message(&self, ending: Option<&Ending>, usage: Usage, content: Vec<WholeBlock>) -> Whole {
        let mut head = stop(ending);
        for (name, value) in
            [("id", new_id("msg_").as_str()), ("type", "message"), ("role", "assistant"), ("model", &self.model)]
        {
            head[name] = value.into();
        }
        head["usage"] = usage_json(usage);
        Whole { head, content }
    }

    fn piece(&mut self, piece: Piece, out: &mut Out) {
        let continues = self.open.as_mut().is_some_and(|so_far| so_far.absorb(&piece));
        if !continues {
            self.close_block(out);
            let block = match &piece {
                Piece::Reasoning(_) => json!({"type": "thinking", "thinking": "", "signature": ""}),
                Piece::Content(_) => json!({"type": "text", "text": ""}),
                Piece::Call(call) => {
                    json!({"type": "tool_use", "id": new_id("toolu_"), "name": call.name, "input": {}})
                }
            };
            out.named(&json!({"type": "content_block_start", "index": self.blocks, "content_block": block}));
        }
        match &piece {
            Piece::Reasoning(_) if !self.shows_thinking => {}
            Piece::Reasoning(text) => self.delta("thinking_delta", "thinking", text, out),
            Piece::Content(text) => self.delta("text_delta", "text", text, out),
            Piece::Call(call) => self.delta("input_json_delta", "partial_json", &call.arguments, out),
        }
        // A client may run a call as soon as its block stops.
        if let Piece::Call(_) = self.open.get_or_insert(piece) {
            self.close_block(out);
        }
    }

    fn delta(&self, kind: &str, field: &str, text: &str, out: &mut Out) {
        out.named(&json!({"type": "content_block_delta", "index": self.blocks, "delta": {"type": kind, field: text}}));
    }

    fn close_block(&mut self, out: &mut Out) {
        let Some(block) = self.open.take() else { return };
        if let Piece::Reasoning(text) = block {
            self.delta("signature_delta", "signature", &seal(&text), out);
        }
        out.named(&json!({"type": "content_block_stop", "index": self.blocks}));
        self.blocks += 1;
    }
}

fn stop(ending: Option<&Ending>) -> Value {
    let (reason, sequence) = match ending.map(|ending| &ending.finish) {
        None => (None, None),
        Some(Finish::Stop) => (Some("end_turn"), None),
        Some(Finish::StopString(text)) => (Some("stop_sequence"), Some(text)),
        Some(Finish::ToolCalls) => (Some("tool_use"), None),
        Some(Finish::Length) => (Some("max_tokens"), None),
    };
    json!({"stop_reason": reason, "stop_sequence": sequence})
}

/// Clients add the three kinds of input up.
fn usage_json(usage: Usage) -> Value {
    json!({
        "input_tokens": usage.prompt - usage.cached,
        "cache_read_input_tokens": usage.cached,
        "cache_creation_input_tokens": 0,
        "output_tokens": usage.output,
    })
}

impl Writer for MessageWriter {
    /// How much of the prompt is cached is not known yet, so `message_delta` corrects the usage.
    fn open(&mut self, prompt: usize, out: &mut Out) {
        let message = self.message(None, Usage { prompt, ..Usage::default() }, Vec::new());
        out.named(&json!({"type": "message_start", "message": message}));
    }

    fn event(&mut self, event: Event, out: &mut Out) {
        match event {
            Event::Piece(piece) => self.piece(piece, out),
            Event::End(ending) => {
                self.close_block(out);
                out.named(
                    &json!({"type": "message_delta", "delta": stop(Some(&ending)), "usage": usage_json(ending.usage)}),
                );
                out.named(&json!({"type": "message_stop"}));
            }
            Event::Score(_) => {}
        }
    }

    fn heartbeat(&mut self, out: &mut Out) {
        out.named(&json!({"type": "ping"}));
    }

    fn fail(&mut self, error: &ApiError, out: &mut Out) {
        out.named(&error.body(Vendor::Anthropic));
    }

    fn whole(self, mut replies: Vec<Reply>) -> impl Serialize {
        let Reply { pieces, ending, .. } = replies.swap_remove(0);
        let content = pieces.into_iter().map(|piece| match piece {
            Piece::Reasoning(text) => WholeBlock::Thinking {
                signature: seal(&text),
                thinking: if self.shows_thinking { text } else { String::new() },
            },
            Piece::Content(text) => WholeBlock::Text { text },
            Piece::Call(call) => WholeBlock::ToolUse { id: new_id("toolu_"), input: arguments(&call), name: call.name },
        });
        self.message(Some(&ending), ending.usage, content.collect())
    }
}
