//! Matrix products over all of a step's tokens, shared out among the threads.
//!
//! Each output is summed by one task in one order, so it does not depend on the threads or on the other tokens.

mod encode;
mod kernel;
#[cfg(test)]
mod tests;

use std::ops::Range;

use encode::{Batch, encode};
pub use encode::{Entry, Refine};

use crate::{
    Isa,
    machine::{Local, Machine, PASS_VECTORS},
    memory::{Disjoint, take},
    pool::Pool,
    rows::add_scaled,
    simd::{LANES, Lanes, Line, Vector, prefetch, vectorised},
    weights::Packed,
};

/// A matrix times some rows of an input.
#[derive(Clone, Copy)]
pub struct Product<'a> {
    pub matrix: &'a Packed,
    /// `[row][matrix.columns]`.
    pub input: &'a [Lanes],
    pub rows: &'a [u32],
}

/// A product that is added to rows of an output.
pub struct Term<'a> {
    pub product: Product<'a>,
    /// The output row for each of the product's rows.
    pub targets: &'a [u32],
    /// A factor for each of the product's rows, or `None` for 1.
    pub factors: Option<&'a [f32]>,
}

/// The entries that one input row needs, to be multiplied by each of `matrices` in one call.
pub fn entries_needed(matrices: &[&Packed]) -> usize {
    let is_first = |index: usize| matrices[..index].iter().all(|earlier| earlier.codes != matrices[index].codes);
    (0..matrices.len()).filter(|&index| is_first(index)).map(|index| Batch::row_entries(matrices[index])).sum()
}

impl Machine {
    /// Gives each product as `[row][panel]`, cut from `room`.
    pub fn project<'a>(
        &mut self,
        products: &[Product<'_>],
        refine: Refine,
        room: &mut &'a mut [Lanes],
    ) -> Vec<&'a mut [Lanes]> {
        self.count(products);
        let inputs = Inputs::encode(self.isa, &mut self.pool, &mut self.entries, products, refine);
        let mut outputs: Vec<_> =
            products.iter().map(|each| take(room, each.rows.len() * each.matrix.panels())).collect();
        let shared: Vec<_> = outputs.iter_mut().map(|output| Disjoint::new(output)).collect();

        let work = products.iter().map(|product| product.panel_work() * product.matrix.panels()).sum();
        let mut cutter = Cutter { left: work, threads: self.pool.threads() };
        let mut tasks = Vec::new();
        for (index, product) in products.iter().enumerate() {
            let cuts = cutter.cut(product.matrix.panels(), product.panel_work(), product.cached_panels());
            tasks.extend(cuts.map(|panels| (index, panels)));
        }
        let weights = &self.weights[..];
        self.pool.for_each(tasks, |(index, panels), _| {
            let width = products[index].matrix.panels();
            inputs.multiply(weights, index, panels, |first_row, panel, sums| {
                for (row, sum) in (first_row..).zip(sums) {
                    let place = row * width + panel;
                    // SAFETY: no other task has this panel of this product.
                    unsafe { shared[index].part(place..place + 1)[0] = *sum };
                }
            });
        });
        outputs
    }

    /// Adds `terms`, in order, to `output`. Their matrices all have a row for each of its columns.
    pub fn accumulate(&mut self, terms: &[Term<'_>], output: &mut [Lanes]) {
        let products: Vec<_> = terms.iter().map(|term| term.product).collect();
        self.count(&products);
        let inputs = Inputs::encode(self.isa, &mut self.pool, &mut self.entries, &products, Refine::Outliers);
        let (width, output) = (products[0].matrix.panels(), Disjoint::new(output));

        let panel_work = products.iter().map(Product::panel_work).sum();
        let mut cutter = Cutter { left: width * panel_work, threads: self.pool.threads() };
        let cached = products.iter().map(Product::cached_panels).min().unwrap_or(width);
        let (isa, weights) = (self.isa, &self.weights[..]);
        self.pool.for_each(cutter.cut(width, panel_work, cached), |panels, _| {
            for (index, term) in terms.iter().enumerate() {
                if let Some(next) = products.get(index + 1) {
                    let lines = next.matrix.panel(weights, panels.start);
                    lines.iter().take(kernel::PREFETCH_LINES).for_each(|line| prefetch(line));
                }
                inputs.multiply(weights, index, panels.clone(), |first_row, panel, sums| {
                    vectorised!(isa, add_sums(term, first_row, sums, &output, width, panel));
                });
            }
        });
    }

    fn count(&mut self, products: &[Product<'_>]) {
        for Product { matrix, rows, .. } in products {
            let bytes = matrix.panels() * matrix.panel_lines() * size_of::<Line>();
            self.profile.count(bytes, 2 * matrix.rows * matrix.columns * rows.len());
        }
    }
}

#[inline(always)]
fn add_sums<V: Vector>(
    term: &Term<'_>,
    first_row: usize,
    sums: &[Lanes],
    output: &Disjoint<'_, Lanes>,
    width: usize,
    panel: usize,
) {
    for (row, sum) in (first_row..).zip(sums.chunks_exact(1)) {
        let place = term.targets[row] as usize * width + panel;
        // SAFETY: no other task has this panel.
        let total = unsafe { output.part(place..place + 1) };
        add_scaled::<V>(total, term.factors.map_or(1.0, |factors| factors[row]), sum);
    }
}

impl Product<'_> {
    /// A panel's cost, in the time that one row takes over one line. Reading the line costs about three rows.
    fn panel_work(&self) -> usize {
        self.matrix.panel_lines() * (3 + self.rows.len())
    }

    /// The most panels in a task. If they meet several batches, they should stay in the second level of cache.
    fn cached_panels(&self) -> usize {
        const CACHED_LINES: usize = 2048;
        if self.rows.len() > Batch::ROWS { (CACHED_LINES / self.matrix.panel_lines()).max(4) } else { usize::MAX }
    }

    fn shares_input_with(&self, other: &Self) -> bool {
        self.matrix.codes == other.matrix.codes && std::ptr::eq(self.input, other.input) && self.rows == other.rows
    }
}

