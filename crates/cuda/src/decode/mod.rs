//! The program for runs of a few tokens, which is bound by memory and by the count of dependent kernels.
//!
//! A step is one launch that looks up the tokens, then one graph of six kernels a layer (seven with attention) and
//! the head. Everything that varies between steps lies in device memory, so a graph is captured once.

mod attention;
mod delta;
mod experts;
mod profile;
mod project;
mod schedule;
mod scratch;
mod tiling;

use calla_backend::{MAX_TENTATIVE, Result, Slot};
pub use profile::Profile;
use schedule::{Call, Release, Schedule};
pub use scratch::{BatchRow, Scratch};

use crate::{
    cache::Cache,
    card::Card,
    compile::{Kernel, Library, Spec},
    driver::{Arena, Arg, Cost, Graph, Ptr, Stream},
    weights::Weights,
};

/// The most tokens in one pass over the weights: the columns of one `mma`.
pub const MAX_ROWS: usize = MAX_TENTATIVE;

/// The kernels and scratch buffers of decode.
pub struct Decode {
    /// For 1 to [`MAX_ROWS`] rows.
    programs: Vec<Program>,
    pub scratch: Scratch,
    weights: Weights,
    cache: Cache,
    embed: Kernel,
    resume: Kernel,
    settle: Option<Kernel>,
    times: Ptr,
    overlap: bool,
}

struct Program {
    /// Without and with the profile's time stamps, each captured when it is first needed.
    graphs: [Option<Graph>; 2],
    calls: Vec<Call>,
}

impl Decode {
    /// Chooses the kernels and lays out the scratch. Needs no GPU.
    pub fn plan(weights: &Weights, cache: &Cache, card: &Card, arena: &mut Arena, library: &mut Library) -> Self {
        let scratch = Scratch::place(weights, card, arena);
        let program = |rows| {
            let calls = Schedule { weights, cache, card, scratch: &scratch, library, rows, calls: Vec::new() }.step();
            Program { graphs: [None, None], calls }
        };
        let programs: Vec<_> = (1..=MAX_ROWS).map(program).collect();
        let [embed, resume] = ["embed", "resume"].map(|entry| {
            let spec = Spec::new("decode/enter.cu", entry, 1024).with("RELEASE", Release::Done as usize);
            library.kernel(spec.with("HIDDEN", weights.hidden()).with("EMBEDDING_BITS", weights.embedding.bits))
        });
        Self {
            times: arena.take::<profile::Moments>(programs[0].calls.len()),
            settle: weights.delta().next().map(|block| library.kernel(delta::settle(block, cache))),
            overlap: card.overlaps_kernels() && card.tuned("overlap", 1) == 1,
            weights: weights.clone(),
            cache: cache.clone(),
            programs,
            scratch,
            embed,
            resume,
        }
    }

    /// Captures the graph for `rows` tokens, if that has not been done.
    pub fn prepare(&mut self, stream: &Stream, rows: usize, profiled: bool) -> Result<&Graph> {
        let Program { graphs, calls } = &mut self.programs[rows - 1];
        let queue_all = || {
            calls.iter().enumerate().try_for_each(|(index, call)| {
                let times = if profiled { self.times.add::<profile::Moments>(index) } else { Ptr::NULL };
                queue(stream, call, times, self.overlap && index > 0)
            })
        };
        match &mut graphs[usize::from(profiled)] {
            Some(graph) => Ok(graph),
            missing => Ok(missing.insert(stream.capture(queue_all)?)),
        }
    }

    /// Queues `rows` through the model, leaving their logits in the scratch. With a profile it also waits.
    pub fn run(&mut self, stream: &Stream, rows: &[BatchRow], profile: Option<&mut Profile>) -> Result<()> {
        let mut batch = [BatchRow::default(); MAX_ROWS];
        batch[..rows.len()].copy_from_slice(rows);
        let residual = self.scratch.residual(0, self.weights.layers[0].mixer_norm);
        let args: [&dyn Arg; _] =
            [&batch, &self.cache.sampled, &self.weights.embedding.at, &self.scratch.batch, &residual];
        stream.launch(&self.embed, [rows.len(), 1, 1], &args, Cost::default())?;
        stream.replay(self.prepare(stream, rows.len(), profile.is_some())?)?;
        if let Some(profile) = profile {
            let calls = &self.programs[rows.len() - 1].calls;
            let context = rows.iter().map(|row| row.position as usize).sum();
            profile.add(calls, &stream.download(self.times, calls.len())?, context);
        }
        Ok(())
    }

    /// Queues the head alone, on `rows` f32 residuals that prefill left.
    pub fn head(&self, stream: &Stream, residuals: Ptr, rows: usize) -> Result<()> {
        let residual = self.scratch.residual(2 * self.weights.layers.len(), self.weights.final_norm);
        stream.launch(&self.resume, [rows, 1, 1], &[&residuals, &residual], Cost::default())?;
        let head = self.programs[rows - 1].calls.last().expect("a step ends with the head");
        stream.timed(head.kernel.label(), head.cost, || queue(stream, head, Ptr::NULL, false))
    }

    /// Queues applying the first `kept` entries of a slot's log to its state.
    pub fn settle(&self, stream: &Stream, slot: Slot, kept: usize) -> Result<()> {
        let (Some(kernel), Some(first), 1..) = (&self.settle, self.weights.delta().next(), kept) else { return Ok(()) };
        let grid = [first.value_heads, self.weights.delta().count(), 1];
        let cost = Cost::moving(2 * self.cache.slot_bytes());
        stream.launch(kernel, grid, &[&self.cache.delta(first, slot), &(kept as i32)], cost)
    }
}

fn queue(stream: &Stream, call: &Call, times: Ptr, overlap: bool) -> Result<()> {
    let args: Vec<_> = call.args.iter().map(|arg| &**arg as &dyn Arg).chain([&times as &dyn Arg]).collect();
    stream.launch_untimed(&call.kernel, call.grid, &args, overlap)
}
