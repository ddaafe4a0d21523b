//! The buffers that the kernels of a decode step pass their results through, and their twins of `step.cuh`.

use bytemuck::{Pod, Zeroable};

use super::{MAX_ROWS, attention};
use crate::{
    card::Card,
    driver::{Arena, Arg, Ptr},
    weights::{Experts, Feed, Norm, TILE_ROWS, Weights},
};

/// One token of a step.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct BatchRow {
    /// Negative: the token that the slot sampled last.
    pub token: i32,
    pub slot: u32,
    pub position: u32,
    /// The row of the run's first token.
    pub run_start: u32,
    pub run_length: u32,
    /// Logged tokens of the slot's last run that stay.
    pub kept: u32,
}

impl Arg for [BatchRow; MAX_ROWS] {}

/// The residual as one norm sees it.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Residual {
    values: Ptr,
    weighted: Ptr,
    squares: Ptr,
    gains: Ptr,
    pub norm: Norm,
}

impl Arg for Residual {}

/// The buffers of one residual stream.
#[derive(Clone, Copy)]
pub struct Residuals {
    /// f32 `[row][hidden]`.
    pub values: Ptr,
    weighted: Ptr,
    squares: Ptr,
    gains: Ptr,
}

impl Residuals {
    fn place(hidden: usize, branches: usize, arena: &mut Arena) -> Self {
        Self {
            values: arena.take::<f32>(MAX_ROWS * hidden),
            weighted: arena.take::<u16>(MAX_ROWS * hidden),
            squares: arena.take::<f32>(MAX_ROWS * hidden / TILE_ROWS),
            gains: arena.take::<f32>(MAX_ROWS * (branches + 2)),
        }
    }

    /// The residual at the stream's `index`th norm.
    pub fn at(&self, index: usize, norm: Norm) -> Residual {
        let &Self { values, weighted, squares, gains } = self;
        Residual { values, weighted, squares, gains: gains.add::<f32>(index * MAX_ROWS), norm }
    }
}

/// Each has room for [`MAX_ROWS`].
pub struct Scratch {
    /// The step's [`BatchRow`]s.
    pub batch: Ptr,
    pub model: Residuals,
    pub predictor: Residuals,
    embedded: Residuals,
    /// f32 `[row][layer][width]`.
    pub layer_inputs: Ptr,
    /// f32 `[row][hidden]`: a branch's result, if it is not simply added.
    pub results: Ptr,
    /// The input of the predictor's first matrix, in f16.
    pub joined: Ptr,
    /// The token that each row of a draft guessed last.
    pub guesses: Ptr,
    /// A mixer's input projections, in f32.
    pub projected: Ptr,
    /// A mixer's output, in f16.
    pub mixed: Ptr,
    /// Each attention split's output in f16, then the log2 of its weight.
    pub splits: [Ptr; 2],
    pub router_logits: Ptr,
    guessed_logits: [Ptr; 2],
    /// A dense network's or a shared expert's inner channels, in f16.
    pub inner: Ptr,
    /// The same for the routed experts.
    pub routed_inner: Ptr,
    /// f32 `[row][top]`: the weights of the experts that the host multiplies.
    pub host_weights: Ptr,
    /// i32 `[expert block][row][top]`, with -1 where a row's routing is free.
    pub forced_experts: Ptr,
    /// The experts that were used, in the same layout.
    pub chosen_experts: Ptr,
    /// The entries of each of those two.
    pub routing_entries: usize,
    /// f32 `[row][logit_stride]`.
    pub logits: Ptr,
    pub logit_stride: usize,
}

impl Scratch {
    /// The embedding with no norm, which layer inputs are made from.
    pub fn embedded(&self) -> Residual {
        self.embedded.at(0, Norm::NONE)
    }

    /// Neighbours take turns, since one kernel reads its own and writes the next one's.
    pub fn guessed_logits(&self, block: &Experts) -> Ptr {
        self.guessed_logits[block.index % 2]
    }

    pub fn place(weights: &Weights, card: &Card, arena: &mut Arena) -> Self {
        let hidden = weights.hidden();
        let largest = |sizes: &mut dyn Iterator<Item = usize>| MAX_ROWS * sizes.max().unwrap_or(0);
        let projections = || weights.all_layers().map(|layer| layer.mixer.projections());
        let dense = weights.all_layers().filter_map(|layer| match layer.feed {
            Feed::Dense(dense) => Some(dense.down.columns),
            Feed::Experts(experts) => Some(experts.shared?.down.columns),
        });
        let experts = || {
            weights
                .all_layers()
                .filter_map(|layer| if let Feed::Experts(block) = layer.feed { Some(block) } else { None })
        };
        let splits = || weights.attention().map(|block| (attention::most_splits(block, card), block.head_size));
        let (masses, partial) = (splits().map(|(all, _)| all).max(), splits().map(|(all, size)| all * size).max());
        let routing_entries = experts().map(|block| MAX_ROWS * block.top).sum();
        let router_floats = largest(&mut experts().map(|block| block.router.tiles() * TILE_ROWS));
        let logit_stride = weights.head.tiles() * TILE_ROWS;
        Self {
            batch: arena.take::<BatchRow>(MAX_ROWS),
            model: Residuals::place(hidden, weights.branches(), arena),
            predictor: Residuals::place(hidden, 2, arena),
            embedded: Residuals::place(hidden, 0, arena),
            layer_inputs: arena.take::<f32>(weights.layer_inputs.map_or(0, |all| MAX_ROWS * all.table.columns)),
            results: arena.take::<f32>(MAX_ROWS * hidden),
            joined: arena.take::<u16>(MAX_ROWS * 2 * hidden),
            guesses: arena.take::<u32>(MAX_ROWS),
            projected: arena.take::<f32>(largest(&mut projections().map(|(input, _)| input.tiles() * TILE_ROWS))),
            mixed: arena.take::<u16>(largest(&mut projections().map(|(_, output)| output.columns))),
            splits: [arena.take::<u16>(partial.unwrap_or(0)), arena.take::<f32>(masses.unwrap_or(0))],
            router_logits: arena.take::<f32>(router_floats),
            guessed_logits: [(); 2].map(|()| arena.take::<f32>(router_floats)),
            inner: arena.take::<u16>(largest(&mut dense.chain(weights.layer_inputs.map(|all| all.width)))),
            routed_inner: arena.take::<u16>(largest(&mut experts().map(|e| e.top * e.routed.down.columns))),
            host_weights: arena.take::<f32>(largest(&mut experts().map(|block| block.top))),
            forced_experts: arena.take::<i32>(routing_entries),
            chosen_experts: arena.take::<i32>(routing_entries),
            routing_entries,
            logits: arena.take::<f32>(MAX_ROWS * logit_stride),
            logit_stride,
        }
    }
}
