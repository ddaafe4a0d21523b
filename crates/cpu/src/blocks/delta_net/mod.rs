//! Gated DeltaNet: the convolution, the delta rule and the gated norm, as one task for each run and value head.
//!
//! A head's memory in a slot is its state `S`, the last three inputs of its convolution, then a log of up to
//! [`MAX_TENTATIVE`] inputs that `S` does not include yet. A short run is logged and scanned without changing `S`.
//! The next call scans as much of the log as it keeps, this time for good. A long run is a series of full logs.

mod scan;

use std::ops::Range;

use calla_backend::{MAX_TENTATIVE, Result, Slot};
use calla_model::{Activation, Norm};

use super::{Flow, Part, vectors_in_head};
use crate::{
    Isa,
    machine::Needs,
    memory::Disjoint,
    product::entries_needed,
    rows::{normalise, open_gate, sigmoid},
    simd::{LANES, Lanes, Vector, prefetch, vectorised},
    weights::{Packed, Placement},
};

const TAPS: usize = calla_model::DeltaNet::TAPS;
const HISTORY: usize = TAPS - 1;

pub struct DeltaNet {
    /// `qkv`, `gate`, `decay` and `beta`.
    inputs: [Packed; 4],
    output: Packed,
    /// For each vector of channels.
    taps: Vec<[Lanes; TAPS]>,
    decay_rate: Vec<f32>,
    decay_bias: Vec<f32>,
    output_norm: Norm,
    key_heads: usize,
    value_heads: usize,
    /// Vectors in a head.
    width: usize,
    /// Where this block's heads start in a slot.
    offset: usize,
}

/// A step's projections, and the slots.
struct Buffers<'a> {
    qkv: &'a [Lanes],
    decay: &'a [f32],
    beta: &'a [f32],
    /// Becomes the output.
    gate: Disjoint<'a, Lanes>,
    slots: Disjoint<'a, Lanes>,
    slot_size: usize,
}

impl DeltaNet {
    /// Adds this block's heads to `slot_size`.
    pub fn place(block: &calla_model::DeltaNet, placement: &mut Placement, slot_size: &mut usize) -> Result<Self> {
        let mut place = |matrix| placement.place(matrix);
        let taps = block.convolution.as_chunks::<LANES>().0.iter();
        let placed = Self {
            inputs: [place(&block.qkv)?, place(&block.gate)?, place(&block.decay)?, place(&block.beta)?],
            output: place(&block.output)?,
            taps: taps.map(|channels| std::array::from_fn(|tap| channels.map(|taps| taps[tap]))).collect(),
            decay_rate: block.decay_rate.clone(),
            decay_bias: block.decay_bias.clone(),
            output_norm: block.output_norm.clone(),
            key_heads: block.key_heads,
            value_heads: block.value_heads,
            width: vectors_in_head(block.head_size)?,
            offset: *slot_size,
        };
        *slot_size += placed.value_heads * placed.memory_size();
        Ok(placed)
    }

    pub fn needs(&self, rows: usize) -> Needs {
        Needs {
            room: rows * self.inputs.iter().map(Packed::panels).sum::<usize>(),
            entries: rows * entries_needed(&self.inputs.each_ref()).max(entries_needed(&[&self.output])),
            local: MAX_TENTATIVE * (self.input_size() + self.width) + self.strip_size(),
        }
    }

    /// 16 values for every key. `S` is a row of these, and each fits the first level of cache.
    fn strip_size(&self) -> usize {
        self.width * LANES
    }

    /// One token's `q`, `k` and `v`, then a vector that starts with its `decay` and `beta`.
    fn input_size(&self) -> usize {
        3 * self.width + 1
    }

    /// All that a head needs once its log is empty.
    fn settled_size(&self) -> usize {
        self.width * self.strip_size() + HISTORY * self.input_size()
    }

    fn memory_size(&self) -> usize {
        self.settled_size() + MAX_TENTATIVE * self.input_size()
    }

    fn memory_start(&self, head: usize) -> usize {
        self.offset + head * self.memory_size()
    }

    /// The parts of a slot that hold this block's settled state.
    pub fn settled_parts(&self) -> impl Iterator<Item = Range<usize>> {
        (0..self.value_heads).map(|head| self.memory_start(head)..self.memory_start(head) + self.settled_size())
    }

