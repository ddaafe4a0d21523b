//! Gated DeltaNet (Yang et al., 2024): linear attention whose memory is a matrix for each head.

use calla_model::DeltaNet;

use super::{
    math::{Vectors, add_scaled, dot, gate_by, normalised, scale, sigmoid, silu, softplus},
    parallel,
    weights::project,
};
use crate::{MAX_TENTATIVE, Run};

/// What one block knows of one sequence.
#[derive(Clone)]
pub struct Memory {
    /// The convolution's earlier inputs, `[TAPS - 1, channels]`, then `S`, `[value head, value, key]`.
    pub state: Vec<f32>,
    /// The tokens of a tentative run, which `state` does not hold yet.
    log: Vec<Projected>,
}

/// All that the recurrence takes from one token.
#[derive(Clone)]
struct Projected {
    qkv: Vec<f32>,
    a: Vec<f32>,
    b: Vec<f32>,
}

struct HeadInput<'a> {
    q: &'a [f32],
    k: &'a [f32],
    v: &'a [f32],
    decay: f32,
    beta: f32,
}

impl Memory {
    /// The length of [`Self::state`].
    pub fn size(block: &DeltaNet) -> usize {
        (DeltaNet::TAPS - 1) * block.channels() + block.value_heads * block.head_size * block.head_size
    }

    pub fn new(state: Vec<f32>) -> Self {
        Self { state, log: Vec::new() }
    }

    pub fn empty(block: &DeltaNet) -> Self {
        Self::new(vec![0.0; Self::size(block)])
    }

    /// Takes in the first `kept` tokens of the log, and forgets the others.
    pub fn settle(&mut self, block: &DeltaNet, kept: usize) {
        advance(block, &mut self.state, &self.log[..kept]);
        self.log.clear();
    }
}

/// `slots` has a memory for each slot; that of the run is settled at the run's position.
pub fn delta_net(block: &DeltaNet, slots: &mut [Memory], run: &Run<'_>, xs: &[Vec<f32>]) -> Vectors {
    let projections = project(&block.qkv, xs).into_iter().zip(project(&block.decay, xs)).zip(project(&block.beta, xs));
    let tokens: Vec<_> = projections.map(|((qkv, a), b)| Projected { qkv, a, b }).collect();

    let mut state = slots[run.slot as usize].state.clone();
    let mut outputs = Vec::new();
    for &(position, slot) in run.snapshots {
        outputs.extend(advance(block, &mut state, &tokens[outputs.len()..position - run.position]));
        slots[slot as usize] = Memory::new(state.clone());
    }
    outputs.extend(advance(block, &mut state, &tokens[outputs.len()..]));
    if tokens.len() <= MAX_TENTATIVE {
        slots[run.slot as usize].log = tokens;
    } else {
        slots[run.slot as usize].state = state;
    }

    for (o, z) in outputs.iter_mut().zip(project(&block.gate, xs)) {
        *o = o.chunks(block.head_size).flat_map(|head| normalised(&block.output_norm, head)).collect();
        gate_by(o, silu, &z);
    }
    project(&block.output, &outputs)
}

/// Runs the recurrence, and gives each token's `o` for all value heads.
fn advance(block: &DeltaNet, state: &mut [f32], tokens: &[Projected]) -> Vectors {
    let &DeltaNet { key_heads, value_heads, head_size: size, .. } = block;
    let (window, matrices) = state.split_at_mut((DeltaNet::TAPS - 1) * block.channels());
    let convolved: Vectors = tokens.iter().map(|token| convolve(&block.convolution, window, &token.qkv)).collect();

    let cost = 4 * tokens.len() * matrices.len();
    let heads = parallel::map(matrices.chunks_mut(size * size).enumerate(), cost, |(head, matrix)| {
        let key_head = head / (value_heads / key_heads);
        let mut outputs = vec![0.0; tokens.len() * size];
        for ((token, qkv), out) in tokens.iter().zip(&convolved).zip(outputs.chunks_mut(size)) {
            let part = |index: usize| &qkv[index * size..][..size];
            let input = HeadInput {
                q: &with_length(part(key_head), (size as f32).sqrt().recip()),
                k: &with_length(part(key_heads + key_head), 1.0),
                v: part(2 * key_heads + head),
                decay: (-block.decay_rate[head] * softplus(token.a[head] + block.decay_bias[head])).exp(),
                beta: sigmoid(token.b[head]),
            };
            delta_rule(matrix, &input, out);
        }
        outputs
    });
    (0..tokens.len()).map(|t| heads.iter().flat_map(|head| &head[t * size..][..size]).copied().collect()).collect()
}

/// `silu(taps . [window; u])` in each channel. The window then drops its oldest input and gains `u`.
fn convolve(taps: &[[f32; DeltaNet::TAPS]], window: &mut [f32], u: &[f32]) -> Vec<f32> {
    let inputs = [window, u].concat();
    window.copy_from_slice(&inputs[u.len()..]);
    let sum =
        |channel: usize| (0..DeltaNet::TAPS).map(|tap| taps[channel][tap] * inputs[tap * u.len() + channel]).sum();
    (0..u.len()).map(sum).map(silu).collect()
}

fn with_length(x: &[f32], length: f32) -> Vec<f32> {
    let factor = length / (dot(x, x) + DeltaNet::UNIT_EPSILON).sqrt();
    x.iter().map(|x| x * factor).collect()
}

/// One token through one head. `state` is `[value, key]`: a memory that answers a key with a value.
fn delta_rule(state: &mut [f32], token: &HeadInput<'_>, out: &mut [f32]) {
    let &HeadInput { q, k, v, decay, beta } = token;
    for ((row, v), out) in state.chunks_exact_mut(k.len()).zip(v).zip(out) {
        scale(row, decay); // S = decay S
        let error = v - dot(row, k); // e = v - S k
        add_scaled(row, beta * error, k); // S += beta e k^T
        *out = dot(row, q); // o = S q
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writing_a_key_again_replaces_its_value() {
        let key = [0.6, 0.8];
        let (mut state, mut recalled) = ([0.0; 4], [0.0; 2]);
        for value in [[1.0, 2.0], [-3.0, 5.0]] {
            delta_rule(&mut state, &HeadInput { q: &key, k: &key, v: &value, decay: 1.0, beta: 1.0 }, &mut recalled);
        }
        // Plain linear attention would recall the sum, [-2, 7].
        assert!((recalled[0] + 3.0).abs() + (recalled[1] - 5.0).abs() < 1e-5, "recalled {recalled:?}");
    }

    #[test]
    fn an_impulse_meets_the_newest_tap_first() {
        let mut window = [0.0; 3];
        let response = [1.0, 0.0, 0.0, 0.0, 0.0].map(|u| convolve(&[[1.0, 2.0, 3.0, 4.0]], &mut window, &[u])[0]);
        assert_eq!(response, [4.0, 3.0, 2.0, 1.0, 0.0].map(silu));
    }
}
