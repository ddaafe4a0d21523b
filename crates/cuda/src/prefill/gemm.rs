//! Launches `gemm.cu`.

use calla_backend::Result;
use half::f16;

use super::Planner;
use crate::{
    card::Card,
    compile::{Kernel, Spec},
    driver::{Cost, Ptr, Stream},
    weights::{Packed, TILE_ROWS},
};

/// Weight rows in a block's tile.
const BLOCK_ROWS: usize = 256;
/// A narrower tile is no quicker, because rebuilding its weights takes longer than multiplying them.
const LEAST_USEFUL_WIDTH: usize = 40;

/// What a product writes for each token.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Output {
    /// An f16 for each row.
    Halves,
    /// An f32 for each row.
    Floats,
    /// An f16 `silu(gate) * up` for each pair of rows.
    SwiGlu,
}

impl Output {
    /// For one token.
    fn bytes(self, matrix: Packed) -> usize {
        padded_rows(matrix)
            * match self {
                Self::Halves => size_of::<f16>(),
                Self::Floats => size_of::<f32>(),
                Self::SwiGlu => size_of::<f16>() / 2,
            }
    }
}

/// The distance between two tokens' outputs, in values.
pub fn padded_rows(matrix: Packed) -> usize {
    matrix.tiles() * TILE_ROWS
}

/// The numbers of tokens that a tile is compiled for: multiples of `step` up to `most`.
#[derive(Clone, Copy)]
pub struct Widths {
    pub step: usize,
    pub most: usize,
}

impl Widths {
    /// For one matrix and all tokens.
    fn dense(card: &Card, bits: usize) -> Self {
        Self::fitting(card, bits, 32, card.tuned("dense_tile", 128))
    }

    /// For experts, each with its own number of tokens.
    pub fn routed(card: &Card, bits: usize) -> Self {
        Self::fitting(card, bits, 16, card.tuned("routed_tile", if card.hopper() { 160 } else { 128 }))
    }

    /// Two stages of 16-bit weights leave a consumer card room for only 64 tokens.
    fn fitting(card: &Card, bits: usize, step: usize, most: usize) -> Self {
        Self { step, most: if bits == 16 && card.shared_bytes < 112 << 10 { 64 } else { most } }
    }

    /// Defines them for a kernel.
    pub fn define(self, spec: Spec) -> Spec {
        spec.with("WIDTH_STEP", self.step).with("TILE_TOKENS", self.most)
    }
}

/// Which tokens each expert has: see `routing.cuh`.
#[derive(Clone, Copy, Default)]
pub struct Routing {
    pub experts: usize,
    pub top: usize,
    pub plan: Ptr,
    pub lists: Ptr,
}

/// A matrix, or one for each expert, with its kernel and the buffer that it writes.
pub struct Gemm {
    kernel: Kernel,
    matrix: Packed,
    routing: Option<Routing>,
    widths: Widths,
    processors: usize,
    output: Ptr,
    output_bytes: usize,
}

impl Gemm {
    /// One matrix for all tokens.
    pub fn plan(planner: &mut Planner<'_>, label: &'static str, matrix: Packed, output: Output) -> Self {
        Self::new(planner, label, matrix, output, Widths::dense(planner.card, matrix.bits), None)
    }

    /// With `routing`, the output is in sorted rows. So is the input, except that of [`Output::SwiGlu`].
    pub fn new(
        planner: &mut Planner<'_>,
        label: &'static str,
        matrix: Packed,
        output: Output,
        widths: Widths,
        routing: Option<Routing>,
    ) -> Self {
        let spec = (widths.define(planner.pipelined("prefill/gemm.cu", "gemm", 2)).label(label))
            .with("ROWS", padded_rows(matrix))
            .with("COLUMNS", matrix.columns)
            .with("WEIGHT_BITS", matrix.bits)
            .with("FLOATS", output == Output::Floats)
            .with("SWIGLU", output == Output::SwiGlu)
            .with("ROUTED", routing.is_some())
            .with("GATHERED", routing.is_some() && output == Output::SwiGlu)
            .with("IN_FLIGHT", planner.card.tuned("in_flight", 1))
            .with("LOOK_AHEAD", planner.card.tuned("look_ahead", 1))
            .with("LAG_GROUPS", planner.card.tuned("lag", 2));
        let output_bytes = output.bytes(matrix);
        Self {
            kernel: planner.library.kernel(spec),
            output: planner.take::<u8>(planner.tokens * routing.map_or(1, |routing| routing.top) * output_bytes),
            processors: planner.card.processors,
            matrix,
            routing,
            widths,
            output_bytes,
        }
    }

    /// Queues the product, and gives its output.
    pub fn run(&self, stream: &Stream, input: Ptr, tokens: usize) -> Result<Ptr> {
        let routing = self.routing.unwrap_or(Routing { experts: 1, top: 1, ..Routing::default() });
        let (rows, bytes) = (tokens * routing.top, self.matrix.bytes());
        let cost = Cost {
            bytes: bytes * routing.experts.min(rows) + rows * (self.output_bytes + 2 * self.matrix.columns),
            ..self.matrix.cost(rows)
        };
        let width = best_width(self.widths, tokens, self.matrix.rows.div_ceil(BLOCK_ROWS), self.processors);
        stream.launch_overlapping(
            &self.kernel,
            [self.processors, 1, 1],
            &[
                &self.matrix.at,
                &(bytes as u64),
                &input,
                &self.output,
                &routing.plan,
                &routing.lists,
                &(tokens as i32),
                &(width as i32),
            ],
            cost,
        )?;
        Ok(self.output)
    }
}

/// The tile width with which the busiest processor ends first.
fn best_width(widths: Widths, tokens: usize, row_tiles: usize, processors: usize) -> usize {
    // Each tile also costs about as much as eight more tokens would.
    let time =
        |width: usize| (row_tiles * tokens.div_ceil(width)).div_ceil(processors) * (width.max(LEAST_USEFUL_WIDTH) + 8);
    (1..=widths.most / widths.step)
        .map(|steps| steps * widths.step)
        .min_by_key(|&width| time(width))
        .unwrap_or(widths.most)
}

#[cfg(test)]
mod tests {
    use super::*;

    const WIDTHS: Widths = Widths { step: 32, most: 128 };

    #[test]
    fn a_long_chunk_takes_the_widest_tiles() {
        assert_eq!(best_width(WIDTHS, 4096, 49, 132), 128);
    }

    #[test]
    fn a_short_chunk_is_cut_finely_to_fill_the_card() {
        assert_eq!(best_width(WIDTHS, 256, 8, 132), 32);
        assert_eq!(best_width(WIDTHS, 256, 8, 16), 128);
    }
}
