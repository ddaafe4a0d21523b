//! A product's inputs, in the form that its kernel multiplies.
//!
//! Weights of 5 to 8 bits meet 16-bit integers, and 16-bit weights meet floats. Narrower ones meet 8-bit integers,
//! which real models' outliers would make too coarse: one large value sets the scale for its whole span. So such a
//! span gets a second [`Entry`] that holds the rounding error of the first, and the kernel simply adds both.

use bytemuck::{Pod, Zeroable};

use crate::{
    rows::{largest_magnitude, round},
    simd::{LANES, Lanes, ROUNDER, Vector},
    weights::{Codes, Packed},
};

/// One span of one input row.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Entry {
    /// Word `2 i` meets the even columns of a span's line `i`, and the next word its odd columns.
    pub words: [u32; 16],
    /// What an integer of 1 stands for.
    pub scale: f32,
    /// The sum of the rounded values, which the weights' bias multiplies. It carries any NaN.
    pub sum: f32,
    /// Starts two 16-bit sums as if [`CENTRE`] were taken off every 4-bit code. That halves their range, so that
    /// they hold a whole span: 32 products of at most 8 x 127.
    pub centring: u32,
    /// The row, within its batch.
    pub row: u32,
}

/// The middle of the 4-bit codes.
pub const CENTRE: f32 = 8.0;

/// Which spans of 8-bit inputs get a second entry.
#[derive(Clone, Copy, Debug)]
pub enum Refine {
    /// Those whose largest value is over [`OUTLIER`] times the row's mean magnitude.
    Outliers,
    All,
}

/// A normal distribution almost never reaches this. `docs/cpu.md` has the errors and costs of other choices.
const OUTLIER: f32 = 8.0;

/// Some input rows as a list of entries for each span, so that a span's weights are unpacked once for all of them.
pub struct Batch<'a> {
    entries: &'a mut [Entry],
    counts: Vec<u32>,
    /// The room for each span.
    stride: usize,
    rows: usize,
    codes: Codes,
}

impl<'a> Batch<'a> {
    /// The most rows. Their sums stay in the first level of cache.
    pub const ROWS: usize = 64;

    /// The entries that one row may need.
    pub fn row_entries(matrix: &Packed) -> usize {
        matrix.columns / matrix.layout.codes.span() * if matrix.layout.codes.bits() == 4 { 2 } else { 1 }
    }

    /// An empty batch for `matrix`, with [`Self::row_entries`] of `entries` for each row.
    pub fn new(matrix: &Packed, entries: &'a mut [Entry]) -> Self {
        let spans = matrix.columns / matrix.layout.codes.span();
        Self { stride: entries.len() / spans, entries, counts: vec![0; spans], rows: 0, codes: matrix.layout.codes }
    }

    /// From one span's first entry to the next one's.
    #[inline(always)]
    pub fn stride(&self) -> usize {
        self.stride
    }

    /// The entries of each span.
    #[inline(always)]
    pub fn spans(&self) -> impl Iterator<Item = &[Entry]> {
        self.entries.chunks_exact(self.stride).zip(&self.counts).map(|(room, &count)| &room[..count as usize])
    }

    #[inline(always)]
    fn next_entry(&mut self, span: usize) -> &mut Entry {
        let entry = &mut self.entries[span * self.stride + self.counts[span] as usize];
        self.counts[span] += 1;
        entry.row = self.rows as u32;
        entry
    }
}

/// Adds one row to `batch`. Its entries depend on nothing but the row, so neither does its product.
#[inline(always)]
pub fn encode<V: Vector>(batch: &mut Batch<'_>, row: &[Lanes], refine: Refine) {
    match batch.codes {
        Codes::Nibbles => encode_bytes::<V, 4>(batch, row, refine),
        Codes::ShortNibbles => encode_bytes::<V, 2>(batch, row, refine),
        Codes::Bytes => encode_halves::<V, 2>(batch, row),
        Codes::ShortBytes => encode_halves::<V, 1>(batch, row),
        Codes::F16 | Codes::Bf16 => {
            for (span, values) in row.iter().enumerate() {
                batch.next_entry(span).words = bytemuck::cast(*values);
            }
        }
    }
    batch.rows += 1;
}

#[inline(always)]
fn encode_bytes<V: Vector, const VECTORS: usize>(batch: &mut Batch<'_>, row: &[Lanes], refine: Refine) {
    let limit = match refine {
        Refine::Outliers => OUTLIER * mean_magnitude::<V>(row),
        Refine::All => 0.0,
    };
    for (span, values) in row.as_chunks::<VECTORS>().0.iter().enumerate() {
        let largest = largest_magnitude::<V>(values);
        let errors = round_to_bytes::<V, VECTORS>(values, largest / 127.0, batch.next_entry(span));
        if largest > limit {
            // An error is at most half a step, give or take the rounding of the floats.
            round_to_bytes::<V, VECTORS>(&errors, largest / 127.0 / 253.0, batch.next_entry(span));
        }
    }
}

/// Fills `entry`, and gives what rounding left out.
#[inline(always)]
fn round_to_bytes<V: Vector, const VECTORS: usize>(
    values: &[Lanes; VECTORS],
    scale: f32,
    entry: &mut Entry,
) -> [Lanes; VECTORS] {
    const FIRST_FOUR: Lanes = [1., 1., 1., 1., 0., 0., 0., 0., 1., 1., 1., 1., 0., 0., 0., 0.];
    let (mut errors, mut total) = (*values, V::zero());
    let bytes: &mut [[i8; LANES]; 4] = bytemuck::cast_mut(&mut entry.words);
    for (error, bytes) in errors.iter_mut().zip(bytes) {
        let integers = round::<V>(error, scale);
        *bytes = integers.to_i8();
        *error = integers.mul_add(V::splat(-scale), V::load(error)).lanes();
        total = total + integers;
    }
    // The first four of every eight columns meet the low half of a lane.
    let (low, whole) = ((total * V::load(&FIRST_FOUR)).sum(), total.sum());
    let start = |sum: f32| (ROUNDER - CENTRE * sum).to_bits() & 0xffff;
    (entry.scale, entry.sum, entry.centring) = (scale, scale * whole, start(low) | start(whole - low) << 16);
    errors
}

#[inline(always)]
fn encode_halves<V: Vector, const VECTORS: usize>(batch: &mut Batch<'_>, row: &[Lanes]) {
    for (span, values) in row.as_chunks::<VECTORS>().0.iter().enumerate() {
        let (entry, scale) = (batch.next_entry(span), largest_magnitude::<V>(values) / 32767.0);
        let mut total = V::zero();
        for (values, halves) in values.iter().zip(bytemuck::cast_mut::<_, [[i16; LANES]; 2]>(&mut entry.words)) {
            let integers = round::<V>(values, scale);
            *halves = integers.to_i16();
            total = total + integers;
        }
        (entry.scale, entry.sum) = (scale, scale * total.sum());
    }
}

#[inline(always)]
fn mean_magnitude<V: Vector>(values: &[Lanes]) -> f32 {
    let mut total = V::zero();
    for values in values {
        total = total + V::load(values).abs();
    }
    total.sum() / (values.len() * LANES) as f32
}
