//! The suite passes the reference, and fails back ends that are wrong in the ways that kernels go wrong.

mod faulty;

use std::sync::atomic::{AtomicU32, Ordering};

use calla_model::{Activation, Block, Cache, Keys};

use self::faulty::{Fault, Faulty};
use super::{Check, Options, run, run_with_answers};
use crate::{Device, Precision, Reference, RunOutput, Want};

#[test]
fn the_reference_gives_the_same_bits_however_a_sequence_is_cut() {
    // Every check and every block at least once. The other back ends' tests put each model through its own.
    let only = ["deltanet/", "hybrid/", "mtp/", "sandwich/", "llama/rewind", "/pair"].map(String::from).into();
    let checks = run(&Reference, &Options { only, concurrent: true, ..Options::default() }, &|_| {});
    assert!(checks.len() > 70, "only {} checks ran", checks.len());
    for check in checks {
        assert!(check.passed() && check.measurements.iter().all(|measured| measured.error == 0.0), "{check}");
    }
}

#[test]
fn a_filter_loads_only_the_models_that_it_names() {
    let options = Options { only: vec!["llama/length-6".into(), "no such check".into()], ..Options::default() };
    let names: Vec<_> = run(&Reference, &options, &|_| {}).into_iter().map(|check| check.name).collect();
    assert_eq!(names, ["llama/load", "llama/length-63", "llama/length-64", "llama/length-65"]);
}

#[test]
fn kept_answers_judge_as_fresh_ones_do() {
    let folder = tempfile::tempdir().unwrap();
    let only = ["attention/router", "mtp/guess-sampled"].map(String::from).into();
    let options = Options { only, ..Options::default() };
    let errors = |device: &dyn Device, answers| {
        let checks = run_with_answers(device, &options, answers, &|_| {});
        Vec::from_iter(checks.iter().flat_map(|check| &check.measurements).map(|measured| measured.error))
    };
    let faulty = Faulty(Fault::Model(|it| it.embedding_scale = 2.0), Precision::Int8);
    let fresh = errors(&faulty, None);
    assert!(fresh.iter().any(|&error| error > 0.1), "{fresh:?}");

    assert_eq!(errors(&faulty, Some(folder.path())), fresh);
    assert_eq!(errors(&faulty, Some(folder.path())), fresh);
    assert!(errors(&Reference, Some(folder.path())).iter().all(|&error| error == 0.0));
}

/// The result of the check `name`, which must fail although the back end claims `precision`.
#[track_caller]
fn caught_at(precision: Precision, name: &str, fault: Fault) -> Check {
    let checks = run(&Faulty(fault, precision), &Options { only: vec![name.into()], ..Options::default() }, &|_| {});
    let check = checks.into_iter().find(|check| check.name == name).expect("the check exists");
    assert!(!check.passed(), "the fault slipped through: {check}");
    check
}

/// Int8 has the widest limits.
#[track_caller]
fn caught(name: &str, fault: Fault) -> Check {
    caught_at(Precision::Int8, name, fault)
}

macro_rules! in_each {
    ($kind:ident, $block:ident => $change:expr) => {
        Fault::Block(|block| {
            if let Block::$kind($block) = block {
                $change;
            }
        })
    };
}

fn with_cache(keys: &mut Keys, change: fn(&mut Cache)) {
    if let Keys::Own(cache) = keys {
        change(cache);
    }
}

#[test]
fn wrong_equations_are_caught() {
    caught("deltanet/length-9", in_each!(DeltaNet, it => it.convolution.iter_mut().for_each(|taps| taps[0] = 0.0)));
    caught("deltanet/length-65", in_each!(DeltaNet, it => it.decay_bias.fill(0.0)));
    caught("deltanet/length-9", in_each!(DeltaNet, it => std::mem::swap(&mut it.decay, &mut it.beta)));
    caught("attention/length-65", in_each!(Attention, it => it.rope.frequencies[0] *= 0.98));
    caught("attention/length-9", in_each!(Attention, it => with_cache(&mut it.keys, |it| it.key_norm = None)));
    caught("llama/length-9", in_each!(Attention, it => it.score_scale *= 0.8));
    caught("attention/length-9", in_each!(Experts, it => it.shared = None));
    caught("odd/same-experts", in_each!(Experts, it => it.experts.swap(1, 95)));
}

