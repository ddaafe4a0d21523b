//! Models that Hugging Face's tools have downloaded. calla only reads them.

use std::{fs, path::Path};

use crate::{
    Installed, Origin,
    names::{Repository, is_hex},
    store::{children, folder_bytes},
};

/// Every model in the cache, whole or not.
pub(crate) fn repositories(cache: &Path) -> impl Iterator<Item = Repository> {
    children(cache).filter_map(|folder| {
        let (owner, name) = folder.strip_prefix("models--")?.split_once("--")?;
        Repository::new(owner, name)
    })
}

/// The snapshot of the main branch or, failing that, the newest, if it is whole and calla can run it.
pub(crate) fn find(cache: &Path, repository: &Repository) -> Option<Installed> {
    let root = cache.join(format!("models--{}--{}", repository.owner, repository.name));
    let snapshots = root.join("snapshots");
    let main = fs::read_to_string(root.join("refs").join("main")).unwrap_or_default();
    let folder = children(&snapshots)
        .filter(|commit| is_hex(commit, 40))
        .map(|commit| (commit == main.trim(), snapshots.join(commit)))
        .filter(|(_, folder)| is_whole(folder))
        .max_by_key(|(is_main, folder)| (*is_main, fs::metadata(folder).and_then(|folder| folder.modified()).ok()))?
        .1;
    Some(Installed {
        name: repository.to_string(),
        bytes: folder_bytes(&folder),
        folder,
        origin: Origin::HuggingFaceCache,
    })
}

/// Those tools link a file into its snapshot only when all of it has arrived.
fn is_whole(folder: &Path) -> bool {
    let has = |file: &str| folder.join(file).is_file();
    has("tokenizer.json")
        && has("tokenizer_config.json")
        && calla_model::check_config(folder).is_ok()
        && calla_model::shard_names(folder, has).is_ok_and(|shards| shards.iter().all(|shard| has(shard)))
}
