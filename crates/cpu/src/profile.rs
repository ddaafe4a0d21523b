//! Where a step's time goes.

use std::time::Instant;

use calla_backend::KernelTime;

/// A stopwatch whose laps are kernels. While it is off it reads no clock.
#[derive(Default)]
pub struct Profile {
    lap_start: Option<Instant>,
    bytes: f64,
    operations: f64,
    kernels: Vec<KernelTime>,
}

impl Profile {
    /// Gives the totals so far, and starts new ones if `on`.
    pub fn switch(&mut self, on: bool) -> Vec<KernelTime> {
        std::mem::replace(self, Self { lap_start: on.then(Instant::now), ..Self::default() }).kernels
    }

    /// Leaves out the time since the last lap.
    pub fn start_step(&mut self) {
        self.lap_start = self.lap_start.map(|_| Instant::now());
    }

    /// Adds to the work of the current lap.
    pub fn count(&mut self, bytes: usize, operations: usize) {
        self.bytes += bytes as f64;
        self.operations += operations as f64;
    }

    /// Books everything since the last lap under `name`.
    pub fn lap(&mut self, name: &str) {
        let Some(start) = &mut self.lap_start else { return };
        let kernel = match self.kernels.iter().position(|kernel| kernel.name == name) {
            Some(index) => &mut self.kernels[index],
            None => self.kernels.push_mut(KernelTime { name: name.into(), ..KernelTime::default() }),
        };
        let now = Instant::now();
        kernel.calls += 1;
        kernel.seconds += (now - std::mem::replace(start, now)).as_secs_f64();
        kernel.bytes += std::mem::take(&mut self.bytes);
        kernel.operations += std::mem::take(&mut self.operations);
    }
}
