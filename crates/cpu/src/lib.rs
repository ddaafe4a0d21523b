//! Integer-dot CPU kernels and their thread pool.

mod device;
mod isa;

pub use device::Cpu;
pub use isa::Isa;
