//! Integer-dot CPU kernels and their thread pool.
