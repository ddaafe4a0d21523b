//! [`Sampling`] on the host, in a few passes over the logits and with no full sort.

#[cfg(test)]
mod tests;

use crate::{Error, Input, Logprobs, Result, Row, Run, Sampling, Token, TokenMask, Want, gumbel_noise};

/// No [`gumbel_noise`] is larger.
const MOST_NOISE: f32 = 16.7;

/// Turns logits into [`Row`]s. It holds only buffers, so reuse one.
#[derive(Debug, Default)]
pub struct Sampler {
    /// The logits after masks, penalties and bias; minus infinity where a token cannot be drawn.
    adjusted: Vec<f32>,
    /// `(logit, weight)` of the tokens that `top_p` chooses among.
    weighted: Vec<(f32, f32)>,
}

impl Sampler {
    /// The row that follows `tokens[index]`, for an `index` in [`Run::wanted`] of a checked run.
    ///
    /// `tokens` is the run's input, with [`Input::Sampled`] replaced by the token that it stands for.
    pub fn row(&mut self, logits: &[f32], run: &Run<'_>, tokens: &[Token], index: usize) -> Result<Row> {
        let token = match run.want {
            Want::Scores(scored) => scored[index],
            _ => {
                self.adjust(logits, run, tokens, index);
                self.draw(run.sampling, run.position + index + 1)?
            }
        };
        Ok(Row {
            token,
            logprobs: run.top_logprobs.map(|top| logprobs(logits, token, top)).transpose()?,
            logits: if run.probe.logits { logits.to_vec() } else { Vec::new() },
        })
    }

    /// What the draw of the latest row compared, for a temperature above 0.
    pub(crate) fn score(&self, sampling: &Sampling, position: usize, token: Token) -> f32 {
        let logit = self.adjusted.get(token as usize).copied().unwrap_or(f32::NEG_INFINITY);
        logit / sampling.temperature + gumbel_noise(sampling.seed, position, token)
    }

    fn adjust(&mut self, logits: &[f32], run: &Run<'_>, tokens: &[Token], index: usize) {
        let sampling = run.sampling;
        let drawable = &logits[..logits.len().min(sampling.token_limit as usize)];
        self.adjusted.clear();
        self.adjusted.extend(drawable.iter().map(|&logit| if logit.is_finite() { logit } else { f32::NEG_INFINITY }));
        if let Some(mask) = run.masks.get(index - run.wanted().start) {
            apply_mask(&mut self.adjusted, mask);
        }
        if sampling.penalises() {
            let unlisted = match (run.input, run.want) {
                (Input::Sampled, _) => tokens,
                (_, Want::Every) => &tokens[1..=index],
                _ => &[],
            };
            penalise(&mut self.adjusted, sampling, run.seen, unlisted);
        }
        for &(token, bias) in &sampling.bias {
            if let Some(logit) = self.adjusted.get_mut(token as usize) {
                *logit = (*logit + bias).min(f32::MAX);
            }
        }
    }

    fn draw(&mut self, sampling: &Sampling, position: usize) -> Result<Token> {
        let &(mut winner, best) = largest(&self.adjusted, 1).first().ok_or(Error::NoFiniteLogit)?;
        if sampling.temperature == 0.0 || sampling.top_p == 0.0 {
            return Ok(winner);
        }
        let floor = self.lowest_kept(sampling, best);
        let mut record = gumbel_noise(sampling.seed, position, winner);
        for (token, &logit) in (0..).zip(&self.adjusted).filter(|&(_, &logit)| logit >= floor) {
            // Measured from the best logit, so that a tiny temperature cannot overflow.
            let tempered = (logit - best) / sampling.temperature;
            if tempered + MOST_NOISE > record {
                let score = tempered + gumbel_noise(sampling.seed, position, token);
                if score > record {
                    (winner, record) = (token, score);
                }
            }
        }
        Ok(winner)
    }

    /// Each of `top_k`, `top_p` and `min_p` keeps the logits from some value up.
    fn lowest_kept(&mut self, sampling: &Sampling, best: f32) -> f32 {
        let &Sampling { temperature, top_k, top_p, min_p, .. } = sampling;
        let mut floor = f32::MIN;
        if (1..self.adjusted.len()).contains(&top_k) {
            floor = largest(&self.adjusted, top_k).last().map_or(floor, |&(_, logit)| logit);
        }
        if top_p < 1.0 {
            let kept = self.adjusted.iter().filter(|&&logit| logit >= floor);
            self.weighted.clear();
            self.weighted.extend(kept.map(|&logit| (logit, ((logit - best) / temperature).exp())));
            floor = nucleus_floor(&mut self.weighted, top_p);
        }
        floor.max(best + temperature * min_p.ln())
    }
}

