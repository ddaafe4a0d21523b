//! A back end whose next token is a hash of all that it finds in a run's pages and slot, so that any wrong page,
//! snapshot or position changes the output. It enforces the rules of the trait as the real ones do.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use calla_backend::{
    Backend, Capacity, Error, Input, KernelTime, Logprobs, PAGE_TOKENS, Page, Result, Row, Run, RunOutput, Slot,
    Timelines, Token, TokenMask, Want,
};
use calla_model::synthetic::Recipe;

/// Drawn tokens are below this.
const DRAWN: u64 = 32;

pub fn hash(tokens: &[Token]) -> u64 {
    tokens.iter().fold(0, |state, &token| absorb(state, token))
}

fn absorb(state: u64, token: Token) -> u64 {
    (state ^ u64::from(token + 1)).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
}

/// `penalty` is the sum of the generated tokens, if they are penalised.
pub fn draw(hash: u64, penalty: u64, mask: Option<&TokenMask>) -> Token {
    let mut candidates = (0..DRAWN).map(|step| (((hash >> 8) + penalty + step) % DRAWN) as Token);
    candidates.find(|&token| mask.is_none_or(|mask| mask.allows(token))).unwrap()
}

pub fn score(hash: u64, token: Token) -> Logprobs {
    Logprobs { own: -((absorb(hash, token) % 4096) as f32), top: Vec::new() }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Call {
    /// The tokens in each run.
    Submit(Vec<usize>),
    Wait,
    CopySlot,
}

#[derive(Default)]
pub struct Controls {
    pub calls: Vec<Call>,
    /// Gives the outcome of the next wait.
    pub fault: Option<fn() -> Error>,
}

/// While a test holds the lock, the back end is stuck in a call.
#[derive(Clone, Default)]
pub struct Remote(Arc<Mutex<Controls>>);

impl Remote {
    pub fn lock(&self) -> MutexGuard<'_, Controls> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Clone, Default)]
struct State {
    /// The hash at each position of the latest run, from `start` on.
    hashes: Vec<u64>,
    start: usize,
    sampled: Token,
}

pub struct Mock {
    timelines: Timelines,
    recurrent: bool,
    runs_ahead: bool,
    pages: Vec<[Token; PAGE_TOKENS]>,
    slots: Vec<State>,
    unread: VecDeque<Vec<RunOutput>>,
    remote: Remote,
}

impl Mock {
    pub fn new(capacity: Capacity, recurrent: bool, runs_ahead: bool, remote: Remote) -> Self {
        let recipe = if recurrent { Recipe::small() } else { Recipe::small_llama() };
        Self {
            timelines: Timelines::new(&recipe.model(), capacity),
            recurrent,
            runs_ahead,
            pages: vec![[0; PAGE_TOKENS]; capacity.pages],
            slots: vec![State::default(); capacity.slots],
            unread: VecDeque::new(),
            remote,
        }
    }

    fn state(&self, slot: Slot, position: usize) -> u64 {
        let state = &self.slots[slot as usize];
        state.hashes[position - state.start]
    }

    fn save(&mut self, slot: Slot, start: usize, hash: u64) {
        self.slots[slot as usize] = State { hashes: vec![hash], start, sampled: 0 };
    }

    fn run(&mut self, run: &Run<'_>) -> RunOutput {
        let cell = |position: usize| (run.pages[position / PAGE_TOKENS] as usize, position % PAGE_TOKENS);
        let past: Vec<Token> = (0..run.position).map(cell).map(|(page, at)| self.pages[page][at]).collect();
        let mut hashes = vec![hash(&past)];
        if self.recurrent && run.position > 0 {
            assert_eq!(self.state(run.slot, run.position), hashes[0], "the slot and the pages disagree");
        }
        let mut sampled = self.slots[run.slot as usize].sampled;
        let (tokens, unseen) = match run.input {
            Input::Tokens(tokens) => (tokens.to_vec(), 0),
            Input::Sampled => (vec![sampled], sampled),
        };
        for (index, &token) in tokens.iter().enumerate() {
            let (page, at) = cell(run.position + index);
            self.pages[page][at] = token;
            hashes.push(absorb(hashes[index], token));
        }
        for &(position, slot) in run.snapshots {
            self.save(slot, position, hashes[position - run.position]);
        }
        let penalty = run.seen.iter().map(|&(token, times)| token * times).sum::<u32>() + unseen;
        let penalty = if run.sampling.penalises() { u64::from(penalty) } else { 0 };
        let mut rows = Vec::new();
        for index in run.wanted() {
            let hash = hashes[index + 1];
            sampled = match run.want {
                Want::Scores(next) => next[index],
                _ => draw(hash, penalty, run.masks.first()),
            };
            rows.push(Row {
                token: sampled,
                logprobs: run.top_logprobs.map(|_| score(hash, sampled)),
                ..Row::default()
            });
        }
        self.slots[run.slot as usize] = State { hashes, start: run.position, sampled };
        RunOutput { rows, ..RunOutput::default() }
    }
}

impl Backend for Mock {
    fn capacity(&self) -> Capacity {
        self.timelines.capacity()
    }

    fn submit(&mut self, runs: &[Run<'_>]) -> Result<()> {
        self.remote.lock().calls.push(Call::Submit(runs.iter().map(|run| run.input.count()).collect()));
        self.timelines.check_step(runs, self.unread.len()).unwrap();
        self.timelines.record_step(runs);
        let outputs = runs.iter().map(|run| self.run(run)).collect();
        self.unread.push_back(outputs);
        Ok(())
    }

    fn wait(&mut self) -> Result<Vec<RunOutput>> {
        let mut controls = self.remote.lock();
        controls.calls.push(Call::Wait);
        let outputs = self.unread.pop_front().unwrap();
        controls.fault.take().map_or(Ok(outputs), |fault| Err(fault()))
    }

    fn runs_ahead(&self) -> bool {
        self.runs_ahead
    }

    fn copy_page(&mut self, from: Page, to: Page) -> Result<()> {
        self.timelines.check_page_copy(from, to).unwrap();
        self.pages[to as usize] = self.pages[from as usize];
        Ok(())
    }

    fn copy_slot(&mut self, from: Slot, position: usize, to: Slot) -> Result<()> {
        self.remote.lock().calls.push(Call::CopySlot);
        self.timelines.check_copy(from, position, to).unwrap();
        self.timelines.record_copy(from, position, to);
        self.save(to, position, self.state(from, position));
        Ok(())
    }

    fn export_page(&mut self, _: Page) -> Result<Vec<u8>> {
        unreachable!("the engine exports nothing")
    }

    fn import_page(&mut self, _: Page, _: &[u8]) -> Result<()> {
        unreachable!("the engine imports nothing")
    }

    fn export_slot(&mut self, _: Slot, _: usize) -> Result<Vec<u8>> {
        unreachable!("the engine exports nothing")
    }

    fn import_slot(&mut self, _: Slot, _: usize, _: &[u8]) -> Result<()> {
        unreachable!("the engine imports nothing")
    }

    fn profile(&mut self, _: bool) -> Result<Vec<KernelTime>> {
        unreachable!("the engine times nothing")
    }
}
