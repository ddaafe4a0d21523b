use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use super::*;

const GREEDY: Sampling = Sampling::GREEDY;

fn run<'a>(sampling: &'a Sampling) -> Run<'a> {
    Run { sampling, ..Run::new(0, &[], 0, Input::Tokens(&[0])) }
}

fn token(logits: &[f32], run: Run<'_>) -> Token {
    Sampler::default().row(logits, &run, &[0], 0).unwrap().token
}

/// Draws from the probabilities 0.4, 0.3, 0.2 and 0.1, and checks that the counts follow `weights`.
#[track_caller]
fn assert_follows(sampling: Sampling, weights: [f64; 4]) {
    const DRAWS: usize = 40_000;
    let logits = [0.4_f32, 0.3, 0.2, 0.1].map(f32::ln);
    let by_seed = |draw: usize| token(&logits, run(&Sampling { seed: draw as u64, ..sampling.clone() }));
    let by_position = |position: usize| token(&logits, Run { position, ..run(&sampling) });
    for draw in [&by_seed as &dyn Fn(usize) -> Token, &by_position] {
        let mut counts = [0.0; 4];
        (0..DRAWS).for_each(|index| counts[draw(index) as usize] += 1.0);
        for (count, weight) in counts.into_iter().zip(weights) {
            let share = weight / weights.iter().sum::<f64>();
            let (mean, deviation) = (DRAWS as f64 * share, (DRAWS as f64 * share * (1.0 - share)).sqrt());
            assert!((count - mean).abs() <= 4.0 * deviation, "{counts:?} do not follow {weights:?}");
        }
    }
}

#[test]
fn draws_follow_the_tempered_softmax() {
    assert_follows(Sampling { temperature: 1.0, ..GREEDY }, [4.0, 3.0, 2.0, 1.0]);
    assert_follows(Sampling { temperature: 0.5, ..GREEDY }, [16.0, 9.0, 4.0, 1.0]);
    assert_follows(Sampling { temperature: 1e-40, ..GREEDY }, [1.0, 0.0, 0.0, 0.0]);
}

#[test]
fn each_filter_renormalises_what_it_keeps() {
    let warm = || Sampling { temperature: 1.0, ..GREEDY };
    assert_follows(Sampling { top_k: 3, ..warm() }, [4.0, 3.0, 2.0, 0.0]);
    assert_follows(Sampling { top_p: 0.75, ..warm() }, [4.0, 3.0, 2.0, 0.0]);
    // Of what top-k leaves, the first two hold 7/9.
    assert_follows(Sampling { top_k: 3, top_p: 0.75, ..warm() }, [4.0, 3.0, 0.0, 0.0]);
    assert_follows(Sampling { min_p: 0.3, temperature: 0.5, ..GREEDY }, [16.0, 9.0, 0.0, 0.0]);
}

#[test]
fn a_long_tail_of_unlikely_tokens_gets_its_share() {
    // A thousand tokens that together are as likely as the first.
    let logits: Vec<f32> = std::iter::once(1000_f32.ln()).chain([0.0; 1000]).collect();
    let sampling = Sampling { temperature: 1.0, ..GREEDY };
    let tail = (0..4000).filter(|&position| token(&logits, Run { position, ..run(&sampling) }) > 0).count();
    assert!(tail.abs_diff(2000) < 127, "{tail} of 4000 is over four deviations from half");
}

#[test]
fn noise_stays_within_the_bound_that_the_draw_relies_on() {
    let largest_uniform = ((1 << 23) as f32 - 0.5) / (1 << 23) as f32;
    assert!(-(-largest_uniform.ln()).ln() < MOST_NOISE);
}

#[test]
fn penalties_tell_the_prompt_from_the_reply() {
    let adjusted = |sampling| {
        let mut logits = [4.0, -4.0, 4.0, 4.0];
        penalise(&mut logits, &sampling, &[(0, 0), (1, 1), (2, 3)], &[]);
        logits
    };
    assert_eq!(adjusted(Sampling { repetition_penalty: 2.0, ..GREEDY }), [2.0, -8.0, 2.0, 4.0]);
    assert_eq!(adjusted(Sampling { presence_penalty: 1.0, ..GREEDY }), [4.0, -5.0, 3.0, 4.0]);
    assert_eq!(adjusted(Sampling { frequency_penalty: 1.0, ..GREEDY }), [4.0, -5.0, 1.0, 4.0]);
}

