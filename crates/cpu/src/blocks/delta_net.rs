//! Gated DeltaNet: the convolution, the delta rule and the gated norm, as one task for each run and value head.
//!
//! A head's memory in a slot is its state `S`, the last three inputs of its convolution, then a log of up to
//! [`MAX_TENTATIVE`] inputs that `S` does not include yet. A short run is logged and scanned without changing `S`.
//! The next call scans as much of the log as it keeps, this time for good. A long run is a series of full logs.

use std::ops::Range;

use calla_backend::{MAX_TENTATIVE, Result, Slot};
use calla_model::Norm;

use super::{Flow, Part, vectors_in_head};
use crate::{
    Isa,
    machine::Needs,
    memory::{Disjoint, take},
    product::entries_needed,
    rows::{dot, normalise, open_gate, scale, sigmoid},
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
            vectorised!(isa, scan(self, head, memory, kept, true, room));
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
            let outputs = vectorised!(isa, scan(self, head, memory, count, for_good, room));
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
            input.copy_from_slice(&buffers.qkv[row * self.taps.len() + first..][..self.width]);
        }
        let own = row * self.value_heads.next_multiple_of(LANES) + head;
        let a = buffers.decay[own] + self.decay_bias[head];
        let softplus = a.max(0.0) + (-a.abs()).exp().ln_1p();
        input[3 * self.width][..2]
            .copy_from_slice(&[(-self.decay_rate[head] * softplus).exp(), sigmoid(buffers.beta[own])]);
    }
}

/// Runs the first `count` logged tokens and gives their outputs. If `for_good`, they leave the log and enter `S`.
#[inline(always)]
fn scan<'a, V: Vector>(
    block: &DeltaNet,
    head: usize,
    memory: &mut [Lanes],
    count: usize,
    for_good: bool,
    mut room: &'a mut [Lanes],
) -> &'a mut [Lanes] {
    let (width, size) = (block.width, block.input_size());
    let (state, inputs) = memory.split_at_mut(width * block.strip_size());
    let (tokens, outputs) = (take(&mut room, count * size), take(&mut room, count * width));
    for (index, token) in tokens.chunks_exact_mut(size).enumerate() {
        prepare::<V>(block, head, &inputs[index * size..][..TAPS * size], token);
    }

    let spare = take(&mut room, block.strip_size());
    for (vector, mut strip) in state.chunks_exact_mut(block.strip_size()).enumerate() {
        if !for_good && count > 1 {
            spare.copy_from_slice(strip);
            strip = spare;
        }
        for (index, token) in tokens.chunks_exact(size).enumerate() {
            let (q, k) = (token[..width].as_flattened(), token[width..2 * width].as_flattened());
            let [decay, beta, overlap, ..] = token[3 * width];
            let [recalled, answer] = read::<V>(strip, k, q);
            // e = beta (v - decay S k), and o = (decay S + e k^T) q
            let error = V::splat(beta) * recalled.mul_add(V::splat(-decay), V::load(&token[2 * width + vector]));
            outputs[index * width + vector] = error.mul_add(V::splat(overlap), answer * V::splat(decay)).lanes();
            if for_good || index + 1 < count {
                for (values, &k) in strip.iter_mut().zip(k) {
                    *values = V::load(values).mul_add(V::splat(decay), error * V::splat(k)).lanes();
                }
            }
        }
    }
    if for_good {
        inputs.copy_within(count * size..(count + HISTORY) * size, 0);
    }
    outputs
}

/// From a `window` of inputs to the last one's `q`, `k` and `v`, then its `decay`, `beta` and `k . q`.
#[inline(always)]
fn prepare<V: Vector>(block: &DeltaNet, head: usize, window: &[Lanes], token: &mut [Lanes]) {
    let (width, size) = (block.width, block.input_size());
    for (part, first) in block.channels(head).into_iter().enumerate() {
        for (index, taps) in (part * width..).zip(&block.taps[first..][..width]) {
            let mut sum = V::zero();
            for (tap, weights) in taps.iter().enumerate() {
                sum = V::load(weights).mul_add(V::load(&window[tap * size + index]), sum);
            }
            token[index] = sum.silu().lanes();
        }
    }
    let (q, k) = token[..2 * width].split_at_mut(width);
    let epsilon = calla_model::DeltaNet::UNIT_EPSILON;
    scale::<V>(q, ((dot::<V>(q, q) + epsilon) * (width * LANES) as f32).sqrt().recip());
    scale::<V>(k, (dot::<V>(k, k) + epsilon).sqrt().recip());
    let overlap = dot::<V>(k, q);
    token[3 * width] = window[HISTORY * size + 3 * width];
    token[3 * width][2] = overlap;
}

/// `S k` and `S q` for one strip. Even and odd keys are summed apart, to hide the latency of the additions.
#[inline(always)]
fn read<V: Vector>(strip: &[Lanes], k: &[f32], q: &[f32]) -> [V; 2] {
    const AHEAD: usize = 48;
    let (mut recalled, mut answer) = ([V::zero(); 2], [V::zero(); 2]);
    for ((values, k), q) in strip.as_chunks::<2>().0.iter().zip(k.as_chunks::<2>().0).zip(q.as_chunks::<2>().0) {
        for key in 0..2 {
            prefetch(values.as_ptr().wrapping_add(AHEAD + key));
            recalled[key] = V::load(&values[key]).mul_add(V::splat(k[key]), recalled[key]);
            answer[key] = V::load(&values[key]).mul_add(V::splat(q[key]), answer[key]);
        }
    }
    [recalled[0] + recalled[1], answer[0] + answer[1]]
}

#[inline(always)]
fn gated_norm<V: Vector>(output: &mut [Lanes], norm: &Norm, gate: &mut [Lanes]) {
    normalise::<V>(output, norm);
    open_gate::<V>(gate, output);
}
