//! The time that each kernel takes, for `calla bench --profile`.

use std::ops::{Add, Mul};

use calla_backend::{KernelTime, Result};

use super::{Event, Stream};

/// The least work that a launch must do.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    /// Bytes to and from device memory.
    pub bytes: usize,
    /// Multiplications and additions.
    pub operations: usize,
}

impl Cost {
    /// The cost of a kernel that only moves data.
    pub fn moving(bytes: usize) -> Self {
        Self { bytes, operations: 0 }
    }
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { bytes: self.bytes + other.bytes, operations: self.operations + other.operations }
    }
}

impl Mul<usize> for Cost {
    type Output = Self;

    fn mul(self, times: usize) -> Self {
        Self { bytes: self.bytes * times, operations: self.operations * times }
    }
}

/// Totals by kernel name, in the order of first use.
#[derive(Default)]
pub struct Timings(pub Vec<KernelTime>);

impl Timings {
    /// Counts one launch.
    pub fn add(&mut self, name: &str, seconds: f64, cost: Cost) {
        let index = self.0.iter().position(|kernel| kernel.name == name).unwrap_or_else(|| {
            self.0.push(KernelTime { name: name.to_owned(), ..KernelTime::default() });
            self.0.len() - 1
        });
        let kernel = &mut self.0[index];
        kernel.calls += 1;
        kernel.seconds += seconds;
        kernel.bytes += cost.bytes as f64;
        kernel.operations += cost.operations as f64;
    }
}

/// Each timed launch, with the events before and after it.
pub(super) type Marks = Vec<(&'static str, Cost, [Event; 2])>;

impl Stream {
    /// Switches the timing of launches on or off, and adds those timed so far to `timings`.
    pub fn time_launches(&self, on: bool, timings: &mut Timings) -> Result<()> {
        self.synchronize()?;
        for (name, cost, [start, end]) in self.marks.replace(on.then(Vec::new)).unwrap_or_default() {
            timings.add(name, end.seconds_since(&start)?, cost);
        }
        Ok(())
    }

    /// Queues what `launch` does, as one entry of the profile if that is on.
    pub fn timed(&self, name: &'static str, cost: Cost, launch: impl FnOnce() -> Result<()>) -> Result<()> {
        let mut marks = self.marks.borrow_mut();
        let Some(marks) = marks.as_mut() else { return launch() };
        let events = [Event::timed(&self.context)?, Event::timed(&self.context)?];
        self.record(&events[0])?;
        launch()?;
        self.record(&events[1])?;
        marks.push((name, cost, events));
        Ok(())
    }
}
