//! The processor as a [`Device`].

use std::{num::NonZeroUsize, thread};

use calla_backend::{Backend, Bytes, Capacity, Device, Footprint, Precision, Result, Timelines, free_host_memory};
use calla_model::Model;

use crate::{Isa, backend::Loaded, machine::Machine, network::Network, plan::Plan};

/// This machine's processor.
#[derive(Clone, Copy, Debug)]
pub struct Cpu {
    isa: Isa,
    threads: usize,
}

impl Cpu {
    /// Uses the fastest instruction set. With no `threads`, one for each physical core that this process may use.
    pub fn new(threads: Option<NonZeroUsize>) -> Self {
        Self { isa: Isa::best(), threads: threads.map_or_else(usable_cores, NonZeroUsize::get) }
    }

    /// The same processor, with the kernels of another instruction set.
    pub fn with_isa(self, isa: Isa) -> Self {
        Self { isa, ..self }
    }
}

/// The kernels fill a core's vector units, so its second thread would add only waiting.
fn usable_cores() -> usize {
    // This one follows the affinity mask and a container's quota.
    let allowed = thread::available_parallelism().map_or(1, NonZeroUsize::get);
    sysinfo::System::physical_core_count().map_or(allowed, |cores| cores.clamp(1, allowed))
}

impl Device for Cpu {
    fn name(&self) -> String {
        format!("cpu ({}, {} thread{})", self.isa, self.threads, if self.threads == 1 { "" } else { "s" })
    }

    fn precision(&self) -> Precision {
        Precision::Int8
    }

    fn free_memory(&self) -> Result<Bytes> {
        free_host_memory()
    }

    fn best_step_tokens(&self) -> usize {
        512
    }

    fn footprint(&self, model: &Model, capacity: Capacity) -> Result<Footprint> {
        let (plan, placement) = Plan::new(model, capacity)?;
        Ok(plan.footprint(&placement, self.threads))
    }

    fn load(&self, model: &Model, capacity: Capacity, progress: &(dyn Fn(f64) + Sync)) -> Result<Box<dyn Backend>> {
        let (plan, placement) = Plan::new(model, capacity)?;
        // Whatever cannot be allocated fails now, before the long read.
        let machine = Machine::new(self.isa, self.threads, placement.lines(), plan.needs)?;
        let mut network = Network::new(plan, machine, capacity)?;
        placement.load(&mut network.machine.weights, self.threads, progress)?;
        Ok(Box::new(Loaded::new(network, Timelines::new(model, capacity))))
    }
}