#[test]
fn each_part_of_a_sandwich_is_missed() {
    let caught = |fault| caught("sandwich/length-65", fault);
    caught(in_each!(Attention, it => it.window = None));
    caught(in_each!(Attention, it => it.window = it.window.map(|window| window + 1)));
    caught(in_each!(Attention, it => if let Keys::Shared(owner @ 1) = &mut it.keys { *owner = 0 }));
    caught(in_each!(LayerInput, it => it.index = 0));
    caught(Fault::Model(|it| it.layers[4].branches[1].post_norm = None));
    caught(Fault::Model(|it| it.layers.iter_mut().for_each(|layer| layer.branches[2].scale = 1.0)));
    caught(Fault::Model(|it| it.embedding_scale = 1.0));
    caught(Fault::Model(|it| it.logit_cap = None));
    caught(Fault::Model(|it| it.layer_inputs.iter_mut().for_each(|inputs| inputs.table_scale = 1.0)));
    // These are slighter: a post norm undoes most of a missing value norm.
    let caught = |fault| caught_at(Precision::F16, "sandwich/length-65", fault);
    caught(in_each!(Attention, it => with_cache(&mut it.keys, |it| it.value_norm = None)));
    caught(in_each!(Dense, it => it.activation = Activation::Silu));
}

#[test]
fn an_ignored_amplitude_or_cache_precision_is_caught() {
    caught("odd/decode", in_each!(Attention, it => it.rope.amplitude = 1.0));
    let options = Options { only: vec!["kv8/pair".into()], ..Options::default() };
    let checks = run(&Faulty(Fault::Model(|_| {}), Precision::F16), &options, &|_| {});
    assert!(checks[0].fault.as_ref().is_some_and(|fault| fault.contains("at 8 bits")), "{}", checks[0]);
}

#[test]
fn a_slight_error_is_caught_at_half_precision() {
    caught_at(Precision::F16, "attention/length-65", in_each!(Attention, it => it.score_scale *= 1.01));
    caught_at(
        Precision::F16,
        "deltanet/length-65",
        in_each!(DeltaNet, it => it.decay_rate.iter_mut().for_each(|rate| *rate *= 1.1)),
    );
}

#[test]
fn mishandled_state_is_caught() {
    caught("deltanet/drafts", Fault::KeepsRejectedDrafts);
    caught("attention/copy", Fault::SkipsPageCopies);
    caught("attention/batch", Fault::Run(|run| run.pages = &[0, 1, 2]));
    caught("deltanet/snapshots", Fault::Run(|run| run.snapshots = &[]));
    caught("hybrid/invalid", Fault::SwallowsErrors);
}

#[test]
fn a_wrong_predictor_is_caught() {
    let swapped = Fault::Predictor(|it| std::mem::swap(&mut it.embedding_norm, &mut it.hidden_norm));
    caught("mtp/guess-after-runs", swapped);
    caught("mtp-dense/guess-after-runs", Fault::Predictor(|it| it.final_norm.weight.fill(1.0)));
    caught("mtp/guess-after-runs", Fault::Draft(|draft| draft.pages = &[0, 1]));
    caught("mtp-dense/guess-after-rollback", Fault::KeepsRejectedDrafts);
    caught("mtp/guess-after-rollback", Fault::DraftSettles);
    caught("mtp-dense/guess-after-moves", Fault::SkipsPageCopies);
    caught("mtp/guess-sampled", Fault::Sampling(|it| it.seed += 1));
    caught("mtp/guess-sampled", Fault::Draft(|draft| draft.logits = true));
    caught("mtp/guess-invalid", Fault::Draft(|draft| draft.count = draft.count.max(1)));
}

