//! A few panels of weights times one batch of inputs: the loop that decode and prefill both spend their time in.
//!
//! The weights go by once, in order. A tile is some panels by some entries, so each word of an entry is loaded once
//! for several panels. With a few entries for a span (decode), its weights are unpacked in registers. With more they
//! are unpacked once, and tiles of entries run against them.

use super::{
    arithmetic::{Arithmetic, Coded, Floats},
    encode::{Batch, Entry},
};
use crate::{
    Isa,
    simd::{Integers, Lanes, Line, Vector, prefetch, vectorised, with_integers},
    weights::{Layout, SPAN_LINES, Span, WideSpan},
};

/// Panels that advance together. One core reads about a sixth faster from four streams than from one.
pub const STREAMS: usize = 4;
/// Lines between the prefetch and the arithmetic, in each stream.
const PREFETCH_LINES: usize = 18;
/// Lines in a turn of the innermost loop: a short span, or half of any other.
const TURN: usize = SPAN_LINES / 2;

/// The sums of one panel, for each row of a batch.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct Sums(pub [Lanes; Batch::ROWS]);

/// Panels of one matrix, and their sums.
pub struct Streams<'a> {
    pub layout: Layout,
    pub panels: [&'a [Line]; STREAMS],
    pub sums: &'a mut [Sums; STREAMS],
}

/// Adds the product of each panel and `batch` to that panel's sums.
pub fn multiply(isa: Isa, streams: Streams<'_>, batch: &Batch<'_>) {
    match streams.layout.codes.bits() {
        4 => with_integers!(isa, nibbles(streams, batch)),
        8 => with_integers!(isa, bytes(streams, batch)),
        _ => vectorised!(isa, floats(streams, batch)),
    }
}

#[inline(always)]
fn nibbles<I: Integers>(streams: Streams<'_>, batch: &Batch<'_>) {
    choose_tiles::<Coded<I, true>>(streams, batch);
}

#[inline(always)]
fn bytes<I: Integers>(streams: Streams<'_>, batch: &Batch<'_>) {
    choose_tiles::<Coded<I, false>>(streams, batch);
}

#[inline(always)]
fn floats<V: Vector>(streams: Streams<'_>, batch: &Batch<'_>) {
    choose_tiles::<Floats<V>>(streams, batch);
}

/// The largest tile's sums fill half of the registers.
#[inline(always)]
fn choose_tiles<A: Arithmetic>(streams: Streams<'_>, batch: &Batch<'_>) {
    if const { A::Floats::REGISTERS >= 32 } {
        spans::<A, 4, 4>(streams, batch);
    } else if const { A::Floats::REGISTERS >= 8 } {
        spans::<A, 2, 2>(streams, batch);
    } else {
        spans::<A, 1, 1>(streams, batch);
    }
}

#[inline(always)]
fn spans<A: Arithmetic, const PANELS: usize, const TILE: usize>(streams: Streams<'_>, batch: &Batch<'_>) {
    let Streams { layout, mut panels, sums } = streams;
    let (arithmetic, mut wide) = (A::new(&layout), <[WideSpan; STREAMS]>::default());
    let mut unpacked = [[[arithmetic.unpack(&panels[0][0]); PANELS]; TURN]; 2];
    // With one length, one bounds check serves them all.
    let length = panels[0].len();
    for panel in &mut panels {
        *panel = &panel[..length];
    }
    let stride = batch.stride();
    for (index, entries) in batch.spans().enumerate() {
        let span = layout.span(index);
        prefetch_past(&layout, &span, panels);
        let mut lines = [&[][..]; STREAMS];
        for (lines, panel) in lines.iter_mut().zip(panels) {
            *lines = &panel[span.codes.clone()];
        }
        let lines = A::widen(&layout, lines, &mut wide);

        let groups = panels.as_chunks::<PANELS>().0.iter().zip(lines.as_chunks::<PANELS>().0);
        // Hidden from the compiler, or it would make a copy of the tiles for each group.
        let count = if PANELS == STREAMS { 1 } else { std::hint::black_box(STREAMS / PANELS) };
        for ((panels, lines), sums) in groups.zip(sums.as_chunks_mut::<PANELS>().0).take(count) {
            let mut headers = [A::header(&layout, panels[0], &span); PANELS];
            let mut direct = Packed { arithmetic, turns: [lines[0].as_chunks().0; PANELS] };
            for panel in 1..PANELS {
                headers[panel] = A::header(&layout, panels[panel], &span);
                direct.turns[panel] = &lines[panel].as_chunks().0[..direct.turns[0].len()];
            }
            let mut entries = entries;
            if const { TILE > 1 } {
                if entries.len() >= 4 {
                    entries = tiles::<A, PANELS, TILE>(direct.unpack(&mut unpacked), &headers, entries, stride, sums);
                }
                entries = tiles::<A, PANELS, 2>(&direct, &headers, entries, stride, sums);
            }
            tiles::<A, PANELS, 1>(&direct, &headers, entries, stride, sums);
        }
    }
}

