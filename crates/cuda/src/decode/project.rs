//! Launches of `kernels/decode/project.cu`.

use super::{
    MAX_ROWS,
    sandwich::Exit,
    schedule::{Manner, Release, Schedule, args},
    scratch::Residual,
    tiling::{Room, Tiling},
};
use crate::{
    compile::Spec,
    driver::{Arg, Ptr},
    weights::{Dense, Packed, Stack, TILE_ROWS},
};

const FILE: &str = "decode/project.cu";
const INPUT: Manner = Manner { registers: [88, 88, 104, 255], shared_kb: 118, paced: 5, ..Manner::new("project_in") };
const OUTPUT: Manner = Manner { registers: [88, 96, 96, 255], release: Release::Started, ..Manner::new("project_out") };
const GATE_UP: Manner = Manner { registers: HEAD.registers, ..Manner::new("gate_up") };
const DOWN: Manner = Manner { registers: HEAD.registers, ..Manner::new("down") };
const HEAD: Manner = Manner { registers: [128, 128, 128, 255], release: Release::Done, ..Manner::new("head") };

/// The twin of that in `project.cu`.
#[derive(Default)]
#[repr(C)]
pub struct Upcoming {
    at: Ptr,
    blocks: u32,
    stride: u32,
    early_bytes: u32,
    late_bytes: u32,
}

impl Arg for Upcoming {}

/// The f16 input of a product that ends a branch.
#[derive(Clone, Copy)]
pub struct Activations {
    pub at: Ptr,
    /// Set if the product is to finish their norm: see `HalfNorms` in `input.cuh`.
    pub half_norms_at: Option<usize>,
}

impl From<Ptr> for Activations {
    fn from(at: Ptr) -> Self {
        Self { at, half_norms_at: None }
    }
}

