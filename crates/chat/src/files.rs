//! Reading the small files of a checkpoint folder.

use std::path::Path;

use calla_backend::Token;
use calla_model::LoadError;
use serde_json::Value;

use crate::{Error, Result, Tokenizer};

pub(crate) fn damaged(path: &Path, problem: impl ToString) -> Error {
    LoadError::Malformed { path: path.into(), problem: problem.to_string() }.into()
}

/// A file's text, or `None` if there is no such file. A link whose target has gone is damage, not absence.
pub(crate) fn read_optional(path: &Path) -> Result<Option<String>> {
    Ok((path.exists() || path.is_symlink()).then(|| calla_model::read_text(path)).transpose()?)
}

/// A JSON file, or `null` if there is no such file.
pub(crate) fn read_json(path: &Path) -> Result<Value> {
    read_optional(path)?
        .map_or(Ok(Value::Null), |text| serde_json::from_str(&text).map_err(|error| damaged(path, error)))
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
