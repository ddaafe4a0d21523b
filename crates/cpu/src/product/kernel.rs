//! One panel of weights times one batch of inputs: the loop that decode and prefill both spend their time in.
//!
//! The weights go by once, in order. With one or two entries for a span (decode) they are unpacked in registers.
//! With more they are unpacked once, and tiles of entries run against them.

use super::encode::{Batch, CENTRE, Entry};
use crate::{
    Isa,
    simd::{Integers, Lanes, Line, Vector, prefetch, with_integers},
    weights::{Codes, Packed, halves},
};

/// Lines between the prefetch and the arithmetic: about the memory's latency times one core's bandwidth.
pub const PREFETCH_LINES: usize = 48;

/// Adds the product of `panel` and each row of `batch` to that row's `sums`.
pub fn multiply(isa: Isa, matrix: &Packed, panel: &[Line], batch: &Batch<'_>, sums: &mut [Lanes]) {
    let lines = matrix.group_lines();
    match matrix.codes {
        Codes::Nibbles => with_integers!(isa, groups::<_, Nibbles<8>>(panel, lines, batch, sums)),
        Codes::ShortNibbles => with_integers!(isa, groups::<_, Nibbles<4>>(panel, lines, batch, sums)),
        Codes::Bytes => with_integers!(isa, groups::<_, Bytes>(panel, lines, batch, sums)),
        Codes::F16 => with_integers!(isa, groups::<_, Floats<false>>(panel, lines, batch, sums)),
        Codes::Bf16 => with_integers!(isa, groups::<_, Floats<true>>(panel, lines, batch, sums)),
    }
}

/// The arithmetic of one kind of [`Codes`]. A line unpacks to two operands, and each meets one word of an entry.
trait Arithmetic<I: Integers> {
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

const MAX_LINES: usize = 8;

#[inline(always)]
fn groups<I: Integers, A: Arithmetic<I>>(panel: &[Line], group_lines: usize, batch: &Batch<'_>, sums: &mut [Lanes]) {
    let mut span = 0;
    for group in panel.chunks_exact(group_lines) {
        let (header, spans) = A::open(group);
        prefetch(group.as_ptr().wrapping_add(PREFETCH_LINES));
        for lines in spans.chunks_exact(A::LINES) {
            for line in 0..A::LINES {
                prefetch(lines.as_ptr().wrapping_add(PREFETCH_LINES + line));
            }
            match batch.span(span) {
                entries @ [_] => _ = tiles::<I, A, 1>(lines, header, entries, sums),
                entries @ [_, _] => _ = tiles::<I, A, 2>(lines, header, entries, sums),
                entries => many::<I, A>(lines, header, entries, sums),
            }
            span += 1;
        }
    }
}

#[inline(always)]
fn many<I: Integers, A: Arithmetic<I>>(lines: &[Line], header: A::Header, mut entries: &[Entry], sums: &mut [Lanes]) {
    let mut unpacked = [A::unpack(&lines[0]); MAX_LINES];
    for line in 1..A::LINES {
        unpacked[line] = A::unpack(&lines[line]);
    }
    if I::Floats::ROOMY {
        entries = tiles::<I, A, 8>(&unpacked, header, entries, sums);
    }
    entries = tiles::<I, A, 4>(&unpacked, header, entries, sums);
    entries = tiles::<I, A, 2>(&unpacked, header, entries, sums);
    tiles::<I, A, 1>(&unpacked, header, entries, sums);
}

/// A span's weights, packed or unpacked.
trait Operands<I: Integers, A: Arithmetic<I>> {
    fn line(&self, line: usize) -> [A::Value; 2];
}

impl<I: Integers, A: Arithmetic<I>> Operands<I, A> for [Line] {
    #[inline(always)]
    fn line(&self, line: usize) -> [A::Value; 2] {
        A::unpack(&self[line])
    }
}

impl<I: Integers, A: Arithmetic<I>> Operands<I, A> for [[A::Value; 2]; MAX_LINES] {
    #[inline(always)]
    fn line(&self, line: usize) -> [A::Value; 2] {
        self[line]
    }
}

/// Runs `TILE` entries at a time against one span, and gives those left over.
#[inline(always)]
fn tiles<'a, I: Integers, A: Arithmetic<I>, const TILE: usize>(
    operands: &(impl Operands<I, A> + ?Sized),
    header: A::Header,
    entries: &'a [Entry],
    totals: &mut [Lanes],
) -> &'a [Entry] {
    let (tiles, rest) = entries.as_chunks::<TILE>();
    for tile in tiles {
        let mut sums = [A::start(&tile[0]); TILE];
        for (sum, entry) in sums.iter_mut().zip(tile) {
            *sum = A::start(entry);
        }
        for line in 0..A::LINES {
            let [even, odd] = operands.line(line);
            for (sum, entry) in sums.iter_mut().zip(tile) {
                *sum = A::add(*sum, even, entry.words[2 * line]);
            }
            for (sum, entry) in sums.iter_mut().zip(tile) {
                *sum = A::add(*sum, odd, entry.words[2 * line + 1]);
            }
        }
        for (sum, entry) in sums.iter().zip(tile) {
            let total = &mut totals[entry.row as usize];
            *total = A::finish(*sum, header, entry, I::Floats::load(total)).lanes();
        }
    }
    rest
}

/// The scales and biases of one group in 16 rows.
#[derive(Clone, Copy)]
struct Affine<V> {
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

struct Nibbles<const LINES: usize>;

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

struct Bytes;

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

struct Floats<const BRAIN: bool>;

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
