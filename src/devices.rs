//! Choosing the device that a model runs on.

use std::{fmt::Write, num::NonZeroUsize};

use anyhow::bail;
use calla_backend::{Backend, Bytes, Device, Reference};
use calla_model::Model;
use indicatif::{ProgressBar, ProgressStyle};

use crate::{
    flags::ModelFlags,
    plan::{Plan, Workload, plan},
    terminal::note,
};

/// A fiftieth of the free memory is left for the driver's and the program's own growth.
const RESERVE_DIVISOR: u64 = 50;

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceChoice {
    Auto,
    Cpu,
    Cuda,
    Reference,
    #[value(hide = true)]
    Metal,
    #[value(hide = true)]
    Vulkan,
}

impl DeviceChoice {
    /// The devices to try, fastest first, or an error if this version has none for the choice.
    pub fn candidates(self) -> anyhow::Result<Vec<Kind>> {
        Ok(match self {
            Self::Auto => vec![Kind::Cuda, Kind::Cpu],
            Self::Cpu => vec![Kind::Cpu],
            Self::Cuda => vec![Kind::Cuda],
            Self::Reference => vec![Kind::Reference],
            Self::Metal | Self::Vulkan => bail!(
                "the {self:?} back end is not in this version of calla\n\
                 Use `--device cpu`, or `--device cuda` with an NVIDIA card."
            ),
        })
    }
}

/// A back end that this version has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Cuda,
    Cpu,
    Reference,
}

impl Kind {
    pub fn open(self, threads: Option<NonZeroUsize>) -> calla_backend::Result<Box<dyn Device>> {
        Ok(match self {
            Self::Cuda => Box::new(calla_cuda::Cuda::open()?),
            Self::Cpu => Box::new(calla_cpu::Cpu::new(threads)),
            Self::Reference => Box::new(Reference),
        })
    }
}

/// A device on which a model is known to fit.
pub struct Placement {
    pub device: Box<dyn Device>,
    pub plan: Plan,
    /// What the user should know about the choice.
    remarks: String,
}

impl Placement {
    /// Takes the first device that `flags` allow that works and has room. Reads no weights.
    pub fn find(model: &Model, flags: &ModelFlags, workload: Workload) -> anyhow::Result<Self> {
        let mut passed_over = String::new();
        let mut candidates = flags.device.candidates()?.into_iter().peekable();
        loop {
            let kind = candidates.next().expect("the last candidate returns");
            match Self::on(kind, model, flags, workload) {
                Ok(placement) => return Ok(Self { remarks: passed_over + &placement.remarks, ..placement }),
                Err(error) if candidates.peek().is_some() => writeln!(passed_over, "Not using the GPU: {error}")?,
                Err(error) => {
                    passed_over.lines().for_each(|line| note!("{line}"));
                    return Err(error);
                }
            }
        }
    }

    pub fn on(kind: Kind, model: &Model, flags: &ModelFlags, workload: Workload) -> anyhow::Result<Self> {
        let device = kind.open(flags.threads)?;
        let free = device.free_memory()?.0;
        let free = Bytes(free - free / RESERVE_DIVISOR);
        let free = flags.gpu_memory.filter(|_| kind == Kind::Cuda).map_or(free, |cap| cap.min(free));
        let asked = flags.max_seq.map(NonZeroUsize::get);
        let plan = plan(device.as_ref(), free, model, workload, asked)?;

        let (context, limit) = (plan.capacity.max_seq, model.context);
        let why = if flags.device == DeviceChoice::Auto { ", the fastest device that works and has room" } else { "" };
        let mut remarks =
            format!("Using {}{why}: {context} tokens of context in up to {}.", device.name(), plan.memory);
        match asked {
            Some(asked) if asked > limit => write!(remarks, "\n`--max-seq {asked}` is past the model's own {limit}.")?,
            None if context < limit => write!(remarks, "\nThe model's own context of {limit} was lowered to fit.")?,
            _ => {}
        }
        Ok(Self { device, plan, remarks })
    }

    /// Says what was chosen, and loads the weights with a progress bar.
    pub fn load(&self, name: &str, model: &Model) -> calla_backend::Result<Box<dyn Backend>> {
        const TICKS: f64 = 1000.0;
        note!("{}", self.remarks);
        let style = ProgressStyle::with_template("Loading {msg} {wide_bar} {percent}%").expect("a valid template");
        let bar = ProgressBar::new(TICKS as u64).with_style(style).with_message(name.to_owned());
        let backend = self.device.load(model, self.plan.capacity, &|share| bar.set_position((share * TICKS) as u64));
        bar.finish_and_clear();
        backend
    }
}
