//! Launches of `kernels/decode/attention.cu`.

use super::schedule::{Manner, Schedule, args};
use crate::{
    card::Card,
    compile::Spec,
    driver::{Arg, Cost, Ptr},
    weights::{Attention, Norm, TILE_ROWS},
};

const ATTEND: Manner = Manner { shared_kb: 72, ..Manner::in_registers("attend", 4, 255) };
const MERGE: Manner = Manner::in_registers("merge", 9, 112);
/// Query heads that share one pass over the cache.
const BUNDLE: usize = 8;
/// Keys that a warp takes at a time.
const TILE_KEYS: usize = 16;

#[derive(Clone, Copy)]
#[repr(C)]
struct Block {
    batch: Ptr,
    page_tables: Ptr,
    kv: [Ptr; 2],
    turns: Ptr,
    norms: [Norm; 2],
    projected: Ptr,
    splits: [Ptr; 2],
    table_pages: i32,
}

impl Arg for Block {}

/// Into how many parts each row's keys are cut, so that every processor has one.
pub fn splits(block: &Attention, card: &Card, rows: usize) -> usize {
    (card.processors / (bundles(block) * rows)).max(1)
}

fn bundles(block: &Attention) -> usize {
    block.kv_heads * (block.heads / block.kv_heads).div_ceil(BUNDLE)
}

impl Schedule<'_> {
    pub fn attention(&mut self, block: &Attention) {
        let (scratch, size) = (self.scratch, block.head_size);
        let shared = Block {
            batch: scratch.batch,
            page_tables: self.cache.page_table(0),
            kv: self.cache.kv(block),
            turns: block.turns,
            norms: block.norms.unwrap_or_default(),
            projected: scratch.projected,
            splits: scratch.splits,
            table_pages: self.cache.table_pages as i32,
        };
        let (room, split_count) = (self.room(ATTEND, 1), splits(block, self.card, self.rows));
        let (stage_bytes, query_bytes) = (2 * TILE_KEYS * size * 2, BUNDLE * (size + 8) * 2);
        let stages_in_all = (room.shared_bytes - query_bytes) / stage_bytes;
        let warps = room.warps.min(stages_in_all);
        let stages = (stages_in_all / warps).min(4);
        let attend =
            spec(block, "attend", warps).with("STAGES", stages).shared(warps * stages * stage_bytes + query_bytes);
        let grid = [split_count, bundles(block), self.rows];
        self.call(ATTEND, attend, grid, args![shared], Cost::default()).cost_of_context =
            Cost { bytes: 2 * block.kv_heads * size * 2, operations: 4 * block.heads * size };

        let warps = self.room(MERGE, 1).warps;
        let merge = spec(block, "merge", warps).with("MOST_SPLITS", splits(block, self.card, 1));
        let cost = Cost::moving(self.rows * block.heads * split_count * size * size_of::<f32>());
        self.call(
            MERGE,
            merge,
            [size / 32, block.heads, self.rows],
            args![shared, split_count as i32, scratch.mixed],
            cost,
        );
    }
}

fn spec(block: &Attention, entry: &'static str, warps: usize) -> Spec {
    Spec::new("decode/attention.cu", entry, 32 * warps)
        .with(&entry.to_uppercase(), 1)
        .with("HEADS", block.heads)
        .with("KV_HEADS", block.kv_heads)
        .with("DIM", block.head_size)
        .with("GATED", u8::from(block.gated))
        .with("NORMED", u8::from(block.norms.is_some()))
        .with("PAIRS", block.rotated_pairs)
        .with("SCORE_SCALE", format!("{:e}f", block.score_scale))
        .with("STRIDE", block.input.tiles() * TILE_ROWS)
}