#[inline(always)]
fn prefetch_past(layout: &Layout, span: &Span, panels: [&[Line]; STREAMS]) {
    for line in layout.fresh_lines(span) {
        for panel in panels {
            prefetch(panel.as_ptr().wrapping_add(line + PREFETCH_LINES));
        }
    }
}

/// A span's weights in some panels, packed or unpacked.
trait Operands<A: Arithmetic> {
    fn turns(&self) -> usize;
    fn line(&self, turn: usize, line: usize, panel: usize) -> [A::Value; 2];
}

struct Packed<'a, A, const PANELS: usize> {
    arithmetic: A,
    turns: [&'a [[Line; TURN]]; PANELS],
}

type UnpackedTurn<A, const PANELS: usize> = [[[<A as Arithmetic>::Value; 2]; PANELS]; TURN];

impl<A: Arithmetic, const PANELS: usize> Packed<'_, A, PANELS> {
    #[inline(always)]
    fn unpack<'a>(&self, room: &'a mut [UnpackedTurn<A, PANELS>; 2]) -> &'a [UnpackedTurn<A, PANELS>] {
        let room = &mut room[..self.turns()];
        for (turn, lines) in room.iter_mut().enumerate() {
            for (line, panels) in lines.iter_mut().enumerate() {
                for (panel, operands) in panels.iter_mut().enumerate() {
                    *operands = self.line(turn, line, panel);
                }
            }
        }
        room
    }
}

impl<A: Arithmetic, const PANELS: usize> Operands<A> for Packed<'_, A, PANELS> {
    #[inline(always)]
    fn turns(&self) -> usize {
        self.turns[0].len().min(2)
    }

    #[inline(always)]
    fn line(&self, turn: usize, line: usize, panel: usize) -> [A::Value; 2] {
        self.arithmetic.unpack(&self.turns[panel][turn][line])
    }
}

impl<A: Arithmetic, const PANELS: usize> Operands<A> for [UnpackedTurn<A, PANELS>] {
    #[inline(always)]
    fn turns(&self) -> usize {
        self.len()
    }

    #[inline(always)]
    fn line(&self, turn: usize, line: usize, panel: usize) -> [A::Value; 2] {
        self[turn][line][panel]
    }
}

/// Runs `TILE` entries at a time against one span, and gives those left over. The next span's are `stride` later.
#[inline(always)]
fn tiles<'a, A: Arithmetic, const PANELS: usize, const TILE: usize>(
    operands: &(impl Operands<A> + ?Sized),
    headers: &[A::Header; PANELS],
    entries: &'a [Entry],
    stride: usize,
    totals: &mut [Sums; PANELS],
) -> &'a [Entry] {
    let (tiles, rest) = entries.as_chunks::<TILE>();
    for tile in tiles {
        // A large batch outgrows the first level of cache, and the processor does not foresee the jump between spans.
        if const { TILE > 2 } {
            let next_span = tile.as_ptr().wrapping_add(stride).cast::<Line>();
            (0..size_of_val(tile) / size_of::<Line>()).for_each(|line| prefetch(next_span.wrapping_add(line)));
        }
        let mut sums = [[A::start(&tile[0]); PANELS]; TILE];
        for (sums, entry) in sums.iter_mut().zip(tile) {
            *sums = [A::start(entry); PANELS];
        }
        for turn in 0..operands.turns() {
            // Unrolled by hand: the compiler will not, and the loop's own instructions would slow the tile.
            add_line(&mut sums, operands, tile, turn, 0);
            add_line(&mut sums, operands, tile, turn, 1);
            add_line(&mut sums, operands, tile, turn, 2);
            add_line(&mut sums, operands, tile, turn, 3);
        }
        for (sums, entry) in sums.iter().zip(tile) {
            // The remainder changes nothing, and is cheaper than a bounds check.
            let row = entry.row as usize % Batch::ROWS;
            for panel in 0..PANELS {
                let total = &mut totals[panel].0[row];
                *total = A::finish(sums[panel], headers[panel], entry, A::Floats::load(total)).lanes();
            }
        }
    }
    rest
}

#[inline(always)]
fn add_line<A: Arithmetic, const PANELS: usize, const TILE: usize>(
    sums: &mut [[A::Value; PANELS]; TILE],
    operands: &(impl Operands<A> + ?Sized),
    tile: &[Entry; TILE],
    turn: usize,
    line: usize,
) {
    for half in 0..2 {
        let mut words = [0; TILE];
        for (word, entry) in words.iter_mut().zip(tile) {
            *word = entry.words[2 * (turn * TURN + line) + half];
        }
        for panel in 0..PANELS {
            let operand = operands.line(turn, line, panel)[half];
            for (sums, word) in sums.iter_mut().zip(words) {
                sums[panel] = A::add(sums[panel], operand, word);
            }
        }
    }
}
