//! A GGUF file loads as the checkpoint that it was converted from.

use std::path::PathBuf;

use super::*;
use crate::gguf::{find, shard_names};

#[track_caller]
fn assert_is_source(path: &Path, recipe: &Recipe) {
    let (source, _folder) = loaded(&Fixture::new(recipe), Bits::Sixteen);
    assert_same(&open(path).unwrap().model, &source);
}

#[track_caller]
fn assert_converts(writer: &Writer, recipe: &Recipe) {
    assert_is_source(saved(&writer.bytes()).path(), recipe);
}

/// Replaces `parts` of a block with one tensor that has their rows in turn.
fn fuse(writer: &mut Writer, block: usize, parts: &[&str], fused: &str) {
    let name = |part| format!("blk.{block}.{part}.weight");
    let taken: Vec<_> = parts.iter().map(|part| tensor(writer, &name(part)).clone()).collect();
    writer.tensors.retain(|tensor| taken.iter().all(|part| part.name != tensor.name));
    let shape = vec![taken.iter().map(|part| part.shape[0]).sum(), taken[0].shape[1]];
    let bytes = taken.iter().flat_map(|part| &part.bytes).copied().collect();
    writer.tensors.push(Written { name: name(&fused), shape, type_id: taken[0].type_id, bytes });
}

#[test]
fn each_family_is_its_source() {
    let with = |shape| Recipe { shape, predictor: true, ..hf_qwen() };
    let dense = with(Shape { feed_forward: FeedForward::Dense { width: 64 }, tied: true, ..qwen().shape });
    let heads = |value_heads| DeltaNetShape { value_heads, ..qwen().shape.delta_net };
    let experts = [2, 4, 6].map(|value_heads| with(Shape { delta_net: heads(value_heads), ..qwen().shape }));
    for recipe in experts.into_iter().chain([dense, llama(), gemma()]) {
        assert_converts(&gguf(&recipe), &recipe);
    }
}

#[test]
fn fused_tensors_are_taken_apart() {
    let mut writer = gguf(&hf_qwen());
    fuse(&mut writer, 0, &["attn_qkv", "attn_gate"], "attn_qkv_gate");
    fuse(&mut writer, 0, &["ssm_beta", "ssm_alpha"], "ssm_beta_alpha");
    fuse(&mut writer, 1, &["attn_q", "attn_k", "attn_v"], "attn_qkv");
    assert_converts(&writer, &hf_qwen());
    for recipe in [llama(), gemma()] {
        let mut writer = gguf(&recipe);
        (0..2).for_each(|block| fuse(&mut writer, block, &["attn_q", "attn_k", "attn_v"], "attn_qkv"));
        assert_converts(&writer, &recipe);
    }
}

#[test]
fn experts_may_have_their_gates_and_ups_apart() {
    let mut writer = gguf(&hf_qwen());
    let fused: Vec<_> = writer.tensors.extract_if(.., |tensor| tensor.name.contains("gate_up")).collect();
    for (fused, (skip, part)) in fused.iter().flat_map(|fused| [(fused, (0, "gate")), (fused, (1, "up"))]) {
        let bytes = fused.bytes.chunks(2 * 64 * 128).skip(skip).step_by(2).flatten().copied().collect();
        let name = fused.name.replace("gate_up", part);
        writer.tensors.push(Written { name, shape: vec![3, 64, 128], type_id: fused.type_id, bytes });
    }
    assert_converts(&writer, &hf_qwen());
}

#[test]
fn gemma_has_the_variants_of_its_other_sizes() {
    let mut recipe = gemma();
    let sandwich = recipe.shape.sandwich.as_mut().unwrap();
    (sandwich.sharers_are_wide, sandwich.input_width) = (true, None);
    let mut writer = gguf(&recipe);
    writer.tensors.push(Written::f32("blk.4.attn_k_norm.weight", &[1], [0.0]));
    assert_converts(&writer, &recipe);

    // Its full attention has one KV head, and no matrix for values.
    writer.tensors.retain(|tensor| tensor.name != "blk.2.attn_v.weight");
    tensor(&mut writer, "blk.2.attn_k.weight").shape[0] /= 2;
    let (checkpoint, _file) = opened(&writer.clone().set("gemma4.attention.head_count_kv", json!([2, 2, 1, 2, 1])));
    let cache = checkpoint.model.attention().nth(2).unwrap().cache().unwrap();
    assert!(cache.key.rows() == 512 && values(&cache.key) == values(&cache.value));

    assert_bytes_refused(&writer.clone().set("gemma4.expert_count", 128).bytes(), &["with experts"]);
    let mut writer = gguf(&recipe);
    writer.tensors.retain(|tensor| tensor.name != "rope_freqs.weight");
    assert_bytes_refused(&writer.bytes(), &["no tensor rope_freqs.weight"]);
}

