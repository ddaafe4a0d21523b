//! Reading the small files of a checkpoint folder.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;

use calla_backend::Token;
use serde_json::Value;

use crate::{Error, Result, Tokenizer};

/// The largest published tokenizers are about 35 MB.
const MAX_FILE_BYTES: u64 = 256 << 20;

pub(crate) fn damaged(path: &Path, problem: impl ToString) -> Error {
    Error::File { path: path.to_owned(), problem: problem.to_string() }
}

/// A file's text without a byte-order mark, or `None` if there is no such file.
pub(crate) fn read_text(path: &Path) -> Result<Option<String>> {
    let file = match File::open(path) {
        Ok(file) => file,
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(damaged(path, error)),
    };
    let size = file.metadata().map_err(|error| damaged(path, error))?.len();
    if size > MAX_FILE_BYTES {
        return Err(damaged(path, format!("it has {size} bytes, and the limit is {MAX_FILE_BYTES}")));
    }
    let mut bytes = Vec::with_capacity(size as usize);
    file.take(MAX_FILE_BYTES).read_to_end(&mut bytes).map_err(|error| damaged(path, error))?;
    // UTF-16 with no byte-order mark can be valid UTF-8, but it starts with zeros.
    let wide = bytes.iter().take(4).any(|&byte| byte == 0);
    let mut text =
        String::from_utf8(bytes).ok().filter(|_| !wide).ok_or_else(|| damaged(path, "it is not UTF-8 text"))?;
    text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
    Ok(Some(text))
}

/// A JSON file, or `null` if there is no such file.
pub(crate) fn read_json(path: &Path) -> Result<Value> {
    read_text(path)?.map_or(Ok(Value::Null), |text| serde_json::from_str(&text).map_err(|error| damaged(path, error)))
}

/// The text of a token that `tokenizer_config.json` names, such as `eos_token`.
pub(crate) fn token_text(entry: &Value) -> Option<&str> {
    entry.as_str().or_else(|| entry["content"].as_str())
}

/// The template in `tokenizer_config.json`: a string, or a list of named ones.
pub(crate) fn inline_template(settings: &Value) -> Option<&str> {
    match &settings["chat_template"] {
        Value::Array(named) => named.iter().find(|entry| entry["name"] == "default")?["template"].as_str(),
        template => template.as_str(),
    }
}

/// Every token that some file calls an end. No one file lists them all: Qwen's config omits the end of a turn.
pub(crate) fn end_tokens(folder: &Path, settings: &Value, tokenizer: &Tokenizer) -> Result<Vec<Token>> {
    let mut ends = Vec::from_iter(token_text(&settings["eos_token"]).and_then(|text| tokenizer.id(text)));
    let generation = read_json(&folder.join("generation_config.json"))?;
    let config = read_json(&folder.join("config.json"))?;
    for source in [&generation, &config, &config["text_config"]] {
        let entry = &source["eos_token_id"];
        for id in entry.as_array().map_or(std::slice::from_ref(entry), Vec::as_slice) {
            let id = id.as_u64().and_then(|id| Token::try_from(id).ok());
            ends.extend(id.filter(|id| *id < tokenizer.token_limit() && !ends.contains(id)));
        }
    }
    Ok(ends)
}
