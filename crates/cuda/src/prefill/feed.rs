//! Feed-forward blocks: one network, or routed experts.

use calla_backend::Result;

use super::{
    Chunk, Planner, WARP,
    gemm::{Gemm, Output, Routing, Widths, padded_rows},
};
use crate::{
    compile::{Kernel, Spec},
    driver::{Cost, Ptr, Stream},
    weights::{Dense, Experts},
};

/// Counters from one expert's to the next.
const COUNT_STRIDE: usize = 32;
/// A `Choice` or a `Segment` of `routing.cuh`.
type Record = [u32; 4];

/// A SwiGLU network, or one for each expert.
pub struct Network {
    gate_up: Gemm,
    down: Gemm,
}

impl Network {
    /// One network for all tokens.
    pub fn plan(planner: &mut Planner<'_>, block: Dense, output: Output) -> Self {
        Self {
            gate_up: Gemm::plan(planner, "prefill gate and up", block.gate_up, Output::SwiGlu),
            down: Gemm::plan(planner, "prefill down", block.down, output),
        }
    }

    /// Queues it, and gives its output.
    pub fn run(&self, stream: &Stream, input: Ptr, tokens: usize) -> Result<Ptr> {
        self.down.run(stream, self.gate_up.run(stream, input, tokens)?, tokens)
    }
}

/// What `combine` in `residual.cu` sums.
pub struct ExpertOutputs {
    pub routed: Ptr,
    pub choices: Ptr,
    pub first_rows: Ptr,
    pub shared: Ptr,
    pub logits: Ptr,
}

/// A block of experts.
pub struct ExpertKernels {
    block: Experts,
    router: Gemm,
    route: Kernel,
    plan: Kernel,
    routed: Network,
    shared: Option<Network>,
    routing: Routing,
    counts: Ptr,
    choices: Ptr,
    first_rows: Ptr,
}

impl ExpertKernels {
    /// How many u32 the tokens of each expert are counted in. They are zero between launches.
    pub fn counters(block: &Experts) -> usize {
        block.count * COUNT_STRIDE
    }

    /// Defines a block's shape for a kernel.
    pub fn define(block: &Experts, spec: Spec) -> Spec {
        spec.with("EXPERTS", block.count).with("TOP", block.top).with("ROUTER_ROWS", padded_rows(block.router))
    }

    /// `counts` has [`Self::counters`] zeros.
    pub fn plan(planner: &mut Planner<'_>, block: Experts, counts: Ptr) -> Self {
        let Dense { gate_up, down } = block.routed;
        let widths = Widths::routed(planner.card, gate_up.bits.max(down.bits));
        let pairs = planner.tokens * block.top;
        let routing = Routing {
            experts: block.count,
            top: block.top,
            plan: planner.take::<Record>(1 + block.count + pairs / widths.most),
            lists: planner.take::<u32>(block.count * planner.tokens),
        };
        let [route, plan] = [("route", "prefill route", 4 * WARP), ("plan", "prefill plan", block.count)].map(
            |(entry, label, threads)| {
                let spec =
                    Spec::new("prefill/route.cu", entry, threads).label(label).with("COUNT_STRIDE", COUNT_STRIDE);
                planner.library.kernel(Self::define(&block, widths.define(spec)))
            },
        );
        let mut routed = |label, matrix, output| Gemm::new(planner, label, matrix, output, widths, Some(routing));
        Self {
            routed: Network {
                gate_up: routed("prefill experts gate and up", gate_up, Output::SwiGlu),
                down: routed("prefill experts down", down, Output::Halves),
            },
            router: Gemm::plan(planner, "prefill router", block.router, Output::Floats),
            shared: block.shared.map(|shared| Network::plan(planner, shared, Output::Halves)),
            choices: planner.take::<Record>(pairs),
            first_rows: planner.take::<u32>(block.count),
            block,
            route,
            plan,
            routing,
            counts,
        }
    }

    /// Queues the router and every expert.
    pub fn run(&self, stream: &Stream, chunk: &Chunk<'_>, input: Ptr) -> Result<ExpertOutputs> {
        let Self { block, routing, counts, choices, first_rows, .. } = self;
        let tokens = chunk.count;
        let own = |all: Ptr| if all == Ptr::NULL { all } else { all.add::<u32>(block.index * tokens * block.top) };
        let (forced, chosen) = (own(chunk.forced_experts), own(chunk.chosen_experts));

        let logits = self.router.run(stream, input, tokens)?;
        stream.launch_overlapping(
            &self.route,
            [(tokens * WARP).div_ceil(self.route.threads()), 1, 1],
            &[&logits, &forced, &chosen, choices, counts, &routing.lists, &(tokens as i32)],
            Cost::moving(tokens * block.count * size_of::<f32>()),
        )?;
        stream.launch_overlapping(&self.plan, [1; 3], &[counts, first_rows, &routing.plan], Cost::default())?;
        let shared = self.shared.as_ref().map_or(Ok(Ptr::NULL), |shared| shared.run(stream, input, tokens))?;
        let routed = self.routed.run(stream, input, tokens)?;
        Ok(ExpertOutputs { routed, choices: *choices, first_rows: *first_rows, shared, logits })
    }
}
