//! Tries the kernels' knobs on a synthetic model, or checks them.
//!
//! `knobs MODEL LAYERS KV_BITS LENGTH[,LENGTH...] SETTING...` prints the rates and each kernel's time for every setting,
//! which is what `CALLA_WGPU_TUNE` takes. `knobs check|thorough [NAME...]` runs the conformance suite.

use std::{
    env,
    error::Error,
    time::{Duration, Instant},
};

use calla_backend::{
    Backend, Capacity, Device, Input, KernelTime, PAGE_TOKENS, Page, Run, Want,
    conformance::{self, Options},
};
use calla_model::synthetic;
use calla_wgpu::{Api, Gpu};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const DECODE_STEPS: usize = 48;
/// A GPU lowers its clocks while it idles through the compiling.
const WARM_UP: Duration = Duration::from_millis(700);

fn prefill(backend: &mut dyn Backend, pages: &[Page], prompt: &[u32]) -> Result<()> {
    let step = backend.capacity().step_tokens;
    for (index, chunk) in prompt.chunks(step).enumerate() {
        let run = Run::new(0, pages, index * step, Input::Tokens(chunk));
        backend.step(&[Run { want: if run.end() == prompt.len() { Want::Last } else { Want::Nothing }, ..run }])?;
    }
    Ok(())
}

/// Gives the seconds that the host spent in `submit`.
fn decode(backend: &mut dyn Backend, pages: &[Page], length: usize) -> Result<f64> {
    let mut submitting = 0.0;
    for step in 0..DECODE_STEPS {
        let start = Instant::now();
        backend.submit(&[Run::new(0, pages, length + step, Input::Sampled)])?;
        submitting += start.elapsed().as_secs_f64();
        if step > 0 {
            backend.wait()?;
        }
    }
    backend.wait()?;
    Ok(submitting)
}

fn microseconds(times: Vec<KernelTime>) -> String {
    times.iter().map(|time| format!(" {} {:.1}", time.name, time.seconds * 1e6 / time.calls as f64)).collect()
}

fn measure(backend: &mut dyn Backend, pages: &[Page], prompt: &[u32]) -> Result<()> {
    let start = Instant::now();
    while start.elapsed() < WARM_UP {
        prefill(backend, pages, prompt)?;
    }
    backend.profile(true)?;
    prefill(backend, pages, prompt)?;
    let prefill_times = microseconds(backend.profile(true)?);
    decode(backend, pages, prompt.len())?;
    let decode_times = microseconds(backend.profile(false)?);
    let start = Instant::now();
    prefill(backend, pages, prompt)?;
    let (prefilled, submitting) = (start.elapsed(), decode(backend, pages, prompt.len())?);
    let [step, host] =
        [(start.elapsed() - prefilled).as_secs_f64(), submitting].map(|all| all * 1e6 / DECODE_STEPS as f64);
    println!("  prefill of {} in {prefilled:.1?}:{prefill_times}", prompt.len());
    println!("  decode in {step:.0} us, {host:.0} of the host's:{decode_times}");
    Ok(())
}

fn main() -> Result<()> {
    let (arguments, mut gpu) = (env::args().skip(1).collect::<Vec<_>>(), Gpu::open(Api::NATIVE, true)?);
    let (name, layers, kv_bits, lengths, settings) = match &arguments[..] {
        [mode, only @ ..] if mode == "check" || mode == "thorough" => {
            println!("{}\n{}", gpu.name(), gpu.report()?);
            let options = Options { thorough: mode == "thorough", only: only.to_vec(), concurrent: !gpu.is_software() };
            let checks = conformance::run(&gpu, &options, &|check| println!("{check}"));
            return if checks.iter().all(|check| check.passed()) { Ok(()) } else { Err("a check failed".into()) };
        }
        [name, layers, bits, lengths, settings @ ..] => (name, layers.parse()?, bits.parse()?, lengths, settings),
        _ => return Err("see the top of knobs.rs".into()),
    };
    let lengths: Vec<usize> = lengths.split(',').map(str::parse).collect::<std::result::Result<_, _>>()?;
    let mut model = synthetic::named(name).ok_or("no synthetic model has that name")?.with_kv_bits(kv_bits);
    model.layers.truncate(layers);
    let max_seq = lengths.iter().max().unwrap_or(&0) + DECODE_STEPS;
    let capacity =
        Capacity { max_seq, pages: max_seq.div_ceil(PAGE_TOKENS), slots: 1, step_tokens: gpu.best_step_tokens() };
    let pages: Vec<_> = (0..capacity.pages as Page).collect();
    let prompt: Vec<_> =
        (0..max_seq as u32).map(|at| at.wrapping_mul(2_654_435_761) % model.vocabulary() as u32).collect();
    for setting in settings {
        gpu.set_knobs(setting);
        let start = Instant::now();
        match gpu.load(&model, capacity, &|_| {}) {
            Ok(mut backend) => {
                println!("{setting}: loaded in {:.1?}", start.elapsed());
                lengths.iter().try_for_each(|&length| measure(backend.as_mut(), &pages, &prompt[..length]))?;
            }
            Err(error) => println!("{setting}: {:.600}", error.to_string()),
        }
    }
    Ok(())
}
