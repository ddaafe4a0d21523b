//! The program for runs of a few tokens, which is bound by memory and by the count of dependent kernels.
//!
//! A step is one launch that looks up the tokens, then one graph of five to eleven kernels a layer and the head.
//! Everything that varies between steps lies in device memory, so a graph is captured once.

mod attention;
mod delta;
mod experts;
mod grouped;
mod offload;
mod predictor;
mod profile;
mod program;
mod project;
mod route;
mod sandwich;
mod schedule;
mod scratch;
mod tiling;

use calla_backend::{Result, Slot};
pub use profile::Profile;
use program::Program;
use schedule::{Release, Schedule};
pub use scratch::{BatchRow, Scratch};

use crate::{
    cache::Cache,
    card::Card,
    compile::{Kernel, Library, Spec},
    driver::{Arena, Arg, Cost, Ptr, Stream},
    weights::Weights,
};

/// The most tokens in one pass over the weights.
pub const MAX_ROWS: usize = 32;
/// The most kernels in a layer, and more than come after the last.
const LAYER_KERNELS: usize = 11;

/// The kernels and scratch buffers of decode.
pub struct Decode {
    /// For 1 to [`MAX_ROWS`] rows.
    steps: Vec<Program>,
    /// For 2 to [`delta::MOST_LONE_ROWS`] rows that are one run, if the model has DeltaNet.
    lone_runs: Vec<Program>,
    /// As `steps`, for the predictor if there is one.
    drafts: Vec<Program>,
    pub scratch: Scratch,
    weights: Weights,
    cache: Cache,
    embed: Kernel,
    resume: Kernel,
    join: Option<Kernel>,
    settle: Option<Kernel>,
    times: Ptr,
}

impl Decode {
    /// Lays out the scratch. Needs no GPU.
    pub fn plan(weights: &Weights, cache: &Cache, card: &Card, arena: &mut Arena, library: &mut Library) -> Self {
        let [embed, resume] = ["embed", "resume"].map(|entry| {
            let spec = Spec::new("decode/rows.cu", entry, 1024).with("RELEASE", Release::Done as usize);
            let spec = spec.with_float("EMBEDDING_SCALE", weights.embedding_scale);
            library.kernel(spec.with("HIDDEN", weights.hidden()).with("EMBEDDING_PACKING", weights.embedding.packing))
        });
        Self {
            steps: Vec::new(),
            lone_runs: Vec::new(),
            drafts: Vec::new(),
            scratch: Scratch::place(weights, card, arena),
            times: arena.take::<profile::Moments>(LAYER_KERNELS * (weights.layers.len() + 1)),
            join: weights.predictor.map(|_| library.kernel(predictor::join_draft(weights, cache))),
            settle: weights.delta().next().map(|block| library.kernel(delta::settle(block, cache))),
            weights: weights.clone(),
            cache: cache.clone(),
            embed,
            resume,
        }
    }

    /// Chooses the launches for every number of rows. Needs no GPU.
    pub fn schedule(&mut self, card: &Card, library: &mut Library) {
        let Self { weights, cache, scratch, times, .. } = &*self;
        let overlap = card.overlaps_kernels() && card.tuned("overlap", 1) == 1;
        let mut program = |rows, lone_run, calls: &dyn Fn(Schedule<'_>) -> _| {
            let schedule =
                Schedule { weights, cache, card, scratch, library, rows, lone_run, calls: Vec::new(), cold: None };
            Program::new(calls(schedule), *times, overlap)
        };
        let steps = (1..=MAX_ROWS).map(|rows| program(rows, rows == 1, &|schedule| schedule.step())).collect();
        let lone_rows = if self.settle.is_some() { delta::MOST_LONE_ROWS } else { 0 };
        let lone_runs = (2..=lone_rows).map(|rows| program(rows, true, &|schedule| schedule.step())).collect();
        let drafts = weights.predictor.map(|predictor| {
            (1..=MAX_ROWS).map(|rows| program(rows, false, &|schedule| schedule.draft(&predictor))).collect()
        });
        (self.steps, self.lone_runs, self.drafts) = (steps, lone_runs, drafts.unwrap_or_default());
    }

    /// Captures the graph for one token, so that the first request does not wait for it.
    pub fn prepare(&mut self, stream: &Stream) -> Result<()> {
        self.steps[0].prepare(stream, false).map(drop)
    }

    /// Queues `rows` through the model, leaving their logits in the scratch. With a profile it also waits.
    pub fn run(&mut self, stream: &Stream, rows: &[BatchRow], profile: Option<&mut Profile>) -> Result<()> {
        let Self { weights, cache, scratch, .. } = &*self;
        let bare = weights.layer_inputs.map(|_| scratch.embedded());
        for residual in bare.into_iter().chain([scratch.model.at(0, weights.layers[0].mixer_norm)]) {
            let args: [&dyn Arg; _] = [&batch(rows), &cache.sampled, &weights.embedding.at, &scratch.batch, &residual];
            stream.launch(&self.embed, [rows.len(), 1, 1], &args, Cost::default())?;
        }
        let is_one_run = rows[0].run_length as usize == rows.len();
        let lone = rows.len().checked_sub(2).filter(|_| is_one_run).and_then(|index| self.lone_runs.get_mut(index));
        lone.unwrap_or(&mut self.steps[rows.len() - 1]).run(stream, rows, profile)
    }

    /// The same through the predictor. The rows either all have tokens, or all go on from their last guesses.
    pub fn draft(&mut self, stream: &Stream, rows: &[BatchRow], profile: Option<&mut Profile>) -> Result<()> {
        let Self { weights, scratch, .. } = &*self;
        let (predictor, join) = weights.predictor.zip(self.join.as_ref()).expect("drafts have been checked");
        let final_norm = if rows[0].token < 0 { predictor.final_norm } else { weights.final_norm };
        let (joining, ring) = (predictor.joining(weights.embedding, final_norm), self.cache.residual(0, 0));
        let residual = scratch.predictor.at(0, predictor.layer.mixer_norm);
        let args: [&dyn Arg; _] =
            [&batch(rows), &scratch.batch, &joining, &scratch.guesses, &ring, &scratch.joined, &residual];
        stream.launch(join, [rows.len(), 1, 1], &args, Cost::default())?;
        self.drafts[rows.len() - 1].run(stream, rows, profile)
    }

    /// Queues the head alone, on `rows` f32 residuals that prefill left.
    pub fn head(&self, stream: &Stream, residuals: Ptr, rows: usize) -> Result<()> {
        let residual = self.scratch.model.at(self.weights.branches(), self.weights.final_norm);
        stream.launch(&self.resume, [rows, 1, 1], &[&residuals, &residual], Cost::default())?;
        self.steps[rows - 1].run_head(stream)
    }

    /// Queues applying the first `kept` entries of a slot's log, which end at `position`, to its state.
    pub fn settle(&self, stream: &Stream, slot: Slot, position: usize, kept: usize) -> Result<()> {
        let (Some(kernel), Some(first), 1..) = (&self.settle, self.weights.delta().next(), kept) else { return Ok(()) };
        let grid = [first.value_heads, self.weights.delta().count(), 1];
        let cost = Cost::moving(2 * self.cache.slot_bytes());
        stream.launch(kernel, grid, &[&self.cache.delta(first, slot), &(position as i32), &(kept as i32)], cost)
    }
}

fn batch(rows: &[BatchRow]) -> [BatchRow; MAX_ROWS] {
    std::array::from_fn(|row| rows.get(row).copied().unwrap_or_default())
}
