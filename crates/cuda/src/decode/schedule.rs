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
    Started = 0,
    Ready = 2,
    Done = 3,
}

/// How a kernel shares a processor with its neighbours in the step. `CALLA_CUDA_TUNE=label.field=n` overrides each.
///
/// Two neighbours must fit on a processor together, but two blocks of one kernel must not, or the hardware leaves
/// other processors idle. So the kernels take turns: one claims over half of the shared memory, and the next over
/// half of the registers.
#[derive(Clone, Copy)]
pub struct Manner {
    /// Its name in profiles.
    pub label: &'static str,
    /// The most that a block has.
    pub warps: usize,
    /// The most that a thread has, if the step has one row.
    pub registers: usize,
    /// The most shared memory that it uses.
    pub shared_kb: usize,
    /// Whether it claims over half of the shared memory.
    pub claims_shared: bool,
    /// Whether it fetches with the copy engine of Hopper, where there is one.
    pub bulk: bool,
    /// The slices that a warp fetches ahead, one at a time; 0 is all at once.
    pub paced: usize,
    pub release: Release,
}

impl Manner {
    /// Suits a product that claims shared memory.
    pub const fn new(label: &'static str) -> Self {
        Self {
            label,
            warps: 8,
            registers: 88,
            shared_kb: 160,
            claims_shared: true,
            bulk: true,
            paced: 0,
            release: Release::Ready,
        }
    }

    /// One that leaves shared memory to its neighbours.
    pub const fn in_registers(label: &'static str, warps: usize, registers: usize) -> Self {
        Self { warps, registers, claims_shared: false, ..Self::new(label) }
    }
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
        let shared_bytes = (self.tuned(manner, "shared_kb", manner.shared_kb) << 10)
            .min(self.card.shared_bytes - RESERVED_SHARED_BYTES);
        Room {
            blocks: self.tuned(manner, "blocks", blocks.max(1)),
            warps: self.tuned(manner, "warps", manner.warps),
            shared_bytes,
        }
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
        let tuned = |field, default| self.tuned(manner, field, default);
        let (overlaps, bulk) =
            (self.card.overlaps_kernels(), self.card.hopper() && tuned("bulk", manner.bulk.into()) == 1);
        let claims_shared = overlaps && tuned("claims_shared", manner.claims_shared.into()) == 1;
        let spec = spec
            .label(manner.label)
            .registers(tuned("registers", if overlaps && self.rows == 1 { manner.registers } else { usize::MAX }))
            .at_least_shared(if claims_shared { self.card.shared_bytes / 2 + 512 } else { 0 })
            .with("HIDDEN", self.weights.hidden())
            .with("BULK", u8::from(bulk))
            .with("PACED", if bulk { tuned("paced", manner.paced) } else { 0 })
            .with("RELEASE", tuned("release", manner.release as usize));
        self.calls.push_mut(Call {
            kernel: self.library.kernel(spec),
            grid,
            args,
            cost,
            cost_of_context: Cost::default(),
        })
    }
}

/// A [`Call`]'s arguments.
macro_rules! args {
    ($($arg:expr),*) => { vec![$(Box::new($arg) as Box<dyn $crate::driver::Arg + Send>),*] };
}
pub(super) use args;
