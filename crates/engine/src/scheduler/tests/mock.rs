//! A back end whose next token is a hash of all that it finds in a run's pages and slot, so that any wrong page,
//! snapshot or position changes the output. It enforces the rules of the trait as the real ones do.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use calla_backend::{
    Backend, Capacity, Draft, Error, Input, KernelTime, Logprobs, PAGE_TOKENS, Page, Result, Row, Run, RunOutput, Slot,
    Timelines, Token, TokenMask, Want,
};
use calla_model::synthetic::Recipe;

/// Drawn tokens are below this.
const DRAWN: u64 = 32;

pub fn hash(tokens: &[Token]) -> u64 {
    absorb_all(0, tokens)
}

/// Without optimisation, an iterator here would take half of a simulation's time.
fn absorb_all(mut state: u64, mut tokens: &[Token]) -> u64 {
    while let [token, rest @ ..] = tokens {
        (state, tokens) = (absorb(state, *token), rest);
    }
    state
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
    /// The guesses asked of the predictor, for each sequence.
    Draft(Vec<usize>),
    CopySlot,
    Export,
    Import,
}

#[derive(Default)]
pub struct Controls {
    pub calls: Vec<Call>,
    pub flat_chunk_cost: bool,
    /// Gives the outcome of the next wait.
    pub fault: Option<fn() -> Error>,
    /// Gives the outcome of the predictor's next call.
    pub draft_fault: Option<fn() -> Error>,
    /// The simulated time.
    pub now: f64,
    /// What is drawn at each position, as far as it goes.
    pub script: Vec<Token>,
}

/// How fast a mock is, and how it guesses.
#[derive(Clone, Copy, Default)]
pub struct Traits {
    /// The time of a step of one token, and of each further token.
    pub step: f64,
    pub token: f64,
    /// The host's time in each call, which a device that runs ahead can hide.
    pub host: f64,
    /// The time of a guess, if it has a predictor.
    pub guess: Option<f64>,
    /// The percentage of wrong tokens: of the predictor's if it has one, or else of its own.
    pub wrong: u64,
    pub batch_invariant: bool,
}

impl Traits {
    fn spoil(&self, token: Token, hash: u64) -> Token {
        token ^ Token::from((hash >> 32) % 100 < self.wrong)
    }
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
    /// With the time at which each is done.
    unread: VecDeque<(Vec<RunOutput>, f64)>,
    remote: Remote,
    traits: Traits,
}

impl Mock {
    pub fn new(capacity: Capacity, recurrent: bool, runs_ahead: bool, remote: Remote) -> Self {
        Self::with(capacity, recurrent, runs_ahead, remote, Traits::default())
    }

    pub fn with(capacity: Capacity, recurrent: bool, runs_ahead: bool, remote: Remote, traits: Traits) -> Self {
        let recipe = if recurrent { Recipe::small() } else { Recipe::small_llama() };
        let recipe = Recipe { predictor: traits.guess.is_some(), ..recipe };
        Self {
            timelines: Timelines::new(&recipe.model(), capacity),
            recurrent,
            runs_ahead,
            pages: vec![[0; PAGE_TOKENS]; capacity.pages],
            slots: vec![State::default(); capacity.slots],
            unread: VecDeque::new(),
            remote,
            traits,
        }
    }

    fn scripted(&self, position: usize) -> Option<Token> {
        self.remote.lock().script.get(position).copied()
    }

    /// The hash of the tokens before `position`, which the pages and the slot must agree on.
    fn past(&self, slot: Slot, pages: &[Page], position: usize) -> u64 {
        let hash = pages.iter().zip((0..position).step_by(PAGE_TOKENS)).fold(0, |state, (&page, first)| {
            absorb_all(state, &self.pages[page as usize][..PAGE_TOKENS.min(position - first)])
        });
        if self.recurrent && position > 0 {
            assert_eq!(self.state(slot, position), hash, "the slot and the pages disagree");
        }
        hash
    }

