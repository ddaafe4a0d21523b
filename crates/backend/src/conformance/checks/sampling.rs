//! The back end's sampler against the host's. The settings are extreme, so that a token too many or few is drawn.

use crate::{
    Error, MAX_TOP_LOGPROBS, Sampling, Token, TokenMask,
    conformance::{
        Outcome, ensure,
        plan::{Plan, Rows},
        rig::Rig,
    },
};

const GREEDY: Sampling = Sampling::GREEDY;

pub fn scores(rig: &mut Rig) -> Outcome {
    let mut cursor = rig.start(45);
    for (count, top) in [(37, 5), (1, 0), (7, MAX_TOP_LOGPROBS)] {
        rig.run(Plan { top_logprobs: Some(top), ..cursor.take(count).scored() })?;
    }
    Ok(())
}

pub fn greedy(rig: &mut Rig) -> Outcome {
    let token_limit = rig.model().vocabulary() as Token / 3;
    draw(rig, [GREEDY, Sampling { token_limit, ..GREEDY }], Masks::None)
}

pub fn temperature(rig: &mut Rig) -> Outcome {
    let token_limit = rig.model().vocabulary() as Token / 2;
    let hot = Sampling { temperature: 4.0, token_limit, ..GREEDY };
    draw(rig, [Sampling { temperature: 0.7, ..GREEDY }, hot], Masks::None)
}

pub fn top_k(rig: &mut Rig) -> Outcome {
    for pair in [[1, 3], [20, 300]] {
        draw(rig, pair.map(|top_k| Sampling { temperature: 20.0, top_k, ..GREEDY }), Masks::None)?;
    }
    Ok(())
}

pub fn top_p(rig: &mut Rig) -> Outcome {
    for pair in [[(0.6, 0, 0.4), (20.0, 6, 0.5)], [(1.0, 0, 1e-6), (3.0, 0, 0.5)]] {
        let settings = pair.map(|(temperature, top_k, top_p)| Sampling { temperature, top_k, top_p, ..GREEDY });
        draw(rig, settings, Masks::None)?;
    }
    Ok(())
}

pub fn min_p(rig: &mut Rig) -> Outcome {
    let settings = [(3.0, 0.6), (1.0, 0.1)].map(|(temperature, min_p)| Sampling { temperature, min_p, ..GREEDY });
    draw(rig, settings, Masks::None)
}

pub fn penalties(rig: &mut Rig) -> Outcome {
    let bias: Vec<_> = favourites(rig).into_iter().map(|token| (token, 100.0)).collect();
    for pair in [[(4.0, 0.0, 0.0), (1.0, 5.0, 0.0)], [(1.0, 0.0, 4.0), (0.5, -3.0, 2.5)]] {
        let settings = pair.map(|(repetition_penalty, presence_penalty, frequency_penalty)| Sampling {
            repetition_penalty,
            presence_penalty,
            frequency_penalty,
            bias: bias.clone(),
            ..GREEDY
        });
        draw(rig, settings, Masks::None)?;
    }
    Ok(())
}

pub fn masks(rig: &mut Rig) -> Outcome {
    draw(rig, [GREEDY, Sampling { temperature: 5.0, top_k: 4, ..GREEDY }], Masks::Random)
}

pub fn everything(rig: &mut Rig) -> Outcome {
    let bias = favourites(rig).into_iter().zip([9.0, 12.0, -100.0, 10.0, 11.0, 30.0]).collect();
    let all = Sampling {
        token_limit: rig.model().vocabulary() as Token - 1,
        repetition_penalty: 1.3,
        presence_penalty: 1.5,
        frequency_penalty: 0.8,
        bias,
        temperature: 1.7,
        top_k: 20,
        top_p: 0.8,
        min_p: 0.05,
        seed: 0,
    };
    draw(rig, [all.clone(), Sampling { top_k: 0, ..all }], Masks::Random)
}

/// A mask that allows nothing is an error, and the step's other sequence goes on.
pub fn nothing(rig: &mut Rig) -> Outcome {
    let (mut stuck, mut other) = (rig.start(1), rig.start(4));
    rig.submit(&[Plan { masks: vec![TokenMask::default()], ..stuck.take(1) }, other.take(3)])?;
    let result = rig.backend.wait().map(|_| "a token");
    ensure!(matches!(result, Err(Error::NoFiniteLogit)), "a mask that allows nothing gave {result:?}");
    rig.advance(&mut other, &[1])
}

#[derive(Clone, Copy, PartialEq)]
enum Masks {
    None,
    Random,
}

/// The tokens that the inputs, the penalties and the bias are about.
fn favourites(rig: &Rig) -> [Token; 6] {
    let last = rig.model().vocabulary() as Token - 1;
    [0, 31, 32, last / 2, last - 40, last]
}

/// Draws with both settings side by side, after each kind of run; the rig compares every row with the host's.
fn draw(rig: &mut Rig, settings: [Sampling; 2], masks: Masks) -> Outcome {
    const SAMPLED: usize = 0;
    let favourites = favourites(rig);
    let mut cursors = [rig.start(36), rig.start(36)];
    for counts in [[9, 2], [SAMPLED, SAMPLED], [8, SAMPLED], [SAMPLED, 8], [7, 10], [8, 8]] {
        let mut plans = Vec::new();
        for ((cursor, count), sampling) in cursors.iter_mut().zip(counts).zip(&settings) {
            let mut plan = match count {
                SAMPLED => cursor.take_sampled().free(),
                1..=8 => cursor.take(count).want(Rows::Every).free(),
                _ => cursor.take(count).free(),
            };
            plan.tokens.fill_with(|| favourites[rig.random(favourites.len())]);
            plan.sampling = Sampling { seed: (rig.random(usize::MAX) as u64).rotate_left(17), ..sampling.clone() };
            // Each is unseen, seen only in the prompt, or generated once or twice.
            let seen = |token| Some((token, rig.random(4).checked_sub(1)? as u32));
            plan.seen = favourites.into_iter().filter_map(seen).collect();
            plan.top_logprobs = [None, Some(0), Some(3), Some(MAX_TOP_LOGPROBS)][rig.random(4)];
            if masks == Masks::Random {
                plan.masks = plan.run().wanted().map(|_| random_mask(rig)).collect();
            }
            plans.push(plan);
        }
        rig.step(&plans)?;
    }
    Ok(())
}

/// Allows half of the tokens, in words that stop short of the vocabulary or run past it.
fn random_mask(rig: &mut Rig) -> TokenMask {
    let whole = rig.model().vocabulary().div_ceil(32);
    let words = [1, whole / 2, whole, whole + 2][rig.random(4)];
    TokenMask((0..words).map(|_| rig.random(u32::MAX as usize) as u32).collect())
}
