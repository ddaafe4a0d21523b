//! A few panels of weights times one batch of inputs: the loop that decode and prefill both spend their time in.
//!
//! The weights go by once, in order. With one or two entries for a span (decode) they are unpacked in registers.
//! With more they are unpacked once, and tiles of entries run against them.

use super::{
    arithmetic::{Arithmetic, Bytes, Floats, MAX_LINES, Nibbles},
    encode::{Batch, Entry},
};
use crate::{
    Isa,
    simd::{Integers, Lanes, Line, Vector, prefetch, with_integers},
    weights::{Codes, Packed},
};

/// Panels that advance together. One core reads about a sixth faster from four streams than from one.
pub const STREAMS: usize = 4;
/// Lines between the prefetch and the arithmetic, in each stream.
const PREFETCH_LINES: usize = 18;

/// The sums of one panel, for each row of a batch.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct Sums(pub [Lanes; Batch::ROWS]);

/// Adds the product of each of `panels` and `batch` to that panel's `sums`.
pub fn multiply(isa: Isa, matrix: &Packed, panels: &[&[Line]], batch: &Batch<'_>, sums: &mut [Sums]) {
    let lines = matrix.group_lines();
    match matrix.codes {
        Codes::Nibbles => with_integers!(isa, groups::<_, Nibbles<8>>(panels, lines, batch, sums)),
        Codes::ShortNibbles => with_integers!(isa, groups::<_, Nibbles<4>>(panels, lines, batch, sums)),
        Codes::Bytes => with_integers!(isa, groups::<_, Bytes>(panels, lines, batch, sums)),
        Codes::F16 => with_integers!(isa, groups::<_, Floats<false>>(panels, lines, batch, sums)),
        Codes::Bf16 => with_integers!(isa, groups::<_, Floats<true>>(panels, lines, batch, sums)),
    }
}

#[inline(always)]
fn groups<I: Integers, A: Arithmetic<I>>(panels: &[&[Line]], group_lines: usize, batch: &Batch<'_>, sums: &mut [Sums]) {
    let mut unpacked = [A::unpack(&panels[0][0]); MAX_LINES];
    // A header is shorter than a span.
    let spans = group_lines / A::LINES;
    for group in 0..panels[0].len() / group_lines {
        for (panel, sums) in panels.iter().zip(&mut *sums) {
            let lines = &panel[group * group_lines..][..group_lines];
            prefetch(lines.as_ptr().wrapping_add(PREFETCH_LINES));
            let (header, lines) = A::open(lines);
            for (span, lines) in (group * spans..).zip(lines.chunks_exact(A::LINES)) {
                for line in 0..A::LINES {
                    prefetch(lines.as_ptr().wrapping_add(PREFETCH_LINES + line));
                }
                one_span::<I, A>(lines, header, batch.span(span), &mut unpacked, sums);
            }
        }
    }
}

#[inline(always)]
fn one_span<I: Integers, A: Arithmetic<I>>(
    lines: &[Line],
    header: A::Header,
    mut entries: &[Entry],
    unpacked: &mut [[A::Value; 2]; MAX_LINES],
    sums: &mut Sums,
) {
    match entries.len() {
        1 => _ = tiles::<I, A, 1>(lines, header, entries, sums),
        2 => _ = tiles::<I, A, 2>(lines, header, entries, sums),
        _ => {
            for (operands, line) in unpacked.iter_mut().zip(lines) {
                *operands = A::unpack(line);
            }
            if I::Floats::ROOMY {
                entries = tiles::<I, A, 8>(unpacked, header, entries, sums);
            }
            entries = tiles::<I, A, 4>(unpacked, header, entries, sums);
            entries = tiles::<I, A, 2>(unpacked, header, entries, sums);
            tiles::<I, A, 1>(unpacked, header, entries, sums);
        }
    }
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
    totals: &mut Sums,
) -> &'a [Entry] {
    let (tiles, rest) = entries.as_chunks::<TILE>();
    for tile in tiles {
        let mut sums = [A::start(&tile[0]); TILE];
        for (sum, entry) in sums.iter_mut().zip(tile) {
            *sum = A::start(entry);
        }
        // Unrolled by hand: the compiler will not, and the loop's own instructions would slow the tile.
        macro_rules! add_lines {
            ($($line:literal)+) => {$(
                if $line < A::LINES {
                    let [even, odd] = operands.line($line);
                    add_word::<I, A, TILE>(&mut sums, even, tile, 2 * $line);
                    add_word::<I, A, TILE>(&mut sums, odd, tile, 2 * $line + 1);
                }
            )+};
        }
        add_lines!(0 1 2 3 4 5 6 7);
        for (sum, entry) in sums.iter().zip(tile) {
            // The remainder changes nothing, and is cheaper than a bounds check.
            let total = &mut totals.0[entry.row as usize % Batch::ROWS];
            *total = A::finish(*sum, header, entry, I::Floats::load(total)).lanes();
        }
    }
    rest
}

#[inline(always)]
fn add_word<I: Integers, A: Arithmetic<I>, const TILE: usize>(
    sums: &mut [A::Value; TILE],
    operand: A::Value,
    tile: &[Entry; TILE],
    word: usize,
) {
    for (sum, entry) in sums.iter_mut().zip(tile) {
        *sum = A::add(*sum, operand, entry.words[word]);
    }
}
