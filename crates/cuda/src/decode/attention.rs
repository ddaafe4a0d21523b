//! Launches of `kernels/decode/attention.cu`.

use calla_backend::PAGE_TOKENS;

use super::{
    MAX_ROWS,
    project::Activations,
    schedule::{Manner, Schedule, args},
};
use crate::{
    card::Card,
    compile::Spec,
    driver::{Arg, Cost, Ptr},
    weights::{Attention, Norm, TILE_ROWS},
};

/// These two fit on a processor together.
const ATTEND: Manner = Manner { shared_kb: 104, ..Manner::in_registers("attend", 8, 104) };
const MERGE: Manner = Manner::in_registers("merge", 8, 104);
const REMEMBER: Manner = Manner::in_registers("remember", 1, 168);
/// For both of the first two, with heads of 512 dims.
const WIDE_REGISTERS: usize = 200;
/// The most query heads that share one pass over the cache.
const MOST_BUNDLE: usize = 8;
/// Tokens of one run that share it too.
const TEAM: usize = 4;
/// Queries that one `mma` takes.
const SET_COLUMNS: usize = 8;
/// A round's keys take up to this much.
const ROUND_BYTES: usize = 16 << 10;
/// What `attend` has in flight. More only delays its neighbours' loads.
const FETCHED_BYTES: usize = 64 << 10;

#[derive(Clone, Copy)]
#[repr(C)]
struct Block {
    batch: Ptr,
    page_tables: Ptr,
    kv: [Ptr; 2],
    turns: Ptr,
    norms: [Norm; 3],
    projected: Ptr,
    splits: [Ptr; 2],
    table_pages: i32,
    rows: i32,
    blocks: i32,
}

impl Arg for Block {}

/// The most splits that the rows and heads of any step have in all.
pub fn most_splits(block: &Attention, card: &Card) -> usize {
    block.heads * TEAM * blocks(block, card, MAX_ROWS) / bundles(block)
}

/// The keys are cut so that every processor has a block.
fn blocks(block: &Attention, card: &Card, rows: usize) -> usize {
    card.processors.max(bundles(block) * rows)
}

fn bundles(block: &Attention) -> usize {
    block.kv_heads * (block.heads / block.kv_heads).div_ceil(MOST_BUNDLE)
}

/// The twin of `splits.cuh`.
#[derive(Clone, Copy)]
struct Cut {
    team: usize,
    bundle: usize,
    /// Of columns, for the queries of a team and a bundle.
    sets: usize,
    parts: usize,
    round_keys: usize,
}

impl Cut {
    fn spec(self, block: &Attention, entry: &'static str, warps: usize) -> Spec {
        let spec = spec(block, entry, warps).with("TEAM", self.team).with("BUNDLE", self.bundle);
        spec.with("PARTS", self.parts).with("ROUND_KEYS", self.round_keys)
    }
}

impl Schedule<'_> {
    /// Stores the rows' keys and values, for a block with no query heads.
    pub fn remember(&mut self, block: &Attention) {
        let (grid, args) = ([block.kv_heads, self.rows, 1], args![self.attention_block(block)]);
        self.call(REMEMBER, spec(block, "remember", 1), grid, args, Cost::default());
    }

    fn attention_block(&self, block: &Attention) -> Block {
        Block {
            batch: self.scratch.batch,
            page_tables: self.cache.page_table(0),
            kv: self.cache.kv(block),
            turns: block.turns,
            norms: block.norms.map(Option::unwrap_or_default),
            projected: self.scratch.projected,
            splits: self.scratch.splits,
            table_pages: self.cache.table_pages as i32,
            rows: self.rows as i32,
            blocks: blocks(block, self.card, self.rows) as i32,
        }
    }

    pub fn attention(&mut self, block: &Attention) -> Activations {
        let (team, bundle) = (if self.rows == 1 { 1 } else { TEAM }, block.heads.div_ceil(bundles(block)));
        let sets = (team * bundle).div_ceil(SET_COLUMNS).next_power_of_two();
        let round_bytes = self.tuned(ATTEND, "round_kb", ROUND_BYTES >> 10) << 10;
        let cut = Cut {
            team,
            bundle,
            sets,
            parts: (self.room(ATTEND, 1).warps / sets).min(self.tuned(ATTEND, "parts", 4)),
            round_keys: (round_bytes / head_bytes(block)).min(PAGE_TOKENS),
        };
        self.attend(block, cut);
        self.merge(block, cut);
        self.scratch.mixed.into()
    }

    fn attend(&mut self, block: &Attention, cut: Cut) {
        let (size, warps) = (block.head_size, cut.sets * cut.parts);
        let stage_bytes = cut.round_keys * block.entry_bytes();
        let (queries, scores) = (cut.sets * (size + 8) * 2, warps * cut.round_keys * size_of::<f32>());
        let meeting_bytes = SET_COLUMNS * queries.max(scores);
        let fetched_bytes = self.tuned(ATTEND, "fetched_kb", FETCHED_BYTES >> 10) << 10;
        let stages = (self.room(ATTEND, 1).shared_bytes - meeting_bytes) / stage_bytes;
        let stages = stages.min(fetched_bytes / (cut.round_keys * head_bytes(block)) + 1);
        let spec = cut.spec(block, "attend", warps).with("STAGES", stages).shared(stages * stage_bytes + meeting_bytes);
        let manner = if size > 256 { ATTEND.with_registers(WIDE_REGISTERS) } else { ATTEND };
        let shared = self.attention_block(block);
        let call = self.call(manner, spec, [shared.blocks as usize, 1, 1], args![shared], Cost::default());
        let each_key = Cost { bytes: 2 * block.kv_heads * block.entry_bytes(), operations: 4 * block.heads * size };
        call.cost_of_context = (each_key, block.seen(usize::MAX));
    }

    fn merge(&mut self, block: &Attention, cut: Cut) {
        let (size, splits) = (block.head_size, blocks(block, self.card, 1) / bundles(block));
        let lane_pairs = self.tuned(MERGE, "pairs", self.row_limit().div_ceil(2).min(4)).min(size / 64);
        let spec = cut.spec(block, "merge", self.room(MERGE, 1).warps);
        let spec = spec.with("LANE_PAIRS", lane_pairs).with("MOST_SPLITS", splits);
        let manner = if size > 256 { MERGE.with_registers(WIDE_REGISTERS) } else { MERGE };
        let args = args![self.attention_block(block), self.scratch.mixed];
        let grid = [size / 64 / lane_pairs, block.heads, self.rows];
        self.call(manner, spec, grid, args, Cost::moving(block.heads * splits * size * size_of::<u16>()));
    }
}

/// An entry without its magnitude.
fn head_bytes(block: &Attention) -> usize {
    block.head_size * if block.coded() { 1 } else { 2 }
}

fn spec(block: &Attention, entry: &'static str, warps: usize) -> Spec {
    let spec = block.define(Spec::new("decode/attention.cu", entry, 32 * warps));
    spec.with(&entry.to_uppercase(), 1).with("STRIDE", block.input.tiles() * TILE_ROWS)
}
