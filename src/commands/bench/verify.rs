//! What a round of speculation costs. How many drafts it would keep depends on the weights and the text.

use std::{
    io::{self, Write},
    thread,
    time::{Duration, Instant},
};

use calla_backend::{Backend, Input, Result};
use serde::Serialize;

use super::{DECODE_STEPS, batch::Batch};

/// A GPU's clocks are low for a while after a prefill, which would slow these short timings unequally.
const REST: Duration = Duration::from_millis(250);

/// Median times. As in the engine, plain steps are submitted ahead, and the host waits for the other calls.
#[derive(Serialize)]
pub struct Verification {
    tokens: usize,
    step_ms: f64,
    verify_ms: f64,
    /// For all but one of the tokens, if the MTP head is loaded.
    #[serde(skip_serializing_if = "Option::is_none")]
    draft_ms: Option<f64>,
}

impl Verification {
    /// Every verified token is kept. They are the prompt's own, so they differ and choose their experts apart.
    pub fn measure(backend: &mut dyn Backend, batch: &Batch<'_>, tokens: usize, has_predictor: bool) -> Result<Self> {
        let prefill = |backend: &mut dyn Backend| batch.prefill(backend).map(|()| thread::sleep(REST));
        prefill(backend)?;
        batch.submit(backend, batch.length(), |_| Input::Sampled)?;
        let step_ms = median_ms(DECODE_STEPS - 1, |step| {
            batch.submit(backend, batch.length() + 1 + step, |_| Input::Sampled)?;
            backend.wait().map(drop)
        })?;
        backend.wait()?;

        prefill(backend)?;
        let verify_ms = median_ms(DECODE_STEPS / tokens, |step| {
            let first = step * tokens % (batch.length() - tokens + 1);
            batch
                .submit(backend, batch.length() + step * tokens, |prompt| Input::Tokens(&prompt[first..][..tokens]))?;
            backend.wait().map(drop)
        })?;
        let drafting = has_predictor.then(|| {
            prefill(backend)?;
            median_ms(DECODE_STEPS / tokens, |_| batch.draft(backend, tokens - 1))
        });
        Ok(Self { tokens, step_ms, verify_ms, draft_ms: drafting.transpose()? })
    }

    pub fn write(&self, out: &mut dyn Write, length: usize) -> io::Result<()> {
        let Self { tokens, step_ms, verify_ms, draft_ms } = self;
        let steps = verify_ms / step_ms;
        write!(
            out,
            "at {length}: verifying {tokens} tokens takes {verify_ms:.3} ms, or {steps:.2} steps of {step_ms:.3} ms"
        )?;
        match draft_ms {
            Some(draft_ms) => writeln!(out, "; drafting {} takes {draft_ms:.3} ms", tokens - 1),
            None => writeln!(out),
        }
    }
}

fn median_ms(calls: usize, mut call: impl FnMut(usize) -> Result<()>) -> Result<f64> {
    let timed = |index| {
        let start = Instant::now();
        call(index).map(|()| start.elapsed())
    };
    let mut times = (0..calls).map(timed).collect::<Result<Vec<_>>>()?;
    times.sort_unstable();
    Ok(times[calls / 2].as_secs_f64() * 1e3)
}
