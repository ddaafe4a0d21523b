//! Launches the kernels that `delta.cuh` describes.

use std::ops::Range;

use calla_backend::{Result, Slot};
use half::f16;

use super::{Chunk, Planner, WARPGROUP, gemm::padded_rows};
use crate::{
    cache::{Cache, RING_POSITIONS},
    compile::{Kernel, Spec},
    driver::{Cost, Ptr, Stream},
    weights::{DELTA_HEAD, Delta},
};

/// Tokens that the delta rule takes at once.
const SPAN: usize = 64;
/// One head's queries, keys or values for those tokens.
const HEAD_BYTES: usize = SPAN * DELTA_HEAD * size_of::<f16>();
/// A `Mixing` of `delta.cuh`.
const MIXING_BYTES: usize = 2 * SPAN * (SPAN * size_of::<f16>() + size_of::<f32>());

/// A DeltaNet block, from its projected inputs to its heads' outputs.
pub struct DeltaKernels {
    block: Delta,
    prepare: Kernel,
    scan: Kernel,
    gate: Kernel,
    span_bytes: usize,
    spans: Ptr,
    heads: Ptr,
}

impl DeltaKernels {
    /// Chooses its kernels and buffers.
    pub fn plan(planner: &mut Planner<'_>, block: Delta) -> Self {
        let span_bytes = block.key_heads * 2 * HEAD_BYTES + block.value_heads * (MIXING_BYTES + HEAD_BYTES);
        let plain = |entry| Spec::new("prefill/delta_chunks.cu", entry, WARPGROUP).with("HOPPER", 0);
        let scan = planner.pipelined("prefill/delta_scan.cu", "scan", 1, 1).label("prefill delta scan");
        let specs = [plain("prepare").label("prefill delta prepare"), scan, plain("gate").label("prefill delta gate")];
        let [prepare, scan, gate] = specs.map(|spec| {
            let spec = (spec.with("KEY_HEADS", block.key_heads).with("VALUE_HEADS", block.value_heads))
                .with("PROJECTED", padded_rows(block.input))
                .with("RING", RING_POSITIONS)
                .with("CHUNK_BYTES", span_bytes);
            planner.library.kernel(spec)
        });
        let spans = planner.take::<u8>(planner.tokens.div_ceil(SPAN) * span_bytes);
        let heads = planner.take::<f16>(planner.tokens * block.value_heads * DELTA_HEAD);
        Self { block, prepare, scan, gate, span_bytes, spans, heads }
    }

    /// Queues it, and gives the heads' outputs as f16 `[token][head][dim]`.
    ///
    /// The state passes through the slot of each snapshot, and ends in the chunk's own.
    pub fn run(&self, stream: &Stream, cache: &Cache, chunk: &Chunk<'_>, projected: Ptr) -> Result<Ptr> {
        let (mut first, mut from) = (0, chunk.slot);
        for &(position, to) in chunk.snapshots.iter().chain([&(chunk.position + chunk.count, chunk.slot)]) {
            let end = position - chunk.position;
            self.advance(stream, cache, chunk.position, projected, first..end, [from, to])?;
            (first, from) = (end, to);
        }
        Ok(self.heads)
    }

    /// Takes the state from one slot to another through some tokens, perhaps none, of the run at `position`.
    fn advance(
        &self,
        stream: &Stream,
        cache: &Cache,
        position: usize,
        projected: Ptr,
        tokens: Range<usize>,
        slots: [Slot; 2],
    ) -> Result<()> {
        let Self { block, spans, heads, .. } = self;
        let [from, to] = slots.map(|slot| cache.delta(block, slot));
        let state = if position + tokens.start == 0 { Ptr::NULL } else { from.state };
        let count = tokens.len().div_ceil(SPAN);
        let [position, first, end] = [position, tokens.start, tokens.end].map(|value| value as i32);
        let (scratch_bytes, value_bytes) = (count * self.span_bytes, count * block.value_heads * HEAD_BYTES);

        if count > 0 {
            stream.launch_overlapping(
                &self.prepare,
                [block.key_heads + block.value_heads, count, 1],
                &[
                    &projected,
                    &from.ring,
                    &block.convolution,
                    &block.decay_rate,
                    &block.decay_bias,
                    spans,
                    &position,
                    &first,
                    &end,
                ],
                Cost::moving(tokens.len() * block.channels() * size_of::<f16>() + scratch_bytes),
            )?;
        }
        stream.launch_overlapping(
            &self.scan,
            [DELTA_HEAD / 64, block.value_heads, 1],
            &[spans, &(count as i32), &state, &to.state, &projected, &from.ring, &to.ring, &position, &end],
            Cost {
                bytes: scratch_bytes + value_bytes,
                operations: 2 * tokens.len() * block.value_heads * DELTA_HEAD * (3 * DELTA_HEAD + 2 * SPAN),
            },
        )?;
        if count > 0 {
            stream.launch_overlapping(
                &self.gate,
                [block.value_heads, count, 1],
                &[spans, &projected, &block.output_norm.weight, &block.output_norm.epsilon, heads, &first, &end],
                Cost::moving(3 * value_bytes),
            )?;
        }
        Ok(())
    }
}
