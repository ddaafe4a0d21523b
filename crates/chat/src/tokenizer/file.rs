//! Reading `tokenizer.json`.
//!
//! The `tokenizers` crate's own reader copies the vocabulary through two untyped trees, which makes loading half as
//! long again. So the large fields are read here, once, and handed to its builder.

use serde::Deserialize;
use serde::de::{Deserializer, Error, SeqAccess, Visitor};
use serde_json::Value;
use tokenizers::models::bpe::{BPE, Vocab};
use tokenizers::{NormalizerWrapper, PostProcessorWrapper, PreTokenizerWrapper};

use super::added::AddedToken;

/// Bounds the table that is indexed by id.
const MAX_TOKENS: u32 = 1 << 22;

#[derive(Deserialize)]
struct TokenizerFile {
    #[serde(default)]
    added_tokens: Vec<AddedToken>,
    normalizer: Option<NormalizerWrapper>,
    pre_tokenizer: Option<PreTokenizerWrapper>,
    post_processor: Option<PostProcessorWrapper>,
    #[serde(default)]
    decoder: Value,
    model: Model,
}

#[derive(Deserialize)]
struct Model {
    vocab: Vocab,
    merges: Vec<Merge>,
    unk_token: Option<String>,
    continuing_subword_prefix: Option<String>,
    end_of_word_suffix: Option<String>,
    #[serde(default)]
    ignore_merges: bool,
}

/// `["a", "b"]` in newer files, and `"a b"` in older ones.
struct Merge(String, String);

impl<'de> Deserialize<'de> for Merge {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(MergeVisitor)
    }
}

struct MergeVisitor;

impl<'de> Visitor<'de> for MergeVisitor {
    type Value = Merge;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("a merge of two tokens")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Merge, E> {
        let (left, right) = text.split_once(' ').ok_or_else(|| E::invalid_length(1, &self))?;
        Ok(Merge(left.to_owned(), right.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut pair: A) -> Result<Merge, A::Error> {
        let mut next = |index| pair.next_element()?.ok_or_else(|| A::Error::invalid_length(index, &self));
        Ok(Merge(next(0)?, next(1)?))
    }
}

/// What the file holds.
pub(super) struct Parts {
    /// Knows no added token, so it reads everything as text.
    pub plain: tokenizers::Tokenizer,
    pub added: Vec<AddedToken>,
    /// Each token's bytes, by id.
    pub bytes: Vec<Vec<u8>>,
}

pub(super) fn parse(text: &str) -> Result<Parts, String> {
    let file: TokenizerFile = serde_json::from_str(text).map_err(|error| error.to_string())?;
    let model = file.model;
    let affixes = [&model.continuing_subword_prefix, &model.end_of_word_suffix];
    if file.decoder["type"] != "ByteLevel" || affixes.into_iter().flatten().any(|affix| !affix.is_empty()) {
        return Err("only byte-level BPE tokenizers are supported, and this is another kind".into());
    }
    let bytes = token_bytes(&model.vocab, &file.added_tokens)?;
    // The builder panics on such a merge.
    let longest = model.vocab.keys().map(String::len).max().unwrap_or(0);
    if let Some(Merge(left, right)) = model.merges.iter().find(|Merge(left, right)| left.len() + right.len() > longest)
    {
        return Err(format!("the merge of {left:?} and {right:?} is not in the vocabulary"));
    }
    let merges = model.merges.into_iter().map(|Merge(left, right)| (left, right)).collect();
    let mut builder = BPE::builder().vocab_and_merges(model.vocab, merges).ignore_merges(model.ignore_merges);
    if let Some(unknown) = model.unk_token {
        builder = builder.unk_token(unknown);
    }
    let mut plain = tokenizers::Tokenizer::new(builder.build().map_err(|error| error.to_string())?);
    plain.with_normalizer(file.normalizer).map_err(|error| error.to_string())?;
    plain.with_pre_tokenizer(file.pre_tokenizer).with_post_processor(file.post_processor);
    Ok(Parts { plain, added: file.added_tokens, bytes })
}

/// The character that stands for each byte in a vocabulary: itself if it prints, else the next from U+0100.
pub(crate) fn byte_alphabet() -> [char; 256] {
    let mut spare = '\u{100}'..;
    std::array::from_fn(|byte| match char::from(byte as u8) {
        printed @ ('!'..='~' | '¡'..='¬' | '®'..='ÿ') => printed,
        _ => spare.next().expect("there are more than 256 characters"),
    })
}

fn token_bytes(vocab: &Vocab, added: &[AddedToken]) -> Result<Vec<Vec<u8>>, String> {
    let last = vocab.values().copied().chain(added.iter().map(|token| token.id)).max().ok_or("it has no tokens")?;
    if last >= MAX_TOKENS {
        return Err(format!("it has a token with the id {last}, and ids must be below {MAX_TOKENS}"));
    }
    let mut byte_of = [None; 512];
    for (byte, letter) in byte_alphabet().into_iter().enumerate() {
        byte_of[letter as usize] = Some(byte as u8);
    }
    let mut bytes = vec![Vec::new(); last as usize + 1];
    for (text, &id) in vocab {
        let spelled: Option<_> = text.chars().map(|letter| *byte_of.get(letter as usize)?).collect();
        bytes[id as usize] = spelled.unwrap_or_else(|| text.clone().into_bytes());
    }
    for token in added {
        bytes[token.id as usize] = token.content.clone().into_bytes();
    }
    Ok(bytes)
}