    fn guess(&mut self, draft: &Draft<'_>) -> Vec<Row> {
        let (mut hash, mut token) = (self.past(draft.slot, draft.pages, draft.position), draft.token);
        let guess = |position: usize| {
            // Whoever wrongly shares this cell will notice.
            self.pages[draft.pages[position / PAGE_TOKENS] as usize][position % PAGE_TOKENS] = 1023;
            hash = absorb(hash, token);
            token = self.traits.spoil(self.scripted(position + 1).unwrap_or_else(|| draw(hash, 0, None)), hash);
            Row { token, ..Row::default() }
        };
        (draft.position..draft.end()).map(guess).collect()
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
        let mut hashes = vec![self.past(run.slot, run.pages, run.position)];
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
        let seen = run.seen.iter().map(|&(token, times)| token * times).sum::<u32>() + unseen;
        let mut rows = Vec::new();
        for index in run.wanted() {
            let hash = hashes[index + 1];
            let guessed: u32 = if matches!(run.want, Want::Every) { tokens[1..=index].iter().sum() } else { 0 };
            let penalty = if run.sampling.penalises() { u64::from(seen + guessed) } else { 0 };
            let drawn = || draw(hash, penalty, run.masks.get(rows.len()));
            let drawn = || self.scripted(run.position + index + 1).unwrap_or_else(drawn);
            sampled = match run.want {
                Want::Scores(next) => next[index],
                _ if self.traits.guess.is_some() => drawn(),
                _ => self.traits.spoil(drawn(), hash),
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
        let Traits { step, token, host, .. } = self.traits;
        let now = &mut self.remote.lock().now;
        let start = self.unread.back().map_or(0.0, |&(_, done)| done).max(*now + host);
        let done = start + step + token * (runs.iter().map(|run| run.input.count()).sum::<usize>() - 1) as f64;
        *now = if self.runs_ahead { *now + host } else { done };
        self.unread.push_back((outputs, done));
        Ok(())
    }

    fn wait(&mut self) -> Result<Vec<RunOutput>> {
        let mut controls = self.remote.lock();
        controls.calls.push(Call::Wait);
        let (outputs, done) = self.unread.pop_front().unwrap();
        controls.now = controls.now.max(done) + self.traits.host;
        controls.fault.take().map_or(Ok(outputs), |fault| Err(fault()))
    }

    fn has_flat_chunk_cost(&self) -> bool {
        self.remote.lock().flat_chunk_cost
    }

    fn runs_ahead(&self) -> bool {
        self.runs_ahead
    }

    fn is_batch_invariant(&self) -> bool {
        self.traits.batch_invariant
    }

    fn draft(&mut self, drafts: &[Draft<'_>]) -> Result<Vec<Vec<Row>>> {
        self.timelines.check_drafts(drafts, self.unread.len()).unwrap();
        let rows: Vec<_> = drafts.iter().map(|draft| self.guess(draft)).collect();
        let mut controls = self.remote.lock();
        controls.calls.push(Call::Draft(rows.iter().map(Vec::len).collect()));
        controls.now += self.traits.host + self.traits.guess.unwrap() * rows.iter().map(Vec::len).max().unwrap() as f64;
        controls.draft_fault.take().map_or(Ok(rows), |fault| Err(fault()))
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

    fn export_page(&mut self, page: Page) -> Result<Vec<u8>> {
        self.remote.lock().calls.push(Call::Export);
        Ok(self.pages[page as usize].map(Token::to_le_bytes).concat())
    }

    fn import_page(&mut self, page: Page, bytes: &[u8]) -> Result<()> {
        self.remote.lock().calls.push(Call::Import);
        self.pages[page as usize] = std::array::from_fn(|at| Token::from_le_bytes(bytes.as_chunks().0[at]));
        Ok(())
    }

    fn export_slot(&mut self, slot: Slot, position: usize) -> Result<Vec<u8>> {
        self.remote.lock().calls.push(Call::Export);
        self.timelines.check_position(slot, position).unwrap();
        self.timelines.record_export(slot, position);
        Ok(if position == 0 { 0 } else { self.state(slot, position) }.to_le_bytes().into())
    }

    fn import_slot(&mut self, slot: Slot, position: usize, bytes: &[u8]) -> Result<()> {
        self.remote.lock().calls.push(Call::Import);
        self.timelines.check_import(slot, position, bytes, size_of::<u64>()).unwrap();
        self.timelines.record_import(slot, position);
        self.save(slot, position, u64::from_le_bytes(bytes.try_into().unwrap()));
        Ok(())
    }

    fn profile(&mut self, _: bool) -> Result<Vec<KernelTime>> {
        unreachable!("the engine times nothing")
    }
}
