//! What the kernel does differently for each kind of weight.

use super::encode::{CENTRE, Entry};
use crate::{
    simd::{Integers, Line, Vector},
    weights::halves,
};

/// The arithmetic of one kind of [`crate::weights::Codes`]. A line unpacks to two operands, and each meets one word of an entry.
pub trait Arithmetic<I: Integers> {
    /// Lines in a span; at most [`MAX_LINES`].
    const LINES: usize;
    /// What a group's header holds.
    type Header: Copy;
    /// An operand, or a running sum.
    type Value: Copy;

    /// A group's header and its spans.
    fn open(group: &[Line]) -> (Self::Header, &[Line]);
    fn unpack(line: &Line) -> [Self::Value; 2];
    fn start(entry: &Entry) -> Self::Value;
    fn add(sum: Self::Value, operand: Self::Value, word: u32) -> Self::Value;
    /// `total` plus what the span's `sum` stands for.
    fn finish(sum: Self::Value, header: Self::Header, entry: &Entry, total: I::Floats) -> I::Floats;
}

pub const MAX_LINES: usize = 8;

/// The scales and biases of one group in 16 rows.
#[derive(Clone, Copy)]
pub struct Affine<V> {
    scale: V,
    bias: V,
}

impl<V: Vector> Affine<V> {
    #[inline(always)]
    fn open(group: &[Line]) -> (Self, &[Line]) {
        let [scale, bias] = halves(&group[0]);
        (Self { scale: V::load_f16(scale), bias: V::load_f16(bias) }, &group[1..])
    }

    /// `total + sum((scale * code + bias) * x)`, given `dot = sum(code * x) / entry.scale`.
    #[inline(always)]
    fn apply(self, dot: V, entry: &Entry, total: V) -> V {
        dot.mul_add(self.scale * V::splat(entry.scale), self.bias.mul_add(V::splat(entry.sum), total))
    }
}

pub struct Nibbles<const LINES: usize>;

impl<I: Integers, const LINES: usize> Arithmetic<I> for Nibbles<LINES> {
    const LINES: usize = LINES;
    type Header = Affine<I::Floats>;
    type Value = I;

    #[inline(always)]
    fn open(group: &[Line]) -> (Self::Header, &[Line]) {
        let (mut header, spans) = Self::Header::open(group);
        if I::SUMS_IN_HALVES {
            header.bias = header.scale.mul_add(I::Floats::splat(CENTRE), header.bias);
        }
        (header, spans)
    }

    #[inline(always)]
    fn unpack(line: &Line) -> [I; 2] {
        I::load(line).nibbles()
    }

    #[inline(always)]
    fn start(entry: &Entry) -> I {
        I::splat(if I::SUMS_IN_HALVES { entry.centring } else { 0 })
    }

    #[inline(always)]
    fn add(sum: I, operand: I, word: u32) -> I {
        sum.dot_bytes(operand, word)
    }

    #[inline(always)]
    fn finish(sum: I, header: Self::Header, entry: &Entry, total: I::Floats) -> I::Floats {
        header.apply(if I::SUMS_IN_HALVES { sum.add_halves() } else { sum }.to_floats(), entry, total)
    }
}

pub struct Bytes;

impl<I: Integers> Arithmetic<I> for Bytes {
    const LINES: usize = 8;
    type Header = Affine<I::Floats>;
    type Value = I;

    #[inline(always)]
    fn open(group: &[Line]) -> (Self::Header, &[Line]) {
        Affine::open(group)
    }

    #[inline(always)]
    fn unpack(line: &Line) -> [I; 2] {
        I::load(line).bytes()
    }

    #[inline(always)]
    fn start(_: &Entry) -> I {
        I::splat(0)
    }

    #[inline(always)]
    fn add(sum: I, operand: I, word: u32) -> I {
        sum.dot_halves(operand, word)
    }

    #[inline(always)]
    fn finish(sum: I, header: Self::Header, entry: &Entry, total: I::Floats) -> I::Floats {
        header.apply(sum.to_floats(), entry, total)
    }
}

/// BF16 if `BRAIN`, or else F16.
pub struct Floats<const BRAIN: bool>;

impl<I: Integers, const BRAIN: bool> Arithmetic<I> for Floats<BRAIN> {
    const LINES: usize = 8;
    type Header = ();
    type Value = I::Floats;

    #[inline(always)]
    fn open(group: &[Line]) -> ((), &[Line]) {
        ((), group)
    }

    #[inline(always)]
    fn unpack(line: &Line) -> [I::Floats; 2] {
        let [even, odd] = halves(line);
        match BRAIN {
            true => [I::Floats::load_bf16(even), I::Floats::load_bf16(odd)],
            false => [I::Floats::load_f16(even), I::Floats::load_f16(odd)],
        }
    }

    #[inline(always)]
    fn start(_: &Entry) -> I::Floats {
        I::Floats::zero()
    }

    #[inline(always)]
    fn add(sum: I::Floats, operand: I::Floats, word: u32) -> I::Floats {
        operand.mul_add(I::Floats::splat(f32::from_bits(word)), sum)
    }

    #[inline(always)]
    fn finish(sum: I::Floats, (): (), _: &Entry, total: I::Floats) -> I::Floats {
        total + sum
    }
}
