//! The CPU back end as its callers see it, on every instruction set that this machine has.

use std::{env, num::NonZeroUsize, path::PathBuf, sync::Mutex};

use calla_backend::{
    Backend, Capacity, Device, Error, Input, PAGE_TOKENS, Page, Probe, Reference, Run, Token, Want, conformance,
};
use calla_cpu::{Cpu, Isa};
use calla_model::{
    FeedForward, Format, KvBits, Mixer, Model, Rope,
    synthetic::{MatrixRole, Recipe, Storage},
};

/// Three segments of keys, the last of them partly filled.
const LENGTH: usize = 550;
const PAGES: usize = LENGTH.div_ceil(PAGE_TOKENS);
const CAPACITY: Capacity = Capacity { max_seq: LENGTH, pages: PAGES, slots: 1, step_tokens: LENGTH };

fn cpu(threads: usize) -> Cpu {
    Cpu::new(NonZeroUsize::new(threads))
}

fn load(device: &dyn Device, model: &Model) -> Box<dyn Backend> {
    device.load(model, CAPACITY, &|_| ()).unwrap()
}

/// One layer of each kind.
fn hybrid() -> Recipe {
    let mut recipe = Recipe::small();
    (recipe.shape.hidden, recipe.shape.mixers) = (128, Mixer::pattern(2, 2));
    recipe
}

/// The hidden states of one sequence, run in chunks of these sizes and then in one for the rest.
fn hidden_states(backend: &mut dyn Backend, chunks: &[usize]) -> Vec<f32> {
    let tokens: Vec<Token> = (0..LENGTH as u32).map(|index| index.wrapping_mul(2_654_435_761) % 1000).collect();
    let pages: Vec<Page> = (0..PAGES as u32).rev().collect();
    let (mut position, mut hidden) = (0, Vec::new());
    for &count in chunks.iter().chain(&[LENGTH - chunks.iter().sum::<usize>()]) {
        let run = Run::new(0, &pages, position, Input::Tokens(&tokens[position..][..count]));
        let run = Run { want: Want::Nothing, probe: Probe { hidden: true, ..Probe::default() }, ..run };
        hidden.append(&mut backend.step(&[run]).unwrap()[0].hidden);
        position += count;
    }
    hidden
}

/// `CALLA_CPU_ISA=avx2` and `CALLA_TEST_CHECKS=hybrid/drafts,odd/` narrow it, and `CALLA_TEST_ANSWERS` names a
/// folder in which runs share the reference's results.
#[test]
fn every_instruction_set_of_this_machine_conforms() {
    let only = env::var("CALLA_TEST_CHECKS").map_or(Vec::new(), |names| names.split(',').map(Into::into).collect());
    let options = conformance::Options { only, ..conformance::Options::default() };
    let answers = env::var_os("CALLA_TEST_ANSWERS").map(PathBuf::from);
    for isa in if env::var_os("CALLA_CPU_ISA").is_some() { vec![Isa::chosen().unwrap()] } else { Isa::available() } {
        let report = |check: &conformance::Check| println!("{isa}: {check}");
        let checks = conformance::run_with_answers(&cpu(3).with_isa(isa), &options, answers.as_deref(), &report);
        assert!(!checks.is_empty() && checks.iter().all(conformance::Check::passed), "{isa} fails");
    }
}

/// Its windows are shorter than a page, and move through three segments of keys.
fn gemma() -> Model {
    let mut recipe = Recipe::small_gemma();
    recipe.shape.mixers = vec![Mixer::Sliding, Mixer::Attention, Mixer::Sliding, Mixer::Attention];
    recipe.model()
}

