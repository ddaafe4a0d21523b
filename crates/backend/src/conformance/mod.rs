//! The checks that every back end must pass.
//!
//! The reference runs a random sequence in one piece. The back end then runs it in chunks, batches, drafts and
//! copies, with the same experts, and every token's hidden state and logits must agree within its [`Precision`].
//! Each token that it draws must be the one that the host's [`Sampler`] draws from the same logits.
//!
//! [`Precision`]: crate::Precision
//! [`Sampler`]: crate::Sampler

mod answers;
mod checks;
mod plan;
mod rig;
mod story;
mod subjects;
#[cfg(test)]
mod tests;
mod verdict;

use std::{
    path::Path,
    sync::{Mutex, PoisonError},
    thread,
    time::Instant,
};

use self::{rig::Rig, subjects::Subject};
use crate::Device;

pub use verdict::{Check, Measure, Measurement};

/// A check's result: an error is a fault that no tolerance applies to.
type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// Which checks to run, and how. The default is every quick check, one model at a time.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Adds layers and a predictor at the widths of published models (up to 2.3 GB on the host each), a real
    /// vocabulary and a long context.
    pub thorough: bool,
    /// Runs only the checks whose name, such as `hybrid/drafts`, contains one of these. Empty runs all.
    pub only: Vec<String>,
    /// Loads and checks all models at once. That hides a GPU's compile times, and starves a CPU's threads.
    pub concurrent: bool,
}

/// Runs the checks on `device`, and calls `report` as each one ends. No model is loaded unless a check needs it.
pub fn run(device: &dyn Device, options: &Options, report: &(dyn Fn(&Check) + Sync)) -> Vec<Check> {
    run_with_answers(device, options, None, report)
}

/// [`run`], with a folder where the reference's results are looked up, and put if they are missing.
///
/// They hold for any device and processor, but only for the source code that made them.
pub fn run_with_answers(
    device: &dyn Device,
    options: &Options,
    answers: Option<&Path>,
    report: &(dyn Fn(&Check) + Sync),
) -> Vec<Check> {
    let results = Mutex::new(Vec::new());
    let record = |check: Check| {
        let mut results = results.lock().unwrap_or_else(PoisonError::into_inner);
        report(&check);
        results.push(check);
    };
    thread::scope(|scope| {
        for mut subject in subjects::all(options.thorough) {
            subject.checks.retain(|(check, _)| {
                let name = format!("{}/{check}", subject.name);
                options.only.is_empty() || options.only.iter().any(|part| name.contains(part))
            });
            match subject.checks.is_empty() {
                true => {}
                false if options.concurrent => drop(scope.spawn(move || examine(device, &subject, answers, &record))),
                false => examine(device, &subject, answers, &record),
            }
        }
    });
    results.into_inner().unwrap_or_else(PoisonError::into_inner)
}

fn examine(device: &dyn Device, subject: &Subject, answers: Option<&Path>, record: &dyn Fn(Check)) {
    let conclude = |name: &str, began: Instant, measurements, outcome: Outcome| {
        let (name, fault) = (format!("{}/{name}", subject.name), outcome.err().map(|fault| fault.to_string()));
        record(Check { name, measurements, fault, seconds: began.elapsed().as_secs_f64() });
    };
    let began = Instant::now();
    let mut rig = match Rig::load(device, subject, answers) {
        Ok(rig) => rig,
        Err(fault) => return conclude("load", began, Vec::new(), Err(fault)),
    };
    conclude("load", began, Vec::new(), Ok(()));
    for (name, check) in &subject.checks {
        let began = Instant::now();
        rig.begin(name);
        let outcome = check(&mut rig);
        conclude(name, began, rig.finish(), outcome);
    }
}

/// Ends a check with the message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($message)+).into());
        }
    };
}
use ensure;