impl Schedule<'_> {
    /// All of a mixer's input projections.
    pub fn project_input(&mut self, stack: Stack, residual: Residual) {
        // The experts before it are still fetching, and for longer with several tokens.
        let paced = if self.row_limit() == 4 { 4 } else { INPUT.paced };
        self.project(Manner { paced, ..INPUT }, stack, residual, self.scratch.projected);
    }

    /// A product that is added to the residual, in the manner of a mixer's output.
    pub fn project_output(&mut self, matrix: Packed, input: Ptr, residual: Residual) {
        self.project_back(OUTPUT, "add_back", matrix, input.into(), residual);
    }

    /// A mixer's output projection.
    pub fn end_mixer(&mut self, matrix: Packed, mixed: Activations, exit: Exit) {
        self.end_branch(OUTPUT, matrix, mixed, exit);
    }

    pub fn dense(&mut self, block: &Dense, before: Residual, exit: Exit) {
        self.project_normed(GATE_UP, "gate_up", block.gate_up, before, self.scratch.inner);
        self.end_branch(DOWN, block.down, self.scratch.inner.into(), exit);
    }

    pub fn head(&mut self, residual: Residual) {
        self.project(HEAD, self.weights.head.into(), residual, self.scratch.logits);
    }

    pub fn project(&mut self, manner: Manner, stack: Stack, residual: Residual, out: Ptr) {
        let tilings = Tiling::of_stack(stack, self.row_limit(), self.product_room(manner, stack.parts()[0]));
        let (mut spec, mut names) = (self.product_spec(FILE, "project", &tilings[0]), "Matrix".to_owned());
        for (index, tiling) in tilings.iter().enumerate().skip(1) {
            spec = tiling.define(&format!("PART{index}"), spec);
            names += &format!(",TILING(PART{index})");
        }
        let spec = (spec.with("TILINGS", names).with("STRIDE", stack.tiles() * TILE_ROWS))
            .shared(tilings.iter().map(Tiling::shared_bytes).fold(0, usize::max));
        let cap = self.weights.logit_cap.filter(|_| manner.label == HEAD.label);
        let spec = cap.into_iter().fold(spec, |spec, cap| spec.with_float("CAP", cap));
        let blocks = tilings.iter().map(Tiling::blocks).sum();
        let args = args![stack.parts()[0].at, residual, self.rows as i32, out];
        self.call(manner, spec, [blocks, 1, 1], args, stack.cost(self.rows));
    }

    fn project_normed(&mut self, manner: Manner, entry: &'static str, matrix: Packed, residual: Residual, out: Ptr) {
        self.product(manner, entry, matrix, args![matrix.at, residual, self.rows as i32, out]);
    }

    /// A product whose `entry` adds to a residual or stores results.
    pub fn project_back(
        &mut self,
        manner: Manner,
        entry: &'static str,
        matrix: Packed,
        input: Activations,
        out: impl Arg + Send + 'static,
    ) {
        let args = args![matrix.at, input.at, self.rows as i32, out, self.upcoming()];
        let (spec, grid) = self.product_launch(manner, entry, matrix);
        let spec = input.half_norms_at.into_iter().fold(spec, |spec, at| spec.with("HALF_NORMS_AT", at));
        self.call(manner, spec, grid, args, matrix.cost(self.rows));
    }

    /// What a product brings into L2 of [`Self::cold`]. More delays its neighbours' inputs by as much as it saves.
    fn upcoming(&mut self) -> Upcoming {
        let Some(stack) = self.cold.take() else { return Upcoming::default() };
        let matrix = stack.parts()[0];
        let stride = Tiling::of_stack(stack, self.row_limit(), self.product_room(INPUT, matrix))[0].block_bytes();
        let blocks = matrix.bytes() / stride;
        let each = |field, kb| ((self.tuned(OUTPUT, field, kb) << 10) / blocks).min(stride) / 256 * 256;
        let late_bytes = each("warm_kb", 2400);
        // Guessed experts make better use of the time before the input comes.
        let early_bytes = each("early_kb", if self.guesses_experts() { 0 } else { 2400 }).min(stride - late_bytes);
        let [blocks, stride, early_bytes, late_bytes] = [blocks, stride, early_bytes, late_bytes].map(|it| it as u32);
        Upcoming { at: matrix.at, blocks, stride, early_bytes, late_bytes }
    }

    pub fn product(&mut self, manner: Manner, entry: &'static str, matrix: Packed, args: Vec<Box<dyn Arg + Send>>) {
        let (spec, grid) = self.product_launch(manner, entry, matrix);
        self.call(manner, spec, grid, args, matrix.cost(self.rows));
    }

    fn product_launch(&self, manner: Manner, entry: &'static str, matrix: Packed) -> (Spec, [usize; 3]) {
        let tiling = Tiling::new(matrix, self.row_limit(), self.product_room(manner, matrix));
        (self.product_spec(FILE, entry, &tiling).shared(tiling.shared_bytes()), [tiling.blocks(), 1, 1])
    }

    /// Narrow codes are bound by unpacking and not by memory, so they get more warps and longer slices. The sums of 32
    /// rows in more than eight warps would not fit on every card.
    pub fn product_room(&self, manner: Manner, matrix: Packed) -> Room {
        let narrow = matrix.packing.bits < 4;
        let warps = match self.row_limit() {
            MAX_ROWS => manner.warps.min(8),
            _ if narrow => manner.warps.max(12),
            _ => manner.warps,
        };
        let room = self.room(Manner { warps, ..manner }, self.card.processors);
        Room { held: self.tuned(manner, "held", if narrow && self.rows == 1 { 12 } else { room.held }), ..room }
    }

    pub fn product_spec(&self, file: &'static str, entry: &'static str, tiling: &Tiling) -> Spec {
        let spec = Spec::new(file, entry, 32 * tiling.warps()).with("GELU", u8::from(self.weights.gelu));
        tiling.define("MATRIX", spec).with(&entry.to_uppercase(), 1).with("ROW_LIMIT", self.row_limit())
    }
}
