//! CUDA kernels, specialised to a model and compiled by NVRTC.
