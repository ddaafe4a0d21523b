//! A tiny tokenizer and template, for tests that need a checkpoint folder.

use std::path::Path;
use std::{fs, io};

use calla_backend::Token;
use serde_json::{Value, json};

use crate::tokenizer::byte_alphabet;

/// Ids below 256 are the bytes, and these follow. As in Qwen's tokenizer, only the first three are special.
const ADDED: [&str; 9] = [
    "<|endoftext|>",
    "<|im_start|>",
    "<|im_end|>",
    "<think>",
    "</think>",
    "<tool_call>",
    "</tool_call>",
    "<tool_response>",
    "</tool_response>",
];

/// The token that ends a turn.
pub const END: Token = 258;
/// The number of tokens.
pub const TOKENS: Token = 256 + ADDED.len() as Token;

/// Writes a tokenizer with one token for each byte, and a ChatML template with reasoning and tools, into `folder`.
pub fn write_files(folder: &Path) -> io::Result<()> {
    let vocab: Value = byte_alphabet().into_iter().zip(0..).map(|(letter, id)| (letter, Value::from(id))).collect();
    let added =
        ADDED.iter().zip(256..).map(|(content, id)| json!({"id": id, "content": content, "special": id <= END}));
    let byte_level = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": true});
    let tokenizer = json!({
        "added_tokens": added.collect::<Value>(),
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocab, "merges": []},
    });
    fs::write(folder.join("tokenizer.json"), tokenizer.to_string())?;
    fs::write(folder.join("tokenizer_config.json"), json!({"eos_token": "<|im_end|>"}).to_string())?;
    fs::write(folder.join("chat_template.jinja"), include_str!("testing.jinja"))
}
