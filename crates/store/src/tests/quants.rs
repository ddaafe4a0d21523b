//! GGUF models: choosing one, pulling it, and finding it again.

use std::fs;

use calla_model::gguf::Writer;

use super::{Files, NAME, World, files_in, hub::Fault};
use crate::{Installed, Origin, StoreError, quants::Quant};

fn header(architecture: &str, name: &str) -> Vec<u8> {
    let key = |key| format!("{architecture}.{key}");
    let named = Writer::default().set("general.architecture", architecture).set("general.name", name);
    named.set(&key("block_count"), 1).set(&key("context_length"), 64).bytes()
}

/// As Unsloth lays its repositories out, with a config and no safetensors.
fn repository() -> Files {
    let models = ["tiny-UD-Q4_K_M.gguf", "tiny-IQ2_XS.gguf", "tiny-Q3_K_M.gguf", "Q8_0/tiny-Q8_0-00001-of-00002.gguf"];
    let others = [
        ("Q8_0/tiny-Q8_0-00002-of-00002.gguf", Writer::default().set("split.no", 1).bytes()),
        ("tiny-F16.gguf", header("bert", "encoder")),
        ("mmproj-BF16.gguf", header("clip", "eyes")),
        ("config.json", b"{}".into()),
    ];
    let files = models.map(|name| (name, header("llama", name))).into_iter().chain(others);
    files.map(|(name, bytes)| (name.into(), bytes)).collect()
}

fn world() -> World {
    let world = World::new();
    world.hub.state().files = repository();
    world
}

fn pull(world: &World, tag: &str) -> Result<Installed, StoreError> {
    world.store().pull(&format!("{NAME}{tag}"), &mut |_| ())
}

fn listed(world: &World) -> Vec<String> {
    world.store().list().unwrap().into_iter().map(|model| model.name).collect()
}

#[test]
fn a_files_quant_is_read_from_its_name() {
    let names =
        |paths: &[&str]| Vec::from_iter(Quant::among(paths.iter().copied()).into_iter().map(|quant| quant.name));
    for (path, name) in [
        ("Qwen3.6-35B-A3B-UD-Q4_K_XL.gguf", "UD-Q4_K_XL"),
        ("Qwen_Qwen3.6-35B-A3B-bf16/Qwen_Qwen3.6-35B-A3B-bf16-00002-of-00002.gguf", "BF16"),
        ("llama-2-7b.Q5_K_S.GGUF", "Q5_K_S"),
        ("gemma-4-E4B_q4_0-it.gguf", "Q4_0"),
        ("Ternary-Bonsai-27B-Q2_g64.gguf", "Q2_G64"),
        ("Qwen3.6-27B-MTP-PQ2_0.gguf", "PQ2_0"),
        ("a-Q4_K_M-imatrix.gguf", "Q4_K_M"),
        ("model.gguf", "MODEL"),
    ] {
        assert_eq!(names(&[path]), [name]);
    }
    assert_eq!(names(&["a-Q8_0.gguf", "b-Q8_0.gguf", "b-Q4_0.gguf"]), ["A-Q8_0", "B-Q8_0", "Q4_0"]);
    assert!(
        names(&[
            "a.mmproj-F16.gguf",
            "mtp-a-Q8_0.gguf",
            "a-dspark-Q4_1.gguf",
            "MTP/a-Q8_0-MTP.gguf",
            "a-imatrix.gguf",
            "../a-Q8_0.gguf",
            "a-Q8_0.bin"
        ])
        .is_empty()
    );
}

#[test]
fn each_quant_is_a_model_of_its_own_to_find_list_and_remove() {
    let world = world();
    let (split, single, store) = (pull(&world, ":q8_0").unwrap(), pull(&world, ":Q4_K_M").unwrap(), world.store());
    assert!(split.path.ends_with("tiny-Q8_0-00001-of-00002.gguf"));
    let shards = repository().into_iter().filter_map(|(path, bytes)| Some((path.strip_prefix("Q8_0/")?.into(), bytes)));
    assert!(files_in(split.folder()) == shards.collect());
    assert!(world.hub.offsets("mmproj-BF16.gguf").is_empty());

    assert_eq!(listed(&world), [format!("{NAME}:Q8_0"), format!("{NAME}:UD-Q4_K_M")]);
    for name in ["acme/tiny-chat:ud-q4_k_m", "hf.co/acme/Tiny-Chat:Q4_K_M", "Tiny-Chat:UD-Q4_K_M"] {
        assert_eq!(store.find(name).unwrap().as_ref(), Some(&single), "{name}");
    }
    assert_eq!(store.find(NAME).unwrap(), None);
    assert_eq!(pull(&world, ":Q4_K_M").unwrap(), single);
    store.remove("tiny-chat:q8_0").unwrap();
    assert_eq!(listed(&world), std::slice::from_ref(&single.name));
    assert_eq!(store.remove(&format!("{NAME}:Q4_K_M")).unwrap().0, single.name);
}

