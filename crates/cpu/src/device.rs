//! The processor as a [`Device`].

use std::{num::NonZeroUsize, thread};

use calla_backend::{Backend, Bytes, Capacity, Device, Error, Footprint, Precision, Result};
use calla_model::Model;

use crate::Isa;

/// This machine's processor.
#[derive(Clone, Copy, Debug)]
pub struct Cpu {
    isa: Isa,
    threads: usize,
}

impl Cpu {
    /// Uses the fastest instruction set. With no `threads`, one for each physical core that this process may use.
    pub fn new(threads: Option<NonZeroUsize>) -> Self {
        let threads = threads.or(thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get);
        Self { isa: Isa::best(), threads }
    }

    /// The same processor, with the kernels of another instruction set.
    pub fn with_isa(self, isa: Isa) -> Self {
        Self { isa, ..self }
    }
}

fn unbuilt<T>() -> Result<T> {
    Err(Error::Unsupported { device: "cpu", cause: "it has no kernels yet".into() })
}

impl Device for Cpu {
    fn name(&self) -> String {
        format!("cpu ({}, {} threads)", self.isa, self.threads)
    }

    fn precision(&self) -> Precision {
        Precision::Int8
    }

    fn free_memory(&self) -> Result<Bytes> {
        unbuilt()
    }

    fn best_step_tokens(&self) -> usize {
        512
    }

    fn footprint(&self, _: &Model, _: Capacity) -> Result<Footprint> {
        unbuilt()
    }

    fn load(&self, _: &Model, _: Capacity, _: &(dyn Fn(f64) + Sync)) -> Result<Box<dyn Backend>> {
        unbuilt()
    }
}
