//! MLX's affine quantisation: a matrix is three tensors, `weight`, `scales` and `biases`, perhaps in different shards.

use std::{ops::Range, sync::Arc};

use safetensors::Dtype;

use super::{
    floats::Floats,
    safetensors::{Tensor, Tensors},
};
use crate::{
    Format, Matrix, ReadError, RowSource, Rows,
    load::{LoadError, settings::Settings},
};

const BITS: [usize; 7] = [1, 2, 3, 4, 5, 6, 8];
const GROUPS: [usize; 3] = [32, 64, 128];

/// Refuses, by name, every other kind of quantisation that a config can declare.
pub fn refuse_other_quantisation(config: &Settings) -> Result<(), LoadError> {
    for key in ["quantization", "quantization_config"] {
        let Some(rules) = config.section(key)? else { continue };
        if let Some(method) = rules.get("quant_method").filter(|method| *method != "mlx") {
            return Err(LoadError::quantisation(method));
        }
        let for_modules = rules.values().filter_map(|rule| rule.get("mode"));
        if let Some(mode) = rules.get("mode").into_iter().chain(for_modules).find(|mode| *mode != "affine") {
            return Err(LoadError::quantisation(mode));
        }
    }
    Ok(())
}

pub fn is_quantised(tensors: &Tensors, module: &str) -> bool {
    ["scales", "biases"].iter().any(|part| tensors.peek(&format!("{module}.{part}")).is_some())
        || tensors.peek(&format!("{module}.weight")).is_some_and(|weight| weight.dtype == Dtype::U32)
}

/// The matrix of `module`, with all axes of `shape` but the last as its rows.
///
/// Bits and group come from the tensors' shapes. Mixed-precision configs list them too, under names that vary.
pub fn matrix(tensors: &Tensors, module: &str, shape: &[usize]) -> Result<Matrix, LoadError> {
    let (&columns, rows) = shape.split_last().expect("a matrix has columns");
    let with_columns = |last: usize| [rows, &[last]].concat();
    let [codes, scales, biases] = ["weight", "scales", "biases"].map(|part| tensors.take(&format!("{module}.{part}")));
    let (codes, scales) = (codes?, scales?);
    if codes.dtype != Dtype::U32 {
        return Err(codes.wrong_type());
    }
    let bits = BITS
        .into_iter()
        .find(|bits| (columns * bits).is_multiple_of(32) && codes.shape == with_columns(columns * bits / 32))
        .ok_or_else(|| codes.wrong_shape(format!("{shape:?}, packed into 32-bit words")))?;
    let group = GROUPS
        .into_iter()
        .find(|&group| columns.is_multiple_of(group) && scales.shape == with_columns(columns / group))
        .ok_or_else(|| scales.wrong_shape(format!("one scale for every 32, 64 or 128 columns of {shape:?}")))?;

    let format = Format::Affine { bits, group };
    let source = AffineRows {
        codes: codes.clone(),
        scales: Floats::new(scales, &scales.shape)?,
        biases: Floats::new(biases?, &scales.shape)?,
        columns,
        format,
    };
    Ok(Matrix::new(Arc::new(source), rows.iter().product(), columns, format))
}

struct AffineRows {
    codes: Tensor,
    scales: Floats,
    biases: Floats,
    columns: usize,
    format: Format,
}

impl RowSource for AffineRows {
    fn read(&self, rows: Range<usize>, into: &mut Rows) -> Result<(), ReadError> {
        into.resize(self.format, rows.len(), self.columns);
        // A group's codes take at least four bytes, so until they are read their place serves as scratch.
        let first_group = rows.start * self.format.row_groups(self.columns);
        self.scales.read(first_group, &mut into.codes, &mut into.scales)?;
        self.biases.read(first_group, &mut into.codes, &mut into.biases)?;
        self.codes.read(rows.start * self.format.row_bytes(self.columns), &mut into.codes)
    }
}