fn apply_mask(logits: &mut [f32], mask: &TokenMask) {
    for (logits, word) in logits.chunks_mut(32).zip(mask.0.iter().chain(std::iter::repeat(&0))) {
        for (bit, logit) in logits.iter_mut().enumerate() {
            *logit = if word >> bit & 1 == 1 { *logit } else { f32::NEG_INFINITY };
        }
    }
}

/// Each of `unlisted` counts as generated once more than `seen` says.
fn penalise(logits: &mut [f32], sampling: &Sampling, seen: &[(Token, u32)], unlisted: &[Token]) {
    let mut new = unlisted.to_vec();
    new.sort_unstable();
    new.dedup();
    new.retain(|&token| seen.iter().all(|&(listed, _)| listed != token));
    for (token, count) in seen.iter().copied().chain(new.into_iter().map(|token| (token, 0))) {
        let Some(logit) = logits.get_mut(token as usize).filter(|logit| logit.is_finite()) else { continue };
        let count = count as f32 + unlisted.iter().filter(|&&other| other == token).count() as f32;
        let repeated = sampling.repetition_penalty;
        let mut value = if *logit > 0.0 { *logit / repeated } else { *logit * repeated };
        if count > 0.0 {
            value = value - sampling.presence_penalty - sampling.frequency_penalty * count;
        }
        *logit = value.min(f32::MAX);
    }
}

/// The lowest logit that `top_p` keeps, by a quickselect on the weights. `items` is not empty.
fn nucleus_floor(mut items: &mut [(f32, f32)], top_p: f32) -> f32 {
    let mass = |items: &[(f32, f32)]| items.iter().map(|&(_, weight)| f64::from(weight)).sum::<f64>();
    let mut missing = f64::from(top_p) * mass(items);
    while items.len() > 1 {
        let half = items.len() / 2;
        items.select_nth_unstable_by(half, |a, b| b.0.total_cmp(&a.0));
        let (upper, lower) = items.split_at_mut(half);
        let held = mass(upper);
        (items, missing) = if held >= missing { (upper, missing) } else { (lower, missing - held) };
    }
    items[0].0
}

/// The `count` largest values above minus infinity with their indices, best first; ties go to the lower index.
pub(crate) fn largest(values: &[f32], count: usize) -> Vec<(u32, f32)> {
    const BLOCK: usize = 32;
    let order = |a: &(u32, f32), b: &(u32, f32)| (b.1 + 0.0).total_cmp(&(a.1 + 0.0)).then(a.0.cmp(&b.0)); // -0 + 0 = 0
    let (mut found, mut floor) = (Vec::new(), if count == 0 { f32::INFINITY } else { f32::NEG_INFINITY });
    for (first, block) in (0..).step_by(BLOCK).zip(values.chunks(BLOCK)) {
        // This test has no branch inside, so it is vectorised, and most blocks fail it.
        if block.iter().fold(false, |any, &value| any | (value > floor)) {
            found.extend((first..).zip(block.iter().copied()).filter(|&(_, value)| value > floor));
            if found.len() >= 2 * count {
                floor = found.select_nth_unstable_by(count - 1, order).1.1;
                found.truncate(count);
            }
        }
    }
    found.sort_unstable_by(order);
    found.truncate(count);
    found
}

/// The log of the softmax's denominator; not finite if the logits give no distribution.
pub(crate) fn log_sum_exp(logits: &[f32]) -> f64 {
    let best = largest(logits, 1).first().map_or(f32::NAN, |&(_, logit)| logit);
    f64::from(best) + logits.iter().map(|logit| f64::from((logit - best).exp())).sum::<f64>().ln()
}

pub(crate) fn logprobs(logits: &[f32], token: Token, top: usize) -> Result<Logprobs> {
    let total = Some(log_sum_exp(logits)).filter(|total| total.is_finite()).ok_or(Error::NoFiniteLogit)?;
    let logprob = |logit: f32| (f64::from(logit) - total) as f32;
    let top = largest(logits, top).into_iter().map(|(token, logit)| (token, logprob(logit)));
    Ok(Logprobs { own: logprob(logits[token as usize]), top: top.collect() })
}
