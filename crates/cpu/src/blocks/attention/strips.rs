//! Rows of floats times strips of f16: queries times keys, and weights times values.

use crate::{
    Isa,
    simd::{Halves, Lanes, Vector, prefetch, vectorised},
};

/// A matrix as strips of 16 columns.
#[derive(Clone, Copy)]
pub struct Strips<'a> {
    pub halves: &'a [Halves],
    /// Entries in a strip.
    pub length: usize,
    /// How many of them are used.
    pub depth: usize,
}

/// Rows, and the vectors from the start of one to the next.
type Input<'a> = (&'a [Lanes], usize);
type Output<'a> = (&'a mut [Lanes], usize);

/// `output[row][strip] += sum(input[row][index] * strips[strip][index])`, summed in the order of `index`.
pub fn add_product(isa: Isa, rows: usize, input: Input<'_>, strips: Strips<'_>, output: Output<'_>) {
    vectorised!(isa, choose_width(rows, input, strips, output));
}

/// Few rows take several strips at once, so that there are enough independent sums to hide their latency.
#[inline(always)]
fn choose_width<V: Vector>(rows: usize, input: Input<'_>, strips: Strips<'_>, output: Output<'_>) {
    let count = strips.halves.len() / strips.length;
    if count.is_multiple_of(4) && (V::ROOMY || rows == 1) {
        product::<V, 4>(rows, input, strips, output);
    } else if count.is_multiple_of(2) && rows <= 3 {
        product::<V, 2>(rows, input, strips, output);
    } else {
        product::<V, 1>(rows, input, strips, output);
    }
}

#[inline(always)]
fn product<V: Vector, const WIDTH: usize>(rows: usize, input: Input<'_>, strips: Strips<'_>, output: Output<'_>) {
    for (index, halves) in strips.halves.chunks_exact(WIDTH * strips.length).enumerate() {
        let (strips, mut row) = (Strips { halves, ..strips }, 0);
        while row < rows {
            let input = (&input.0[row * input.1..], input.1);
            let output = (&mut output.0[row * output.1 + index * WIDTH..], output.1);
            row += match rows - row {
                6 | 7 | 9.. => tile::<V, 6, WIDTH>(input, strips, output),
                4 | 8 => tile::<V, 4, WIDTH>(input, strips, output),
                3 | 5 => tile::<V, 3, WIDTH>(input, strips, output),
                2 => tile::<V, 2, WIDTH>(input, strips, output),
                _ => tile::<V, 1, WIDTH>(input, strips, output),
            };
        }
    }
}

/// Gives `ROWS`.
#[inline(always)]
fn tile<V: Vector, const ROWS: usize, const WIDTH: usize>(
    input: Input<'_>,
    strips: Strips<'_>,
    output: Output<'_>,
) -> usize {
    let (mut rows, mut columns) = ([&[][..]; ROWS], [&[][..]; WIDTH]);
    let mut sums = [[V::zero(); WIDTH]; ROWS];
    for (row, (values, sums)) in rows.iter_mut().zip(&mut sums).enumerate() {
        *values = &input.0[row * input.1..].as_flattened()[..strips.depth];
        for (sum, start) in sums.iter_mut().zip(&output.0[row * output.1..][..WIDTH]) {
            *sum = V::load(start);
        }
    }
    for (strip, column) in columns.iter_mut().enumerate() {
        *column = &strips.halves[strip * strips.length..][..strips.depth];
    }

    for index in 0..strips.depth {
        let mut operands = [V::zero(); WIDTH];
        for (operand, column) in operands.iter_mut().zip(columns) {
            // The same place in the next strips, which follow these in the page.
            prefetch(column.as_ptr().wrapping_add(index + WIDTH * strips.length));
            *operand = V::load_f16(&column[index]);
        }
        for (sums, values) in sums.iter_mut().zip(rows) {
            for (sum, operand) in sums.iter_mut().zip(operands) {
                *sum = operand.mul_add(V::splat(values[index]), *sum);
            }
        }
    }

    for (row, sums) in sums.iter().enumerate() {
        for (sum, end) in sums.iter().zip(&mut output.0[row * output.1..][..WIDTH]) {
            *end = sum.lanes();
        }
    }
    ROWS
}