#[test]
fn a_failure_says_where_it_was() {
    let report = caught("deltanet/length-63", Fault::LosesState).to_string();
    assert!(report.contains("logits: worst at step 2, run 1 of 1, positions 63..64: position 63"), "{report}");
}

#[test]
fn wrong_routing_is_caught() {
    caught("attention/router", Fault::Output(|output| output.experts.rotate_left(1)));
    caught("attention/router", Fault::Output(|output| output.experts.fill(u32::MAX)));
    caught("attention/same-experts", Fault::Run(|run| run.probe.forced_experts = None));
    // Experts 0 and 13 tie.
    let swap = |output: &mut RunOutput| {
        output.experts.iter_mut().filter(|expert| [0, 13].contains(expert)).for_each(|expert| *expert = 13 - *expert);
    };
    caught("attention/router", Fault::Output(swap));
}

#[test]
fn wrong_sampling_is_caught() {
    caught("deltanet/sample-greedy", Fault::Sampling(|it| it.token_limit = u32::MAX));
    caught("deltanet/sample-temperature", Fault::Sampling(|it| it.temperature *= 1.25));
    caught("deltanet/sample-temperature", Fault::Sampling(|it| it.seed &= 0xffff_ffff));
    caught("deltanet/sample-top-k", Fault::Sampling(|it| it.top_k += 1));
    caught("deltanet/sample-top-k", Fault::Sampling(|it| it.top_k = it.top_k.min(64)));
    caught("deltanet/sample-top-p", Fault::Sampling(|it| it.top_p *= 1.2));
    caught("deltanet/sample-min-p", Fault::Sampling(|it| it.min_p *= 0.8));
    caught("deltanet/sample-penalties", Fault::Sampling(|it| it.repetition_penalty = 1.0));
    caught("deltanet/sample-penalties", Fault::Sampling(|it| it.frequency_penalty += it.presence_penalty));
    caught("deltanet/sample-penalties", Fault::Run(|run| run.seen = &[]));
    caught("deltanet/sample-masks", Fault::Run(|run| run.masks = &[]));
    caught("deltanet/sample-everything", Fault::Sampling(|it| it.bias.clear()));
    caught("deltanet/sample-nothing", Fault::Run(|run| run.masks = &[]));
    // Token t ties with t + 601.
    let later = |output: &mut RunOutput| {
        output.rows.iter_mut().filter(|row| row.token < 400).for_each(|row| row.token += 601);
    };
    caught("deltanet/sample-greedy", Fault::Output(later));
}

#[test]
fn wrong_reports_are_caught_without_a_panic() {
    caught("deltanet/length-1", Fault::Output(|output| output.hidden[5] = f32::NAN));
    caught("deltanet/length-1", Fault::Output(|output| output.rows[0].logits.fill(f32::NAN)));
    caught("deltanet/length-1", Fault::Output(|output| output.rows[0].logits.truncate(1000)));
    caught("deltanet/length-1", Fault::Output(|output| output.rows[0].token = u32::MAX));
    caught("deltanet/length-1", Fault::Run(|run| run.want = Want::Nothing));
    let shifted = |output: &mut RunOutput| {
        output.rows.iter_mut().flat_map(|row| &mut row.logprobs).for_each(|logprobs| logprobs.own += 0.01);
    };
    caught("deltanet/scores", Fault::Output(shifted));
}

#[test]
fn a_fast_path_that_differs_or_wavers_is_caught() {
    let unprobed = |output: &mut RunOutput| {
        output.rows.iter_mut().filter(|row| row.logprobs.is_none()).for_each(|row| row.token /= 2);
    };
    caught("deltanet/unprobed", Fault::Output(unprobed));

    static CALLS: AtomicU32 = AtomicU32::new(0);
    let wavering = |output: &mut RunOutput| {
        let last_bit = CALLS.fetch_add(1, Ordering::Relaxed) & 1;
        output.rows.iter_mut().for_each(|row| row.logits[0] = f32::from_bits(row.logits[0].to_bits() ^ last_bit));
    };
    caught("hybrid/repeatable", Fault::Output(wavering));
}