#[test]
fn results_do_not_depend_on_threads_or_chunks() {
    for (name, model) in [("hybrid", hybrid().model()), ("gemma", gemma().with_kv_bits(KvBits::Eight))] {
        for isa in Isa::available() {
            let whole = hidden_states(&mut *load(&cpu(1).with_isa(isa), &model), &[]);
            let chunks = [1, 2, 9, 241, 8, 1, 248, 5, 1, 20];
            assert!(whole == hidden_states(&mut *load(&cpu(5).with_isa(isa), &model), &chunks), "{name}, {isa}");
        }
    }
}

#[test]
fn rows_that_stop_early_change_no_logit() {
    let tokens = Vec::from_iter(0..20);
    let runs = [(Want::Nothing, 9), (Want::Last, 20), (Want::Every, 3), (Want::Last, 2)];
    for model in [hybrid().model(), gemma()] {
        let backend = &mut *cpu(2).load(&model, Capacity { slots: runs.len(), ..CAPACITY }, &|_| ()).unwrap();
        // Probing the hidden states takes every row through every branch.
        let [early, whole] = [false, true].map(|hidden| {
            let probe = Probe { hidden, logits: true, ..Probe::default() };
            let runs = (0..).zip(runs).zip(&[[0], [1], [2], [3]]).map(|((slot, (want, count)), pages)| Run {
                want,
                probe,
                ..Run::new(slot, pages, 0, Input::Tokens(&tokens[20 - count..]))
            });
            Vec::from_iter(backend.step(&Vec::from_iter(runs)).unwrap().into_iter().flat_map(|output| output.rows))
        });
        assert!(early.len() == 5 && early == whole);
    }
}

#[test]
fn a_predictor_does_not_change_the_models_own_results() {
    for device in [&cpu(2) as &dyn Device, &Reference] {
        let models = [false, true].map(|predictor| Recipe { predictor, ..hybrid() }.model());
        let [without, with] = models.map(|model| hidden_states(&mut *load(device, &model), &[1, 8, 70, 1]));
        assert!(without == with, "{}", device.name());
    }
}

/// With 16-bit weights nothing is rounded to integers, so this is far stricter than the conformance suite.
#[test]
fn attention_and_the_delta_rule_match_the_reference_at_any_head_size() {
    // The delta rule is all f32; attention rounds its keys and values to f16.
    for (mixer, limit) in [(Mixer::DeltaNet, 2e-5), (Mixer::Attention, 3e-3)] {
        for (head_size, heads) in [(16, 2), (48, 14), (96, 6), (128, 2)] {
            let mut recipe = Recipe { format: Format::Bf16, ..hybrid() };
            let shape = &mut recipe.shape;
            (shape.hidden, shape.mixers, shape.feed_forward) = (48, vec![mixer], FeedForward::Dense { width: 16 });
            (shape.attention.head_size, shape.attention.heads, shape.delta_net.head_size) =
                (head_size, heads, head_size);
            shape.attention.rope = Rope::new(12, 1e4);
            let model = recipe.model();
            let expected = hidden_states(&mut *load(&Reference, &model), &[]);
            for isa in Isa::available() {
                let got = hidden_states(&mut *load(&cpu(2).with_isa(isa), &model), &[520, 1, 2, 3, 5]);
                for (token, (got, expected)) in got.chunks(48).zip(expected.chunks(48)).enumerate() {
                    let wrong: f32 = got.iter().zip(expected).map(|(got, expected)| (got - expected).powi(2)).sum();
                    let error = (wrong / expected.iter().map(|value| value * value).sum::<f32>()).sqrt();
                    assert!(error < limit, "{isa}, {mixer:?}, heads of {head_size}, token {token}: {error:e}");
                }
            }
        }
    }
}

#[test]
fn the_full_size_model_keeps_its_size_and_fits_21_gb_at_32k() {
    let capacity = Capacity { max_seq: 32_768, pages: 512, slots: 4, step_tokens: 512 };
    let footprint = cpu(16).footprint(&Recipe::qwen3_6_35b_a3b().model(), capacity).unwrap();
    // The published checkpoint has 19,508,787,456 bytes of text weights.
    assert!((19_500_000_000..19_520_000_000).contains(&footprint.weights.0), "{footprint:?}");
    assert_eq!(footprint.page.0, 20_480 * PAGE_TOKENS as u64);
    assert!(footprint.total(capacity).0 < 20_700_000_000, "{footprint:?}");
}

