//! The list of launches that make up a decode step.

use super::{
    MAX_ROWS,
    sandwich::Exit,
    scratch::{Residuals, Scratch},
    tiling::Room,
};
use crate::{
    cache::Cache,
    card::Card,
    compile::{Kernel, Library, Spec},
    driver::{Arg, Cost},
    weights::{Feed, Layer, Mixer, Norm, Stack, Weights},
};

/// Static shared memory, and what the driver keeps for each block.
const RESERVED_SHARED_BYTES: usize = 2 << 10;
/// Fewer rows need fewer registers and sums, so there is a set of kernels for each of these.
const ROW_LIMITS: [usize; 4] = [1, 4, 8, MAX_ROWS];

/// One launch. Its last argument, where the profile's times go, is added when it is queued.
pub struct Call {
    pub kernel: Kernel,
    pub grid: [usize; 3],
    pub args: Vec<Box<dyn Arg + Send>>,
    pub cost: Cost,
    /// Added to the cost for each token that a run attends to, and the most such tokens.
    pub cost_of_context: (Cost, usize),
}

/// The kernels' `Moment`: when one lets the next start.
#[derive(Clone, Copy)]
pub enum Release {
    Started = 0,
    Ready = 2,
    Done = 3,
}

/// How a kernel shares a processor with its neighbours in the step. `CALLA_CUDA_TUNE=label.field=n` overrides each,
/// and `label.field@4=n` does so for the kernels of one [`Schedule::row_limit`].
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
    /// The most that a thread has, for each of [`ROW_LIMITS`].
    pub registers: [usize; 4],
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
            registers: [88, 88, 96, 255],
            shared_kb: 160,
            claims_shared: true,
            bulk: true,
            paced: 0,
            release: Release::Ready,
        }
    }

    /// One that leaves shared memory to its neighbours.
    pub const fn in_registers(label: &'static str, warps: usize, registers: usize) -> Self {
        Self { warps, registers: [registers; 4], claims_shared: false, ..Self::new(label) }
    }

    /// The same with another limit on registers.
    pub const fn with_registers(self, registers: usize) -> Self {
        Self { registers: [registers; 4], ..self }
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
    /// Whether they are one sequence's, and no more than [`MOST_LONE_ROWS`](super::delta::MOST_LONE_ROWS).
    pub lone_run: bool,
    pub calls: Vec<Call>,
    /// The next layer's first matrix, until a kernel brings some of it into L2.
    pub cold: Option<Stack>,
}

impl Schedule<'_> {
    /// Every layer, the predictor's entries in the cache, and then the head.
    pub fn step(mut self) -> Vec<Call> {
        let (weights, residuals) = (self.weights, self.scratch.model);
        if let Some(inputs) = &weights.layer_inputs {
            self.layer_inputs(inputs);
        }
        let mut branches = 0;
        for (index, layer) in weights.layers.iter().enumerate() {
            let next = weights.layers.get(index + 1).map(|next| next.mixer.projections().0);
            self.cold = next;
            self.layer(layer, residuals, branches, weights.norm_after(index));
            branches += layer.branches();
        }
        if let Some(predictor) = &weights.predictor {
            self.fill_predictor_cache(predictor);
        }
        self.head(residuals.at(branches, weights.final_norm));
        self.calls
    }

    /// A layer that comes after so many `branches` on a residual stream.
    pub fn layer(&mut self, layer: &Layer, residuals: Residuals, branches: usize, next_norm: Norm) {
        let norms = [layer.mixer_norm, layer.feed_norm, layer.norm_after_feed(next_norm)];
        let [before, between, after] = [0, 1, 2].map(|offset| residuals.at(branches + offset, norms[offset]));
        let (input, output) = layer.mixer.projections();
        self.project_input(input, before);
        let mixed = match &layer.mixer {
            Mixer::Attention(block) => self.attention(block),
            Mixer::Delta(block) => self.delta_rule(block),
        };
        self.end_mixer(output, mixed, Exit { ending: layer.endings[0], residual: between });
        match &layer.feed {
            Feed::Dense(block) => self.dense(block, between, Exit { ending: layer.endings[1], residual: after }),
            Feed::Experts(block) => self.experts(block, between, after),
        }
        if let Some(block) = &layer.input {
            self.layer_input(block, after, residuals.at(branches + 3, next_norm));
        }
    }

    /// The most rows that this step's kernels take.
    pub fn row_limit(&self) -> usize {
        ROW_LIMITS[self.kernel_set()]
    }

    fn kernel_set(&self) -> usize {
        ROW_LIMITS.partition_point(|&limit| limit < self.rows)
    }

    /// The value of one of a kernel's knobs.
    pub fn tuned(&self, manner: Manner, field: &str, default: usize) -> usize {
        if self.card.tuning.is_empty() {
            return default;
        }
        let (label, limit) = (manner.label, self.row_limit());
        let names =
            [field.into(), format!("{field}@{limit}"), format!("{label}.{field}"), format!("{label}.{field}@{limit}")];
        names.iter().fold(default, |value, name| self.card.tuned(name, value))
    }

    /// The room for a product that is spread over `blocks`.
    pub fn room(&self, manner: Manner, blocks: usize) -> Room {
        let shared_bytes = (self.tuned(manner, "shared_kb", manner.shared_kb) << 10)
            .min(self.card.shared_bytes - RESERVED_SHARED_BYTES);
        Room {
            blocks: self.tuned(manner, "blocks", blocks.max(1)),
            warps: self.tuned(manner, "warps", manner.warps),
            held: if self.row_limit() <= 4 { 8 } else { 4 },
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
            .registers(tuned("registers", if overlaps { manner.registers[self.kernel_set()] } else { usize::MAX }))
            .at_least_shared(if claims_shared { self.card.shared_bytes / 2 } else { 0 })
            .with("HIDDEN", self.weights.hidden())
            .with("BULK", u8::from(bulk))
            .with("PACED", if bulk { tuned("paced", manner.paced) } else { 0 })
            .with("RELEASE", tuned("release", manner.release as usize));
        self.calls.push_mut(Call {
            kernel: self.library.kernel(spec),
            grid,
            args,
            cost,
            cost_of_context: Default::default(),
        })
    }
}

/// A [`Call`]'s arguments.
macro_rules! args {
    ($($arg:expr),*) => { vec![$(Box::new($arg) as Box<dyn $crate::driver::Arg + Send>),*] };
}
pub(super) use args;
