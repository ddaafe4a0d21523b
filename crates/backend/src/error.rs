//! What can go wrong on a device.

use std::fmt;

/// The result of a call to a device or a back end.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a device or a back end could not do what was asked.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The hardware, its driver or its compiler is missing.
    #[error("{cause}\n{remedy}")]
    Unavailable {
        /// What is missing.
        cause: String,
        /// What the user can do about it.
        remedy: String,
    },
    /// The model needs a kernel that this back end lacks.
    #[error("{device} cannot run this model: {cause}\nTry another `--device`; `reference` runs every model, slowly.")]
    Unsupported {
        /// The back end.
        device: &'static str,
        /// The size or format that it lacks.
        cause: String,
    },
    /// An allocation failed although the plan fitted.
    #[error("{device} could not allocate {needed}\nClose other programs that use it, or lower `--max-seq`.")]
    OutOfMemory {
        /// The back end.
        device: &'static str,
        /// The size of the allocation.
        needed: Bytes,
    },
    /// The weights could not be read.
    #[error(transparent)]
    Read(#[from] calla_model::ReadError),
    /// The caller broke a rule of the trait. The back end is unchanged.
    #[error("invalid step: {0}")]
    InvalidStep(String),
    /// A row had no token to draw: its logits are not finite, or its mask allows nothing. Other slots are unharmed.
    #[error("the model gave no finite logit to sample from\nIts weights may be damaged: download it again.")]
    NoFiniteLogit,
    /// The device failed, and the back end is of no further use.
    #[error("the device failed: {0}\nRun `calla doctor` to check it.")]
    Failed(String),
}

/// A size in bytes, shown in decimal units.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bytes(pub u64);

impl fmt::Display for Bytes {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 as f64 {
            bytes @ 1e9.. => write!(out, "{:.1} GB", bytes / 1e9),
            bytes @ 1e6.. => write!(out, "{:.0} MB", bytes / 1e6),
            bytes => write!(out, "{:.0} kB", bytes / 1e3),
        }
    }
}
