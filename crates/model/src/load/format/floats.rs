//! Tensors of plain floats: F32, F16 and BF16.

use std::{ops::Range, sync::Arc};

use half::{f16, slice::HalfFloatSliceExt};
use safetensors::Dtype;

use super::safetensors::Tensor;
use crate::{
    Format, Matrix, ReadError, RowSource, Rows,
    load::{Bits, LoadError, quantise::quantise},
};

/// Values read from the file at a time: few enough to stay in cache while they are converted.
const PIECE: usize = 8192;

/// A tensor whose type is a float.
#[derive(Clone, Debug)]
pub struct Floats(Tensor);

impl Floats {
    pub fn new(tensor: &Tensor, shape: &[usize]) -> Result<Self, LoadError> {
        if !matches!(tensor.dtype, Dtype::F32 | Dtype::F16 | Dtype::BF16) {
            return Err(tensor.wrong_type());
        }
        tensor.expect_shape(shape)?;
        Ok(Self(tensor.clone()))
    }

    pub fn to_vec(&self) -> Result<Vec<f32>, ReadError> {
        let mut values = vec![0.0; self.0.shape.iter().product()];
        self.read(0, &mut vec![0; 4 * values.len()], &mut values)?;
        Ok(values)
    }

    /// The tensor as a matrix of `bits`, with all axes but the last as its rows.
    pub fn into_matrix(self, bits: Bits) -> Matrix {
        let (&columns, rows) = self.0.shape.split_last().expect("a matrix's shape was checked");
        let rows = rows.iter().product();
        let quantised = [64, 32].map(|group| Format::Affine { bits: bits as usize, group });
        let format = match quantised.into_iter().find(|format| bits != Bits::Sixteen && format.fits(columns)) {
            Some(format) => format,
            None if self.0.dtype == Dtype::BF16 => Format::Bf16,
            None => Format::F16,
        };
        Matrix::new(Arc::new(FloatRows { floats: self, columns, format }), rows, columns, format)
    }

    /// Fills `values`, starting with value `first`. `scratch` needs four bytes for each, and is left holding
    /// the stored bytes.
    pub fn read(&self, first: usize, scratch: &mut [u8], values: &mut [f32]) -> Result<(), ReadError> {
        let size = self.0.dtype.bitsize() / 8;
        let bytes = &mut scratch[..values.len() * size];
        self.0.read(first * size, bytes)?;
        match self.0.dtype {
            Dtype::F32 => widen(bytes, values, f32::from_le_bytes),
            Dtype::BF16 => widen(bytes, values, |half| f32::from_bits(u32::from(u16::from_le_bytes(half)) << 16)),
            _ => widen_f16(bytes, values),
        }
        // Back ends keep scales and weights in F16, and no trained model comes near its limit.
        if values.iter().fold(true, |all, value| all & (value.abs() <= f16::MAX.to_f32_const())) {
            Ok(())
        } else {
            Err(self.0.damaged("it holds a value that is not finite, or is too large for 16 bits"))
        }
    }
}

fn widen<const SIZE: usize>(bytes: &[u8], values: &mut [f32], decode: impl Fn([u8; SIZE]) -> f32) {
    values.iter_mut().zip(bytes.as_chunks().0).for_each(|(value, &bytes)| *value = decode(bytes));
}

/// Goes through slices, which `half` converts with vector instructions.
fn widen_f16(bytes: &[u8], values: &mut [f32]) {
    let mut halves = [f16::ZERO; 256];
    for (values, pairs) in values.chunks_mut(halves.len()).zip(bytes.as_chunks().0.chunks(halves.len())) {
        halves.iter_mut().zip(pairs).for_each(|(half, &pair)| *half = f16::from_le_bytes(pair));
        halves[..values.len()].convert_to_f32_slice(values);
    }
}

/// Converts rows to `format` as they are read.
struct FloatRows {
    floats: Floats,
    columns: usize,
    format: Format,
}

impl RowSource for FloatRows {
    fn read(&self, rows: Range<usize>, into: &mut Rows) -> Result<(), ReadError> {
        into.resize(self.format, rows.len(), self.columns);
        let (mut stored, mut values) = ([0; 4 * PIECE], [0.0; PIECE]);
        for (piece, codes) in into.codes.chunks_mut(self.format.row_bytes(PIECE)).enumerate() {
            let values = &mut values[..codes.len() * 8 / self.format.bits()];
            self.floats.read(rows.start * self.columns + piece * PIECE, &mut stored, values)?;
            match self.format {
                Format::Affine { bits, group } => {
                    let first = piece * PIECE / group;
                    quantise(values, bits, group, codes, &mut into.scales[first..], &mut into.biases[first..]);
                }
                _ if self.floats.0.dtype == Dtype::F32 => {
                    let halves = codes.as_chunks_mut().0.iter_mut();
                    halves.zip(values).for_each(|(half, value)| *half = f16::from_f32(*value).to_le_bytes());
                }
                Format::F16 | Format::Bf16 => codes.copy_from_slice(&stored[..codes.len()]),
            }
        }
        Ok(())
    }
}
