//! Choosing the device that a model runs on.

use std::{
    fmt::Write,
    num::NonZeroUsize,
    sync::{
        Arc,
        atomic::{AtomicU8, Ordering},
    },
};

use calla_backend::{Backend, Bytes, Capacity, Device, Reference, free_host_memory};
use calla_cuda::{Cuda, PROCESS_OVERHEAD};
use calla_engine::Speculation;
use calla_model::Model;
use calla_wgpu::{Api, Gpu};
use indicatif::{ProgressBar, ProgressStyle};

use crate::{
    flags::ModelFlags,
    plan::{DoesNotFit, Plan, Splitting, Workload, experts},
    speculate::{Drafters, Speculate, without_predictor},
    terminal::note,
};

/// A fiftieth of the free memory is left for the driver's and the program's own growth.
const RESERVE_DIVISOR: u64 = 50;

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceChoice {
    Auto,
    Cpu,
    Cuda,
    Metal,
    Vulkan,
    Reference,
}

impl DeviceChoice {
    /// The devices to try, fastest first.
    pub fn candidates(self) -> Vec<Kind> {
        let gpu = Kind::Wgpu { api: Api::NATIVE, software: false };
        match self {
            Self::Auto if Api::NATIVE == Api::Metal => vec![gpu, Kind::Cpu],
            Self::Auto => vec![Kind::Cuda, gpu, Kind::Cpu],
            Self::Cpu => vec![Kind::Cpu],
            Self::Cuda => vec![Kind::Cuda],
            Self::Metal => vec![Kind::Wgpu { api: Api::Metal, software: true }],
            Self::Vulkan => vec![Kind::Wgpu { api: Api::Vulkan, software: true }],
            Self::Reference => vec![Kind::Reference],
        }
    }
}

/// A back end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Cuda,
    /// A `software` rasteriser is taken only when its interface was asked for by name.
    Wgpu {
        api: Api,
        software: bool,
    },
    Cpu,
    Reference,
}

impl Kind {
    pub fn open(self, threads: Option<NonZeroUsize>) -> calla_backend::Result<Box<dyn Device>> {
        Ok(match self {
            Self::Cuda => Box::new(Cuda::open()?),
            Self::Wgpu { api, software } => Box::new(Gpu::open(api, software)?),
            Self::Cpu => Box::new(calla_cpu::Cpu::new(threads).with_isa(calla_cpu::Isa::chosen()?)),
            Self::Reference => Box::new(Reference),
        })
    }

    pub fn is_gpu(self) -> bool {
        matches!(self, Self::Cuda | Self::Wgpu { .. })
    }

    /// What messages call it.
    pub fn label(self) -> &'static str {
        match self {
            Self::Cuda => "CUDA",
            Self::Wgpu { api: Api::Metal, .. } => "Metal",
            Self::Wgpu { api: Api::Vulkan, .. } => "Vulkan",
            Self::Cpu => "the CPU",
            Self::Reference => "the reference",
        }
    }
}

/// What a model may take of `device` now.
pub fn usable_memory(kind: Kind, device: &dyn Device, flags: &ModelFlags) -> calla_backend::Result<Bytes> {
    let free = less_reserve(device.free_memory()?);
    let overhead = if kind == Kind::Cuda { PROCESS_OVERHEAD.0 } else { 0 };
    Ok(flags.gpu_memory.filter(|_| kind.is_gpu()).map_or(free, |cap| Bytes(cap.0.saturating_sub(overhead)).min(free)))
}

fn less_reserve(free: Bytes) -> Bytes {
    Bytes(free.0 - free.0 / RESERVE_DIVISOR)
}

impl Splitting for Cuda {
    fn holding(&self, resident: usize) -> calla_backend::Result<Self> {
        self.splitting(resident)
    }

    fn host_memory(&self, model: &Model, capacity: Capacity) -> calla_backend::Result<Bytes> {
        self.host_footprint(model, capacity)
    }
}

/// What to tell a user whose model fits neither whole nor split.
fn neither_fits(whole: DoesNotFit, split: anyhow::Error) -> anyhow::Error {
    if whole.fits > 0 {
        // Lowering the context is the simplest way out.
        whole.into()
    } else if split.is::<calla_backend::Error>() {
        anyhow::anyhow!("{whole}\n{split}")
    } else {
        split
    }
}

