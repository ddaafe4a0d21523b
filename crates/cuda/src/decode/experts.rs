//! Launches of `kernels/decode/experts.cu`, for the fewest tokens.

use super::{
    MAX_ROWS,
    schedule::{Manner, Release, Schedule, args},
    scratch::Residual,
    tiling::{Room, Tiling, sum_bytes},
};
use crate::{
    compile::Spec,
    driver::{Arg, Cost, Ptr},
    weights::{Experts, Packed, TILE_ROWS},
};

const GATE_UP: Manner = Manner::new("experts_gate_up");
/// It streams its weights. With more in flight, the next kernel would learn its experts too late.
const GATE_UP_OF_SEVERAL: Manner = Manner { shared_kb: 80, release: Release::Done, ..GATE_UP };
const DOWN: Manner = Manner { release: Release::Started, ..Manner::in_registers("experts_down", 9, 112) };
const DOWN_OF_SEVERAL: Manner = Manner { shared_kb: 112, release: Release::Ready, ..DOWN };
/// With more, the experts' down projections no longer fit in shared memory.
const MOST_ROWS: usize = 3;

/// The twin of that in `routing.cuh`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Routing {
    logits: Ptr,
    forced: Ptr,
    chosen: Ptr,
    places: Ptr,
}

impl Arg for Routing {}

/// How `experts_down` is cut.
struct DownCut {
    routed: Tiling,
    shared: Tiling,
    warps: usize,
    shared_bytes: usize,
}

impl Schedule<'_> {
    pub fn experts(&mut self, block: &Experts, before: Residual, after: Residual) {
        let (scratch, entry) = (self.scratch, block.index * MAX_ROWS * block.top);
        let routing = Routing {
            logits: scratch.router_logits,
            forced: scratch.forced_experts.add::<i32>(entry),
            chosen: scratch.chosen_experts.add::<i32>(entry),
            places: block.away.map_or(Ptr::NULL, |away| away.places),
        };
        self.route(block, before);
        self.send_tokens(block, routing, before);
        if let Some(cut) = self.down_cut(block) {
            self.experts_gate_up(block, routing, before);
            self.experts_down(block, routing, after, cut);
        } else {
            self.grouped_gate_up(block, routing, before);
            self.grouped_down(block, routing, after);
        }
        self.collect(block, after);
    }

    fn experts_gate_up(&mut self, block: &Experts, routing: Routing, residual: Residual) {
        let (matrix, manner) = (block.routed.gate_up, if self.rows == 1 { GATE_UP } else { GATE_UP_OF_SEVERAL });
        let tiling = Tiling::new(matrix, 1, self.room(manner, self.card.processors / (block.top * self.rows)));
        // Each pass ends in a barrier, at which the warps' rings stop filling.
        let tiling = if self.rows > 1 { tiling.in_one_pass() } else { tiling };
        let spec = self.pairs_spec(block, manner, tiling.warps(), &tiling).with("GATE_UP", 1);
        let args = args![matrix.at, residual, routing, self.scratch.routed_inner];
        let (grid, cost) = ([tiling.blocks(), block.top, self.rows], self.routed_cost(block, matrix));
        self.call(manner, spec.shared(tiling.shared_bytes()), grid, args, cost);
    }

    fn down_manner(&self) -> Manner {
        if self.rows == 1 { DOWN } else { DOWN_OF_SEVERAL }
    }

    /// `None` if several rows' experts do not fit in shared memory together.
    fn down_cut(&self, block: &Experts) -> Option<DownCut> {
        let (matrix, shared) = (block.routed.down, block.shared.map(|shared| shared.down));
        let (experts, rows) = (block.top + usize::from(shared.is_some()), self.rows);
        let whole = self.room(self.down_manner(), matrix.tiles());
        let warps = (whole.warps / experts).max(1);
        let room = Room { blocks: matrix.tiles(), warps, held: 8, shared_bytes: whole.shared_bytes / experts };
        let (routed, extra) = (Tiling::new(matrix, 1, room), Tiling::new(shared.unwrap_or(matrix), 1, room));
        let (routed_warps, shared_warps) = (block.top * routed.warps(), shared.map_or(0, |_| extra.warps()));
        let warps = routed_warps + shared_warps;

        let (shared_rings, sum_rows) = if rows == 1 { (shared_warps * extra.ring_bytes(), 1) } else { (0, 4) };
        let workspace = warps * sum_bytes(sum_rows, 1) + rows * (2 * block.top + 1) * size_of::<u32>();
        let shared_bytes = rows * routed_warps * routed.ring_bytes() + shared_rings + workspace;
        let fits = rows <= self.tuned(DOWN, "most_rows", MOST_ROWS) && shared_bytes <= whole.shared_bytes;
        (rows == 1 || fits).then_some(DownCut { routed, shared: extra, warps, shared_bytes })
    }

    fn experts_down(&mut self, block: &Experts, routing: Routing, residual: Residual, cut: DownCut) {
        let (manner, scratch) = (self.down_manner(), self.scratch);
        let spec = cut.shared.define("SHARED", self.pairs_spec(block, manner, cut.warps, &cut.routed)).with("DOWN", 1);
        let spec = spec.with("EARLY", self.tuned(manner, "early_rows", 2));
        let shared_at = block.shared.map_or(Ptr::NULL, |shared| shared.down.at);
        let args = args![block.routed.down.at, shared_at, routing, scratch.routed_inner, scratch.inner, residual];
        self.call(manner, spec.shared(cut.shared_bytes), [cut.routed.blocks(), 1, 1], args, self.down_cost(block));
    }

    fn pairs_spec(&self, block: &Experts, manner: Manner, warps: usize, tiling: &Tiling) -> Spec {
        let spec = Spec::new("decode/experts.cu", manner.label, 32 * warps).with("ROW_LIMIT", self.rows);
        with_routing(block, tiling.define("MATRIX", spec))
    }

    /// Counts the experts that the rows would use on the device if they chose evenly.
    pub(super) fn routed_cost(&self, block: &Experts, matrix: Packed) -> Cost {
        let unused = (1.0 - block.top as f64 / block.count as f64).powi(self.rows as i32);
        let bytes = (1.0 - unused) * (block.resident() * matrix.bytes()) as f64;
        Cost { bytes: bytes as usize, ..matrix.cost(block.top * self.rows) }
    }

    pub(super) fn down_cost(&self, block: &Experts) -> Cost {
        let shared = block.shared.map(|shared| shared.down.cost(self.rows));
        self.routed_cost(block, block.routed.down) + shared.unwrap_or_default()
    }
}

/// Adds what `routing.cuh` needs.
pub fn with_routing(block: &Experts, spec: Spec) -> Spec {
    (spec.with("EXPERTS", block.count).with("TOP", block.top))
        .with("HAS_SHARED", u8::from(block.shared.is_some()))
        .with("LOGIT_STRIDE", block.router.tiles() * TILE_ROWS)
        .with("OFFLOADED", block.away.is_some())
}
