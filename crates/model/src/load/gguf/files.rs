//! Which files make up a GGUF model.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use super::header::MAGIC;
use crate::load::{LoadError, file::OpenFile};

const SHARD_LIMIT: usize = 1024;

/// The GGUF file that `path` stands for, or its first shard: `path` is any shard, or a folder with one model and no
/// safetensors. `None` if it is neither.
pub fn find(path: &Path) -> Result<Option<PathBuf>, LoadError> {
    if !path.is_dir() {
        let named = has_extension(path, "gguf") && path.symlink_metadata().is_ok();
        let is_gguf = named || OpenFile::open(path).is_ok_and(|file| file.starts_with(MAGIC));
        return Ok(is_gguf.then(|| shard_paths(path).swap_remove(0)));
    }
    let inside: Vec<_> = fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    if inside.iter().any(|file| has_extension(file, "safetensors")) {
        return Ok(None);
    }
    let shards = inside.iter().filter(|file| names_a_model(&name(file)));
    let mut models: BTreeSet<_> = shards.map(|shard| shard_paths(shard).swap_remove(0)).collect();
    if models.len() > 1 {
        let names: Vec<_> = models.iter().map(|model| name(model)).collect();
        return Err(LoadError::Unsupported {
            feature: format!("the folder {}, which has several models: {names:?}", path.display()),
            instead: "Give the path of one of the files.",
        });
    }
    Ok(models.pop_first())
}

/// The names of all shards, in order, if `name` is like `model-00002-of-00003.gguf`; otherwise only `name`.
pub fn shard_names(name: &str) -> Vec<String> {
    let number = |digits: &str| digits.parse().ok().filter(|number| format!("{number:05}") == digits);
    let split = || {
        let (rest, extension) = name.rsplit_once('.')?;
        let (rest, count) = rest.rsplit_once("-of-")?;
        let (stem, shard) = rest.rsplit_once('-')?;
        let (shard, count): (usize, usize) = (number(shard)?, number(count)?);
        let names = (1..=count).map(|shard| format!("{stem}-{shard:05}-of-{count:05}.{extension}"));
        ((1..=count).contains(&shard) && count <= SHARD_LIMIT).then(|| names.collect())
    };
    split().unwrap_or_else(|| vec![name.into()])
}

pub(super) fn shard_paths(shard: &Path) -> Vec<PathBuf> {
    match shard.file_name().and_then(|name| name.to_str()) {
        Some(name) => shard_names(name).into_iter().map(|name| shard.with_file_name(name)).collect(),
        None => vec![shard.into()],
    }
}

/// Whether a file of this name is a GGUF model. Repositories keep image encoders, calibration data and drafting heads
/// beside one, and macOS its `._` files.
pub fn names_a_model(name: &str) -> bool {
    let name = name.to_lowercase();
    // A model may say that it was quantised with such data.
    let is_calibration = name.contains("imatrix") && !(1..=8).any(|bits| name.contains(&format!("q{bits}_")));
    let is_companion = is_calibration
        || ["mmproj", "dflash", "eagle3", "dspark"].iter().any(|word| name.contains(word))
        || ["mtp-", "."].iter().any(|start| name.starts_with(start));
    name.ends_with(".gguf") && !is_companion
}

fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}
