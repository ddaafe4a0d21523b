//! Launches of `kernels/decode/experts.cu`.

use super::{
    MAX_ROWS,
    schedule::{Manner, Release, Schedule, args},
    scratch::Residual,
    tiling::{Room, Tiling},
};
use crate::{
    compile::Spec,
    driver::{Arg, Ptr},
    weights::{Experts, TILE_ROWS},
};

const GATE_UP: Manner = Manner::new("experts_gate_up");
const DOWN: Manner = Manner { release: Release::Started, ..Manner::in_registers("experts_down", 9, 112) };

#[derive(Clone, Copy)]
#[repr(C)]
struct Routing {
    logits: Ptr,
    forced: Ptr,
    chosen: Ptr,
}

impl Arg for Routing {}

impl Schedule<'_> {
    pub fn experts(&mut self, block: &Experts, before: Residual, after: Residual) {
        let (scratch, entry) = (self.scratch, block.index * MAX_ROWS * block.top);
        let routing = Routing {
            logits: scratch.router_logits,
            forced: scratch.forced_experts.add::<i32>(entry),
            chosen: scratch.chosen_experts.add::<i32>(entry),
        };
        self.route(block, before);
        self.experts_gate_up(block, routing, before);
        self.experts_down(block, routing, after);
    }

    fn experts_gate_up(&mut self, block: &Experts, routing: Routing, residual: Residual) {
        let matrix = block.routed.gate_up;
        let tiling = Tiling::new(matrix, 1, self.room(GATE_UP, self.card.processors / block.top));
        let spec = spec(block, GATE_UP.label, tiling.warps(), &tiling).with("GATE_UP", 1).shared(tiling.shared_bytes());
        let args = args![matrix.at, residual, routing, self.scratch.routed_inner];
        self.call(
            GATE_UP,
            spec,
            [tiling.blocks(), block.top, self.rows],
            args,
            matrix.cost(1) * (block.top * self.rows),
        );
    }

    fn experts_down(&mut self, block: &Experts, routing: Routing, residual: Residual) {
        let (matrix, shared) = (block.routed.down, block.shared.map(|shared| shared.down));
        let experts = block.top + usize::from(shared.is_some());
        let whole = self.room(DOWN, matrix.tiles());
        let warps = (whole.warps / experts).max(1);
        let room = Room { blocks: matrix.tiles(), warps, shared_bytes: whole.shared_bytes / experts };
        let (routed, extra) = (Tiling::new(matrix, 1, room), Tiling::new(shared.unwrap_or(matrix), 1, room));
        let warps = block.top * routed.warps() + shared.map_or(0, |_| extra.warps());
        let spec = extra.define("SHARED", spec(block, DOWN.label, warps, &routed)).with("DOWN", 1);
        let spec = spec.shared(warps * routed.warp_bytes().max(extra.warp_bytes()));
        let (scratch, shared_at) = (self.scratch, shared.map_or(Ptr::NULL, |shared| shared.at));
        let args = args![matrix.at, shared_at, routing, scratch.routed_inner, scratch.inner, residual];
        let cost = matrix.cost(1) * (block.top * self.rows) + shared.map(|at| at.cost(self.rows)).unwrap_or_default();
        self.call(DOWN, spec, [routed.blocks(), self.rows, 1], args, cost);
    }
}

fn spec(block: &Experts, entry: &'static str, warps: usize, tiling: &Tiling) -> Spec {
    tiling
        .define("MATRIX", Spec::new("decode/experts.cu", entry, 32 * warps))
        .with("EXPERTS", block.count)
        .with("TOP", block.top)
        .with("LOGIT_STRIDE", block.router.tiles() * TILE_ROWS)
}
