//! From a router's logits to each expert's list of rows.

use std::ops::Range;

use crate::{
    machine::Local,
    pool::Pool,
    simd::{LANES, Lanes},
    weights::Packed,
};

/// The experts of each row.
pub struct Routing<'a> {
    logits: &'a [f32],
    /// A row of `logits` is padded to this.
    stride: usize,
    experts: usize,
    top: usize,
    chosen: Vec<u32>,
}

/// Rows and their weights, expert after expert.
pub struct Assignment {
    pub rows: Vec<u32>,
    pub factors: Vec<f32>,
    /// Where each expert's rows end.
    pub ends: Vec<usize>,
}

impl<'a> Routing<'a> {
    pub fn pick(pool: &mut Pool<Local>, logits: &'a [Lanes], router: &Packed, top: usize) -> Self {
        const TASK_ROWS: usize = 16;
        let (logits, stride, experts) = (logits.as_flattened(), router.panels() * LANES, router.rows);
        let mut chosen = vec![0; logits.len() / stride * top];
        pool.for_each(
            logits.chunks(TASK_ROWS * stride).zip(chosen.chunks_mut(TASK_ROWS * top)),
            |(logits, chosen), _| {
                logits
                    .chunks(stride)
                    .zip(chosen.chunks_mut(top))
                    .for_each(|(row, best)| largest(&row[..experts], best));
            },
        );
        Self { logits, stride, experts, top, chosen }
    }

    /// `[row][top]`, best first.
    pub fn chosen(&mut self, rows: Range<usize>) -> &mut [u32] {
        &mut self.chosen[rows.start * self.top..rows.end * self.top]
    }

    /// Sorts by counting. A row's weights are the softmax over its chosen logits.
    pub fn by_expert(&self) -> Assignment {
        let mut next = vec![0; self.experts];
        self.chosen.iter().for_each(|&expert| next[expert as usize] += 1);
        next.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));

        let (mut rows, mut factors) = (vec![0; self.chosen.len()], vec![0.0; self.chosen.len()]);
        for (row, (chosen, logits)) in (0..).zip(self.chosen.chunks(self.top).zip(self.logits.chunks(self.stride))) {
            let best = chosen.iter().map(|&expert| logits[expert as usize]).fold(f32::MIN, f32::max);
            let weight = |&expert: &u32| (logits[expert as usize] - best).exp();
            let total: f32 = chosen.iter().map(weight).sum();
            for expert in chosen {
                let place = &mut next[*expert as usize];
                (rows[*place], factors[*place]) = (row, weight(expert) / total);
                *place += 1;
            }
        }
        Assignment { rows, factors, ends: next }
    }
}

/// The indices of the largest logits, by insertion. Ties go to the lower index, and NaNs still give distinct ones.
fn largest(logits: &[f32], best: &mut [u32]) {
    let mut bar = f32::NEG_INFINITY;
    for (index, &logit) in logits.iter().enumerate() {
        if index < best.len() || logit > bar {
            let last = index.min(best.len() - 1);
            let mut place = last;
            while place > 0 && logit > logits[best[place - 1] as usize] {
                best[place] = best[place - 1];
                place -= 1;
            }
            best[place] = index as u32;
            bar = logits[best[last] as usize];
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ties_go_to_the_lower_expert() {
        let mut best = [0; 3];
        largest(&[1.0, 5.0, -2.0, 5.0, 3.0, 3.0], &mut best);
        assert_eq!(best, [1, 3, 4]);
    }

    #[test]
    fn logits_that_are_not_numbers_still_pick_distinct_experts() {
        let mut best = [0; 3];
        largest(&[f32::NAN; 6], &mut best);
        assert_eq!(best, [0, 1, 2]);
    }
}
