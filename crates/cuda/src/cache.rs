//! Where KV pages, recurrent state and page tables lie on the device.

use std::ops::Range;

use calla_backend::{Capacity, MAX_TENTATIVE, PAGE_TOKENS, Page, Slot};
use calla_model::DeltaNet;

use crate::{
    driver::{Arena, Ptr},
    weights::{Attention, DELTA_HEAD, Delta, Weights},
};

/// Convolution inputs that a slot keeps: a tentative run, the taps before it, and one to spare.
pub const RING_POSITIONS: usize = MAX_TENTATIVE + DeltaNet::TAPS;

/// The layout of everything that outlives a step.
#[derive(Clone)]
pub struct Cache {
    /// For each block that owns a cache, its keys and its values (see `kernels/pages.cuh`), and a page of either.
    kv: Vec<([Ptr; 2], usize)>,
    slots: Ptr,
    /// The sizes of the three parts of [`DeltaState`].
    delta_bytes: [usize; 3],
    delta_blocks: usize,
    /// One residual, if the model has a predictor. A slot ends in a ring of them.
    residual_bytes: usize,
    page_tables: Ptr,
    /// Entries in each slot's page table.
    pub table_pages: usize,
    /// A u32 for each slot: the token that it sampled last.
    pub sampled: Ptr,
}

/// One DeltaNet block's memory of one sequence, all in f32.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct DeltaState {
    /// `[value_head][value][key]`.
    pub state: Ptr,
    /// `[position % RING_POSITIONS][channel]`, before the convolution.
    pub ring: Ptr,
    /// The kernel's `Log`: decoded tokens that `state` does not hold yet.
    pub log: Ptr,
}

impl Cache {
    /// Lays out `capacity` for a model.
    pub fn place(weights: &Weights, capacity: Capacity, arena: &mut Arena) -> Self {
        let delta_floats = weights.delta().next().map_or([0; 3], |delta| {
            let log = MAX_TENTATIVE * (delta.value_heads * (DELTA_HEAD + 4) + 2 * delta.key_heads * DELTA_HEAD);
            [delta.value_heads * DELTA_HEAD * DELTA_HEAD, RING_POSITIONS * delta.channels(), log]
        });
        let (delta_bytes, delta_blocks) = (delta_floats.map(|floats| floats * 4), weights.delta().count());
        let residual_bytes = weights.predictor.map_or(0, |_| weights.hidden() * size_of::<f32>());
        let slot_bytes = delta_blocks * delta_bytes.iter().sum::<usize>() + RING_POSITIONS * residual_bytes;
        let table_pages = capacity.max_seq.div_ceil(PAGE_TOKENS);
        Self {
            kv: (weights.cache_owners().map(Attention::page_part_bytes))
                .map(|bytes| ([(); 2].map(|()| arena.take::<u8>(capacity.pages * bytes)), bytes))
                .collect(),
            slots: arena.take::<u8>(capacity.slots * slot_bytes),
            delta_bytes,
            delta_blocks,
            residual_bytes,
            page_tables: arena.take::<Page>(capacity.slots * table_pages),
            table_pages,
            sampled: arena.take::<u32>(capacity.slots),
        }
    }

    /// A block's keys and values.
    pub fn kv(&self, block: &Attention) -> [Ptr; 2] {
        self.kv[block.cache].0
    }

    /// A slot's pages, in order.
    pub fn page_table(&self, slot: Slot) -> Ptr {
        self.page_tables.add::<Page>(slot as usize * self.table_pages)
    }

    /// A block's part of a slot.
    pub fn delta(&self, block: &Delta, slot: Slot) -> DeltaState {
        let state = self.slot(slot).add::<u8>(block.index * self.delta_block_bytes());
        let ring = state.add::<u8>(self.delta_bytes[0]);
        DeltaState { state, ring, log: ring.add::<u8>(self.delta_bytes[1]) }
    }

    /// Where a slot keeps the last layer's residual of the token at `position`, for the predictor.
    pub fn residual(&self, slot: Slot, position: usize) -> Ptr {
        let ring = self.slot(slot).add::<u8>(self.delta_blocks * self.delta_block_bytes());
        ring.add::<u8>(position % RING_POSITIONS * self.residual_bytes)
    }

    /// The start of a slot, which is [`Self::slot_bytes`] long.
    pub fn slot(&self, slot: Slot) -> Ptr {
        self.slots.add::<u8>(slot as usize * self.slot_bytes())
    }

    /// The distance between two blocks' parts of a slot.
    pub fn delta_block_bytes(&self) -> usize {
        self.delta_bytes.iter().sum()
    }

    /// The size of [`DeltaState::log`].
    pub fn delta_log_bytes(&self) -> usize {
        self.delta_bytes[2]
    }

    /// The size of a slot.
    pub fn slot_bytes(&self) -> usize {
        self.delta_blocks * self.delta_block_bytes() + RING_POSITIONS * self.residual_bytes
    }

    /// The size of a page over all blocks.
    pub fn page_bytes(&self) -> usize {
        self.kv.iter().map(|(_, bytes)| 2 * bytes).sum()
    }

    /// The pieces of a page, each with its place in the page's exported bytes.
    pub fn page_parts(&self, page: Page) -> impl Iterator<Item = (Ptr, Range<usize>)> {
        let parts = self.kv.iter().flat_map(|&(bases, bytes)| bases.map(|base| (base, bytes)));
        parts.scan(0, move |end, (base, bytes)| {
            *end += bytes;
            Some((base.add::<u8>(page as usize * bytes), *end - bytes..*end))
        })
    }
}
