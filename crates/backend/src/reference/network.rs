//! The forward pass, and the caches that it reads and writes.

use calla_model::{Block, Model, Norm};

use super::{
    attention::{attention, entry_size},
    delta_net::{Memory, delta_net},
    feed_forward::{Routing, dense, experts, route},
    math::{Vectors, add_scaled, normalised},
    weights::{expand, project, resident},
};
use crate::{Capacity, PAGE_TOKENS, Page, Result, Run, Slot, Token};

/// A model in memory. It trusts that its calls have been checked.
pub struct Network {
    pub model: Model,
    /// One for each branch.
    caches: Vec<Cache>,
}

/// The parts that a block has no use for are empty.
#[derive(Default)]
struct Cache {
    kv: Vec<f32>,
    page_size: usize,
    slots: Vec<Memory>,
}

/// What a run computed.
pub struct Trace {
    /// After the final norm.
    pub hidden: Vectors,
    /// One for each expert block.
    pub routing: Vec<Routing>,
}

impl Network {
    pub fn load(model: &Model, capacity: Capacity, progress: &(dyn Fn(f64) + Sync)) -> Result<Self> {
        let caches = model.branches().map(|branch| match &branch.block {
            Block::Attention(block) => {
                let page_size = PAGE_TOKENS * entry_size(block);
                Cache { kv: vec![0.0; capacity.pages * page_size], page_size, slots: Vec::new() }
            }
            Block::DeltaNet(block) => {
                Cache { slots: (0..capacity.slots).map(|_| Memory::empty(block)).collect(), ..Cache::default() }
            }
            Block::Dense(_) | Block::Experts(_) => Cache::default(),
        });
        Ok(Self { model: resident(model, progress)?, caches: caches.collect() })
    }

    /// Runs `tokens` on a slot that [`Self::settle`] has brought to the run's position.
    pub fn forward(&mut self, run: &Run<'_>, tokens: &[Token]) -> Trace {
        let embed = |&token: &Token| expand(&self.model.embedding, token as usize..token as usize + 1);
        let normalise = |norm: &Norm, hs: &Vectors| hs.iter().map(|h| normalised(norm, h)).collect::<Vectors>();
        let (mut routing, mut forced) = (Vec::new(), run.probe.forced_experts);

        let mut residual: Vectors = tokens.iter().map(embed).collect();
        for (branch, cache) in self.model.branches().zip(&mut self.caches) {
            let xs = normalise(&branch.norm, &residual);
            let ys = match &branch.block {
                Block::Attention(block) => attention(block, &mut cache.kv, run, &xs),
                Block::DeltaNet(block) => delta_net(block, &mut cache.slots, run, &xs),
                Block::Dense(block) => dense(block, &xs),
                Block::Experts(block) => {
                    let own = forced.as_mut().and_then(|forced| forced.split_off(..xs.len() * block.top));
                    experts(block, routing.push_mut(route(block, &xs, own)), &xs)
                }
            };
            residual.iter_mut().zip(ys).for_each(|(h, y)| add_scaled(h, 1.0, &y));
        }
        Trace { hidden: normalise(&self.model.final_norm, &residual), routing }
    }

    /// The logits of at least one of [`Trace::hidden`].
    pub fn logits(&self, hidden: &[Vec<f32>]) -> Vectors {
        project(self.model.head(), hidden)
    }

    /// Brings a slot to `position`, which is 0 or else `kept` tokens into its latest tentative run.
    pub fn settle(&mut self, slot: Slot, position: usize, kept: usize) {
        for (branch, cache) in self.model.branches().zip(&mut self.caches) {
            match (&branch.block, cache.slots.get_mut(slot as usize)) {
                (Block::DeltaNet(block), Some(memory)) if position == 0 => *memory = Memory::empty(block),
                (Block::DeltaNet(block), Some(memory)) => memory.settle(block, kept),
                _ => {}
            }
        }
    }

    /// A page's values in each block.
    pub fn page(&mut self, page: Page) -> Vec<&mut [f32]> {
        self.caches
            .iter_mut()
            .map(|cache| &mut cache.kv[page as usize * cache.page_size..][..cache.page_size])
            .collect()
    }

    /// A slot's settled values in each block.
    pub fn slot(&mut self, slot: Slot) -> Vec<&mut [f32]> {
        let memories = self.caches.iter_mut().filter_map(|cache| cache.slots.get_mut(slot as usize));
        memories.map(|memory| &mut memory.state[..]).collect()
    }
}