/// Cuts work into tasks that shrink towards its end: long streams for the memory, yet threads finish together.
struct Cutter {
    left: usize,
    threads: usize,
}

impl Cutter {
    /// About 32 kB in decode.
    const LEAST_WORK: usize = 2048;

    fn cut(&mut self, panels: usize, panel_work: usize, most: usize) -> impl Iterator<Item = Range<usize>> {
        let mut start = 0;
        std::iter::from_fn(move || {
            let work = (self.left / (2 * self.threads)).max(Self::LEAST_WORK);
            let task = start..panels.min(start + work.div_ceil(panel_work).min(most));
            start = task.end;
            self.left -= task.len() * panel_work;
            (!task.is_empty()).then_some(task)
        })
    }
}

/// The encoded inputs of some products.
struct Inputs<'a> {
    isa: Isa,
    products: &'a [Product<'a>],
    batches: Vec<Batch<'a>>,
    first_batches: Vec<usize>,
}

#[repr(align(64))]
struct Sums([Lanes; Batch::ROWS]);

impl<'a> Inputs<'a> {
    /// Products with the same input stand within this distance of each other.
    const NEIGHBOURS: usize = 4;

    fn encode(
        isa: Isa,
        pool: &mut Pool<Local>,
        mut room: &'a mut [Entry],
        products: &'a [Product<'a>],
        refine: Refine,
    ) -> Self {
        let (mut batches, mut sources, mut first_batches) = (Vec::new(), Vec::new(), Vec::new());
        for (index, product) in products.iter().enumerate() {
            let twin =
                (0..index).rev().take(Self::NEIGHBOURS).find(|&other| product.shares_input_with(&products[other]));
            first_batches.push(twin.map_or(batches.len(), |twin| first_batches[twin]));
            for rows in product.rows.chunks(Batch::ROWS).filter(|_| twin.is_none()) {
                let entries = take(&mut room, rows.len() * Batch::row_entries(product.matrix));
                batches.push(Batch::new(product.matrix, entries));
                sources.push(Product { rows, ..*product });
            }
        }
        let vectors: usize = sources.iter().map(|source| source.rows.len() * source.matrix.columns / LANES).sum();
        pool.for_each_if(vectors > PASS_VECTORS, batches.iter_mut().zip(sources), |(batch, source), _| {
            let width = source.matrix.columns / LANES;
            for &row in source.rows {
                vectorised!(isa, encode(batch, &source.input[row as usize * width..][..width], refine));
            }
        });
        Self { isa, products, batches, first_batches }
    }

    /// Calls `sink(first_row, panel, sums)` for each batch of a product and each of `panels`.
    fn multiply(&self, weights: &[Line], index: usize, panels: Range<usize>, sink: impl Fn(usize, usize, &[Lanes])) {
        let Product { matrix, rows, .. } = self.products[index];
        let mut sums = Sums([[0.0; LANES]; Batch::ROWS]);
        for (first_row, batch) in (0..rows.len()).step_by(Batch::ROWS).zip(&self.batches[self.first_batches[index]..]) {
            let sums = &mut sums.0[..Batch::ROWS.min(rows.len() - first_row)];
            for panel in panels.clone() {
                kernel::multiply(self.isa, matrix, matrix.panel(weights, panel), batch, sums);
                sink(first_row, panel, sums);
                sums.fill([0.0; LANES]);
            }
        }
    }
}
