//! Compares one run's output with the reference and with the host's sampler.

use super::Rig;
use crate::{
    Logprobs, Row, Run, RunOutput, Sampling, Token,
    conformance::{Measure, Outcome, ensure, plan::Plan},
};

/// Draws whose scores are closer than this may go either way, since a GPU's logarithms are approximate.
const CLOSE_DRAW: f32 = 5e-3;
/// The relative error that a sum of probabilities may have.
const MASS_ROUNDING: f32 = 1e-4;

impl Rig {
    pub(super) fn compare(&mut self, plan: &Plan, output: &RunOutput, place: &str) -> Outcome {
        let run = plan.run();
        self.check_sizes(&run, output)?;
        let slot = run.slot as usize;
        let tokens = if plan.is_sampled { vec![self.sampled[slot]] } else { plan.tokens.clone() };
        self.sampled[slot] = output.rows.last().map_or(0, |row| row.token);
        if plan.is_judged {
            self.compare_with_story(plan, output, place);
        }
        for (index, row) in run.wanted().zip(&output.rows).filter(|_| plan.is_probed) {
            let place = format!("{place}: row {}", index - run.wanted().start);
            self.compare_draw(&run, &tokens, index, row).map_err(|fault| format!("after token {index}: {fault}"))?;
            if let (Some(given), Some(top)) = (&row.logprobs, run.top_logprobs) {
                self.compare_logprobs(given, &crate::sampler::logprobs(&row.logits, row.token, top)?, &place)?;
            }
        }
        Ok(())
    }

    fn check_sizes(&self, run: &Run<'_>, output: &RunOutput) -> Outcome {
        let (tokens, vocabulary) = (run.input.count(), self.model().vocabulary());
        let chosen: usize = self.judge.routers().iter().map(|&(_, top)| top).sum();
        let mut sizes = vec![
            ("rows", output.rows.len(), run.wanted().len()),
            ("hidden values", output.hidden.len(), usize::from(run.probe.hidden) * tokens * self.model().hidden()),
            ("experts", output.experts.len(), usize::from(run.probe.experts) * tokens * chosen),
        ];
        for row in &output.rows {
            ensure!((row.token as usize) < vocabulary, "it gave token {} of {vocabulary}", row.token);
            sizes.push(("logits", row.logits.len(), usize::from(run.probe.logits) * vocabulary));
            let top = row.logprobs.as_ref().map(|logprobs| logprobs.top.len());
            ensure!(top == run.top_logprobs, "it gave {top:?} top log-probabilities, not {:?}", run.top_logprobs);
        }
        for (part, given, due) in sizes {
            ensure!(given == due, "it gave {given} {part}, not {due}");
        }
        Ok(())
    }

    /// Notes the errors of the hidden states and logits, up to the first token that is not the story's.
    pub fn compare_with_story(&mut self, plan: &Plan, output: &RunOutput, place: &str) {
        let (story, start, wanted) = (&plan.from.story, plan.from.position, plan.run().wanted());
        let faithful = plan.tokens.iter().zip(&story.tokens[start..]).take_while(|(a, b)| a == b).count();
        let hidden = &story.trace.hidden[start..start + faithful];
        let at = |index: usize| format!("{place}: position {}", start + index);
        for (index, (given, right)) in output.hidden.chunks(self.model().hidden()).zip(hidden).enumerate() {
            self.note(Measure::Hidden, relative_error(given, right), || at(index));
        }
        if wanted.start < faithful {
            let logits = self.judge.logits(&hidden[wanted.start..]);
            for ((index, row), right) in wanted.zip(&output.rows).zip(logits) {
                self.note(Measure::Logits, relative_error(&row.logits, &right), || at(index));
            }
        }
    }

    pub(super) fn compare_draw(&mut self, run: &Run<'_>, tokens: &[Token], index: usize, row: &Row) -> Outcome {
        let right = self.sampler.row(&row.logits, run, tokens, index)?.token;
        if row.token == right {
            return Ok(());
        }
        if run.samples() && run.sampling.temperature > 0.0 {
            let score = |token| self.sampler.score(run.sampling, run.position + index + 1, token);
            if (score(row.token) - score(right)).abs() < CLOSE_DRAW {
                return Ok(());
            }
            for factor in [1.0 - MASS_ROUNDING, 1.0 + MASS_ROUNDING] {
                let (top_p, min_p) = (run.sampling.top_p, run.sampling.min_p / factor);
                let top_p = if top_p < 1.0 { top_p * factor } else { top_p };
                let sampling = &Sampling { top_p, min_p, ..run.sampling.clone() };
                if self.sampler.row(&row.logits, &Run { sampling, ..*run }, tokens, index)?.token == row.token {
                    return Ok(());
                }
            }
        }
        let describe = |token: Token| format!("{token} (logit {})", row.logits[token as usize]);
        Err(format!("it gave token {}, but its logits give {}", describe(row.token), describe(right)).into())
    }

    /// The tokens must be the same, and the error of their values is noted.
    pub fn compare_logprobs(&mut self, given: &Logprobs, right: &Logprobs, place: &str) -> Outcome {
        let ids = |logprobs: &Logprobs| logprobs.top.iter().map(|&(token, _)| token).collect::<Vec<_>>();
        ensure!(ids(given) == ids(right), "its likeliest tokens are {:?}, not {:?}", ids(given), ids(right));
        let pairs = given.top.iter().zip(&right.top).map(|(given, right)| (given.1, right.1));
        for (given, right) in pairs.chain([(given.own, right.own)]) {
            self.note(Measure::Logprob, (given - right).abs().into(), || place.into());
        }
        Ok(())
    }
}

pub(super) fn relative_error(given: &[f32], right: &[f32]) -> f64 {
    let error: f64 = given.iter().zip(right).map(|(&given, &right)| f64::from(given - right).powi(2)).sum();
    (error / right.iter().map(|&right| f64::from(right).powi(2)).sum::<f64>()).sqrt()
}