    /// Each head's memory in `slot`.
    pub fn memories<'a>(&self, slot: &'a mut [Lanes]) -> impl Iterator<Item = &'a mut [Lanes]> + use<'a> {
        slot[self.offset..].chunks_exact_mut(self.memory_size()).take(self.value_heads)
    }

    /// Brings a head to `position`, which is `kept` tokens into its log, and empties the log.
    pub fn settle(
        &self,
        isa: Isa,
        head: usize,
        memory: &mut [Lanes],
        position: usize,
        kept: usize,
        room: &mut [Lanes],
    ) {
        if position == 0 {
            memory[..self.settled_size()].fill([0.0; LANES]);
        } else if kept > 0 {
            self.scan(isa, head, memory, kept, true, room);
        }
    }

    pub fn run(&self, flow: &mut Flow<'_>, slots: &mut [Lanes], slot_size: usize) {
        let [qkv, gate, decay, beta] = flow.project(self.inputs.each_ref());
        flow.machine.profile.lap("delta_net_in");

        let (decay, beta) = (decay.as_flattened(), beta.as_flattened());
        let buffers = Buffers { qkv, decay, beta, gate: Disjoint::new(gate), slots: Disjoint::new(slots), slot_size };
        let isa = flow.machine.isa;
        let tasks = flow.parts.iter().flat_map(|part| (0..self.value_heads).map(move |head| (part, head)));
        flow.machine
            .pool
            .for_each(tasks, |(part, head), local| self.run_head(isa, part, head, &buffers, &mut local.room));
        let state = self.value_heads * self.strip_size().pow(2);
        flow.machine.profile.count(flow.parts.len() * 2 * state * size_of::<f32>(), flow.rows.len() * 7 * state);
        flow.machine.profile.lap("delta_net_scan");

        flow.add_to_residual(&self.output, gate);
        flow.machine.profile.lap("delta_net_out");
    }

    fn run_head(&self, isa: Isa, part: &Part<'_>, head: usize, buffers: &Buffers<'_>, room: &mut [Lanes]) {
        let memory_in = |slot: Slot| {
            let start = slot as usize * buffers.slot_size + self.memory_start(head);
            // SAFETY: a step names each slot once, for one run, and this is that run's only task for this head.
            unsafe { buffers.slots.part(start..start + self.memory_size()) }
        };
        let (run, memory) = (part.run, memory_in(part.run.slot));
        self.settle(isa, head, memory, run.position, part.kept, room);

        let for_good = part.tokens.len() > MAX_TENTATIVE;
        let mut snapshots = run.snapshots.iter().peekable();
        let mut position = run.position;
        while position < run.end() {
            let count = MAX_TENTATIVE.min(snapshots.peek().map_or(run.end(), |snapshot| snapshot.0) - position);
            let rows = part.first_row + position - run.position..;
            for (input, row) in
                memory[self.settled_size()..].chunks_exact_mut(self.input_size()).zip(rows.clone()).take(count)
            {
                self.log(head, row, buffers, input);
            }
            let outputs = self.scan(isa, head, memory, count, for_good, room);
            for (output, row) in outputs.chunks_exact_mut(self.width).zip(rows) {
                let start = (row * self.value_heads + head) * self.width;
                // SAFETY: no other task has this head of this row.
                let gate = unsafe { buffers.gate.part(start..start + self.width) };
                vectorised!(isa, gated_norm(output, &self.output_norm, gate));
            }
            position += count;
            if let Some(&(_, slot)) = snapshots.next_if(|snapshot| snapshot.0 == position) {
                memory_in(slot)[..self.settled_size()].copy_from_slice(&memory[..self.settled_size()]);
            }
        }
    }

    /// The first vector of a value head's `q`, `k` and `v` among the channels.
    fn channels(&self, head: usize) -> [usize; 3] {
        let key_head = head / (self.value_heads / self.key_heads);
        [key_head, self.key_heads + key_head, 2 * self.key_heads + head].map(|head| head * self.width)
    }

    fn log(&self, head: usize, row: usize, buffers: &Buffers<'_>, input: &mut [Lanes]) {
        for (input, first) in input.chunks_exact_mut(self.width).zip(self.channels(head)) {
            let source = &buffers.qkv[row * self.taps.len() + first..][..self.width];
            input.copy_from_slice(source);
            // The processor does not foresee the next log's rows, which lie far apart.
            let next = source.as_ptr().wrapping_add(MAX_TENTATIVE * self.taps.len());
            (0..self.width).for_each(|vector| prefetch(next.wrapping_add(vector)));
        }
        let own = row * self.value_heads.next_multiple_of(LANES) + head;
        let a = buffers.decay[own] + self.decay_bias[head];
        let softplus = a.max(0.0) + (-a.abs()).exp().ln_1p();
        input[3 * self.width][..2]
            .copy_from_slice(&[(-self.decay_rate[head] * softplus).exp(), sigmoid(buffers.beta[own])]);
    }
}

#[inline(always)]
fn gated_norm<V: Vector>(output: &mut [Lanes], norm: &Norm, gate: &mut [Lanes]) {
    normalise::<V>(output, norm);
    open_gate::<V>(Activation::Silu, gate, output);
}
