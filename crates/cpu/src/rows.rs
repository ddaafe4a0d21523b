//! Arithmetic on whole rows of activations.

use calla_model::Norm;

use crate::simd::{LANES, Lanes, Vector};

#[inline(always)]
pub fn dot<V: Vector>(a: &[Lanes], b: &[Lanes]) -> f32 {
    let mut sum = V::zero();
    for (a, b) in a.iter().zip(b) {
        sum = V::load(a).mul_add(V::load(b), sum);
    }
    sum.sum()
}

#[inline(always)]
pub fn scale<V: Vector>(row: &mut [Lanes], factor: f32) {
    for values in row {
        *values = (V::load(values) * V::splat(factor)).lanes();
    }
}

#[inline(always)]
pub fn add_scaled<V: Vector>(row: &mut [Lanes], factor: f32, other: &[Lanes]) {
    for (values, other) in row.iter_mut().zip(other) {
        *values = V::load(other).mul_add(V::splat(factor), V::load(values)).lanes();
    }
}

#[inline(always)]
pub fn normalise<V: Vector>(row: &mut [Lanes], norm: &Norm) {
    let factor = (dot::<V>(row, row) / (row.len() * LANES) as f32 + norm.epsilon).sqrt().recip();
    for (values, weight) in row.iter_mut().zip(norm.weight.as_chunks().0) {
        *values = (V::load(values) * V::splat(factor) * V::load(weight)).lanes();
    }
}

/// `gate = silu(gate) * values`.
#[inline(always)]
pub fn open_gate<V: Vector>(gate: &mut [Lanes], values: &[Lanes]) {
    for (gate, values) in gate.iter_mut().zip(values) {
        *gate = (V::load(gate).silu() * V::load(values)).lanes();
    }
}

pub fn sigmoid(x: f32) -> f32 {
    (1.0 + (-x).exp()).recip()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Isa, simd::vectorised};

    #[inline(always)]
    fn exp<V: Vector>(values: &Lanes) -> Lanes {
        V::load(values).exp().lanes()
    }

    #[test]
    fn exp_is_good_to_a_few_last_places_and_reaches_zero() {
        for isa in Isa::available() {
            for start in -86..87 {
                let values = std::array::from_fn(|lane| start as f32 + lane as f32 / 15.7);
                for (x, got) in values.into_iter().zip(vectorised!(isa, exp(&values))) {
                    assert!((f64::from(got) / f64::from(x).exp() - 1.0).abs() < 4e-7, "{isa}: exp({x}) = {got}");
                }
            }
            assert_eq!(vectorised!(isa, exp(&[f32::NEG_INFINITY; LANES])), [0.0; LANES], "{isa}");
        }
    }

    #[inline(always)]
    fn widen<V: Vector>(half: u16) -> f32 {
        V::load_f16(&[half; LANES]).lanes()[0]
    }

    #[test]
    fn every_half_float_widens_to_its_value() {
        for isa in Isa::available() {
            for half in 0..=u16::MAX {
                let (got, expected) = (vectorised!(isa, widen(half)), half::f16::from_bits(half).to_f32());
                assert!(got == expected || got.is_nan() && expected.is_nan(), "{isa}: {half:#x} gave {got}");
            }
        }
    }

    #[test]
    fn silu_of_huge_values_is_zero_or_the_value() {
        for isa in Isa::available() {
            let mut gate = [[-1e4; LANES], [1e4; LANES]];
            vectorised!(isa, open_gate(&mut gate, &[[2.0; LANES]; 2]));
            assert!(gate[0][0].abs() < 1e-30 && gate[1][0] == 2e4, "{isa}: {gate:?}");
        }
    }
}
