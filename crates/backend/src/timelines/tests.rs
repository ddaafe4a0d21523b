//! The conformance suite's `invalid` check covers the rules of a single step.

use calla_model::synthetic::Recipe;

use super::*;
use crate::Want;

const CAPACITY: Capacity = Capacity { max_seq: 100, pages: 4, slots: 3, step_tokens: 100 };

fn run(slot: Slot, position: usize, count: usize) -> Run<'static> {
    Run::new(slot, &[0, 1], position, Input::Tokens(&[0; 100][..count]))
}

fn after(runs: &[Run<'_>]) -> Timelines {
    let mut timelines = Timelines::new(&Recipe::small().model(), CAPACITY);
    for &run in runs {
        timelines.check_step(&[run], 0).unwrap();
        timelines.record_step(&[run]);
    }
    timelines
}

fn resumable(timelines: &Timelines, slot: Slot) -> Vec<usize> {
    (0..200).filter(|&position| timelines.check_position(slot, position).is_ok()).collect()
}

#[test]
fn only_a_short_run_can_be_taken_back() {
    assert_eq!(resumable(&after(&[]), 0), [0]);
    assert_eq!(resumable(&after(&[run(0, 0, 9)]), 0), [0, 9]);
    assert_eq!(resumable(&after(&[run(0, 0, 8)]), 0), [0, 1, 2, 3, 4, 5, 6, 7, 8]);
    assert_eq!(resumable(&after(&[run(0, 0, 9), run(0, 9, 4), run(0, 11, 1)]), 0), [0, 11, 12]);
}

#[test]
fn the_kept_tokens_are_counted_from_the_start_of_the_tentative_run() {
    let timelines = after(&[run(0, 0, 20), run(0, 20, 4), run(1, 0, 20)]);
    assert_eq!([0, 20, 23, 24].map(|position| timelines.kept(0, position)), [0, 0, 3, 4]);
    assert_eq!(timelines.kept(1, 20), 0);
}

#[test]
fn a_copy_or_a_snapshot_pins_its_slots() {
    let mut timelines = after(&[Run { snapshots: &[(5, 2)], ..run(0, 0, 9) }, run(0, 9, 4)]);
    timelines.record_copy(0, 11, 1);
    assert_eq!([0, 1, 2].map(|slot| resumable(&timelines, slot)), [[0, 11], [0, 11], [0, 5]]);
}

#[test]
fn a_sampled_token_comes_only_from_the_slots_latest_run() {
    let has_token = |timelines: &Timelines, slot| {
        timelines.check_step(&[Run { input: Input::Sampled, ..run(slot, 10, 1) }], 0).is_ok()
    };
    assert!(!has_token(&after(&[run(0, 0, 9), Run { want: Want::Nothing, ..run(0, 9, 1) }]), 0));
    let mut timelines = after(&[run(0, 0, 10), run(1, 0, 10)]);
    timelines.record_copy(0, 10, 1);
    assert_eq!([has_token(&timelines, 0), has_token(&timelines, 1)], [true, false]);
}

#[test]
fn a_model_without_state_resumes_anywhere_within_the_longest_sequence() {
    let timelines = Timelines::new(&Recipe::small_llama().model(), CAPACITY);
    assert_eq!(resumable(&timelines, 0), (0..=100).collect::<Vec<_>>());
    let fits = |position| timelines.check_step(&[run(0, position, 2)], 0).is_ok();
    assert_eq!([98, 99, usize::MAX].map(fits), [true, false, false]);
}

#[test]
fn runs_may_share_a_page_that_neither_writes() {
    let timelines = after(&[run(0, 0, 64), run(1, 0, 64)]);
    let fork = Run { pages: &[0, 2], ..run(1, 64, 1) };
    timelines.check_step(&[run(0, 64, 1), fork], 0).unwrap();
    let error = timelines.check_step(&[run(0, 0, 1), fork], 0).unwrap_err();
    assert_eq!(error.to_string(), "invalid step: page 0 is written while it is shared");
}
