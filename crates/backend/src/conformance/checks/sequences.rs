//! A sequence gives the same result however it is cut into runs and batched.

use crate::{
    conformance::{
        Measure, Outcome,
        plan::{Cursor, Plan, Rows},
        rig::Rig,
    },
    sampler::{largest, log_sum_exp},
};

pub fn prefill_then_decode(rig: &mut Rig, length: usize) -> Outcome {
    let mut cursor = rig.start(length + 2);
    rig.advance(&mut cursor, &[length, 1, 1])
}

/// Single tokens from the very start, and across the edge of a page.
pub fn decode(rig: &mut Rig) -> Outcome {
    let mut cursor = rig.start(67);
    rig.advance(&mut cursor, &[1, 1, 1, 1, 1, 56, 1, 1, 1, 1, 1, 1])
}

/// Chunks at odd positions, with short runs between them, up to the longest sequence.
pub fn chunks(rig: &mut Rig) -> Outcome {
    let mut cursor = rig.start(rig.backend.capacity().max_seq);
    for count in [13, 50, 1, 9, 3, 67, 8, 2, 101] {
        rig.run(cursor.take(count).want(Rows::Nothing))?;
    }
    rig.run(cursor.take(cursor.left())).map(drop)
}

/// Eleven sequences of different lengths, in steps that mix every kind of run. 0 sits a step out.
pub fn batch(rig: &mut Rig) -> Outcome {
    const STEPS: [[usize; 11]; 9] = [
        [61, 1, 9, 8, 2, 30, 3, 17, 12, 1, 5],
        [1; 11],
        [1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0],
        [0, 0, 1, 0, 1, 0, 1, 0, 0, 0, 0],
        [1, 0, 0, 1, 0, 1, 0, 1, 1, 1, 0],
        [1, 1, 1, 1, 1, 1, 1, 0, 0, 0, 1],
        [0, 3, 0, 0, 1, 0, 0, 4, 0, 0, 0],
        [4, 0, 8, 1, 0, 7, 0, 0, 2, 0, 3],
        [1, 21, 5, 0, 1, 35, 8, 1, 1, 10, 2],
    ];
    let mut cursors: Vec<Cursor> = (0..11).map(|at| rig.start(STEPS.iter().map(|step| step[at]).sum())).collect();
    for (number, step) in STEPS.iter().enumerate() {
        let runs = cursors.iter_mut().zip(step).filter(|&(_, &count)| count > 0);
        let plans = runs.map(|(cursor, &count)| match count {
            2..=8 => cursor.take(count).want(Rows::Every),
            21 | 30 => cursor.take(count).want(Rows::Nothing),
            10 => cursor.take(count).scored(),
            _ => cursor.take(count),
        });
        let mut plans: Vec<Plan> = plans.collect();
        if number % 2 == 1 {
            plans.reverse(); // A sequence's place in the batch must not matter.
        }
        rig.step(&plans)?;
    }
    Ok(())
}

/// Two short sequences in the same steps.
pub fn pair(rig: &mut Rig) -> Outcome {
    let (mut first, mut second) = (rig.start(15), rig.start(5));
    for (count, other) in [(9, 3), (1, 1), (5, 1)] {
        rig.step(&[first.take(count), second.take(other).want(Rows::Every)])?;
    }
    Ok(())
}

/// The longest sequence in the largest steps, then decoded alone and beside a short one. Compares the predictions.
pub fn whole(rig: &mut Rig) -> Outcome {
    const DECODED: usize = 10;
    let capacity = rig.backend.capacity();
    let (mut cursor, mut short) = (rig.start(capacity.max_seq), rig.start(3));
    let mut rows = Vec::new();
    while cursor.left() > DECODED {
        rows.extend(rig.run(cursor.take(capacity.step_tokens.min(cursor.left() - DECODED)).scored())?.rows);
    }
    for count in [1, 1, 4, 1] {
        rows.extend(rig.run(cursor.take(count).want(Rows::Every))?.rows);
    }
    while cursor.left() > 0 {
        rows.extend(rig.step(&[cursor.take(1), short.take(1)])?.swap_remove(0).rows);
    }

    let (mut divergence, mut differing) = (0.0, 0.0);
    for (row, right) in rows.iter().zip(rig.judge.logits(&cursor.story.trace.hidden)) {
        divergence += kl_divergence(&right, &row.logits);
        let best = |logits: &[f32]| largest(logits, 1).first().map(|&(token, _)| right[token as usize]);
        differing += f64::from(best(&row.logits) != best(&right));
    }
    for (measure, total) in [(Measure::Divergence, divergence), (Measure::TopDiffers, differing)] {
        rig.note(measure, total / rows.len() as f64, || format!("{} positions together", rows.len()));
    }
    Ok(())
}

/// `sum p ln(p / q)`, from the logits of `p` and `q`.
fn kl_divergence(p: &[f32], q: &[f32]) -> f64 {
    let (p_total, q_total) = (log_sum_exp(p), log_sum_exp(q));
    let logs = p.iter().zip(q).map(|(&p, &q)| (f64::from(p) - p_total, f64::from(q) - q_total));
    logs.map(|(p, q)| p.exp() * (p - q)).sum()
}
