//! A model's blocks with every place and size worked out. The footprint and the allocations both come from it.

use calla_backend::{Bytes, Capacity, Footprint, Result};
use calla_model::{Model, Norm};

use crate::{
    blocks::{Attention, DeltaNet, Dense, Experts},
    machine::Needs,
    product::{Entry, entries_needed},
    simd::{Halves, LANES, Lanes, Line},
    weights::{Packed, Placement},
};

/// The most rows whose logits are held at once.
pub const HEAD_ROWS: usize = 16;

pub enum Block {
    Attention(Attention),
    DeltaNet(DeltaNet),
    Dense(Dense),
    Experts(Experts),
}

pub struct Plan {
    pub embedding: Packed,
    pub branches: Vec<(Norm, Block)>,
    pub final_norm: Norm,
    pub head: Packed,
    pub needs: Needs,
    /// Vectors in the residual of a full step.
    pub residual_size: usize,
    /// In [`Halves`].
    pub page_size: usize,
    /// In [`Lanes`].
    pub slot_size: usize,
}

impl Plan {
    pub fn new(model: &Model, capacity: Capacity) -> Result<(Self, Placement)> {
        let mut placement = Placement::default();
        let (mut page_size, mut slot_size) = (0, 0);
        let embedding = placement.place(&model.embedding)?;
        let branches = model.branches().map(|branch| {
            use calla_model::Block as Source;
            let block = match &branch.block {
                Source::Attention(block) => Block::Attention(Attention::place(block, &mut placement, &mut page_size)?),
                Source::DeltaNet(block) => Block::DeltaNet(DeltaNet::place(block, &mut placement, &mut slot_size)?),
                Source::Dense(block) => Block::Dense(Dense::place(block, &mut placement)?),
                Source::Experts(block) => Block::Experts(Experts::place(block, &mut placement)?),
            };
            Ok((branch.norm.clone(), block))
        });
        let branches: Vec<_> = branches.collect::<Result<_>>()?;
        let head = model.head.as_ref().map_or(Ok(embedding), |head| placement.place(head))?;

        let rows = capacity.step_tokens;
        let needs = branches.iter().map(|(_, block)| match block {
            Block::Attention(block) => block.needs(capacity),
            Block::DeltaNet(block) => block.needs(rows),
            Block::Dense(block) => block.needs(rows),
            Block::Experts(block) => block.needs(rows),
        });
        let head_needs =
            Needs { room: HEAD_ROWS * head.panels(), entries: HEAD_ROWS * entries_needed(&[&head]), local: 0 };
        let needs = needs.fold(head_needs, Needs::or);
        let (final_norm, residual_size) = (model.final_norm.clone(), rows * model.hidden() / LANES);
        Ok((Self { embedding, branches, final_norm, head, needs, residual_size, page_size, slot_size }, placement))
    }

    pub fn delta_nets(&self) -> impl Iterator<Item = &DeltaNet> {
        self.branches
            .iter()
            .filter_map(|(_, block)| if let Block::DeltaNet(block) = block { Some(block) } else { None })
    }

    pub fn footprint(&self, placement: &Placement, threads: usize) -> Footprint {
        // A sampler holds up to three floats for each token.
        let thread = self.needs.local * size_of::<Lanes>() + 3 * self.head.rows * size_of::<f32>();
        let shared =
            (self.needs.room + 2 * self.residual_size) * size_of::<Lanes>() + self.needs.entries * size_of::<Entry>();
        let bytes = |count: usize| Bytes(count as u64);
        Footprint {
            weights: bytes(placement.lines() * size_of::<Line>()),
            scratch: bytes(shared + threads * thread),
            page: bytes(self.page_size * size_of::<Halves>()),
            slot: bytes(self.slot_size * size_of::<Lanes>()),
        }
    }
}
