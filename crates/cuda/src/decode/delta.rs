//! Launches of `kernels/decode/delta.cu`.

use calla_model::DeltaNet;

use super::{
    project::Activations,
    schedule::{Manner, Release, Schedule, args},
};
use crate::{
    cache::{Cache, DeltaState, RING_POSITIONS},
    compile::Spec,
    driver::{Arg, Cost, Ptr},
    weights::{DELTA_HEAD, Delta, Norm, TILE_ROWS},
};

/// A step that is one run of up to so many tokens has a kernel of its own.
pub const MOST_LONE_ROWS: usize = 4;
const DELTA: Manner = Manner { bulk: false, release: Release::Started, ..Manner::in_registers("delta_rule", 20, 64) };

#[repr(C)]
struct Parameters {
    convolution: Ptr,
    decay_rate: Ptr,
    decay_bias: Ptr,
    output_norm: Norm,
}

impl Arg for Parameters {}
impl Arg for DeltaState {}

impl Schedule<'_> {
    pub fn delta_rule(&mut self, block: &Delta) -> Activations {
        let &Delta { convolution, decay_rate, decay_bias, output_norm, .. } = block;
        let (scratch, parameters) = (self.scratch, Parameters { convolution, decay_rate, decay_bias, output_norm });
        let has_processors = 2 * block.value_heads <= self.card.processors;
        let halves = self.lone_run && self.tuned(DELTA, "halves", has_processors.into()) == 1;
        let (parts, run) = (1 + usize::from(halves), if self.lone_run { self.rows } else { 0 });
        let grid = [parts * block.value_heads, if self.lone_run { 1 } else { self.rows }, 1];
        let args = args![scratch.batch, self.cache.delta(block, 0), parameters, scratch.projected, scratch.mixed];
        let state = block.value_heads * DELTA_HEAD * DELTA_HEAD;
        let cost = Cost { bytes: 2 * size_of::<f32>() * state * grid[1], operations: 7 * state * self.rows };
        self.call(DELTA, spec("delta_rule", block, self.cache, parts, run), grid, args, cost);
        Activations { at: scratch.mixed, half_norms_at: halves.then(|| half_norms_at(block)) }
    }
}

/// They take the rows of the output after a lone run's.
fn half_norms_at(block: &Delta) -> usize {
    MOST_LONE_ROWS * block.value_heads * DELTA_HEAD
}

/// The kernel that applies a slot's log.
pub fn settle(block: &Delta, cache: &Cache) -> Spec {
    spec("settle", block, cache, 1, 0).with("RELEASE", Release::Done as usize).with("BULK", 0).registers(usize::MAX)
}

fn spec(entry: &'static str, block: &Delta, cache: &Cache, parts: usize, run: usize) -> Spec {
    Spec::new("decode/delta.cu", entry, 32 * DELTA.warps)
        .shared(DELTA_HEAD * DELTA_HEAD * size_of::<f32>() / parts + 16 * DELTA.warps)
        .with("KEY_HEADS", block.key_heads)
        .with("VALUE_HEADS", block.value_heads)
        .with("STRIDE", block.input.tiles() * TILE_ROWS)
        .with("UNIT_EPSILON", format!("{:e}f", DeltaNet::UNIT_EPSILON))
        .with("RING_POSITIONS", RING_POSITIONS)
        .with("LOG_BYTES", cache.delta_log_bytes())
        .with("PARTS", parts)
        .with("RUN", run)
        .with("HALF_NORMS_AT", half_norms_at(block))
        .with("BLOCK_BYTES", cache.delta_block_bytes())
        .with("SLOT_BYTES", cache.slot_bytes())
}
