//! What can go wrong on a device.

pub use calla_model::Bytes;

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
