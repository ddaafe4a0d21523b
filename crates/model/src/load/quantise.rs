//! Groupwise affine quantisation, fast enough to run while a checkpoint loads.
//!
//! The loops work on fixed arrays of lanes, with no branch and no cast that saturates, so that they compile
//! to vector instructions on every target.

use std::array::from_fn;

use half::f16;

const LANES: usize = 8;
type Lanes = [f32; LANES];

/// Adding this to a float from 0 to 2^22 rounds it to an integer, which is left in the low bits.
const ROUNDER: f32 = (1 << 23) as f32;
/// How much of a group's range each 4-bit search starts by cutting from each end, in steps.
const TRIMS: [f32; 3] = [0.0, 0.25, 0.5];
const REFITS: usize = 2;

/// Quantises whole groups of finite `values` to 4 or 8 bits. Scales and biases are exact in F16.
pub(super) fn quantise(
    values: &[f32],
    bits: usize,
    group: usize,
    codes: &mut [u8],
    scales: &mut [f32],
    biases: &mut [f32],
) {
    let groups = values.chunks_exact(group).zip(codes.chunks_exact_mut(group * bits / 8));
    for ((values, codes), (scale, bias)) in groups.zip(scales.iter_mut().zip(biases)) {
        let (low, high) = range(values.as_chunks().0);
        // At 8 bits a search gains under 1%.
        let grid = if bits == 4 { search(values.as_chunks().0, low, high) } else { Grid::spanning(low, high, 255.0) };
        // Codes are chosen against the grid that the kernels will see.
        let grid = grid.rounded_to_f16();
        let code = |value| (grid.position(value) + ROUNDER).to_bits() as u8;
        if bits == 4 {
            let mut wide = [0; 64];
            wide.iter_mut().zip(values).for_each(|(out, &value)| *out = code(value));
            codes.iter_mut().zip(wide.as_chunks().0).for_each(|(out, &[low, high])| *out = low | high << 4);
        } else {
            codes.iter_mut().zip(values).for_each(|(out, &value)| *out = code(value));
        }
        (*scale, *bias) = (grid.scale, grid.bias);
    }
}

/// The values `scale * code + bias` for codes from 0 to `top`.
#[derive(Clone, Copy)]
struct Grid {
    scale: f32,
    bias: f32,
    top: f32,
    inverse_scale: f32,
}

impl Grid {
    fn new(scale: f32, bias: f32, top: f32) -> Self {
        let scale = scale.max(f16::MIN_POSITIVE_SUBNORMAL.to_f32_const());
        Self { scale, bias, top, inverse_scale: scale.recip() }
    }

    fn spanning(low: f32, high: f32, top: f32) -> Self {
        Self::new((high - low) / top, low, top)
    }

    fn rounded_to_f16(self) -> Self {
        let round = |value: f32| f16::from_f32(value).clamp(f16::MIN, f16::MAX);
        let mut scale = round(self.scale);
        // A subnormal scale is so coarse that rounding it down would cut off the top of the range.
        if !scale.is_normal() && scale.to_f32() < self.scale {
            scale = f16::from_bits(scale.to_bits() + 1);
        }
        Self::new(scale.to_f32(), round(self.bias).to_f32(), self.top)
    }

    /// The code for `value`, before rounding.
    fn position(&self, value: f32) -> f32 {
        lesser(greater((value - self.bias) * self.inverse_scale, 0.0), self.top)
    }

    /// Each lane's sums of the nearest codes, of their squares, and of their products with `value - mean`.
    // Inlined, the compiler vectorises across the searches instead of the lanes, which is slower.
    #[inline(never)]
    fn moments(&self, values: &[Lanes], mean: f32) -> [Lanes; 3] {
        let (mut sum, mut squares, mut products) = ([0.0; LANES], [0.0; LANES], [0.0; LANES]);
        for values in values {
            let codes: Lanes = from_fn(|lane| self.position(values[lane]) + ROUNDER - ROUNDER);
            sum = from_fn(|lane| sum[lane] + codes[lane]);
            squares = from_fn(|lane| squares[lane] + codes[lane] * codes[lane]);
            products = from_fn(|lane| products[lane] + codes[lane] * (values[lane] - mean));
        }
        [sum, squares, products]
    }

    /// Gives each value its nearest code, then returns the least-squares grid for those codes, with the part
    /// of the values' variance that it explains. `mean` is the values' mean.
    fn refit(self, values: &[Lanes], mean: f32) -> (Self, f32) {
        let [sum, squares, products] = self.moments(values, mean);
        let mean_code = total(sum) / (values.len() * LANES) as f32;
        let (variance, covariance) = (total(squares) - total(sum) * mean_code, total(products));
        let scale = if variance > 0.0 { covariance / variance } else { self.scale };
        (Self::new(scale, mean - scale * mean_code, self.top), scale * covariance)
    }
}

/// The 4-bit grid with the least squared error that a few rounds of refitting find, from a few starts.
fn search(values: &[Lanes], low: f32, high: f32) -> Grid {
    let sum = values.iter().fold([0.0; LANES], |sum, values| from_fn(|lane| sum[lane] + values[lane]));
    let mean = total(sum) / (values.len() * LANES) as f32;
    let step = (high - low) / 15.0;
    let mut fits = TRIMS.map(|trim| (Grid::spanning(low + trim * step, high - trim * step, 15.0), 0.0));
    for _ in 0..REFITS {
        fits = fits.map(|(grid, _)| grid.refit(values, mean));
    }
    fits.into_iter().fold(fits[0], |best, fit| if fit.1 > best.1 { fit } else { best }).0
}

fn range(values: &[Lanes]) -> (f32, f32) {
    let extreme = |pick: fn(f32, f32) -> f32| {
        let lanes = values.iter().fold(values[0], |best, values| from_fn(|lane| pick(best[lane], values[lane])));
        lanes.into_iter().fold(lanes[0], pick)
    };
    (extreme(lesser), extreme(greater))
}

fn total([a, b, c, d, e, f, g, h]: Lanes) -> f32 {
    ((a + e) + (c + g)) + ((b + f) + (d + h))
}

// `f32::min` and `f32::max` spend extra instructions on NaN.
fn lesser(a: f32, b: f32) -> f32 {
    if a < b { a } else { b }
}

fn greater(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}
