//! The list of launches that make up a decode step.

use super::{
    scratch::{Residual, Scratch},
    tiling::Room,
};
use crate::{
    cache::Cache,
    card::Card,
    compile::{Kernel, Library, Spec},
    driver::{Arg, Cost},
    weights::{Feed, Mixer, Norm, Weights},
};

/// Static shared memory, and what the driver keeps for each block.
const RESERVED_SHARED_BYTES: usize = 2 << 10;

/// One launch. Its last argument, where the profile's times go, is added when it is queued.
pub struct Call {
    pub kernel: Kernel,
    pub grid: [usize; 3],
    pub args: Vec<Box<dyn Arg + Send>>,
    pub cost: Cost,
    /// Added to the cost for each token that a row attends to.
    pub cost_of_context: Cost,
}

/// The kernels' `Moment`: when one lets the next start.
#[derive(Clone, Copy)]
pub enum Release {
    Started,
    Prefetched,
    Ready,
    Done,
}

/// How a kernel shares a processor with its neighbours in the step. `CALLA_CUDA_TUNE=label.field=n` overrides each.
#[derive(Clone, Copy)]
pub struct Manner {
    /// Its name in profiles.
    pub label: &'static str,
    /// The most that a block has.
    pub warps: usize,
    /// Units that a warp prefetches at a time; 0 is all at once.
    pub pace: usize,
    pub release: Release,
}

/// Builds the launches for one number of rows.
pub struct Schedule<'a> {
    pub weights: &'a Weights,
    pub cache: &'a Cache,
    pub card: &'a Card,
    pub scratch: &'a Scratch,
    pub library: &'a mut Library,
    pub rows: usize,
    pub calls: Vec<Call>,
}

impl Schedule<'_> {
    /// Every layer and then the head.
    pub fn step(mut self) -> Vec<Call> {
        for (index, layer) in self.weights.layers.iter().enumerate() {
            let norms = [layer.mixer_norm, layer.feed_norm, self.weights.norm_after(index)];
            let [before, between, after] = [0, 1, 2].map(|offset| self.residual(2 * index + offset, norms[offset]));
            let (input, output) = layer.mixer.projections();
            self.project_input(input, before);
            match &layer.mixer {
                Mixer::Attention(block) => self.attention(block),
                Mixer::Delta(block) => self.delta_rule(block),
            }
            self.project_output(output, between);
            match &layer.feed {
                Feed::Dense(block) => self.dense(block, between, after),
                Feed::Experts(block) => self.experts(block, between, after),
            }
        }
        self.head(self.residual(2 * self.weights.layers.len(), self.weights.final_norm));
        self.calls
    }

    fn residual(&self, index: usize, norm: Norm) -> Residual {
        self.scratch.residual(index, norm)
    }

    /// The value of one of a kernel's knobs.
    pub fn tuned(&self, manner: Manner, field: &str, default: usize) -> usize {
        self.card.tuned(&format!("{}.{field}", manner.label), self.card.tuned(field, default))
    }

    /// The room for a product that is spread over `blocks`.
    pub fn room(&self, manner: Manner, blocks: usize) -> Room {
        let shared_bytes = (self.tuned(manner, "kb", 160) << 10).min(self.card.shared_bytes - RESERVED_SHARED_BYTES);
        Room { blocks: self.tuned(manner, "blocks", blocks.max(1)), warps: self.tuned(manner, "warps", manner.warps), shared_bytes }
    }

    /// Adds a launch.
    pub fn call(
        &mut self,
        manner: Manner,
        spec: Spec,
        grid: [usize; 3],
        args: Vec<Box<dyn Arg + Send>>,
        cost: Cost,
    ) -> &mut Call {
        // Pacing only helps a kernel that starts early.
        let pace = if self.card.overlaps_kernels() { self.tuned(manner, "pace", manner.pace) } else { 0 };
        let spec = spec
            .label(manner.label)
            .registers(self.tuned(manner, "registers", 255))
            .with("HIDDEN", self.weights.hidden())
            .with("PACE", pace)
            .with("RELEASE", self.tuned(manner, "release", manner.release as usize));
        self.calls.push_mut(Call { kernel: self.library.kernel(spec), grid, args, cost, cost_of_context: Cost::default() })
    }
}

/// A [`Call`]'s arguments.
macro_rules! args {
    ($($arg:expr),*) => { vec![$(Box::new($arg) as Box<dyn $crate::driver::Arg + Send>),*] };
}
pub(super) use args;
