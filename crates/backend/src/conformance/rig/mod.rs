//! A back end beside the reference: hands out stories, runs plans and keeps the worst errors.

mod compare;
mod guesses;

use std::{path::Path, rc::Rc};

use calla_model::{Block, KvBits, Model};

use super::{
    Measure, Measurement, Outcome, ensure,
    plan::{Cursor, Plan},
    story::{Judge, Story},
    subjects::{SHORT_CONTEXT, Subject},
};
use crate::{
    Backend, Capacity, Device, Footprint, MAX_UNREAD, PAGE_TOKENS, Page, Precision, RunOutput, Sampler, Slot, Token,
    sampling::mix,
};

/// Slots and pages are handed out in a circle of an odd length with this stride: scattered, then reused unwiped.
const STRIDE: usize = 8;
const SLOTS: usize = 13;

pub struct Rig {
    pub backend: Box<dyn Backend>,
    pub judge: Judge,
    precision: Precision,
    sampler: Sampler,
    /// Each slot's last token.
    sampled: [Token; SLOTS],
    slots_given: usize,
    pages_given: usize,
    noise: u64,
    steps: usize,
    worst: Vec<Measurement>,
}

impl Rig {
    pub fn load(device: &dyn Device, subject: &Subject, answers: Option<&Path>) -> Outcome<Self> {
        let &Subject { ref model, max_seq, .. } = subject;
        let step_tokens = if max_seq > SHORT_CONTEXT { device.best_step_tokens().clamp(256, 2048) } else { 256 };
        let capacity = Capacity { max_seq, pages: (max_seq / PAGE_TOKENS + 32) | 1, slots: SLOTS, step_tokens };
        let Footprint { slot, page, .. } = device.footprint(model, capacity)?;
        let recurrent =
            model.predictor.is_some() || model.branches().any(|branch| matches!(branch.block, Block::DeltaNet(_)));
        ensure!((slot.0 > 0) == recurrent, "a slot must take memory exactly if there is state, and it takes {slot}");
        let mut precision = device.precision();
        if model.kv_bits() == KvBits::Eight && precision != Precision::F32 {
            let full = device.footprint(&model.clone().with_kv_bits(KvBits::Sixteen), capacity)?.page;
            ensure!(5 * page.0 <= 3 * full.0, "a page takes {page} at 8 bits, and {full} at 16");
            precision = Precision::Int8;
        }
        let backend = device.load(model, capacity, &|_| {})?;
        ensure!(
            backend.capacity() == capacity,
            "it was loaded with {capacity:?}, and reports {:?}",
            backend.capacity()
        );
        Ok(Self {
            backend,
            judge: Judge::load(model, max_seq, answers)?,
            precision,
            sampler: Sampler::default(),
            sampled: [0; SLOTS],
            slots_given: 0,
            pages_given: 0,
            noise: 0,
            steps: 0,
            worst: Vec::new(),
        })
    }

    /// A check's tokens depend on its name alone, so it can be run again by itself.
    pub fn begin(&mut self, check: &str) {
        self.noise = check.bytes().fold(0, |noise, byte| mix(noise ^ u64::from(byte)));
        self.steps = 0;
    }

    /// Drops any steps that a failed check left unread, and gives its errors.
    pub fn finish(&mut self) -> Vec<Measurement> {
        (0..MAX_UNREAD).for_each(|_| drop(self.backend.wait()));
        std::mem::take(&mut self.worst)
    }

    pub fn model(&self) -> &Model {
        self.judge.model()
    }

    pub fn random(&mut self, below: usize) -> usize {
        self.noise = mix(self.noise);
        (self.noise % below as u64) as usize
    }

    pub fn random_tokens(&mut self, count: usize) -> Vec<Token> {
        (0..count).map(|_| self.random(self.model().vocabulary()) as Token).collect()
    }

    /// The start of a new story of `length` tokens.
    pub fn start(&mut self, length: usize) -> Cursor {
        let tokens = self.random_tokens(length);
        let story = self.judge.tell(tokens, None);
        self.follow(Rc::new(story))
    }

    /// The start of `story`, on a slot and pages of its own.
    pub fn follow(&mut self, story: Rc<Story>) -> Cursor {
        let (first, pool) = (self.pages_given + 1, self.backend.capacity().pages);
        self.pages_given += story.tokens.len().div_ceil(PAGE_TOKENS);
        self.slots_given += 1;
        let pages = (first..=self.pages_given).map(|index| (index * STRIDE % pool) as Page).collect();
        Cursor { story, slot: (self.slots_given * STRIDE % SLOTS) as Slot, pages, position: 0 }
    }

    pub fn submit(&mut self, plans: &[Plan]) -> Outcome {
        Ok(self.backend.submit(&plans.iter().map(Plan::run).collect::<Vec<_>>())?)
    }

    /// Waits for the oldest unread step, which is `plans`, and compares what it gave.
    pub fn wait(&mut self, plans: &[Plan]) -> Outcome<Vec<RunOutput>> {
        self.steps += 1;
        let outputs = self.backend.wait().map_err(|error| format!("step {}: {error}", self.steps))?;
        ensure!(outputs.len() == plans.len(), "{} runs gave {} outputs", plans.len(), outputs.len());
        for (index, (plan, output)) in plans.iter().zip(&outputs).enumerate() {
            let span = plan.from.position..plan.run().end();
            let place = format!("step {}, run {} of {}, positions {span:?}", self.steps, index + 1, plans.len());
            self.compare(plan, output, &place).map_err(|fault| format!("{place}: {fault}"))?;
        }
        Ok(outputs)
    }

    pub fn step(&mut self, plans: &[Plan]) -> Outcome<Vec<RunOutput>> {
        self.submit(plans)?;
        self.wait(plans)
    }

    /// Submits each step before the one before it is read, and gives the outputs of all their runs.
    pub fn step_ahead(&mut self, steps: &[Vec<Plan>]) -> Outcome<Vec<RunOutput>> {
        let mut outputs = Vec::new();
        self.submit(&steps[0])?;
        for (index, step) in steps.iter().enumerate() {
            steps.get(index + 1).map(|next| self.submit(next)).transpose()?;
            outputs.extend(self.wait(step)?);
        }
        Ok(outputs)
    }

    /// A step of one run.
    pub fn run(&mut self, plan: Plan) -> Outcome<RunOutput> {
        Ok(self.step(&[plan])?.swap_remove(0))
    }

    /// A step for each of these run lengths.
    pub fn advance(&mut self, cursor: &mut Cursor, counts: &[usize]) -> Outcome {
        counts.iter().try_for_each(|&count| self.run(cursor.take(count)).map(drop))
    }

    /// Keeps `error` if it is the worst of its kind so far.
    pub fn note(&mut self, measure: Measure, error: f64, place: impl FnOnce() -> String) {
        let error = if error.is_nan() { f64::INFINITY } else { error };
        let limit = measure.limit(self.precision, self.model().layers.len());
        match self.worst.iter_mut().find(|worst| worst.measure == measure) {
            Some(worst) if worst.error >= error => {}
            Some(worst) => (worst.error, worst.place) = (error, place()),
            None => self.worst.push(Measurement { measure, error, limit, place: place() }),
        }
    }
}
