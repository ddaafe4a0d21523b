//! What a checkpoint says about generating from it.

use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use super::{
    LoadError,
    file::{optional, read_json},
    settings::Settings,
};

/// Where a reply ends, and the sampling that the model's makers advise. `None` means that they give no value.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Generation {
    /// Each ends a reply. No repeats, and all within the vocabulary.
    pub stop_tokens: Vec<u32>,
    /// Zero is greedy.
    pub temperature: Option<f32>,
    /// At least 1.
    pub top_k: Option<usize>,
    /// From 0 to 1.
    pub top_p: Option<f32>,
    /// From 0 to 1.
    pub min_p: Option<f32>,
    /// Positive; 1 changes nothing.
    pub repetition_penalty: Option<f32>,
    /// From -2 to 2.
    pub presence_penalty: Option<f32>,
    /// From -2 to 2.
    pub frequency_penalty: Option<f32>,
}

impl Generation {
    pub(super) fn read(folder: &Path, config: &Settings, vocabulary: usize) -> Result<Self, LoadError> {
        let advice = optional(Settings::read(&folder.join("generation_config.json")))?;
        let mut generation = advice.as_ref().map(Self::sampling).transpose()?.unwrap_or_default();

        // No one place is enough: Qwen's `text_config` leaves out the token that ends a chat turn, and some
        // checkpoints have no generation_config.json.
        let mut stops = Vec::new();
        for settings in [advice.as_ref(), Some(config), config.section("text_config")?.as_ref()].into_iter().flatten() {
            stops.extend(settings.typed("eos_token_id", "a token id or a list of them", ids)?.unwrap_or_default());
        }
        stops.extend(tokenizer_stop(folder)?);
        let mut seen = std::collections::HashSet::new();
        stops.retain(|&id| (0..vocabulary as i64).contains(&id) && seen.insert(id));
        generation.stop_tokens = stops.into_iter().map(|id| id as u32).collect();
        Ok(generation)
    }

    fn sampling(advice: &Settings) -> Result<Self, LoadError> {
        let number = |key, range| Ok::<_, LoadError>(advice.number(key, range)?.map(|number| number as f32));
        let greedy = advice.flag("do_sample")? == Some(false);
        // Both 0 and -1 are written for "no limit".
        let top_k = advice.typed("top_k", "a whole number", Value::as_i64)?.filter(|&top_k| top_k > 0);
        Ok(Self {
            stop_tokens: Vec::new(),
            temperature: if greedy { Some(0.0) } else { number("temperature", 0.0..=100.0)? },
            top_k: top_k.map(|top_k| top_k as usize),
            top_p: number("top_p", 0.0..=1.0)?,
            min_p: number("min_p", 0.0..=1.0)?,
            repetition_penalty: number("repetition_penalty", 0.01..=100.0)?,
            presence_penalty: number("presence_penalty", -2.0..=2.0)?,
            frequency_penalty: number("frequency_penalty", -2.0..=2.0)?,
        })
    }
}

fn ids(value: &Value) -> Option<Vec<i64>> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().map(Value::as_i64).collect()
}

/// The id of the token that tokenizer_config.json calls `eos_token`.
fn tokenizer_stop(folder: &Path) -> Result<Option<i64>, LoadError> {
    #[derive(Deserialize)]
    struct Tokenizer {
        #[serde(default)]
        added_tokens: Vec<AddedToken>,
    }
    #[derive(Deserialize)]
    struct AddedToken {
        id: i64,
        content: String,
    }

    let Some(settings) = optional(Settings::read(&folder.join("tokenizer_config.json")))? else { return Ok(None) };
    let name = settings.typed("eos_token", "a token's text", |token| token.get("content").unwrap_or(token).as_str())?;
    let Some(name) = name else { return Ok(None) };
    let tokenizer: Option<Tokenizer> = optional(read_json(&folder.join("tokenizer.json")))?;
    let mut added = tokenizer.into_iter().flat_map(|tokenizer| tokenizer.added_tokens);
    Ok(added.find(|token| token.content == name).map(|token| token.id))
}