#[test]
fn a_missing_or_unsupported_quant_is_answered_with_those_that_would_work_and_no_download() {
    let world = world();
    for (tag, cause) in
        [("", "only GGUF"), (":latest", "only GGUF"), (":Q5_K_M", "no Q5_K_M"), (":iq2_xs", "has IQ2_XS, but")]
    {
        let message = pull(&world, tag).unwrap_err().to_string();
        let (problem, advice) = message.split_once('\n').unwrap();
        assert!(problem.contains(cause) && advice.contains(&format!("`calla pull {NAME}:UD-Q4_K_M`")), "{message}");
        assert!(
            advice.contains("Q8_0 (") && !["IQ2", "Q3_K", "BF16"].iter().any(|name| advice.contains(name)),
            "{message}"
        );
    }
    assert!(world.hub.offsets(".gguf").is_empty());
    let message = pull(&World::new(), ":Q8_0").unwrap_err().to_string();
    assert!(message.contains("no GGUF files") && message.contains(&format!("`calla pull {NAME}`")), "{message}");
}

#[test]
fn another_architecture_or_a_missing_shard_is_refused_and_leaves_nothing() {
    let world = world();
    world.hub.state().files.remove("Q8_0/tiny-Q8_0-00002-of-00002.gguf");
    for (tag, cause) in [(":F16", "bert"), (":Q8_0", "has no tiny-Q8_0-00002-of-00002.gguf")] {
        let message = pull(&world, tag).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
    assert!(listed(&world).is_empty() && world.store().unusable().is_empty());
}

#[test]
fn a_connection_that_drops_in_the_header_is_no_fault_of_the_file() {
    let world = world();
    world.hub.fail([Fault::Cut(30)]);
    assert!(matches!(pull(&world, ":Q4_K_M"), Err(StoreError::Network { .. })));
    pull(&world, ":Q4_K_M").unwrap();
}

#[test]
fn the_cache_shows_each_whole_quant_that_calla_runs_and_a_pull_reuses_it() {
    let world = world();
    let mut files = repository();
    files.retain(|name, _| !name.contains("IQ2") && !name.contains("Q3_K"));
    let snapshot = world.cache(NAME, &files);
    assert_eq!(listed(&world), [format!("{NAME}:Q8_0"), format!("{NAME}:UD-Q4_K_M")]);
    let cached = pull(&world, ":Q8_0").unwrap();
    assert_eq!((cached.origin, cached.folder()), (Origin::HuggingFaceCache, &*snapshot.join("Q8_0")));
    assert!(world.store().remove(&cached.name).unwrap_err().to_string().contains(&format!("model/{NAME}`")));
    fs::remove_file(snapshot.join("Q8_0/tiny-Q8_0-00002-of-00002.gguf")).unwrap();
    assert_eq!(listed(&world), [format!("{NAME}:UD-Q4_K_M")]);
}

#[test]
fn a_file_is_named_for_its_stem_and_sized_with_its_other_shards() {
    let world = World::new();
    let path = |shard| world.root.path().join(format!("my model-0000{shard}-of-00002.gguf"));
    (1..=2).for_each(|shard| fs::write(path(shard), "12345").unwrap());
    let found = world.store().find(path(2).to_str().unwrap()).unwrap().unwrap();
    assert_eq!((found.name.as_str(), found.bytes), ("my model", 10));
    for absent in ["absent.gguf", "models/absent.gguf"] {
        assert!(matches!(world.store().find(absent), Err(StoreError::NoSuchFolder { .. })), "{absent}");
    }
}
