//! Launches of the kernels for post norms and layer inputs.

use super::{
    project::Activations,
    schedule::{Manner, Release, Schedule, args},
    scratch::Residual,
};
use crate::{
    compile::Spec,
    driver::Cost,
    weights::{Ending, LayerInput, LayerInputs, Norm, Packed},
};

/// It lets the next product fetch its weights while the last one still runs.
const END: Manner = Manner { release: Release::Started, ..Manner::in_registers("end_branch", 8, 0) };
const PROJECTION: Manner = Manner::new("project_inputs");
const INPUTS: Manner = Manner { release: Release::Started, ..Manner::in_registers("layer_inputs", 0, 40) };
/// These two are small, and leave shared memory to the products on either side.
const GATE: Manner = Manner { registers: [88, 96, 104, 255], claims_shared: false, ..Manner::new("input_gate") };
const OUTPUT: Manner = Manner { label: "input_out", ..GATE };

/// Where a branch's result goes.
#[derive(Clone, Copy)]
pub struct Exit {
    pub ending: Ending,
    pub residual: Residual,
}

impl Schedule<'_> {
    /// A branch's last product, and its ending.
    pub fn end_branch(&mut self, manner: Manner, matrix: Packed, input: Activations, Exit { ending, residual }: Exit) {
        if ending.only_adds(residual.norm) {
            return self.project_back(manner, "add_back", matrix, input, residual);
        }
        let (results, hidden) = (self.scratch.results, self.weights.hidden());
        self.project_back(manner, "store_back", matrix, input, results);
        let threads = 32 * self.room(END, 1).warps;
        let spec = Spec::new("decode/rows.cu", "end_branch", threads).with("END_BRANCH", 1);
        let args = args![results, ending.post_norm.unwrap_or(Norm::NONE), ending.scale, residual];
        // A thread holds its share of four rows.
        let manner = END.with_registers(32 + 4 * hidden.div_ceil(threads));
        self.call(manner, spec, [self.rows, 1, 1], args, Cost::moving(self.rows * hidden * 3 * size_of::<f32>()));
    }

    /// Every layer's input, from the embedding.
    pub fn layer_inputs(&mut self, inputs: &LayerInputs) {
        let scratch = self.scratch;
        self.project(PROJECTION, inputs.projection.into(), scratch.embedded(), scratch.layer_inputs);
        let spec = inputs.define(Spec::new("decode/layer_inputs.cu", "layer_inputs", inputs.width));
        let args = args![scratch.batch, inputs.table.at, inputs.norm, scratch.layer_inputs];
        self.call(INPUTS, spec, [inputs.table.columns / inputs.width, self.rows, 1], args, Cost::default());
    }

    /// The branch that reads one of them.
    pub fn layer_input(&mut self, block: &LayerInput, before: Residual, after: Residual) {
        let (scratch, stride) = (self.scratch, self.weights.layer_inputs.map_or(0, |all| all.table.columns));
        let inputs = scratch.layer_inputs.add::<f32>(block.first);
        let args = args![block.gate.at, before, self.rows as i32, scratch.inner, inputs, stride as i32];
        self.product(GATE, "gate_input", block.gate, args);
        self.end_branch(OUTPUT, block.output, scratch.inner.into(), Exit { ending: block.ending, residual: after });
    }
}
