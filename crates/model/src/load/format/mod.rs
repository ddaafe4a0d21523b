//! How weights are stored in files: one module for each format.

pub(super) mod floats;
pub(super) mod mlx;
pub(super) mod safetensors;
