//! GGUF, llama.cpp's format: one file, or a few shards, with the weights, the sizes and the tokenizer.

mod advice;
mod config;
mod files;
mod gemma;
mod header;
mod order;
mod packing;
mod reader;
mod tensors;
mod unpack;
mod vocabulary;
mod weights;
mod writer;

use std::{io::Read, path::Path, sync::Arc};

pub(crate) use self::writer::Written;
use self::{
    config::{Architecture, Config},
    header::{Header, Shard},
    tensors::{Tensors, checked_entries},
    weights::Blocks,
};
pub use self::{
    files::{find, names_a_model, shard_names},
    vocabulary::{TokenKind, Vocabulary},
    writer::Writer,
};
use super::{Bits, Checkpoint, LoadError, LoadOptions, family::Family};
use crate::{
    Block, Model, Predictor,
    assemble::{assemble, assemble_predictor},
};

const DIVISORS: &str = "rope_freqs.weight";

/// What a header says of its model. Only the first shard says anything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// llama.cpp's name for the family.
    pub architecture: Option<String>,
    /// The longest sequence.
    pub context: Option<usize>,
}

/// Reads the header of a file or shard of `bytes` bytes from the start of `source`, and refuses architectures and
/// types that calla cannot run. `name` is for messages.
pub fn check_header(name: &Path, mut source: impl Read, bytes: u64) -> Result<Summary, LoadError> {
    let header = Header::read(name, &mut source, bytes)?;
    let is_first = header.metadata.get("split.no").is_none_or(|place| *place == 0);
    let summary = if is_first { Config::read(&header.metadata)?.summary()? } else { Summary::default() };
    checked_entries(&header, name, bytes)?;
    Ok(summary)
}

/// Opens the model whose only or first shard is `file`.
pub(super) fn load(file: &Path, options: LoadOptions) -> Result<Checkpoint, LoadError> {
    read(file, options).map_err(|error| in_own_words(error, file))
}

fn read(file: &Path, options: LoadOptions) -> Result<Checkpoint, LoadError> {
    let shard = Shard::open(file)?;
    let config = Config::read(&shard.header.metadata)?;
    let tensors = &Tensors::open(&shard)?;
    let Family { shape, norm_epsilon, .. } = config.family(&shard, tensors)?;
    // Whoever quantised a file chose which of its matrices to leave as floats.
    let bits = if tensors.any_quantised() { Bits::Sixteen } else { options.bits };
    let blocks = Blocks { tensors, architecture: config.architecture, shape: &shape, norm_epsilon, bits, first: 0 };
    let mut model = assemble(&shape, &blocks)?;
    if config.architecture == Architecture::Gemma || tensors.shape(DIVISORS).is_some() {
        divide_frequencies(&mut model, tensors)?;
    }
    blocks.pass_over_unused_keys();

    let head = Blocks { first: config.layers, ..blocks };
    refuse_leftovers(tensors, |block| block.is_none_or(|block| !(head.first..config.blocks).contains(&block)))?;
    let mut predictor_error = None;
    match predictor(&head) {
        Ok(predictor) => model.predictor = predictor,
        Err(cause) => {
            let cause = Box::new(in_own_words(cause, file));
            predictor_error = Some(Arc::new(LoadError::Predictor { path: file.into(), cause }));
        }
    }
    Ok(Checkpoint { model, generation: advice::read(&shard, shape.vocabulary)?, predictor_error })
}

/// Llama 3.1's scaling, and the pairs that Gemma's full attention leaves still, are stored as divisors.
fn divide_frequencies(model: &mut Model, tensors: &Tensors) -> Result<(), LoadError> {
    /// The converter writes 1e30 for a pair that does not turn.
    const STILL: f32 = 1e29;
    for branch in model.layers.iter_mut().flat_map(|layer| &mut layer.branches) {
        let Block::Attention(attention) = &mut branch.block else { continue };
        if attention.window.is_none() {
            let divisors = tensors.divisors(DIVISORS, attention.rope.frequencies.len())?;
            for (frequency, divisor) in attention.rope.frequencies.iter_mut().zip(divisors) {
                *frequency = if divisor >= STILL { 0.0 } else { *frequency / f64::from(divisor) };
            }
        }
    }
    Ok(())
}

/// Some files announce an MTP head and leave its tensors out.
fn predictor(head: &Blocks<'_>) -> Result<Option<Predictor>, LoadError> {
    if !head.tensors.untaken().any(|name| block_of(name) == Some(head.first)) {
        return Ok(None);
    }
    let predictor = assemble_predictor(head.shape, head)?;
    refuse_leftovers(head.tensors, |block| block == Some(head.first))?;
    Ok(Some(predictor))
}

/// A bias, a scale or a further layer that went unread would turn into fluent nonsense.
fn refuse_leftovers(tensors: &Tensors, matters: impl Fn(Option<usize>) -> bool) -> Result<(), LoadError> {
    let leftover = tensors.untaken().find(|name| matters(block_of(name)));
    leftover.map_or(Ok(()), |name| Err(LoadError::variant(format_args!("the tensor {name}"))))
}

fn block_of(name: &str) -> Option<usize> {
    name.strip_prefix("blk.")?.split_once('.')?.0.parse().ok()
}

/// A GGUF file has no config.json to blame.
fn in_own_words(error: LoadError, file: &Path) -> LoadError {
    let problem = match error {
        LoadError::MissingTensor { tensor } => format!("it has no tensor {tensor}"),
        LoadError::WrongShape { tensor, found, expected } => {
            format!("{tensor} has shape {found:?}, but its metadata calls for {expected}")
        }
        other => return other,
    };
    LoadError::Malformed { path: file.into(), problem }
}