#[test]
fn drafts_and_an_unread_token_count_as_generated() {
    let (logits, sampling) = ([3.0, 1.5, 0.0], Sampling { frequency_penalty: 1.0, ..GREEDY });
    let draw = |run, tokens, index| Sampler::default().row(&logits, &run, tokens, index).unwrap().token;
    let drafts = Run { input: Input::Tokens(&[0, 0, 0]), want: Want::Every, ..run(&sampling) };
    assert_eq!([0, 1, 2].map(|index| draw(drafts, &[0, 0, 0], index)), [0, 0, 1]);
    let unread = Run { input: Input::Sampled, seen: &[(0, 1)], ..run(&sampling) };
    assert_eq!([draw(unread, &[0], 0), draw(unread, &[2], 0)], [1, 0]);
}

#[test]
fn a_token_gets_the_same_draw_alone_and_as_a_draft() {
    let (logits, sampling) = ([0.0; 500], Sampling { temperature: 1.0, seed: 7, ..GREEDY });
    let drafts = Run { position: 10, input: Input::Tokens(&[1, 2, 3]), want: Want::Every, ..run(&sampling) };
    let verified = Sampler::default().row(&logits, &drafts, &[1, 2, 3], 2).unwrap().token;
    assert_eq!(verified, token(&logits, Run { position: 12, ..run(&sampling) }));
    assert!((0..500).all(|other| gumbel_noise(7, 13, other) <= gumbel_noise(7, 13, verified)));
}

#[test]
fn logprobs_ignore_masks_and_limits() {
    let (logits, sampling) = ([1.0_f32, 3.0, 1.0, 3.0].map(f32::ln), Sampling { token_limit: 3, ..GREEDY });
    let run = Run { masks: &[TokenMask(vec![0b1100])], top_logprobs: Some(3), ..run(&sampling) };
    let row = Sampler::default().row(&logits, &run, &[0], 0).unwrap();
    let logprobs = row.logprobs.unwrap();
    let eighths = |logprob: f32| (logprob.exp() * 8e4).round() / 1e4;
    assert_eq!((row.token, eighths(logprobs.own)), (2, 1.0));
    let top: Vec<_> = logprobs.top.into_iter().map(|(token, logprob)| (token, eighths(logprob))).collect();
    assert_eq!(top, [(1, 3.0), (3, 3.0), (0, 1.0)]);
}

#[test]
fn a_row_with_nothing_to_draw_is_an_error() {
    let (greedy, masks) = (GREEDY, [TokenMask(vec![0])]);
    for (logits, masks) in [([f32::NAN, f32::INFINITY], &[][..]), ([1.0, 2.0], &masks)] {
        let row = Sampler::default().row(&logits, &Run { masks, ..run(&greedy) }, &[0], 0);
        assert!(matches!(row, Err(Error::NoFiniteLogit)), "{row:?}");
    }
}

/// [`Sampling`]'s own words, token by token.
fn by_definition(logits: &[f32], sampling: &Sampling) -> Token {
    let larger = |logit: f32| logits.iter().copied().filter(move |&other| other > logit);
    let in_top_k = |logit: &f32| sampling.top_k == 0 || larger(*logit).count() < sampling.top_k;
    let weight = |logit: f32| f64::from(logit / sampling.temperature).exp();
    let left: f64 = logits.iter().copied().filter(in_top_k).map(weight).sum();
    let best = logits.iter().copied().map(weight).fold(0.0, f64::max);
    let kept = (0..).zip(logits.iter().copied()).filter(|&(_, logit)| {
        in_top_k(&logit)
            && larger(logit).map(weight).sum::<f64>() < f64::from(sampling.top_p) * left
            && weight(logit) >= f64::from(sampling.min_p) * best
    });
    let score = |&(token, logit): &(Token, f32)| logit / sampling.temperature + gumbel_noise(sampling.seed, 1, token);
    kept.max_by(|a, b| score(a).total_cmp(&score(b))).unwrap().0
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn the_shortcuts_agree_with_the_definition(
        quarters in vec(-20..20_i8, 1..200), // Coarse, so that there are many ties.
        temperature in 0.2..5_f32,
        top_k in prop_oneof![Just(0), 1..220_usize],
        top_p in prop_oneof![Just(1.0), 0.01..1_f32],
        min_p in prop_oneof![Just(0.0), 0.0..1_f32],
        seed: u64,
    ) {
        let logits: Vec<f32> = quarters.into_iter().map(|quarters| f32::from(quarters) / 4.0).collect();
        let sampling = Sampling { temperature, top_k, top_p, min_p, seed, ..GREEDY };
        prop_assert_eq!(token(&logits, run(&sampling)), by_definition(&logits, &sampling));
    }
}