/// A device on which a model is known to fit.
pub struct Placement {
    pub kind: Kind,
    pub device: Box<dyn Device>,
    pub plan: Plan,
    /// What the plan was made for.
    pub free: Bytes,
    /// How far [`Self::load`] has come, for another thread to watch.
    pub percent: Arc<AtomicU8>,
    drafters: Drafters,
    /// What the user should know about the choice.
    remarks: String,
}

impl Placement {
    /// Takes the first device that `flags` allow that works and has room. Reads no weights.
    pub fn find(model: &Model, flags: &ModelFlags, workload: Workload) -> anyhow::Result<Self> {
        let mut passed_over = String::new();
        let mut candidates = flags.device.candidates().into_iter().peekable();
        loop {
            let kind = candidates.next().expect("the last candidate returns");
            match Self::on(kind, model, flags, workload) {
                Ok(placement) => return Ok(Self { remarks: passed_over + &placement.remarks, ..placement }),
                Err(error) if candidates.peek().is_some() => {
                    writeln!(passed_over, "Not using {}: {error}", kind.label())?
                }
                Err(error) => {
                    passed_over.lines().for_each(|line| note!("{line}"));
                    return Err(error);
                }
            }
        }
    }

    pub fn on(kind: Kind, model: &Model, flags: &ModelFlags, workload: Workload) -> anyhow::Result<Self> {
        let cuda = (kind == Kind::Cuda).then(Cuda::open).transpose()?;
        let device = cuda.clone().map_or_else(|| kind.open(flags.threads), |cuda| Ok(Box::new(cuda)))?;
        let free = usable_memory(kind, device.as_ref(), flags)?;
        let asked = flags.max_seq.map(NonZeroUsize::get);
        let drafters = Drafters::open(flags)?;
        let (device, plan, whole_context) = match drafters.plan(device.as_ref(), free, model, workload, asked) {
            Ok(plan) => (device, plan, 0),
            Err(error) => {
                let Some(cuda) = cuda.filter(|_| experts(model).is_some()) else { return Err(error) };
                let whole = error.downcast::<DoesNotFit>()?;
                let (whole_context, room) = (whole.fits, [free, less_reserve(free_host_memory()?)]);
                let split = drafters.plan_split(&cuda.with_threads(flags.threads), room, model, workload, asked);
                let (device, plan) = split.map_err(|error| neither_fits(whole, error))?;
                (Box::new(device) as _, plan, whole_context)
            }
        };

        let (context, limit) = (plan.capacity.max_seq, model.context);
        let why = if flags.device == DeviceChoice::Auto { ", the fastest device that works and has room" } else { "" };
        let mut remarks =
            format!("Using {}{why}: {context} tokens of context in up to {}.\n{plan}", device.name(), plan.memory());
        match asked {
            Some(asked) if asked > limit => write!(remarks, "\n`--max-seq {asked}` is past the model's own {limit}.")?,
            None if context < limit && plan.split.is_none() => {
                write!(remarks, "\nThe model's own context of {limit} was lowered to fit.")?
            }
            _ => {}
        }
        if whole_context > 0 {
            write!(remarks, "\nWith `--max-seq {whole_context}` every expert would fit on the GPU, which is faster.")?;
        }
        remarks += drafters.remark(model, &plan);
        Ok(Self { kind, device, plan, free, percent: Arc::default(), drafters, remarks })
    }

    /// Says what was chosen, and loads the weights with a progress bar.
    pub fn load(&self, name: &str, model: &Model) -> calla_backend::Result<Box<dyn Backend>> {
        const TICKS: f64 = 1000.0;
        note!("{}", self.remarks);
        let style = ProgressStyle::with_template("Loading {msg} {wide_bar} {percent}%").expect("a valid template");
        let bar = ProgressBar::new(TICKS as u64).with_style(style).with_message(name.to_owned());
        let model = if self.plan.predictor { model } else { &without_predictor(model) };
        let backend = self.device.load(model, self.plan.capacity, &|share| {
            bar.set_position((share * TICKS) as u64);
            self.percent.store((share * 100.0) as u8, Ordering::Relaxed);
        });
        bar.finish_and_clear();
        backend
    }

    /// Whether the engine will have a drafter.
    pub fn speculates(&self) -> bool {
        self.drafters.mode != Speculate::Off
    }

    /// The drafters for an engine, with the draft model loaded.
    pub fn load_drafters(&self) -> anyhow::Result<Speculation> {
        self.drafters.load(self.device.as_ref(), &self.plan)
    }
}