#[test]
fn every_width_and_kind_of_scale_stays_small() {
    let mut recipe = Recipe::small_llama();
    let shape = &mut recipe.shape;
    (shape.hidden, shape.feed_forward) = (256, FeedForward::Dense { width: 256 });
    (shape.attention.heads, shape.attention.kv_heads, shape.attention.head_size) = (4, 1, 64);
    let size = |model: &Model| cpu(1).footprint(model, CAPACITY).unwrap().weights.0;
    let tied = recipe.model();
    type Mix = fn(usize, MatrixRole) -> Storage;
    let cases: [(Mix, f64); 8] = [
        (|_, _| Storage::Q1_0, 1.125),
        (|_, _| Storage::free(2, 128), 2.25),
        (|_, _| Storage::free(3, 64), 3.5),
        (|_, _| Storage::Q4_0, 4.5),
        (|_, _| Storage::Q4_K, 4.625),
        (|_, _| Storage::Q5_K, 5.625),
        (|_, _| Storage::Q6_K, 6.625),
        (|_, _| Storage::Q8_0, 8.5),
    ];
    for (mix, bits) in cases {
        let head = Recipe { mix: Some(mix), ..recipe.clone() }.model().embedding;
        let added = size(&Model { head: Some(head.clone()), ..tied.clone() }) - size(&tied);
        assert_eq!(8.0 * added as f64, bits * 1024.0 * 256.0, "{head:?}");
    }
}

#[test]
fn a_tied_head_is_stored_once() {
    let tied = Recipe::small_llama().model();
    let untied = Model { head: Some(tied.embedding.clone()), ..tied.clone() };
    let [tied, untied] = [&tied, &untied].map(|model| cpu(1).footprint(model, CAPACITY).unwrap().weights.0);
    // 1024 x 192 codes of 8 bits, and 32 more bits for each 64.
    assert_eq!(untied - tied, 1024 * 192 * 17 / 16);
}

#[test]
fn a_head_size_without_a_kernel_is_refused_by_name() {
    let mut recipe = Recipe { format: Format::Bf16, ..hybrid() };
    recipe.shape.attention.head_size = 72;
    let error = cpu(1).footprint(&recipe.model(), CAPACITY).unwrap_err();
    assert!(matches!(&error, Error::Unsupported { cause, .. } if cause.contains("head size, 72")), "{error}");
}

#[test]
fn progress_rises_to_one() {
    let shares = Mutex::new(Vec::new());
    cpu(3).load(&hybrid().model(), CAPACITY, &|share| shares.lock().unwrap().push(share)).unwrap();
    let shares = shares.into_inner().unwrap();
    assert!(shares.is_sorted() && shares[0] < 1.0 && shares.last() == Some(&1.0), "{shares:?}");
}

#[test]
fn the_profile_counts_only_the_steps_while_it_is_on() {
    let mut backend = load(&cpu(2), &Recipe::small_llama().model());
    let run = Run { want: Want::Every, ..Run::new(0, &[0], 0, Input::Tokens(&[1, 2, 3])) };
    backend.step(&[run]).unwrap();
    assert_eq!(backend.profile(true).unwrap(), []);

    backend.step(&[run]).unwrap();
    let kernels = backend.profile(false).unwrap();
    let down = kernels.iter().find(|kernel| kernel.name == "dense_out").unwrap();
    // Two layers, each with a 192 x 320 matrix at 8.5 bits.
    let weights = f64::from(2 * 192 * 320);
    assert_eq!((down.calls, down.bytes, down.operations), (2, weights * 8.5 / 8.0, weights * 2.0 * 3.0));
}
