//! Searches the kernels' knobs on the full-size synthetic model, loading its weights only once.
//!
//! `tune decode|prefill LENGTH[,LENGTH...] ROUND...`, where a round is `setting|setting|...` and a setting is what
//! `CALLA_CUDA_TUNE` takes. Each round tries its settings on top of the best so far, and keeps the fastest.

use std::{env, error::Error, thread, time::Instant};

use calla_backend::{Backend, Capacity, Device, Input, PAGE_TOKENS, Page, Run, Want};
use calla_cuda::{Cuda, CudaBackend};
use calla_model::synthetic::Recipe;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const DECODE_STEPS: usize = 48;
/// A smaller gain may be noise.
const LEAST_GAIN: f64 = 0.003;

struct Workload {
    decode: bool,
    lengths: Vec<usize>,
    prompt: Vec<u32>,
    pages: Vec<Page>,
}

impl Workload {
    fn prefill(&self, backend: &mut CudaBackend, length: usize) -> Result<()> {
        let step = backend.capacity().step_tokens;
        for (index, chunk) in self.prompt[..length].chunks(step).enumerate() {
            let run = Run::new(0, &self.pages, index * step, Input::Tokens(chunk));
            backend.step(&[Run { want: if run.end() == length { Want::Last } else { Want::Nothing }, ..run }])?;
        }
        Ok(())
    }

    /// Decodes from the snapshot in `slot`.
    fn decode(&self, backend: &mut CudaBackend, slot: u32, length: usize) -> Result<()> {
        backend.copy_slot(slot, length, 0)?;
        backend.submit(&[Run::new(0, &self.pages, length, Input::Tokens(&self.prompt[..1]))])?;
        for step in 1..DECODE_STEPS {
            backend.step(&[Run::new(0, &self.pages, length + step, Input::Sampled)])?;
        }
        Ok(backend.wait().map(drop)?)
    }

    /// Tokens a second at each length: the best of three.
    fn rates(&self, backend: &mut CudaBackend) -> Result<Vec<f64>> {
        let mut rates = vec![0.0; self.lengths.len()];
        for (slot, (&length, rate)) in (1..).zip(self.lengths.iter().zip(&mut rates)) {
            for _ in 0..3 {
                let start = Instant::now();
                if self.decode {
                    self.decode(backend, slot, length)?
                } else {
                    self.prefill(backend, length)?
                }
                let tokens = if self.decode { DECODE_STEPS } else { length };
                *rate = f64::max(*rate, tokens as f64 / start.elapsed().as_secs_f64());
            }
        }
        Ok(rates)
    }

    fn print_profile(&self, backend: &mut CudaBackend) -> Result<()> {
        for (slot, &length) in (1..).zip(&self.lengths) {
            println!("profile at {length}");
            backend.profile(true)?;
            if self.decode {
                self.decode(backend, slot, length)?
            } else {
                self.prefill(backend, length)?
            }
            for kernel in backend.profile(false)? {
                let (each, terabytes) =
                    (kernel.seconds * 1e6 / kernel.calls as f64, kernel.bytes / kernel.seconds / 1e12);
                let teraflops = kernel.operations / kernel.seconds / 1e12;
                println!(
                    "  {:20} {:5} x {each:8.2} us {terabytes:5.2} TB/s {teraflops:4.0} TFLOP/s",
                    kernel.name, kernel.calls
                );
            }
        }
        Ok(())
    }
}

fn main() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [mode, lengths, rounds @ ..] = &arguments[..] else { return Err("see the top of tune.rs".into()) };
    let lengths: Vec<usize> = lengths.split(',').map(str::parse).collect::<std::result::Result<_, _>>()?;
    let (cuda, model) = (Cuda::open()?, Recipe::qwen3_6_35b_a3b().model());
    let max_seq = lengths.iter().max().unwrap_or(&0) + DECODE_STEPS;
    let pages = max_seq.div_ceil(PAGE_TOKENS);
    let capacity = Capacity { max_seq, pages, slots: lengths.len() + 1, step_tokens: cuda.best_step_tokens() };
    let prompt =
        (0..max_seq as u32).map(|index| index.wrapping_mul(2_654_435_761) % model.vocabulary() as u32).collect();
    let workload = Workload { decode: mode == "decode", lengths, prompt, pages: (0..pages as Page).collect() };

    let start = Instant::now();
    let mut backend = cuda.load_tunable(&model, capacity)?;
    println!("{} loaded in {:.1?}", cuda.name(), start.elapsed());
    for (slot, &length) in (1..).zip(&workload.lengths).filter(|_| workload.decode) {
        workload.prefill(&mut backend, length)?;
        backend.copy_slot(0, length, slot)?;
    }
    let score = |rates: &[f64]| rates.iter().map(|rate| rate.ln()).sum::<f64>() / rates.len() as f64;
    let (mut best, mut best_rates) = (String::new(), workload.rates(&mut backend)?);
    println!("{best_rates:.0?} with the defaults");
    workload.print_profile(&mut backend)?;
    for round in rounds {
        let settings: Vec<_> = round.split('|').map(|setting| format!("{best},{setting}")).collect();
        // Fills the disk cache on all cores. A failure shows again below.
        thread::scope(|scope| {
            for setting in &settings {
                scope.spawn(|| cuda.compile(&model, capacity, setting));
            }
        });
        for (setting, name) in settings.into_iter().zip(round.split('|')) {
            let retuned = backend.retune(&cuda, &model, &setting).map_err(Into::into);
            match retuned.and_then(|()| workload.rates(&mut backend)) {
                Ok(rates) => {
                    println!("{rates:.0?} {name}");
                    if score(&rates) > score(&best_rates) + LEAST_GAIN {
                        (best, best_rates) = (setting, rates);
                    }
                }
                Err(error) => println!("{name}: {error:.300}", error = error.to_string()),
            }
        }
    }
    if !rounds.is_empty() {
        println!("{best_rates:.0?} is the best, with CALLA_CUDA_TUNE={best}");
        backend.retune(&cuda, &model, &best)?;
        workload.print_profile(&mut backend)?;
    }
    Ok(())
}
