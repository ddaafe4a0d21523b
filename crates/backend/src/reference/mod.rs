//! The back end that the others are judged by: f32 throughout, the KV cache too, each line an equation.

mod attention;
mod backend;
mod delta_net;
mod feed_forward;
mod layer_input;
mod math;
mod network;
mod parallel;
mod predictor;
mod weights;

use calla_model::{Block, Model};

use crate::{Backend, Bytes, Capacity, Device, Footprint, Precision, Result, free_host_memory};

pub(crate) use feed_forward::Routing;
pub(crate) use math::Vectors;
pub(crate) use network::{Network, Trace};

/// The plain f32 back end. It runs every model, slowly, and a token's result never depends on its batch or chunk.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reference;

impl Device for Reference {
    fn name(&self) -> String {
        "reference (plain f32)".into()
    }

    fn precision(&self) -> Precision {
        Precision::F32
    }

    fn free_memory(&self) -> Result<Bytes> {
        free_host_memory()
    }

    fn best_step_tokens(&self) -> usize {
        512
    }

    fn footprint(&self, model: &Model, capacity: Capacity) -> Result<Footprint> {
        let floats = |count: usize| Bytes((count * size_of::<f32>()) as u64);
        let (mut page, mut slot, mut widest) = (0, model.predictor.as_ref().map_or(0, |_| model.hidden()), 0);
        for branch in model.branches().chain(model.predictor.iter().flat_map(|predictor| &predictor.layer.branches)) {
            let width = match &branch.block {
                Block::Attention(block) => {
                    page += attention::page_size(block);
                    block.query.rows()
                }
                Block::DeltaNet(block) => {
                    slot += delta_net::Memory::size(block);
                    block.channels()
                }
                Block::Dense(block) => block.width(),
                Block::Experts(block) => block.top * model.hidden(),
                Block::LayerInput(_) => model.layer_inputs.as_ref().map_or(0, |inputs| inputs.projection.rows()),
            };
            widest = widest.max(width);
        }
        // A block holds about four arrays of its widest activation, and a product holds its result twice.
        let scratch =
            4 * capacity.step_tokens * (widest + model.hidden()) + 2 * backend::HEAD_ROWS * model.vocabulary();
        Ok(Footprint {
            weights: weights::size(model),
            scratch: floats(scratch),
            page: floats(page),
            slot: floats(slot),
        })
    }

    fn load(&self, model: &Model, capacity: Capacity, progress: &(dyn Fn(f64) + Sync)) -> Result<Box<dyn Backend>> {
        Ok(Box::new(backend::Loaded::new(Network::load(model, capacity, progress)?, capacity)))
    }
}