#[test]
fn stored_divisors_slow_rope_down() {
    let mut writer = gguf(&llama());
    writer.tensors.push(Written::f32("rope_freqs.weight", &[32], [[1.0; 16], [8.0; 16]].concat()));
    let (plain, (checkpoint, _file)) = (llama().shape.attention.rope.frequencies, opened(&writer));
    for attention in checkpoint.model.attention() {
        assert_eq!(attention.rope.frequencies[15..17], [plain[15], plain[16] / 8.0]);
    }
}

#[test]
fn yarn_is_that_of_the_config() {
    let mut fixture = Fixture::new(&llama());
    fixture.config["rope_scaling"] =
        json!({"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 2048});
    let writer = gguf(&llama()).set("llama.rope.scaling.type", "yarn").set("llama.rope.scaling.factor", 4.0);
    let (checkpoint, _file) = opened(&writer.set("llama.rope.scaling.original_context_length", 2048));
    assert_same(&checkpoint.model, &loaded(&fixture, Bits::Sixteen).0);
    assert!(checkpoint.model.attention().all(|attention| attention.rope.amplitude > 1.1));
}

#[test]
fn a_model_runs_without_its_mtp_head() {
    let mut writer = gguf(&Recipe { predictor: true, ..hf_qwen() });
    writer.tensors.retain(|tensor| tensor.name != "blk.2.nextn.enorm.weight");
    let (damaged, _file) = opened(&writer);
    assert!(damaged.model.predictor.is_none());
    assert!(damaged.predictor_error.unwrap().to_string().contains("blk.2.nextn.enorm.weight"));

    writer.tensors.retain(|tensor| !tensor.name.starts_with("blk.2."));
    let (stripped, _file) = opened(&writer);
    assert!(stripped.model.predictor.is_none() && stripped.predictor_error.is_none());
}

/// Three shards as llama-gguf-split writes them, the first with the metadata and no tensors.
fn split(folder: &Path) -> Vec<PathBuf> {
    let mut first = gguf(&llama());
    let tensors = std::mem::take(&mut first.tensors);
    let rest =
        tensors.chunks(tensors.len().div_ceil(2)).map(|part| Writer { tensors: part.into(), ..Writer::default() });
    let write = |(place, shard): (usize, Writer)| {
        let path = folder.join(format!("a-b-0000{}-of-00003.gguf", place + 1));
        fs::write(&path, shard.set("split.no", place).set("split.count", 3).bytes()).unwrap();
        path
    };
    [first].into_iter().chain(rest).enumerate().map(write).collect()
}

#[test]
fn shards_load_from_any_of_them_or_their_folder() {
    let folder = TempDir::new().unwrap();
    let shards = split(folder.path());
    for other in ["mmproj-F16.gguf", "imatrix.gguf", "a-dspark-Q4_1.gguf", "._a-b-00001-of-00003.gguf", "config.json"] {
        fs::write(folder.path().join(other), "").unwrap();
    }
    for path in [&shards[0], &shards[2], folder.path()] {
        assert_is_source(path, &llama());
    }
    fs::write(folder.path().join("other.gguf"), "").unwrap();
    assert_refused(folder.path(), &["several models", "other.gguf", "a-b-00001"]);
    fs::write(folder.path().join("model.safetensors"), "").unwrap();
    assert_eq!(find(folder.path()).unwrap(), None);
}

#[test]
fn a_shard_that_is_missing_or_misplaced_is_named() {
    let folder = TempDir::new().unwrap();
    let shards = split(folder.path());
    fs::rename(&shards[2], &shards[1]).unwrap();
    assert_refused(&shards[0], &["a-b-00002-of-00003.gguf", "shard 3 of 3"]);
    fs::remove_file(&shards[1]).unwrap();
    assert_refused(&shards[0], &["a-b-00002-of-00003.gguf is missing"]);
    fs::rename(&shards[0], folder.path().join("renamed.gguf")).unwrap();
    assert_refused(folder.path(), &["must end in -00001-of-00003.gguf"]);
}

#[test]
fn only_whole_shard_numbers_count() {
    assert_eq!(shard_names("Q8_0/m-00002-of-00002.gguf"), ["Q8_0/m-00001-of-00002.gguf", "Q8_0/m-00002-of-00002.gguf"]);
    for name in ["m.gguf", "m-1-of-2.gguf", "m-00003-of-00002.gguf", "m-00000-of-00000.gguf", "m-00001-of-99999.gguf"] {
        assert_eq!(shard_names(name), [name]);
    }
}

#[test]
fn a_file_with_no_extension_is_known_by_its_first_bytes() {
    let file = NamedTempFile::with_prefix("sha256-").unwrap();
    fs::write(&file, gguf(&llama()).bytes()).unwrap();
    assert_is_source(file.path(), &llama());
}
