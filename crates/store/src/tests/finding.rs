//! Names, and what is found, listed and removed under them.

use std::{
    fs,
    path::{Component, Path},
};

use proptest::{prelude::*, test_runner::RngSeed};

use super::{MODEL, NAME, SHARD, World, files_in};
use crate::{FLAGSHIP, Origin, STARTER, StoreError, best_for, names::Repository};

#[test]
fn short_names_and_page_addresses_mean_their_repository() {
    for name in [
        "Qwen3.6-35B-A3B",
        "qwen3.6-35b-a3b",
        "Qwen3.6-35B-A3B-4bit",
        "MLX-community/qwen3.6-35b-a3b-4BIT",
        "https://huggingface.co/mlx-community/Qwen3.6-35B-A3B-4bit/tree/main",
        "hf.co/mlx-community/Qwen3.6-35B-A3B-4bit/",
    ] {
        assert_eq!(Repository::parse(name).unwrap().to_string(), "mlx-community/Qwen3.6-35B-A3B-4bit", "{name}");
    }
    assert_eq!(Repository::parse("Qwen/Qwen3.6-35B-A3B").unwrap().owner, "Qwen");
}

#[test]
fn the_advice_fits_the_memory() {
    assert_eq!(best_for(24 << 30), &FLAGSHIP);
    assert_eq!(best_for(16 << 30).short, "SmolLM2-1.7B");
    assert_eq!(best_for(1 << 30), &STARTER);
    assert_eq!(best_for(0).short, "SmolLM2-135M");
}

#[test]
fn an_installed_model_is_found_in_any_case_and_without_its_owner() {
    let world = World::new();
    let (pulled, store) = (world.pull().unwrap(), world.store());
    for name in [NAME, "ACME/tiny-chat", "tiny-chat"] {
        assert_eq!(store.find(name).unwrap().as_ref(), Some(&pulled), "{name}");
    }
    assert_eq!(store.find("SmolLM2-135M").unwrap(), None);
    assert!(matches!(store.find("huge-chat"), Err(StoreError::UnknownName { .. })));
    world.cache("other/Tiny-Chat", &MODEL);
    assert!(matches!(store.find("tiny-chat"), Err(StoreError::Ambiguous { .. })));
}

#[test]
fn a_path_is_a_model_only_for_find() {
    let world = World::new();
    let (store, path) = (world.store(), world.root.path().to_str().unwrap());
    assert_eq!(store.find(path).unwrap().unwrap().origin, Origin::Folder);
    assert!(matches!(store.find(&format!("{path}/absent")), Err(StoreError::NoSuchFolder { .. })));
    assert!(matches!(store.installed(path), Err(StoreError::UnknownName { .. })));
    assert!(matches!(store.remove(path), Err(StoreError::UnknownName { .. })));
    assert!(world.root.path().exists());
}

#[test]
fn a_model_with_a_short_file_is_damaged_until_it_is_pulled_again() {
    let world = World::new();
    fs::write(world.pull().unwrap().folder.join(SHARD), b"short").unwrap();
    assert_eq!(world.store().find(NAME).unwrap(), None);
    assert_eq!(world.store().unusable()[0].reason, "damaged");
    assert!(files_in(&world.pull().unwrap().folder) == *MODEL);
    assert_eq!(world.hub.offsets(".safetensors").len(), 3);
}

#[test]
fn a_manifest_from_the_future_is_not_guessed_at() {
    let world = World::new();
    fs::write(world.pull().unwrap().folder.join("calla-manifest.json"), r#"{"version": 2}"#).unwrap();
    assert!(matches!(world.store().find(NAME), Err(StoreError::NewerManifest { version: 2, .. })));
    assert!(matches!(world.pull(), Err(StoreError::NewerManifest { .. })));
    assert_eq!(world.store().list().unwrap(), []);
    world.store().remove(NAME).unwrap();
}

#[test]
fn the_cache_shows_only_whole_models_that_calla_runs() {
    let world = World::new();
    let snapshot = world.cache(NAME, &MODEL);
    fs::remove_file(world.cache("acme/half", &MODEL).join(SHARD)).unwrap();
    fs::write(world.cache("acme/encoder", &MODEL).join("config.json"), r#"{"model_type": "bert"}"#).unwrap();

    let listed = world.store().list().unwrap();
    assert_eq!(
        listed.iter().map(|model| (&model.folder, model.origin)).collect::<Vec<_>>(),
        [(&snapshot, Origin::HuggingFaceCache)]
    );
    calla_model::load(&snapshot, Default::default()).unwrap();
    let elsewhere = world.root.path().join("empty");
    assert_eq!(world.store_with(&[("HF_HUB_CACHE", elsewhere.to_str().unwrap())]).list().unwrap(), []);
}

#[test]
fn removing_deletes_our_copy_and_never_the_caches() {
    let world = World::new();
    let (pulled, store) = (world.pull().unwrap(), world.store());
    let held = store.lock(&Repository::parse(NAME).unwrap(), || unreachable!()).unwrap();
    assert!(matches!(store.remove(NAME), Err(StoreError::Busy { .. })));
    drop(held);

    assert_eq!(store.remove("tiny-chat").unwrap(), (NAME.into(), pulled.bytes));
    assert!(!pulled.folder.exists());
    assert!(matches!(store.remove(NAME), Err(StoreError::NotInstalled { .. })));
    let snapshot = world.cache(NAME, &MODEL);
    assert!(matches!(store.remove(NAME), Err(StoreError::NotOurs { .. })));
    assert!(files_in(&snapshot) == *MODEL);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_name_leaves_its_root(name in r"(hf\.co/)?[a.\-\\:é/ ]{0,3}/[a.\-\\?%/]{0,3}") {
        if let Some(repository) = Repository::parse(&name) {
            let path = repository.under(Path::new(""));
            prop_assert!(matches!(path.components().collect::<Vec<_>>()[..], [Component::Normal(_), Component::Normal(_)]));
            prop_assert!(!repository.to_string().contains(['\\', ':', '?', '%', ' ']));
        }
    }
}
